"""`fdd sweep`."""

import json
import shlex
from collections import defaultdict
from pathlib import Path

import pytest

from fdd_cli.config.sweeps import CONTROL
from tests.support.cli import FROZEN_ARGS, RESNET_ARGS, override_args, run_fdd
from tests.support.datasets import make_dataset
from tests.support.files import read_csv


def test_sweep_continues_after_a_failure_skips_finished_runs_and_writes_tables(source, target):
    Path("grid.toml").write_text(f"""
        seeds = [0, 1]
        controls = false
        settings = {{ preset = "digits", steps = 6, width = 16, batch_size = 8, safeguard = false, device = "cpu" }}
        tasks."S→T" = {{ source = "{source}", target = "{target}" }}
        methods = {{ "=kl & 50%" = {{ div = "kl" }}, "it's broken" = {{ lr = 1e30 }} }}
        published."=kl & 50%" = {{ mean = 90.1 }}
    """)
    first, *others = run_fdd("sweep", "grid.toml", "--dry-run").assert_ok().stdout.splitlines()
    assert len(others) == 3
    assert not Path("sweeps").exists()
    manual_report = run_fdd(*shlex.split(first)[1:], "--json").parse_json()
    model = Path(manual_report["run"], "model.safetensors")
    modification_time = model.stat().st_mtime_ns
    report = run_fdd("sweep", "grid.toml", "--workers", 2, "--json").parse_json(status=1)
    assert model.stat().st_mtime_ns == modification_time
    assert report["runs"][0]["accuracy"] == manual_report["target"]["accuracy"]
    assert report["table"]["it's broken"]["mean"]["failed"] == 2
    assert report["table"]["=kl & 50%"]["mean"]["accuracy"]["seeds"] == 2
    assert json.loads(Path("sweeps/grid/results.json").read_text()) == report
    assert read_csv("sweeps/grid/results.csv")[0]["method"] == "'=kl & 50%"
    assert r"=kl \& 50\%" in Path("sweeps/grid/results.tex").read_text()
    assert "(90.1)" in Path("sweeps/grid/results.md").read_text()
    run_fdd("report", "sweeps/grid").assert_ok()
    assert "=kl &amp; 50%" in Path("sweeps/grid/report.html").read_text()


def test_every_task_and_method_of_the_office_home_sweep_runs_on_a_small_dataset():
    for seed, domain in enumerate(["Art", "Clipart", "Product", "Real World"]):
        make_dataset(Path("root/OfficeHome", domain), 3, seed)
    args = override_args(RESNET_ARGS[2:], "--steps", 1, "--batch-size", 4, "--seed", 0, "--data-root", "root")
    commands = run_fdd("sweep", "office-home", *args, "--dry-run", "--json").parse_json()["commands"]
    assert len(commands) == 72
    by_task = defaultdict(list)
    for _, *command in map(shlex.split, commands):
        by_task[tuple(command[command.index(flag) + 1] for flag in ("--source", "--target"))].append(command)
    assert list(map(len, by_task.values())) == [6] * 12
    # Run each of the 12 tasks once, and each of the 6 methods twice.
    for index, task_commands in enumerate(by_task.values()):
        assert run_fdd(*task_commands[index % 6], "--json").parse_json()["target"]["accuracy"] is not None


def test_every_format_has_the_control_and_balanced_accuracy(source):
    target = make_dataset(Path("imbalanced"), 12, seed=1, shift=50)
    for file in sorted((target / "mug").iterdir())[2:]:
        file.rename(target / "café" / file.name)
    Path("grid.toml").write_text(f"""
        tasks.t = {{ source = "{source}", target = "{target}" }}
        methods = {{ base = {{ method = "source-only" }}, dann = {{ method = "dann" }} }}
    """)
    result = run_fdd("sweep", "grid.toml", *FROZEN_ARGS, "--workers", 1).assert_ok()
    runs = json.loads(Path("sweeps/grid/results.json").read_text())["runs"]
    assert [run["method"] for run in runs] == ["base", "dann", CONTROL]
    scores = run_fdd("eval", runs[2]["run"], "--json").parse_json()
    assert scores["balanced_accuracy"] != pytest.approx(scores["accuracy"], abs=0.01)
    assert float(read_csv("sweeps/grid/results.csv")[-1]["balanced_accuracy"]) == scores["balanced_accuracy"]
    run_fdd("report", "sweeps/grid").assert_ok()
    files = [Path("sweeps/grid", name).read_text() for name in ("results.md", "results.tex", "report.html")]
    for text in (result.stdout, *files):
        assert CONTROL in text
        assert f"{100 * scores['balanced_accuracy']:.1f}" in text

    for count, has_control in ((2, False), (3, True)):
        run_fdd("report", *(run["run"] for run in runs[:count]), "--out", "page.html").assert_ok()
        markup = Path("page.html").read_text()
        assert (f"{CONTROL} + information" in markup) == has_control
        assert ("have no control" in markup) != has_control
        assert "<th>balanced</th>" in markup
