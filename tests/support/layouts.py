"""Create dataset layouts, and read their labels."""

from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from fdd_cli.data.readers.resolver import open_dataset
from tests.support.datasets import make_image
from tests.support.files import create_empty_files


def count_labels(reference, **options):
    return Counter(sample.label for sample in open_dataset(reference, None, **options).samples)


def write_images(*patterns, is_mask=False):
    """Write 3 images for each pattern below d/. `{}` in a pattern is the image's index."""
    rng = np.random.default_rng(0)
    for pattern in patterns:
        for index in range(3):
            file = Path("d", pattern.format(index))
            file.parent.mkdir(parents=True, exist_ok=True)
            mask = np.zeros((32, 32), np.uint8)
            mask[3 + index : 17, 5:22] = 255
            (Image.fromarray(mask) if is_mask else make_image(index, rng)).save(file)


def list_samples(reference, root=None):
    return sorted((Path(s.path).name, s.label) for s in open_dataset(str(reference), root).samples)


def read_labels(reference, root=None):
    return {Path(s.path).relative_to(Path.cwd()).as_posix(): s.label for s in open_dataset(reference, root).samples}


def make_directory_tree(layout):
    """Create one file in each directory of `layout`, and return the expected labels. `*` marks the class."""
    expected = {}
    for directory in layout.split():
        marked = [part[1:] for part in directory.split("/") if part.startswith("*")]
        expected[f"d/{directory.replace('*', '')}/1.png"] = marked[0] if marked else None
    create_empty_files(*expected)
    return expected


def write_table(text, name="l.csv"):
    create_empty_files("a.png", "b.png", "c.png")
    Path(name).write_text(text.replace("|", "\n") + "\n")
    return name
