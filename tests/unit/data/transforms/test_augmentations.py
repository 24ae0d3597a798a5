import math

import pytest
import torch

from fdd_cli.data.transforms import augmentations


@pytest.mark.parametrize("name", augmentations.AUGMENTATIONS)
def test_augmentation_is_sampled_independently_for_each_image(name):
    torch.manual_seed(0)
    views = augmentations.AUGMENTATIONS[name]((255 * torch.rand(1, 3, 32, 32)).expand(16, -1, -1, -1), 28)
    assert views.shape == (16, 3, 28, 28)
    assert views.min() >= 0
    assert views.max() <= 255.01
    assert len(views.flatten(1).unique(dim=0)) == 16


def assert_spans(values, low, high):
    """Assert that the minimum and maximum of `values` equal `low` and `high`, within 5% of that range."""
    assert [float(values.min()), float(values.max())] == pytest.approx([low, high], abs=0.05 * (high - low))


def recover_affine_maps(name, count=2000, size=32):
    """Augment images that encode their own coordinates, and return the affine maps that were applied, and the gammas.

    Shapes (count, 2, 3) and (count,). A map takes output coordinates (x, y, 1) to input coordinates in [-1, 1].
    """
    torch.manual_seed(0)
    axis = (2 * torch.arange(size) + 1) / size - 1
    x, y = torch.meshgrid(axis, axis, indexing="xy")
    # The constant third channel reveals the gamma.
    image = 255 * torch.stack([(x + 1) / 2, (y + 1) / 2, torch.full_like(x, 0.5)])
    is_central = torch.maximum(x.abs(), y.abs()) < 0.25
    values = augmentations.AUGMENTATIONS[name](image.expand(count, -1, -1, -1), size)[:, :, is_central].double() / 255
    gammas = values[:, 2].mean(1).log() / math.log(0.5)
    inputs = 2 * values[:, :2] ** (1 / gammas[:, None, None]) - 1
    outputs = torch.stack([x, y, torch.ones_like(x)])[:, is_central].double()
    maps = inputs @ outputs.pinverse()
    torch.testing.assert_close(maps @ outputs, inputs, rtol=0, atol=1e-3)
    return maps, gammas


@pytest.mark.parametrize(("name", "min_area"), [("crop", 0.08), ("mild-crop", 0.5)])
def test_crops_are_axis_aligned_inside_the_image_and_flipped_only_horizontally(name, min_area):
    maps, gammas = recover_affine_maps(name)
    signed_width, height, center = maps[:, 0, 0], maps[:, 1, 1], maps[:, :, 2]
    width = signed_width.abs()
    assert (gammas - 1).abs().max() < 1e-3
    assert maps[:, [0, 1], [1, 0]].abs().max() < 1e-3
    assert float((signed_width < 0).float().mean()) == pytest.approx(0.5, abs=0.05)
    assert_spans(width * height, min_area, 1)
    assert_spans(width / height, 3 / 4, 4 / 3)
    for offset, side in zip(center.T, (width, height), strict=True):
        assert_spans((offset / (1 - side))[side < 0.95], -1, 1)


def test_affine_parameters_span_their_ranges_without_flipping():
    maps, gammas = recover_affine_maps("affine")
    # The linear part is diag(width, height) @ rotation @ shear, and rotation @ shear has determinant 1.
    (a, b), (c, d) = maps[:, :, :2].permute(1, 2, 0)
    determinant = a * d - b * c
    assert determinant.min() > 0
    assert_spans((determinant.log() / 2).quantile(torch.tensor([0.25, 0.75]).double()), -0.15, 0.15)
    assert_spans(maps[:, 0, 2], -0.15, 0.15)
    assert_spans(maps[:, 1, 2], -0.15, 0.15)
    assert_spans(gammas.log(), -0.7, 0.7)
    # With t = tan(angle): b/a = shear - t and d/c = shear + 1/t, so sin(2·angle) = 2ac / determinant.
    angle = (2 * a * c / determinant).asin() / 2
    assert_spans(angle, -0.25, 0.25)
    assert_spans(b / a + angle.tan(), -0.3, 0.3)
    assert_spans((a * a / angle.cos().square() / determinant).log(), -0.2, 0.2)
