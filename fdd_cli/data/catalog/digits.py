"""Digit datasets, which are held as arrays: MNIST, USPS, SVHN and the built-in demo."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.utils.errors import InputError

_FONT_PATTERNS = ("DejaVuSans-*", "DejaVuSans.*", "DejaVuSansMono*", "DejaVuSerif-*", "DejaVuSerif.*", "STIXGeneral*")
_PRINTED_PER_DIGIT = 300


def load_torchvision_split(name: str, directory: Path, train: bool, download: bool = False) -> tuple[np.ndarray, Any]:
    """Return the images, of shape (N, H, W) or (N, H, W, 3), and the labels of the dataset in `directory`."""
    from torchvision import datasets

    if name == "svhn":
        svhn = datasets.SVHN(directory, "train" if train else "test", download=download)
        return svhn.data.transpose(0, 2, 3, 1), svhn.labels
    if name == "usps":
        usps = datasets.USPS(directory, train, download=download)
        return usps.data, usps.targets

    class Mnist(datasets.MNIST):
        raw_folder = str(directory / "raw")

    mnist = Mnist(directory, train, download=download)
    return mnist.data.numpy(), mnist.targets.tolist()


def read_digits(name: str, directory: Path) -> Dataset:
    try:
        train, test = (load_torchvision_split(name, directory, train) for train in (True, False))
    except (RuntimeError, OSError, EOFError, ValueError, AssertionError) as error:
        raise InputError(
            f"The files of {name} in {directory} are damaged or incomplete ({error}). "
            f"Move that directory away and run `fdd data fetch {name}`."
        ) from error
    return Dataset(name, _build_samples(f"{name}/train", *train), _build_samples(f"{name}/test", *test))


def read_demo(name: str) -> Dataset:
    images, labels = _render_printed_digits() if name == "demo/printed" else _load_handwritten_digits()
    return Dataset(name, _build_samples(name, images, labels))


def _build_samples(prefix: str, images: Any, labels: Any) -> list[Sample]:
    pairs = enumerate(zip(images, labels, strict=True))
    return [Sample(f"{prefix}/{i:05}", str(label), pixels) for i, (pixels, label) in pairs]


def _load_handwritten_digits() -> tuple[np.ndarray, np.ndarray]:
    """Load scikit-learn's UCI optical digits (Alpaydin and Kaynak 1998), scaled to uint8. Shape (N, 8, 8)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return (digits.images * 255 / 16).round().astype(np.uint8), digits.target


def _render_printed_digits() -> tuple[list[np.ndarray], list[int]]:
    """Render 28×28 digits with matplotlib's bundled fonts, in random sizes, stroke widths and positions."""
    matplotlib = importlib.util.find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    directory = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf"
    files = sorted(file for pattern in _FONT_PATTERNS for file in directory.glob(pattern))
    fonts = [ImageFont.truetype(file, size) for file in files for size in (26, 29, 32)]
    rng = np.random.default_rng(0)
    labels = list(range(10)) * _PRINTED_PER_DIGIT
    images = []
    for label in labels:
        image = Image.new("L", (28, 28))
        font = fonts[rng.integers(len(fonts))]
        left, top, right, bottom = font.getbbox(str(label))
        x, y = 14 - np.array([left + right, top + bottom]) / 2 + rng.uniform(-1.5, 1.5, 2)
        ImageDraw.Draw(image).text((x, y), str(label), 255, font, stroke_width=rng.uniform(0, 0.6))
        images.append(np.asarray(image))
    return images, labels
