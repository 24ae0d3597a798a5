"""`fdd report`, rendered in Chromium."""

from pathlib import Path

import pytest

from fdd_cli.utils.files import write_csv
from tests.support.browser import fits_mobile_viewport, open_page, read_image_paths, read_page_text
from tests.support.cli import predict_by_path, run_fdd
from tests.support.files import read_csv


def test_report_starts_with_the_accuracy_and_lists_the_least_confident_images(run, target, page):
    run_fdd("bound", run, "--label-these", 30).assert_ok()
    paths = [row["path"] for row in read_csv("label-these.csv")]
    labels = ["none"] * 6 + [Path(path).parent.name for path in paths[6:]]
    write_csv(Path("custom.csv"), ["path", "label"], zip(paths, labels, strict=True))
    bound = run_fdd("bound", run, "--labels", "custom.csv", "--json").parse_json()
    run_fdd("report", run, "--labels", "custom.csv", "--out", "page.html").assert_ok()
    summary, sample = read_page_text("page.html").split("Likely errors")[0], bound["labelled_sample"]
    low, high = bound["verdict"]["error_range"]
    assert f"Accuracy on your labels{1 - sample['estimate']:.0%}" in summary
    assert f"wrong on {sample['errors']} of your 30" in summary
    assert f"{1 - high:.0%} to {1 - low:.0%}" in summary
    assert "Selected model" in summary
    assert "Next step" in summary
    confidence = {path: float(row["confidence"]) for path, row in predict_by_path(run, target).items()}
    displayed = [confidence[path] for path in read_image_paths("page.html", "Likely errors", "Highest novelty")]
    assert displayed == pytest.approx(sorted(confidence.values())[:16], abs=1e-4)
    open_page(page, "page.html")
    assert fits_mobile_viewport(page)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
