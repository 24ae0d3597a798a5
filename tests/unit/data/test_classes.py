import pytest

from fdd_cli.data.classes import UNKNOWN, Classes
from fdd_cli.data.dataset import Dataset, Sample


def make_labelled_dataset(*labels):
    return Dataset("d", [Sample("", label) for label in labels])


def match_labels(source, *labels):
    classes, target = Classes.from_datasets([make_labelled_dataset(*source)]), make_labelled_dataset(*labels)
    return [None if i == UNKNOWN else classes.names[i] for i in classes.match(target, target.samples).indices]


@pytest.mark.parametrize(
    "names",
    [["A+", "A", "A-"], ["01", "1", "001"], ["a", "A"], ["x_ray", "x-ray", "xray"], ["-1", "+1", "1"], ["²", "2"]],
)
def test_similar_names_in_one_source_are_distinct_classes(names):
    assert match_labels(names, *names) == names
    assert sorted(
        Classes.from_datasets([make_labelled_dataset(names[0], "other"), make_labelled_dataset(*names)]).names
    ) == sorted([*names, "other"])


def test_normalized_name_matches_only_if_it_is_unambiguous():
    source = ["A", "B-", "x_ray", "x-ray", "07", "Back Pack"]
    assert match_labels(source, "a", "b-", "X_RAY", "7", "back_pack") == ["A", "B-", "x_ray", "07", "Back Pack"]
    assert match_labels(source, "A", "A-", "B", "xray") == ["A", None, None, None]


def test_sources_share_a_class_with_different_spellings():
    assert Classes.from_datasets(
        [make_labelled_dataset("Back Pack", "mug"), make_labelled_dataset("back_pack", "MUG")]
    ).names == ["Back Pack", "mug"]
