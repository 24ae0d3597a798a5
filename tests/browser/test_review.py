"""`fdd review`, driven by keyboard in Chromium."""

import base64
import io
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fdd_cli
from fdd_cli.data.dataset import Sample
from fdd_cli.reporting.review_page import AnnotationJob, render_blind_page
from tests.support.browser import fits_mobile_viewport, get_displayed_path, open_page, read_page_data, save_labels
from tests.support.cli import run_fdd, run_train
from tests.support.datasets import CLASSES, make_dataset
from tests.support.files import read_csv

SPECIAL_CLASS_NAMES = ("<img src=x onerror=alert(1)><!--<script>", '=SUM("a",b)', "none")


def run_displayed_command(page):
    return run_fdd(*shlex.split(page.inner_text("#command"))[1:], "--json").parse_json()


def test_queries_are_labelled_by_keyboard_and_train_a_child_run(run, page):
    shutil.copytree(run, "my run")
    report = run_fdd("review", "my run", "--count", 6, "--json").parse_json()
    paths = report["paths"]
    assert paths == run_fdd("label", "my run", "--count", 6, "--out", "picks.csv", "--json").parse_json()["paths"]
    true_labels, suggested = [Path(path).parent.name for path in paths], read_csv("picks.csv")[1]["suggestion"]
    open_page(page, report["files"][0])
    assert page.locator("#options .examples img").count() == 4 * len(CLASSES)
    press = page.keyboard.press

    press(str(CLASSES.index(true_labels[0]) + 1))
    press("Enter")
    press("-")
    press("1")
    page.reload()
    assert get_displayed_path(page) == paths[4]
    press("Control+z")
    assert get_displayed_path(page) == paths[3]
    page.keyboard.type("CAFE\n")
    press("ArrowRight")
    page.keyboard.type("teapot\n")
    assert page.inner_text("#progress") == "4 of 6 labelled", "A typo must not become a class."
    press("ArrowDown")
    for _ in range(3):
        page.keyboard.down("Enter")  # Key auto-repeat must assign only one label.
    page.keyboard.up("Enter")

    expected = [true_labels[0], suggested, "none", "café", "", "teapot"]
    assert [(row["path"], row["label"]) for row in read_csv(save_labels(page))] == list(
        zip(paths, expected, strict=True)
    )
    page_rows, file_rows = read_csv("labels.csv"), read_csv("picks.csv")
    for column in ("selection", "image_id"):
        assert [row[column] for row in page_rows] == [row[column] for row in file_rows]
    summary = run_displayed_command(page)["labels"]
    assert (summary["count"], summary["added_classes"]) == (5, ["teapot"])
    assert not set(paths) & set(fdd_cli.review("my run-next").paths)
    assert fits_mobile_viewport(page)


