import threading
import time

import numpy as np
import pytest
from PIL import Image

from fdd_cli.data.dataset import Sample
from fdd_cli.data.decoding import decode_sample, map_in_threads

RAMP = np.add.outer(np.arange(64), 3 * np.arange(64)).astype(np.uint8)
RGB_IMAGE = Image.fromarray(np.stack([RAMP, RAMP.T, 255 - RAMP], 2))


def save_and_decode(image, name, **options):
    image.save(name, **options)
    return decode_sample(Sample(name, None), 32, 3).astype(int)


@pytest.mark.parametrize(
    ("mode", "name", "tolerance"),
    [
        *(("RGB", f"a.{suffix}", 0) for suffix in ("bmp", "tiff")),
        *(("RGB", f"a.{suffix}", 4) for suffix in ("jpg", "webp", "gif", "avif", "heic")),
        ("RGBA", "a.png", 0),
        ("P", "a.png", 6),
        ("CMYK", "a.jpg", 4),
    ],
)
def test_formats_and_modes(mode, name, tolerance):
    assert (
        np.abs(save_and_decode(RGB_IMAGE.convert(mode), name) - save_and_decode(RGB_IMAGE, "clean.png")).mean()
        <= tolerance
    )


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (RAMP.astype(np.uint16) * 257, "a.png"),
        (RAMP.astype(">u2") * 257, "a.tif"),
        (RAMP.astype(np.float32) / 255, "a.tif"),
    ],
)
def test_high_bit_depth_is_scaled_to_8_bits(values, name):
    assert np.array_equal(
        save_and_decode(Image.fromarray(values), name), save_and_decode(Image.fromarray(RAMP), "clean.png")
    )


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff", "a.webp"])
def test_exif_rotation(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = RGB_IMAGE.resize((64, 40)).transpose(Image.Transpose.ROTATE_90)
    assert np.abs(save_and_decode(rotated, name, exif=exif) - save_and_decode(RGB_IMAGE, "clean.png")).mean() < 4


def test_transparency_is_white_and_any_aspect_ratio_is_read():
    assert save_and_decode(Image.new("RGBA", (1, 900), (9, 9, 9, 0)), "a.png").min() == 255


@pytest.mark.parametrize("first_slow_index", [0, 7, 39])
def test_results_keep_their_order_after_switching_to_threads(first_slow_index):
    threads = set()

    def process_item(number):
        threads.add(threading.current_thread())
        time.sleep(0.02 if number >= first_slow_index else 0)
        return number

    assert list(map_in_threads(process_item, range(43), 3)) == list(range(43))
    assert threads - {threading.current_thread()}
