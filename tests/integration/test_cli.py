"""Argument validation and terminal output."""

import json
from pathlib import Path

import pytest

import fdd_cli
from fdd_cli.commands.reference import SCHEMAS
from tests.support.cli import FINE_TUNED_ARGS, run_fdd, run_train, start_python, wait_for_process
from tests.support.datasets import list_pngs, make_dataset
from tests.support.files import read_csv


def test_preset_and_flags_are_validated_after_merging(source, target):
    Path("custom.toml").write_text('backbone = "lenet"\ndiv = "kl"\ngamma1 = 1')
    for out, args in (("a", ["--optimize-t"]), ("b", ["--div", "jeffreys-released"])):
        run_train(source, target, "--preset", "custom.toml", *args, out=out).assert_ok()
    assert json.loads(Path("a/spec.json").read_text())["optimize_t"]
    run_train(source, target, "--preset", "custom.toml", "--optimize-t", "--div", "js").assert_error(
        "optimize_t works with"
    )


def test_help_prints_in_a_legacy_code_page(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert (
        "--gamma1"
        in wait_for_process(start_python("-m", "fdd_cli", "train", "--help", encoding="cp1252")).assert_ok().stdout
    )


def test_quiet_process_exits_with_empty_stderr(source, target):
    args = ("train", "--source", source, "--target", target, *FINE_TUNED_ARGS, "--quiet")
    assert wait_for_process(start_python("-m", "fdd_cli", *args)).assert_ok().stderr == ""


def test_quiet_version_presets_and_schemas(source, target):
    quiet = run_train(source, target, "--quiet", "--json")
    assert quiet.stderr == ""
    assert quiet.parse_json().keys() == run_fdd("schema", "train", "--json").parse_json()["properties"].keys()
    assert run_fdd("--version").assert_ok().stdout == f"fdd {fdd_cli.__version__}\n"
    assert "paper-digits" in run_fdd("presets").assert_ok().stdout
    assert 'backbone = "lenet"' in run_fdd("presets", "paper-digits").assert_ok().stdout
    assert all(json.loads(run_fdd("schema", name).assert_ok().stdout)["type"] == "object" for name in SCHEMAS)


def test_invalid_counts_are_rejected(run, target):
    run_fdd("review", run, "--count", 0).assert_error("from 1 to 1,000")
    run_fdd("review", run, "--label-these", 1001).assert_error("from 1 to 1,000")
    run_fdd("review", run, "--label-these", len(list_pngs(target)) + 1, "--out", "a.html").assert_error(
        "size of the target"
    )
    run_fdd("review", run, "--count", 5, "--label-these", 5).assert_error("Give one")


def test_precedence_is_preset_then_flags_then_set(source, target):
    Path("custom.toml").write_text('\ufeffbackbone = "lenet"\nimage_size = 20\nlr = 0.5\nclip = 1\nwidth = 8\n')
    args = ("--preset", "custom.toml", "--steps", 1, "--lr", 0.2, "--clip", 2, "--set", "lr=0.1", "--device", "cpu")
    run_train(source, target, defaults=args).assert_ok()
    spec = json.loads(Path("run/spec.json").read_text())
    assert (spec["width"], spec["clip"], spec["lr"]) == (8, 2, 0.1)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--set", "wieght=1"], "Did you mean weight"),
        (["--set", "lr"], "KEY=VALUE"),
        (["--set", "lr=nan"], "lr"),
        (["--preset", "frozn"], "Did you mean frozen"),
        (["--div", "jefreys"], "Did you mean jeffreys"),
        (["--method", "dan"], "Did you mean dann"),
        (["--backbone", "resnet5O"], "resnet50"),
        (["--backbone", "resnet18.a1_in1"], "resnet18.a1_in1k"),
        (["--div", "jeffreys-released"], "unequal weights"),
        (["--method", "fdal", "--div", "js"], "kl or chi2"),
        (["--steps", 0], "steps"),
        (["--device", "cuda:99"], "--device cpu"),
        (["--target", "./nowhere"], "does not exist"),
        (["--target", "webcm"], "Did you mean webcam"),
        (["--target", "clipart"], "office-home/clipart"),
        (["--target", "domainnet/real"], "fdd data fetch domainnet"),
        (["--target", "empty"], "holds no images"),
    ],
)
def test_invalid_input_is_rejected_without_creating_a_run(source, target, args, message):
    Path("empty").mkdir()
    run_train(source, target, *args).assert_error(message)
    assert not Path("run").exists()


def test_user_text_is_escaped_in_the_terminal_and_in_csv():
    dataset = make_dataset(Path("odd"), 4, classes=["=cmd()", "[bold]x", "esc\x1b[31m"])
    assert "[bold]x" in run_train(dataset, dataset, "--steps", 40).assert_ok().stdout
    for command in (["eval", "run"], ["data", "check", dataset]):
        output = run_fdd(*command).assert_ok().stdout
        assert "[bold]x" in output
        assert "\x1b" not in output
    run_fdd("predict", "run", dataset, "--out", "p.csv").assert_ok()
    assert "'=cmd()" in {row["label"] for row in read_csv("p.csv")}
