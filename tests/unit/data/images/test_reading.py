import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fdd_cli
from fdd_cli.data.images.conversion import convert_to_8_bits
from fdd_cli.data.images.decoded_image import UnreadableImageError
from fdd_cli.data.images.reading import decode_image_bytes
from tests.support.cli import run_fdd
from tests.support.image_files import (
    GRAY,
    RGB,
    assert_pixels,
    encode_image,
    expand_to_16_bits,
    get_rejection_reason,
    read_pixels,
)


def decode_pixels(content):
    return np.asarray(convert_to_8_bits(decode_image_bytes(content, 64), None))


def make_exif(*entries):
    """Each entry is a (tag, type, count, value) tuple."""
    directory = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + directory + bytes(4)


def make_png_chunk(chunk_type, data, crc=None):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", crc or zlib.crc32(chunk_type + data))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("entries", [[(274, 3, 1, b"\6"), (282, 2, 3, b"72")], [(274, 2, 2, b"6")]])
def test_mistyped_exif_still_rotates(image_format, entries):
    expected = np.rot90(decode_pixels(encode_image(image_format)), -1)
    np.testing.assert_array_equal(decode_pixels(encode_image(image_format, exif=make_exif(*entries))), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    marker=st.integers(0xE1, 0xED),
    prefix=st.sampled_from([b"Exif\0\0", b"Exif\0\0II*\0", b"ICC_PROFILE\0", b"MPF\0", b"Photoshop 3.0\08BIM"]),
    data=st.binary(max_size=12),
)
def test_no_jpeg_metadata_rejects_the_pixels(marker, prefix, data):
    clean = encode_image("JPEG")
    segment = struct.pack(">BBH", 0xFF, marker, 2 + len(prefix + data)) + prefix + data
    np.testing.assert_array_equal(decode_pixels(clean[:2] + segment + clean[2:]), decode_pixels(clean))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    chunk_type=st.sampled_from([b"iCCP", b"zTXt", b"iTXt", b"tEXt", b"pHYs", b"gAMA", b"cHRM", b"sRGB", b"eXIf"]),
    data=st.binary(max_size=12) | st.just(b"key\0\0" + zlib.compress(bytes(2**21))),
    crc=st.sampled_from([None, 1]),
    offset=st.sampled_from([33, -12]),
)
def test_no_png_metadata_rejects_the_pixels(chunk_type, data, crc, offset):
    clean = encode_image("PNG")
    content = clean[:offset] + make_png_chunk(chunk_type, data, crc) + clean[offset:]
    np.testing.assert_array_equal(decode_pixels(content), RGB)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_truncated_file_with_metadata_is_reported_as_damaged(image_format):
    content = encode_image(image_format, exif=make_exif((274, 3, 1, b"\6")))
    with pytest.raises(UnreadableImageError, match="damaged"):
        decode_image_bytes(content[:-100], 64)


def test_12_bit_jpeg_is_reported_as_unsupported():
    Path("image.jpg").write_bytes(imagecodecs.jpeg8_encode(expand_to_16_bits(GRAY, 4095), bitspersample=12))
    assert "not supported (cannot handle 12-bit" in get_rejection_reason("image.jpg")


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif"])
def test_animations_are_rejected(suffix):
    Image.fromarray(RGB).save(f"image.{suffix}", save_all=True, append_images=[Image.fromarray(255 - RGB)])
    assert "axes TYX (T=2)" in get_rejection_reason(f"image.{suffix}")


def test_mpo_file_gives_its_primary_image():
    content = encode_image("MPO", save_all=True, append_images=[Image.fromarray(255 - RGB)])
    np.testing.assert_array_equal(decode_pixels(content), decode_pixels(encode_image("JPEG")))


def test_channels_apply_to_every_format_that_has_them():
    Image.fromarray(RGB).convert("RGBA").save("photo.png")
    assert_pixels("photo.png", RGB[..., [1, 1, 0]], bands=(2, 2, 1))
    Path("deep.png").write_bytes(imagecodecs.png_encode(expand_to_16_bits(RGB, 4095)))
    assert_pixels("deep.png", RGB[..., ::-1], bands=(3, 2, 1))
    assert "3 channels" in get_rejection_reason("photo.png", bands=(4,))
    np.testing.assert_array_equal(
        convert_to_8_bits(decode_image_bytes(Path("photo.png").read_bytes(), 64, (4, 3, 2)), None), RGB
    )
    with pytest.raises(fdd_cli.InputError, match="No image has the channels"):
        read_pixels("photo.png", bands=(4, 3, 2))


@pytest.mark.parametrize("value", ["0", "1,2,3,4", "red", "1,,2", ""])
def test_invalid_channels_are_rejected(source, value):
    run_fdd("data", "check", source, "--channels", value).assert_error("one to three channel numbers")
