"""Batched augmentation on the device, with independent random parameters for each image.

Inputs are float tensors of shape (N, C, H, W) with values in [0, 255]. Outputs have shape (N, C, size, size).
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F


def _sample_uniform(images: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return torch.rand(images.shape[0], *shape, device=images.device) * (high - low) + low


def _warp_affine(images: Tensor, coefficients: list[Tensor], size: int, padding_mode: str) -> Tensor:
    """Resample each image by its 2×3 affine matrix, given as six row-major `coefficients` of shape (N,)."""
    a, b, c, d, e, f = (entry[:, None, None] for entry in coefficients)
    x = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    y = x[:, None]
    # F.affine_grid gives the same grid through a batched matrix product, which is several times slower.
    grid = torch.stack([(a * x + c) + b * y, (d * x + f) + e * y], -1)
    return F.grid_sample(images, grid, padding_mode=padding_mode, align_corners=False)


def random_crop(images: Tensor, size: int, min_area: float = 0.08) -> Tensor:
    """Apply a random resized crop, with an aspect ratio between 3:4 and 4:3, and a random horizontal flip."""
    area = _sample_uniform(images, min_area, 1, 10)
    ratio = _sample_uniform(images, math.log(3 / 4), math.log(4 / 3), 10).exp()
    widths, heights = (area * ratio).sqrt(), (area / ratio).sqrt()
    first_valid = (torch.maximum(widths, heights) <= 1).float().argmax(1, keepdim=True)
    width, height = (sides.gather(1, first_valid)[:, 0].clamp(max=1) for sides in (widths, heights))
    flip = torch.where(_sample_uniform(images, 0, 1) < 0.5, -1, 1)
    zero = torch.zeros_like(width)
    x, y = _sample_uniform(images, -1, 1) * (1 - width), _sample_uniform(images, -1, 1) * (1 - height)
    return _warp_affine(images, [width * flip, zero, x, zero, height, y], size, "border")


def random_affine(images: Tensor, size: int) -> Tensor:
    """Apply a random rotation, shear, scale and translation, then a random gamma that varies the stroke weight.

    This is for glyphs, which must not be flipped.
    """
    angle, shear = _sample_uniform(images, -0.25, 0.25), _sample_uniform(images, -0.3, 0.3)
    log_scale = _sample_uniform(images, -0.3, 0.3)
    width, height = (log_scale + _sample_uniform(images, -0.2, 0.2)).exp(), log_scale.exp()
    cos, sin = angle.cos(), angle.sin()
    x, y = _sample_uniform(images, -0.15, 0.15), _sample_uniform(images, -0.15, 0.15)
    coefficients = [width * cos, width * (shear * cos - sin), x, height * sin, height * (shear * sin + cos), y]
    warped = _warp_affine(images, coefficients, size, "zeros") / 255
    return (warped.clamp(min=1e-4).log() * _sample_uniform(images, -0.7, 0.7, 1, 1, 1).exp()).exp() * 255


AUGMENTATIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "crop": random_crop,
    "mild-crop": partial(random_crop, min_area=0.5),
    "affine": random_affine,
}
