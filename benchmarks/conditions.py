"""Variants of Office-31 and Digits with label shift, unknown classes or corruptions, written as list files."""

import shutil
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from fdd_cli.data.readers.resolver import open_dataset
from fdd_cli.utils.files import write_csv

DIGITS = {"mnist": "mnist", "usps": "usps", "printed": "demo/printed", "handwritten": "demo/handwritten"}
#: Digit domains are subsampled to this size, to limit the run time.
MAX_DIGIT_IMAGES = 4000
ABBREVIATIONS = {
    "amazon": "A",
    "dslr": "D",
    "webcam": "W",
    "mnist": "M",
    "usps": "U",
    "printed": "P",
    "handwritten": "H",
}


@dataclass(frozen=True)
class Condition:
    source: str
    target: str
    kind: str

    def __str__(self) -> str:
        target = self.source if self.kind == "no-shift" else self.target
        return f"{ABBREVIATIONS[self.source]}→{ABBREVIATIONS[target]} {self.kind}"

    @property
    def preset(self) -> str:
        return "digits" if self.source in DIGITS else "frozen"

    def write(self, directory: Path, seed: int) -> dict[str, Path]:
        """Write the source, target and evaluation lists, and return their paths. `seed` selects classes and images."""
        rng = np.random.default_rng([seed, zlib.crc32(str(self).encode())])
        source, target = (_shuffle(list_images(name, directory), rng) for name in (self.source, self.target))
        classes = _shuffle(sorted({label for _, label in source}), rng)
        evaluation = None
        for part in self.kind.split("+"):
            if part == "few-classes":
                classes = classes[:4]
                source, target = _filter_classes(source, classes), _filter_classes(target, classes)
            elif part.startswith("tail"):
                target = _make_long_tailed(target, classes, int(part.removeprefix("tail")))
            elif part == "third":
                target = _filter_classes(target, classes[: len(classes) // 3])
            elif part == "unknown":
                source = _filter_classes(source, classes[: -max(2, len(classes) // 8)])
            elif part == "skewed-source":
                source = _make_long_tailed(source, classes, 10)
            elif part.startswith("only"):
                count = int(part.removeprefix("only"))
                target, evaluation = target[:count], target[count:]
            elif part == "no-shift":
                source, target = source[::2], source[1::2]
            elif part.startswith(("blur", "noise")):
                target = corrupt_images(sorted(target), part, directory)
            elif part != "balanced":
                raise ValueError(part)
        files = {}
        for role, rows in {"source": source, "target": target, "scored": evaluation or target}.items():
            files[role] = directory / "lists" / f"{self.source}-{self.target}-{self.kind}-{seed}-{role}.csv"
            write_csv(files[role], ["path", "label"], rows)
        return files


def _shuffle(items, rng):
    return [items[i] for i in rng.permutation(len(items))]


def _filter_classes(rows, classes):
    return [row for row in rows if row[1] in classes]


def _make_long_tailed(rows, classes, ratio):
    """Subsample `rows` so that class sizes decrease geometrically from the median size to median / `ratio`."""
    groups = [_filter_classes(rows, [name]) for name in classes]
    sizes = np.median(list(map(len, groups))) * np.geomspace(1, 1 / ratio, len(groups))
    return [row for group, size in zip(groups, sizes, strict=True) for row in group[: max(1, round(size))]]


@cache
def list_images(name: str, directory: Path) -> list[tuple[str, str]]:
    """Return the (path, label) of each image in the domain `name`. Digits are written as files in `directory`."""
    if name not in DIGITS:
        return [(sample.path, sample.label) for sample in open_dataset(name, None).samples]
    subdirectory = directory / "images" / name
    if not subdirectory.exists():
        partial = subdirectory.with_suffix(".partial")
        for i, sample in enumerate(
            _shuffle(open_dataset(DIGITS[name], None).samples, np.random.default_rng(0))[:MAX_DIGIT_IMAGES]
        ):
            (partial / f"digit-{sample.label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(sample.pixels).save(partial / f"digit-{sample.label}" / f"{i}.png")
        shutil.move(partial, subdirectory)
    return [(sample.path, sample.label) for sample in open_dataset(str(subdirectory), None).samples]


def corrupt_images(rows, kind: str, directory: Path) -> list[tuple[str, str]]:
    """Write corrupted copies of `rows`. `blur4` is a 4 px blur at 224 px, and `noise30` Gaussian noise of std 30."""
    strength = float(kind.removeprefix("blur").removeprefix("noise"))
    corrupted_rows = []
    for path, label in rows:
        path_hash = zlib.crc32("/".join(Path(path).parts[-4:]).encode())
        file = directory / "images" / kind / f"{path_hash}.png"
        if not file.exists():
            image = Image.open(path)
            image.thumbnail((224, 224))
            if kind.startswith("blur"):
                image = image.filter(ImageFilter.GaussianBlur(strength * image.width / 224))
            else:
                noisy = np.random.default_rng(path_hash).normal(np.asarray(image), strength)
                image = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
            file.parent.mkdir(parents=True, exist_ok=True)
            image.save(file, compress_level=1)
        corrupted_rows.append((str(file), label))
    return corrupted_rows
