from collections import Counter

import pytest

from fdd_cli.utils.errors import InputError
from tests.support.cli import run_fdd
from tests.support.layouts import count_labels, read_labels, write_images


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["train/a/{}.png", "test/b/{}.png"], ["ground_truth/b/{}_mask.png"]),
        (["a/{}.png", "b/{}.png"], ["a/{}_mask.png", "b/{}_mask.png", "b/{}_mask_1.png"]),
        (["a/img_{}.jpg", "b/img_{}.jpg"], ["a/mask_{}.jpg"]),
        (["a/images/{}.png", "b/images/{}.png"], ["a/masks/{}.png", "b/masks/other{}.png"]),
        (["images/a/{}.jpg", "images/b/{}.jpg"], ["SegmentationClass/{}.png"]),
        (["a/{}.jpg", "b/{}.jpg"], ["mask/{}.tif"]),
        (["a/x{}.jpg", "b/y{}.jpg"], ["Training_GroundTruth/x{}_segmentation.png"]),
    ],
)
def test_masks_are_excluded_and_counted(images, masks):
    write_images(*images)
    expected = read_labels("d")
    write_images(*masks, is_mask=True)
    assert read_labels("d") == expected
    assert Counter(expected.values()) == {"a": 3, "b": 3}
    result = run_fdd("data", "check", "d").assert_ok()
    assert f"excluded {3 * len(masks)} segmentation mask(s)" in result.stdout + result.stderr


@pytest.mark.parametrize("other", ["no_mask", "face"])
@pytest.mark.parametrize("is_binary", [False, True])
def test_class_named_mask_is_kept(other, is_binary):
    write_images("mask/{}_mask.png", other + "/{}.png", is_mask=is_binary)
    assert count_labels("d") == {"mask": 3, other: 3}


def test_masks_inside_a_class_named_mask_are_excluded():
    write_images("mask/{}.jpg", "face/{}.jpg")
    write_images("mask/{}_mask.png", is_mask=True)
    assert count_labels("d") == {"mask": 3, "face": 3}


def test_unpaired_masks_are_rejected_as_ambiguous():
    write_images("a/x{}.png", "b/y{}.png")
    write_images("masks/z{}.png", is_mask=True)
    with pytest.raises(InputError, match="could be segmentation masks or images to classify"):
        count_labels("d")
