from pathlib import Path

import pytest

import fdd_cli
from fdd_cli.config.presets import get_overrides, list_presets_in, resolve_settings
from fdd_cli.config.sweeps import CONTROL, SWEEPS, Sweep
from tests.support.cli import run_fdd


def resolve_rows(methods, overrides=None, **settings):
    sweep = Sweep(tasks={"t": {"source": "a", "target": "b"}}, methods=methods, settings=settings)
    return {
        cell.method: resolve_settings(cell.settings, "frozen")
        for cell in sweep.list_cells(Path("out"), overrides or {})
    }


def test_sweep_accepts_one_or_more_targets():
    Path("grid.toml").write_text('[tasks]\na = {source = "s", target = "t"}\nb = {source = "s", target = ["t", "u"]}')
    assert [command.count("--target") for command in fdd_cli.plan_sweep("grid.toml").commands] == [1, 2]


@pytest.mark.parametrize(
    ("methods", "expected"),
    [
        ({"a": {}, "b": {"method": "dann", "weight": 1.0}, "c": {"method": "source-only"}}, {CONTROL: "a"}),
        ({"a": {}, "b": {"div": "kl", "mcc": 1.0}}, {f"{CONTROL} (as a)": "a", f"{CONTROL} (as b)": "b"}),
        ({"a": {}, "b": {"weight": 0.0}}, {}),
        ({"a": {}, "b": {"lr": 0.1}}, {}),
        ({"a": {}}, {}),
    ],
)
def test_control_differs_from_its_method_only_in_the_adversarial_loss(methods, expected):
    rows = resolve_rows(methods, steps=7)
    assert list(rows) == [*methods, *expected]
    for control, method in expected.items():
        assert (
            rows[control].model_dump()
            == rows[method].with_overrides(weight=0, out=rows[control].output.out).model_dump()
        )


def test_weight_on_the_command_line_does_not_change_the_control():
    rows = resolve_rows({"a": {}, "b": {"method": "dann"}}, {"weight": "2"})
    assert [spec.loss.weight for spec in rows.values()] == [2, 2, 0]


def test_alone_overrides_earlier_layers_only():
    methods = {"a": {}, "b": {"information": 0.5}}
    assert resolve_rows(methods, {"alone": True})["b"].additions == []
    spec = resolve_rows(methods, alone=True)["b"]
    assert spec.additions == ["information"]
    assert resolve_settings(get_overrides(spec), "frozen").additions == ["information"]


@pytest.mark.parametrize("name", list_presets_in(SWEEPS))
def test_shipped_sweeps_are_valid(name):
    assert " --no-safeguard " in run_fdd("sweep", name, "--dry-run", "--set", "safeguard=false").assert_ok().stdout


def test_invalid_sweep_is_rejected_before_any_run():
    Path("grid.toml").write_text('tasks.t = { source = "a", target = "b" }\nmethods.m = { div = "ki" }')
    run_fdd("sweep", "grid.toml").assert_error("method 'm'", "Did you mean kl")
