"""The examples and links in the documentation."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from fdd_cli.data.catalog import digits
from fdd_cli.utils.files import write_csv
from tests.support.browser import read_page_data
from tests.support.cli import FROZEN_ARGS, override_args, run_fdd, start_python, wait_for_process
from tests.support.files import PROJECT_ROOT, read_csv

PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]

SMALL_RUN_ARGS = {"train": ("--steps", 10, "--backbone", "lenet", "--image-size", 20), "export": ("--format", "torch")}


def read_examples(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (PROJECT_ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL
    )


def test_python_examples_run(subtests):
    namespace, blocks = {}, read_examples("python.md", "python")
    first_onnx = next(i for i, block in enumerate(blocks) if "onnxruntime" in block)
    for example in blocks[:first_onnx]:
        exec(example, namespace)
    assert namespace["critic"].weight.grad.any()
    with subtests.test("onnxruntime"):
        pytest.importorskip("onnxruntime")
        for example in blocks[first_onnx:]:
            exec(example, namespace)
        assert namespace["probabilities"].max() == pytest.approx(namespace["confidence"].item(), abs=1e-4)


def test_extension_examples_run(source, target):
    for directory in ("fdd_cli", "presets"):
        shutil.copytree(PROJECT_ROOT / directory, directory)
    for example in read_examples("architecture.md", "python"):
        Path(example.splitlines()[0].removeprefix("# ")).write_text(example, encoding="utf-8")
    recipes = Path("fdd_cli/pipeline/recipes.py")
    code = recipes.read_text(encoding="utf-8").replace("return recipe", "return [*recipe, NearestMean(spec)]")
    recipes.write_text(f"{code}\nfrom fdd_cli.pipeline.stages.nearest_mean import NearestMean\n", encoding="utf-8")
    (loss,) = (example for example in read_examples("python.md", "python") if example.startswith("# mean_gap.py"))
    Path("mean_gap.py").write_text(loss, encoding="utf-8")
    args = override_args(FROZEN_ARGS, "--method", "mean_gap.py:MeanGap", "--source", source, "--target", target)
    report = wait_for_process(start_python("-m", "fdd_cli", "train", *args, "--json")).parse_json()
    assert report["method"] == "mean_gap.py:MeanGap"
    assert report["candidates"]["nearest-mean"]["target_accuracy"] > 0.9
    assert "nearest-mean" in report["selection"]["validators"]


def test_example_sweep_is_valid():
    Path("custom.toml").write_text(read_examples("reproducing.md", "toml")[0], encoding="utf-8")
    assert len(run_fdd("sweep", "custom.toml", "--dry-run", "--json").parse_json()["commands"]) == 9


def test_options_page_is_current():
    script = runpy.run_path(str(PROJECT_ROOT / "docs" / "make_options.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run python docs/make_options.py"


def test_internal_links_resolve():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            linked = page.parent / file if file else page
            assert linked.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (page, anchor)


def test_walkthrough_runs_on_a_subset_of_the_demo_data(monkeypatch):
    subset = tuple(part[:130] for part in digits._load_handwritten_digits())
    monkeypatch.setattr(digits, "_load_handwritten_digits", lambda: subset)
    monkeypatch.setattr(digits, "_PRINTED_PER_DIGIT", 12)
    script, reports = runpy.run_path(str(PROJECT_ROOT / "docs" / "make_images.py")), {}
    labels = script["read_demo_labels"]()
    for args in script["read_commands"]():
        reports[args[0]] = report = run_fdd(*args, *SMALL_RUN_ARGS.get(args[0], ()), "--json").parse_json()
        if args[0] == "review":
            assert all(entry["examples"] for entry in read_page_data(report["files"][0])["classes"])
            write_csv(Path(report["labels_file"]), ["path", "label"], ((p, labels[p]) for p in report["paths"]))
    assert reports["adapt"]["labels"]["count"] == 20
    assert reports["bound"]["labelled_sample"]["count"] == 100
    assert f"of {len(labels) - 20:,} images" in Path("compared.html").read_text(encoding="utf-8")
    assert len(read_csv("predictions.csv")) == len(labels)
    assert Path("shipped/model.pt2").is_file()
