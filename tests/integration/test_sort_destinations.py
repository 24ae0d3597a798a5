"""`predict --sort-into` never overwrites files or adds predictions to a labelled dataset."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.cli import predict_to_stdout, run_fdd
from tests.support.datasets import list_pngs, make_dataset
from tests.support.files import read_files


def copy_run(run, name, **changes):
    spec_file = Path(shutil.copytree(run, name), "spec.json")
    spec_file.write_text(json.dumps(json.loads(spec_file.read_text()) | changes))
    return name


def assert_destination_rejected(run, image, destination, message):
    before = sorted(Path().rglob("*"))
    run_fdd("predict", run, image, "--sort-into", destination).assert_error(message)
    assert sorted(Path().rglob("*")) == before


@pytest.fixture
def image(target):
    return list_pngs(target)[0]


@pytest.mark.parametrize("link_args", [(), ("--link",)])
def test_sorting_handles_name_collisions_without_overwriting(run, target, link_args):
    for i, file in enumerate(list_pngs(target / "mug")[:3]):
        Path(f"in/{i}").mkdir(parents=True)
        shutil.copy(file, f"in/{i}/x.png")
    Path("sorted/mug").mkdir(parents=True)
    Path("sorted/mug/x.png").write_bytes(b"custom")
    originals = read_files("in")
    for _ in range(2):
        assert {row["label"] for row in predict_to_stdout(run, "in", "--sort-into", "sorted", *link_args)} == {"mug"}
        assert sorted(read_files("sorted/mug").values()) == sorted([b"custom", *originals.values()])
    assert sum(file.is_symlink() for file in read_files("sorted")) == 3 * len(link_args)
    run_fdd("predict", run, "in", "--sort-into", "in/sorted").assert_error("being read")
    run_fdd("predict", run, "in", "--sort-into", "sorted/mug/x.png").assert_error("as a directory")
    assert read_files("in") == originals


@pytest.mark.parametrize("destination", ["studio", "studio/new", "studio/mug/a/b", "link", "linked_class", "outside/x"])
@pytest.mark.parametrize("owner", ["the run's source", "the run's target", "an ancestor run's source"])
def test_domains_of_the_run_and_its_ancestors_are_protected(run, image, destination, owner):
    studio = make_dataset(Path("studio").absolute(), 1)
    Path("link").symlink_to(studio)
    Path("linked_class").mkdir()
    Path("linked_class/mug").symlink_to(studio / "mug")
    (studio / "café" / "more").symlink_to(make_dataset(Path("outside").absolute(), 1, classes=["a"]))
    name = copy_run(run, "first", **{owner.split()[-1]: [str(studio)]})
    if "ancestor" in owner:
        name = copy_run(run, "second", parent=str(Path(name).absolute()))
    assert_destination_rejected(name, image, destination, owner)


def test_directories_of_a_listed_source_are_protected(run, image):
    make_dataset(Path("images"), 1, classes=["mug"])
    shutil.copy(image, "beside.png")
    Path("source.csv").write_text("images/mug/0_000.png,mug\nbeside.png,café\n", encoding="utf-8")
    copy_run(run, "run", source=[str(Path("source.csv").absolute())])
    assert_destination_rejected("run", image, "images", "the run's source")
    run_fdd("predict", "run", image, "--sort-into", "sorted").assert_ok()
    assert len(list_pngs("sorted")) == 1


def test_named_source_is_protected(run, image):
    make_dataset(Path("root/office31/amazon/images"), 1)
    copy_run(run, "run", source=["office31/amazon"], data_root=str(Path("root").absolute()))
    assert_destination_rejected("run", image, "root/office31/amazon", "the run's source")


@pytest.mark.parametrize("destination", ["moved", "moved/new", "moved/mug/new", "linked_class"])
def test_labelled_tree_unrelated_to_the_run_is_protected(run, image, destination):
    make_dataset(Path("moved"), 1)
    Path("linked_class").mkdir()
    Path("linked_class/mug").symlink_to("../moved/mug")
    assert_destination_rejected(run, image, destination, "must not be mixed with labels")


def test_sorted_directory_accepts_further_batches(run, target):
    for batch in (list_pngs(target)[::20], list_pngs(target)[1::20]):
        run_fdd("predict", run, *batch, "--sort-into", "sorted").assert_ok()
    assert len(list(Path("sorted").glob("*/"))) > 1
    assert len(list_pngs("sorted")) == 12
