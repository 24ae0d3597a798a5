"""`fdd report`."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.browser import read_image_paths, read_page_text
from tests.support.cli import predict_by_path, run_fdd, run_train
from tests.support.datasets import CLASSES, list_pngs, make_dataset

MARKUP = "<img src=x onerror=alert(1)>$a_$"


def test_user_text_is_escaped_and_the_report_works_without_the_images():
    classes = [MARKUP, "b"]
    source, target = make_dataset(Path("<u>s"), 20, classes=classes), make_dataset(Path("t"), 10, 1, 30, classes)
    run_train(source, target).assert_ok()
    shutil.rmtree(source)
    run_fdd("report", "run", "--figures", "figures").assert_ok()
    markup = Path("run/report.html").read_text(encoding="utf-8")
    for part in ("Estimated accuracy", "Confusion matrix", "Likely errors", "fdd train --source", "&lt;img src=x"):
        assert part in markup
    assert "<img src=x" not in markup
    assert "<u>s" not in markup
    assert "Omitted" not in markup
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', markup))
    assert Path("figures/tsne-class-after.pdf").read_bytes().startswith(b"%PDF")
    shutil.rmtree(target)
    run_fdd("report", "run").assert_ok()
    text = read_page_text("run/report.html")
    assert all(part in text for part in ("Omitted from this page: the pictures", "Estimated accuracy", "t-SNE"))


def test_comparison_shows_the_images_whose_predictions_differ(run, source, target):
    run_train(source, target, "--method", "dann", "--steps", 2).assert_ok()
    first, second = predict_by_path(run, target), predict_by_path("run", target)
    differing = {path for path in first if first[path]["label"] != second[path]["label"]}
    run_fdd("report", run, "run", "--out", "both.html").assert_ok()
    text, displayed = read_page_text("both.html"), read_image_paths("both.html", "Where they differ", "Trainer")
    assert all(part in text for part in ("dann", "fdd jeffreys", f"on {len(differing)} of {len(first)} images"))
    assert displayed
    assert set(displayed) <= differing
    correct_counts = [
        sum(rows[path]["label"] == Path(path).parent.name for path in differing) for rows in (first, second)
    ]
    assert f"the first run has {correct_counts[0]} correct, and the second {correct_counts[1]}" in text
    run_fdd("report", run, "run", "--labels", "custom.csv").assert_error("one run's random sample")


@pytest.mark.parametrize("change", [Path.unlink, lambda file: file.rename(Path("custom", CLASSES[2], file.name))])
def test_report_omits_the_sections_of_a_changed_target(source, target, change):
    shutil.copytree(target, "custom")
    run_train(source, "custom", "--holdout", 0.3).assert_ok()
    change(list_pngs("custom")[0])
    run_fdd("report", "run").assert_ok()
    markup = Path("run/report.html").read_text()
    assert "changed since training" in markup
    assert "Confusion matrix" not in markup
    assert "Likely errors" not in markup
