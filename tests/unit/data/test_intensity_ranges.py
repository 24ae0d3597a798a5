from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fdd_cli.data.cache import compute_digest
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.decoding import decode_samples
from fdd_cli.data.images import conversion
from fdd_cli.data.intensity_ranges import apply_stored_ranges
from fdd_cli.data.readers.resolver import open_dataset
from fdd_cli.data.scan import require_readable
from tests.support.high_bit_depth import (
    EXPECTED_PIXELS,
    INTENSITIES,
    RAMP,
    WRITE_8_BITS,
    WRITE_12_BITS,
    WRITE_16_BITS,
    WRITERS,
    make_alpha_writer,
    write_image_set,
)


def read_datasets(*directories):
    datasets = [open_dataset(directory, None) for directory in directories]
    require_readable(datasets, 1, skip_bad=False)
    return [decode_samples(dataset.samples, 32, 1, 1).astype(int) for dataset in datasets]


@pytest.mark.parametrize("encoding", WRITERS)
def test_dataset_reads_as_its_8_bit_equivalent(encoding):
    assert np.abs(read_datasets(write_image_set("d", WRITERS[encoding]))[0] - EXPECTED_PIXELS)[:, 2:].max() <= 1


def test_background_is_white_for_dark_foregrounds_and_gray_for_mixed_ones():
    assert np.abs(read_datasets(write_image_set("dark", make_alpha_writer(0)))[0] - (255 - EXPECTED_PIXELS)).max() <= 1
    make_alpha_writer(255)(RAMP, "dark/light")
    mixed = read_datasets("dark")[0]
    assert (mixed[-1].max(), mixed[-2].min(), mixed[-1].min()) == (255, 0, 128)


def test_each_pixel_type_and_each_dataset_gets_a_separate_range():
    for i, writer in enumerate((WRITE_8_BITS, WRITE_12_BITS, WRITERS["large floats"], make_alpha_writer(255))):
        write_image_set(f"mixed/{i}", writer)
    uniform, mixed = read_datasets(write_image_set("deep", WRITE_16_BITS), "mixed")
    assert np.abs(np.concatenate([uniform, mixed]).reshape(5, *EXPECTED_PIXELS.shape) - EXPECTED_PIXELS).max() <= 1


def test_target_within_the_source_range_uses_that_range():
    writer = WRITERS["narrow range"]
    source, target = read_datasets(write_image_set("s", writer), write_image_set("t", writer, INTENSITIES[:5]))
    assert np.array_equal(source[:5], target)


def test_outlier_file_does_not_widen_the_range():
    write_image_set("d", WRITE_12_BITS, INTENSITIES * 3)
    WRITE_16_BITS(RAMP, "d/stray")
    assert np.abs(read_datasets("d")[0][:12] - EXPECTED_PIXELS).max() <= 1


def test_cache_key_depends_on_the_range_only_for_high_bit_depth():
    Image.fromarray(EXPECTED_PIXELS[5, ..., 0].astype(np.uint8)).convert("RGBA").save("opaque.png")
    write_image_set("d", WRITE_12_BITS)
    paths = (["opaque.png"], ["d/01.tif"], ["d/01.tif", "d/11.tif"])
    datasets = [Dataset("d", [Sample(path, None) for path in subset]) for subset in paths]
    for dataset in datasets:
        require_readable([dataset], 1, skip_bad=False)
    opaque, single, in_pair = (dataset.samples[0] for dataset in datasets)
    assert opaque.digest == compute_digest(Path("opaque.png").read_bytes())
    assert opaque.fingerprint == compute_digest(Image.open("opaque.png").convert("RGB").tobytes())
    assert single.digest != in_pair.digest
    assert single.fingerprint == in_pair.fingerprint


def test_format_1_runs_scale_by_the_range_of_the_dtype():
    dataset = open_dataset(write_image_set("d", WRITE_12_BITS), None)
    require_readable([dataset], 1, skip_bad=False, fit_ranges=False)
    apply_stored_ranges(dataset, None)
    pixels = decode_samples(dataset.samples, 32, 3, 1)
    assert pixels.max() == 16
    assert dataset.samples[3].fingerprint == compute_digest(pixels[3].tobytes())


def test_batch_of_another_bit_depth_gets_a_new_range_and_a_single_dark_image_does_not():
    stored_ranges = [conversion.IntensityRange("uint16", 0, 65535, faint=50_000)]
    files = sorted(map(str, Path(write_image_set("d", WRITE_12_BITS)).iterdir()))
    assert (
        np.abs(np.stack(list(conversion.iter_model_inputs(files, 32, 1, stored_ranges))) - EXPECTED_PIXELS).max() <= 1
    )
    assert next(conversion.iter_model_inputs(files[-1:], 32, 1, stored_ranges)).max() == 16
