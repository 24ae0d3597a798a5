"""Datasets for timing commands, derived from public data. Each `write_*` function returns a source and a target."""

import shutil
import time
from itertools import groupby, islice

import numpy as np
from PIL import Image

from benchmarks.fields import Task, get_field_tasks
from fdd_cli.data.readers.resolver import open_dataset
from fdd_cli.utils.files import write_csv


def _wait_until_cacheable(directory):
    time.sleep(2)  # The hashes of more recent files are not cached.
    return directory / "source", directory / "target"


def _iter_office31_subset(directory):
    """Yield (Office-31 path, destination path) for 10 images of each of 5 classes in each domain."""
    for role, name in {"source": "amazon", "target": "webcam"}.items():
        for label, samples in islice(groupby(open_dataset(name, None).samples, lambda sample: sample.label), 5):
            (directory / role / label).mkdir(parents=True)
            for i, sample in enumerate(islice(samples, 10)):
                yield sample.path, directory / role / label / f"{i}.jpg"


def write_small_task(directory):
    """Write 50 images per domain."""
    for path, file in _iter_office31_subset(directory):
        shutil.copy(path, file)
    return _wait_until_cacheable(directory)


def write_photo_task(directory):
    """Write 50 images per domain at 4000×3000, with noise that gives the 4 MB of a phone's JPEG."""
    noise = np.random.default_rng(0).normal(0, 6, (3000, 4000, 1)).astype(np.int16)
    for path, file in _iter_office31_subset(directory):
        large = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR))
        Image.fromarray((large + noise).clip(0, 255).astype(np.uint8)).save(file, quality=92)
    return _wait_until_cacheable(directory)


def write_concatenated_task(directory):
    """Concatenate the five fields and Office-31 into one task, about 10 times the size of dslr→webcam."""
    tasks = [*get_field_tasks()[::2], Task("office31", "amazon", "webcam"), Task("office31", "amazon", "dslr")]
    files = directory / "source.csv", directory / "target.csv"
    for file, lists in zip(files, zip(*(task.write_lists(directory) for task in tasks), strict=True), strict=True):
        rows = {
            (sample.path, sample.label) for list_file in lists for sample in open_dataset(str(list_file), None).samples
        }
        write_csv(file, ["path", "label"], sorted(rows))
    return files


def write_digit_task(directory, count, class_count=10):
    """Write `count` distinct 28 px MNIST images, half in each domain. A class is a (digit, translation) pair."""
    digits, shifts = open_dataset("mnist", None).samples, -(-class_count // 10)
    for i in range(count):
        sample, repetition = digits[i % len(digits)], i // len(digits)
        shift = i // 2 % shifts
        subdirectory = (
            directory / ("source", "target")[i % 2] / f"class-{(10 * shift + int(sample.label)) % class_count}"
        )
        subdirectory.mkdir(parents=True, exist_ok=True)
        pixels = np.roll(sample.pixels, (2 * (shift // 6), 2 * (shift % 6)), (0, 1))
        Image.fromarray((pixels * (1 - repetition / 32)).astype(np.uint8)).save(
            subdirectory / f"{i}.png", compress_level=1
        )
    return _wait_until_cacheable(directory)
