"""Measure how `fdd data check --deep` detects label noise and near-duplicates injected into Office-31.

`python -m benchmarks.planted`. The data root needs `office31/`.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fdd_cli.commands.data import check_data
from fdd_cli.data.cache import ArrayView
from fdd_cli.data.near_duplicates import find_feature_duplicates
from fdd_cli.data.readers.resolver import open_dataset
from fdd_cli.evaluation.label_issues import find_label_issues
from fdd_cli.utils.files import write_csv

DOMAINS = ("amazon", "dslr", "webcam")


def _downscale(image):
    return image.resize((image.width // 2, image.height // 2))


def _crop_and_brighten(image):
    width, height = image.size
    return image.crop((0.04 * width, 0.02 * height, 0.99 * width, 0.97 * height)).point(lambda value: 1.05 * value)


#: The transform and JPEG quality of each type of near-duplicate.
TRANSFORMS = {
    "recompressed": (lambda image: image, 30),
    "halved": (_downscale, 90),
    "mirrored": (ImageOps.mirror, 90),
    "mirrored, halved and recompressed": (lambda image: _downscale(ImageOps.mirror(image)), 50),
    "cropped by 5% and brightened": (_crop_and_brighten, 90),
}


def count_label_issues(samples, fraction, rng, directory):
    """Corrupt `fraction` of the labels. Return the counts of corrupted labels, reported issues and true positives."""
    names, labels = np.unique([sample.label for sample in samples], return_inverse=True)
    corrupted = rng.choice(len(samples), round(fraction * len(samples)), replace=False)
    labels[corrupted] = (labels[corrupted] + rng.integers(1, len(names), len(corrupted))) % len(names)
    write_csv(directory / "list.csv", ["path", "label"], zip([s.path for s in samples], names[labels], strict=True))
    listed = {issue.path for issue in check_data([directory / "list.csv"], deep=True).deep.doubtful_labels}
    return len(corrupted), len(listed), sum(samples[i].path in listed for i in corrupted)


def count_near_duplicates(domain, count_per_transform, rng, directory):
    """Inject near-duplicates. Count those grouped with their original, by transform, and the other reported images."""
    injected = {}
    for n, i in enumerate(rng.choice(len(domain.samples), count_per_transform * len(TRANSFORMS), replace=False)):
        kind, original, file = list(TRANSFORMS)[n % len(TRANSFORMS)], domain.samples[i].path, directory / f"{n}.jpg"
        transform, quality = TRANSFORMS[kind]
        transform(Image.open(original).convert("RGB")).save(file, quality=quality)
        injected[str(file)] = kind, original
    groups = check_data([domain.reference, directory], deep=True).deep.near_copies
    get_group = {path: group for group in groups for path in group}
    counts = Counter(kind for file, (kind, original) in injected.items() if original in get_group.get(file, ()))
    counts["injected and reported"] = len(injected.keys() & get_group.keys())
    counts["others reported"] = sum(max(len(set(group) - injected.keys()) - 1, 0) for group in groups)
    return counts


def measure_scaling(count, rng):
    """Return the CPU seconds for `count` synthetic features of 100 classes, and the recall of 1,000 duplicates."""
    labels = rng.integers(100, size=count)
    features = rng.standard_normal((100, 384), np.float32)[labels] + rng.standard_normal((count, 384), np.float32)
    features[-1000:] = features[:1000] + 0.4 * rng.standard_normal((1000, 384), np.float32)
    started = time.process_time()
    groups = find_feature_duplicates(ArrayView.from_array(features)).find_groups(count)
    find_label_issues(ArrayView.from_array(features), [384], labels, groups)
    return time.process_time() - started, np.mean(groups[-1000:] == groups[:1000])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=0.05, help="The fraction of labels to corrupt.")
    parser.add_argument("--copies", type=int, default=14, help="Near-duplicates per transform and domain.")
    parser.add_argument("--seeds", type=int, default=3, help="The number of seeds for label corruption.")
    options = parser.parse_args()
    labels, duplicates = {}, Counter()
    for name in DOMAINS:
        domain = open_dataset(name, None)
        with tempfile.TemporaryDirectory() as temp_directory:
            rngs = map(np.random.default_rng, range(options.seeds))
            labels[name] = np.sum(
                [count_label_issues(domain.samples, options.share, rng, Path(temp_directory)) for rng in rngs], 0
            )
            duplicates.update(
                count_near_duplicates(domain, options.copies, np.random.default_rng(2), Path(temp_directory))
            )
    print("| domain | injected | recall | precision |\n|---|--:|--:|--:|")
    for name, (injected, listed, true_positives) in (labels | {"all": sum(labels.values())}).items():
        print(f"| {name} | {injected} | {true_positives / injected:.1%} | {true_positives / listed:.1%} |")
    count_per_transform, found = options.copies * len(DOMAINS), sum(duplicates[kind] for kind in TRANSFORMS)
    print("\n| transform | injected | recall |\n|---|--:|--:|")
    for kind in TRANSFORMS:
        print(f"| {kind} | {count_per_transform} | {duplicates[kind] / count_per_transform:.1%} |")
    print(f"| all | {count_per_transform * len(TRANSFORMS)} | {found / count_per_transform / len(TRANSFORMS):.1%} |\n")
    listed, others = duplicates["injected and reported"], duplicates["others reported"]
    print(f"{found} of {listed} reported injected duplicates match their original. {others} other images are reported.")
    print(f"Precision, counting those as false positives: {found / (listed + others):.1%}")
    for count in (25_000, 100_000):
        seconds, fraction = measure_scaling(count, np.random.default_rng(0))
        print(f"{count:,} rows of features: {seconds:.1f} s of CPU time, {fraction:.1%} recall")


if __name__ == "__main__":
    main()
