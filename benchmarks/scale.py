"""Project the time and memory for a dataset of DomainNet's size. `python -m benchmarks.scale count|pixels`."""

import os
import time

import numpy as np

from benchmarks import inputs
from benchmarks.processes import run_fdd
from benchmarks.subcommands import run_subcommand
from fdd_cli.config.presets import resolve_settings
from fdd_cli.data import cache
from fdd_cli.data.readers.resolver import open_dataset
from fdd_cli.data.scan import require_readable
from fdd_cli.features.extraction import extract_features, load_pixels
from fdd_cli.models.backbones.backbone import build_backbone
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.training.batch_loader import BatchLoader

IMAGE_COUNT, CLASS_COUNT = 600_000, 345


def measure_commands(directory):
    """Time each command with DomainNet's image and class counts, and with a tenth of the images."""
    print("| images | command | seconds | ms per image | peak GiB |\n|--:|---|--:|--:|--:|")
    for image_count in (IMAGE_COUNT // 10, IMAGE_COUNT):
        subdirectory = directory / str(image_count)
        (source, target), run = (
            inputs.write_digit_task(subdirectory / "images", image_count, CLASS_COUNT),
            subdirectory / "run",
        )
        task = ["--source", source, "--target", target, "--preset", "digits", "--steps", 300]
        for args in (
            ["data", "check", source, target],
            ["train", *task, "--out", run],
            ["predict", run, target, "--out", run / "predictions.csv"],
            ["bound", run],
            ["estimate-divergence", source, target, "--run", run],
        ):
            result, name = (
                run_fdd(subdirectory / "cache", *args, "--quiet"),
                "data check" if args[0] == "data" else args[0],
            )
            cells = f"{result.seconds:.0f} | {1000 * result.seconds / image_count:.2f} | {result.peak_gib:.2f}"
            print(f"| {image_count:,} | {name} | {cells} |", flush=True)


def _evict_page_cache():
    for stem in cache.list_tables():
        with cache.get_table_files(stem)[1].open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_stages(directory):
    """Time each stage per image on Office-31, and project it to IMAGE_COUNT images."""
    os.environ["FDD_CACHE_DIR"] = str(directory)
    spec = resolve_settings({"weights": "random"}, "frozen")
    backbone, device_context = build_backbone(spec.model), DeviceContext.from_config(spec.runtime, spec.model)
    domains = [open_dataset(name, None) for name in ("amazon", "dslr", "webcam")]
    total = sum(len(domain.samples) for domain in domains)
    print(f"| stage | ms per image | minutes for {IMAGE_COUNT:,} |\n|---|--:|--:|")

    def time_stage(name, image_count, function):
        started = time.perf_counter()
        function()
        seconds_per_image = (time.perf_counter() - started) / image_count
        print(f"| {name} | {1000 * seconds_per_image:.2f} | {seconds_per_image * IMAGE_COUNT / 60:.1f} |", flush=True)

    def get_pixels():
        return load_pixels([sample for domain in domains for sample in domain.samples], backbone, device_context, "")

    def read_shuffled():
        loader = BatchLoader(get_pixels(), device_context.device)
        for _ in loader.iter_batches(np.random.default_rng(0).permutation(total)[: total // 32 * 32].reshape(-1, 32)):
            pass

    time_stage("read, hash and check", total, lambda: require_readable(domains, device_context.threads, skip_bad=False))
    time_stage("decode into the cache", total, get_pixels)
    _evict_page_cache()
    time_stage("one shuffled pass, from disk", total, read_shuffled)
    time_stage("one shuffled pass, from the system's page cache", total, read_shuffled)
    subset = [sample for domain in domains for sample in domain.samples][::8]
    time_stage(
        "decode and encode with DINOv2-S", len(subset), lambda: extract_features(subset, backbone, device_context, "")
    )


if __name__ == "__main__":
    run_subcommand(__doc__, count=measure_commands, pixels=measure_stages)
