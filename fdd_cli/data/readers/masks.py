"""Detect segmentation masks in a directory tree, so that they become neither classes nor training images.

A name such as `mask/` or `1_mask.png` only selects candidates, because it may also be a class of photographs.
The pixels of a few candidates, and whether they pair with other images by name, then decide.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image

from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_list

PathParts = tuple[str, ...]

CONTAINER_NAMES = {"images", "image", "imgs", "img", "data"}
_MASK_WORD = re.compile(
    r"(?<![a-z])(?:masks?|ground[-_ ]?truths?|gt(?:fine|coarse)?|seg(?:mentation|mask|map)?(?:s|class|object)?"
    r"|labels?(?:maps?|ids)?|annot(?:ations?)?|trimaps?|mattes?)(?![a-z])"
)
_IMAGE_WORD = re.compile(r"(?<![a-z])(?:images?|imgs?|rgb|sat|raw)(?![a-z])")
#: A class of real images may have one of these names, but not one such as `ground_truth`.
_PLAUSIBLE_CLASS = re.compile(r"masks?|labels?|mattes?|seg")
_MASK_SAMPLE_SIZE = 7
_MASK_PREVIEW_SIDE = 256


def exclude_masks(root: Path, files: list[PathParts], known_classes: Collection[str] = ()) -> list[PathParts]:
    """Return `files`, which are relative to `root`, without the masks, and report how many were excluded."""
    directory_markers = {
        directory: next((name for name in directory if has_mask_word(name) and name not in known_classes), "")
        for directory in {parts[:-1] for parts in files}
    }
    groups: dict[tuple[str, str], list[PathParts]] = defaultdict(list)
    images = []
    for parts in files:
        match = _MASK_WORD.search(parts[-1].lower())
        pattern = f"*{match[0]}*{os.path.splitext(parts[-1])[1]}" if match else ""
        if (directory := directory_markers[parts[:-1]]) or pattern:
            groups[directory, pattern].append(parts)
        else:
            images.append(parts)
    candidates = {key: group for key, group in groups.items() if _are_piecewise_constant(root, group)}
    if not candidates:
        return files
    images += [parts for key, group in groups.items() if key not in candidates for parts in group]
    if not images:
        return files
    image_keys = {_get_pairing_key(parts[-1]) for parts in images}
    image_directories = {parts[:depth] for parts in images for depth in range(1, len(parts))}
    images_resemble_masks = _are_piecewise_constant(root, images)
    excluded: dict[str, list[PathParts]] = {}
    for (directory, pattern), group in candidates.items():
        paired_count = sum(_has_counterpart(parts[-1], image_keys) for parts in group)
        is_beside_images = bool(directory) and any(
            (*group[0][: group[0].index(directory)], name) in image_directories
            for container in CONTAINER_NAMES
            for name in (container, container.title())
        )
        is_paired = is_beside_images or 2 * paired_count > len(group)
        name = f"{directory}/{pattern}" if directory else pattern
        if images_resemble_masks:  # Drawings or binary scans: only the names can decide.
            is_class = bool(directory) and not is_beside_images and _is_plausible_class(directory)
            if is_paired and not is_class:
                excluded[name] = group
        elif is_paired:
            excluded[name] = group
        elif _MASK_WORD.fullmatch(directory.lower()) or not directory:
            raise InputError(
                f"In {root}, {len(group):,} file(s) such as {os.path.join(*group[0])} could be segmentation masks or "
                "images to classify: they look like masks, but match no image by name. If they are masks, move them "
                f"out of {root.name}. Otherwise give a list of paths and labels, or rename {name}."
            )
    if not excluded:
        return files
    masks = {parts for group in excluded.values() for parts in group}
    log_info(f"{root.name}: excluded {len(masks):,} segmentation mask(s) ({format_list(excluded, 4)}).")
    return [parts for parts in files if parts not in masks]


def has_mask_word(name: str) -> bool:
    """Return whether a directory's `name` suggests masks. A numbered class, such as `label_3`, does not."""
    return bool(_MASK_WORD.search(name.lower())) and not re.fullmatch(r"label[-_ ]?\d+", name.lower())


def _is_plausible_class(directory: str) -> bool:
    return bool(_PLAUSIBLE_CLASS.search(directory.lower())) and "segmentation" not in directory.lower()


def _get_pairing_key(file_name: str) -> str:
    """Return a key shared by an image and its mask, such as `img_01.jpg` and `01_mask.png`."""
    stem = os.path.splitext(file_name)[0].lower()
    return re.sub(r"[\W_]+", " ", _IMAGE_WORD.sub(" ", _MASK_WORD.sub(" ", stem))).strip()


def _has_counterpart(file_name: str, image_keys: set[str]) -> bool:
    key = _get_pairing_key(file_name)
    # An image may have several masks (`01_mask_2.png`), and a mask may keep the image's extension (`01.jpg.png`).
    return key in image_keys or key.rsplit(" ", 1)[0] in image_keys


def _are_piecewise_constant(root: Path, files: list[PathParts]) -> bool:
    sample = files[:: -(-len(files) // _MASK_SAMPLE_SIZE)]
    return 2 * sum(_is_piecewise_constant(root.joinpath(*parts)) for parts in sample) > len(sample)


def _is_piecewise_constant(file: Path) -> bool:
    """Return whether the image consists of uniform regions, allowing for JPEG noise in a binary mask."""
    try:
        with Image.open(file) as image:
            image.draft(None, (_MASK_PREVIEW_SIDE, _MASK_PREVIEW_SIDE))
            size = min(image.width, _MASK_PREVIEW_SIDE), min(image.height, _MASK_PREVIEW_SIDE)
            pixels = np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.NEAREST)))
            is_jpeg = image.format == "JPEG"
    except Exception:  # The scan reports unreadable files.
        return False
    if is_jpeg:
        is_extreme = (pixels < 24).all(axis=2) | (pixels > 231).all(axis=2)
        if is_extreme.mean() >= 0.97:
            return True
    equals_neighbour = (pixels[1:, 1:] == pixels[1:, :-1]) & (pixels[1:, 1:] == pixels[:-1, 1:])
    uniform_fraction = equals_neighbour.all(axis=2).sum() / max(1, equals_neighbour[..., 0].size)
    return bool(uniform_fraction >= (0.5 if len(np.unique(pixels)) <= 32 else 0.9))