def test_only_labelled_and_skipped_queries_are_saved(run, page):
    shutil.copytree(run, "run")
    report = fdd_cli.review("run", count=8)
    open_page(page, report.files[0])
    for key in ("Enter", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    page.reload()
    assert [row["path"] for row in read_csv(save_labels(page))] == report.paths[:3]
    run_displayed_command(page)
    queried_again = set(fdd_cli.label("run-next", 200, "next.csv").paths)
    assert [path in queried_again for path in report.paths] == [False] * 3 + [True] * 5


def test_galleries_show_the_predictions_and_accept_labels(run, target, page):
    batch = shutil.copytree(target, Path("batch").absolute())
    for i in range(6):
        Image.new("RGB", (64, 32), (250, 250, 200 + i)).save(batch / f"blank{i}.png")
    run_fdd("predict", run, batch).assert_ok()
    predictions = {row["path"]: row for row in read_csv("predictions.csv")}
    run_fdd("review", run, "--data", batch, "--count", 2, "--out", "page.html").assert_ok()
    data = read_page_data("page.html")

    def get_rows(gallery):
        return [predictions[data["images"][i]["path"]] for i in gallery["images"]]

    for gallery in data["galleries"]["classes"]:
        assert {row["label"] for row in get_rows(gallery)} == {gallery["name"]}
        assert gallery["size"] == sum(row["label"] == gallery["name"] for row in predictions.values())
    lowest_confidences = sorted(float(row["confidence"]) for row in predictions.values())[:48]
    assert [float(row["confidence"]) for row in get_rows(data["galleries"]["unsure"])] == pytest.approx(
        lowest_confidences, abs=1e-4
    )
    assert max(sum("blank" in row["path"] for row in get_rows(group)) for group in data["galleries"]["groups"]) == 6
    blank = next(image for image in data["images"] if "blank" in Path(image["path"]).name)
    assert Image.open(io.BytesIO(base64.b64decode(blank["url"].partition(",")[2]))).size == (64, 32)

    open_page(page, "page.html")
    page.get_by_role("link", name="Outliers").press("Enter")
    thumbnail = page.locator("#groups .tile").last
    thumbnail.press("Enter")
    page.keyboard.press("-")
    assert thumbnail.is_visible()
    assert thumbnail.inner_text() == "✓ none"
    # The queries were not skipped, so they are not saved and will be queried again.
    (row,) = read_csv(save_labels(page))
    assert (row["path"], row["label"], row["selection"]) == (thumbnail.get_attribute("title"), "none", "user")
    assert f"--target {batch}" in page.inner_text("#command")


def test_random_sample_page_hides_predictions_and_gives_an_interval(run, page):
    run_fdd("bound", run, "--label-these", 8, "--out", "drawn.csv").assert_ok()
    run_fdd("review", run, "--label-these", 8, "--out", "page.html").assert_ok()
    data = read_page_data("page.html")
    assert [image["path"] for image in data["images"]] == [row["path"] for row in read_csv("drawn.csv")]
    assert data["galleries"] is None
    assert all(image.keys() == {"id", "path", "url"} for image in data["images"])
    open_page(page, "page.html")
    page.keyboard.press("Enter")
    assert page.inner_text("#progress") == "0 of 8 labelled"
    for _ in range(7):
        page.keyboard.type(Path(get_displayed_path(page)).parent.name + "\n")
    page.keyboard.press("-")
    save_labels(page)
    sample = run_displayed_command(page)["labelled_sample"]
    assert sample["count"] == 8
    assert 1 <= sample["errors"] <= 3


def test_class_names_are_escaped_and_the_page_works_without_the_source(page):
    source = make_dataset(Path("<b>s"), 12, classes=SPECIAL_CLASS_NAMES)
    run_train(source, make_dataset(Path("t"), 6, 1, 30, SPECIAL_CLASS_NAMES)).assert_ok()
    shutil.rmtree(source)
    assert "no examples" in run_fdd("review", "run", "--count", 4).assert_ok().stdout
    open_page(page, "run/review.html")
    assert page.inner_text("h1") == "<b>s → t"
    assert "no examples" in page.inner_text(".gap")
    assert sorted(page.locator(".option b").all_inner_texts()) == sorted([*SPECIAL_CLASS_NAMES, "(none)"])
    page.keyboard.type("123-")
    assert "'=SUM" in save_labels(page).read_text(encoding="utf-8")
    assert run_displayed_command(page)["labels"]["per_class"] == dict.fromkeys([*SPECIAL_CLASS_NAMES, "(none)"], 1)


def test_page_size_is_bounded_and_search_works_with_thousands_of_classes(page):
    names, sample = [f"{i} km" for i in range(2500)], Sample("a/b/00000", None, np.zeros((8, 8), np.uint8))
    job = AnnotationJob("", [sample], names, "none", dict.fromkeys(names, [sample] * 9), "", "a.csv", "", 1, [])
    Path("page.html").write_text(render_blind_page(job), encoding="utf-8")
    assert sum(len(entry["examples"]) for entry in read_page_data("page.html")["classes"]) == 2000
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('Storage is full'); }")
    open_page(page, "page.html")
    assert page.locator(".option").count() <= 48
    page.keyboard.type("24 km\n")
    assert page.is_visible("#forgetful")
    assert read_csv(save_labels(page))[0]["label"] == "24 km"
