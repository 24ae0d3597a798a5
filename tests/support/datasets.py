"""Synthetic image datasets and their label files."""

from pathlib import Path

import numpy as np
from PIL import Image

from fdd_cli.utils.files import write_csv
from tests.support.files import read_csv

CLASSES = ("back_pack", "café", "mug")


def make_image(label, rng, shift=0):
    """Return a noisy 32×32 RGB image of a bar whose row depends on `label`. `shift` is added to every pixel."""
    pixels = rng.integers(0, 80, (32, 32, 3)) + shift
    pixels[4 + 8 * label : 10 + 8 * label, 4:28] += 120
    return Image.fromarray(pixels.astype(np.uint8))


def make_dataset(root, per_class, seed=0, shift=0, classes=CLASSES):
    rng = np.random.default_rng(seed)
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for i in range(per_class):
            make_image(label, rng, shift).save(root / name / f"{label}_{i:03}.png")
    return root


def list_pngs(root):
    return sorted(Path(root).rglob("*.png"))


def fill_labels(file, only=None, keep_columns=True):
    """Set each row's label to the name of its image's directory. If `only` is given, leave other paths blank."""
    rows = read_csv(file)
    for row in rows:
        row["label"] = Path(row["path"]).parent.name if only is None or row["path"] in only else ""
    columns = list(rows[0]) if keep_columns else ["path", "label"]
    write_csv(Path(file), columns, ([row[column] for column in columns] for row in rows))


def add_unknown_classes(directory, count, seed=0):
    """Write `count` images of a vertical bar, which belongs to no class, and return `directory`."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True)
    for i in range(count):
        pixels = rng.integers(0, 80, (32, 32, 3))
        pixels[2:30, 13:19] += 170
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{i}.png")
    return directory
