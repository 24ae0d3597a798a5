"""TIFF files are read as their tags declare, or rejected with the cause."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fdd_cli.data.cache import compute_digest
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.scan import scan_images
from tests.support.image_files import (
    GRAY,
    RGB,
    assert_pixels,
    expand_to_16_bits,
    get_rejection_reason,
    make_channels,
    read_pixels,
    read_samples,
)

GEOTIFF_TAGS = [(33550, "d", 3, (10.0, 10.0, 0.0))]
PLANES = expand_to_16_bits(RGB, 4095).transpose(2, 0, 1)


def write_tiff(values, path="image.tif", **options):
    tifffile.imwrite(path, values, **options)
    return path


def make_nodata_tag(text):
    return (42113, "s", 0, text)


@given(
    dtype=st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"]),
    channel_count=st.integers(1, 3),
    layout=st.sampled_from(["contig", "separate", "pages"]),
    compression=st.sampled_from([None, "zlib", "lzw", "zstd", "packbits"]),
    byteorder=st.sampled_from("<>"),
    tile=st.sampled_from([None, (16, 16)]),
)
def test_storage_does_not_change_the_pixels(dtype, channel_count, layout, compression, byteorder, tile):
    expected = RGB[..., :channel_count].squeeze()
    values = (expected.astype(int) - (128 if dtype[0] == "i" else 0)).astype(dtype)
    options = {"compression": compression, "byteorder": byteorder, "tile": tile, "photometric": "minisblack"}
    if channel_count > 1:
        values = values if layout == "contig" else values.transpose(2, 0, 1)
        options |= {"metadata": {"axes": "CYX"}} if layout == "pages" else {"planarconfig": layout}
    if channel_count == 2:
        expected = np.dstack([expected, np.zeros_like(GRAY)])
    assert_pixels(write_tiff(values, **options), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "CYX"}},
        {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}},
        {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"},
        {"photometric": "rgb", "planarconfig": "separate", "bitspersample": 12},
    ],
)
def test_all_channels_and_bits_are_read(options):
    assert_pixels(write_tiff(PLANES, **options), RGB)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "CMYK", "YCbCr", "LAB"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_color_models_keep_the_fingerprint_that_pillow_gives(mode, compression):
    Image.fromarray(RGB).convert(mode).save("image.tif", compression=compression)
    thumbnail = Image.open("image.tif").convert("RGB").resize((32, 32), Image.Resampling.BICUBIC)
    assert read_samples("image.tif")[0].fingerprint == compute_digest(thumbnail.tobytes())


def test_photometric_interpretations():
    assert_pixels(write_tiff(255 - GRAY, photometric="miniswhite"), GRAY)
    assert_pixels(write_tiff(GRAY >> 4, bitspersample=4), (GRAY >> 4) * 17)
    assert np.abs(read_pixels(write_tiff(RGB, compression="jpeg")) - RGB).mean() < 6
    inks = expand_to_16_bits(np.dstack([255 - RGB, np.zeros_like(GRAY)]))
    assert_pixels(write_tiff(inks, photometric="separated"), RGB)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(orientation):
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    path = write_tiff(expand_to_16_bits(RGB), extratags=[(274, "H", 1, orientation)])
    assert_pixels(path, ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("dtype", "text"),
    [("u2", "65535"), ("u2", "65535.0"), ("u2", "0"), ("i2", "-1"), ("f4", "0.1"), ("f8", "-1.7976931348623157e+308")],
)
@pytest.mark.parametrize("reference", [GRAY, RGB])
def test_nodata_is_black_and_outside_the_range(dtype, text, reference):
    values, expected = reference.astype(dtype) + 7000, reference.copy()
    values[:8], expected[:8] = float(text), 0
    photometric = "rgb" if values.ndim == 3 else "minisblack"
    path = write_tiff(values, photometric=photometric, extratags=[make_nodata_tag(text)])
    undeclared = write_tiff(values, "undeclared.tif", photometric=photometric)
    assert_pixels(path, expected)
    assert read_samples(path)[0].fingerprint == read_samples(undeclared)[0].fingerprint


def test_alpha_and_mask_pages_mark_missing_sensor_values():
    values, expected, is_valid = RGB.astype(np.uint16) + 7000, RGB.copy(), np.ones(GRAY.shape, bool)
    values[:8], expected[:8], is_valid[:8] = 0, 0, False
    assert_pixels(write_tiff(np.dstack([values, is_valid * np.uint16(65535)]), photometric="rgb"), expected)
    with tifffile.TiffWriter("masked.tif") as tiff:
        tiff.write(values, metadata=None)
        tiff.write(is_valid, subfiletype=4, photometric="mask", metadata=None)
    assert_pixels("masked.tif", expected)


@pytest.mark.parametrize(
    ("infrared", "tags"),
    [(GRAY.clip(20, 200), []), (GRAY.clip(20, 255), []), (GRAY, GEOTIFF_TAGS)],
    ids=["never opaque", "saturated", "georeferenced"],
)
def test_data_band_tagged_as_alpha_is_not_transparency(infrared, tags):
    path = write_tiff(np.dstack([RGB, infrared]), photometric="rgb", extrasamples=["unassalpha"], extratags=tags)
    assert_pixels(path, RGB)
    assert_pixels(path, np.dstack([infrared, RGB[..., :2]]), bands=(4, 1, 2))


@pytest.mark.parametrize("alpha", [GRAY, np.where(GRAY > 60, 255, 0).astype(np.uint8)], ids=["gradient", "mask"])
def test_transparency_reads_as_in_a_png(alpha):
    Image.fromarray(np.dstack([RGB, alpha])).save("image.png")
    assert_pixels(write_tiff(np.dstack([RGB, alpha]), photometric="rgb"), read_pixels("image.png"))


def test_channel_numbers_count_an_alpha_channel_before_them():
    values = np.dstack([RGB, np.full_like(GRAY, 255), make_channels(2, seed=1)])
    path = write_tiff(values, photometric="rgb", extrasamples=["unassalpha", "unspecified", "unspecified"])
    assert_pixels(path, values[..., [4, 0, 1]], bands=(5, 1, 2))


def test_channels_of_very_different_magnitude_get_separate_ranges():
    values = RGB.astype(np.float32) * [257, 1, 0.001] + [0, 3000, -5]
    assert_pixels(write_tiff(values.astype(np.float32), photometric="rgb"), RGB, tolerance=1)
    balanced = RGB * np.uint16([16, 8, 4])
    assert_pixels(write_tiff(balanced, photometric="rgb"), RGB * [1, 0.5, 0.25], tolerance=2)


def test_more_than_three_channels_need_a_selection():
    values = make_channels(13)
    path = write_tiff(values.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate")
    assert "13 channels" in get_rejection_reason(path)
    assert "--channels" in get_rejection_reason(path)
    assert "selects channel 14" in get_rejection_reason(path, bands=(14,))
    assert_pixels(path, values[..., [3, 2, 1]], bands=(4, 3, 2))
    assert_pixels(path, values[..., 12], bands=(13,))
    assert read_samples(path, bands=(1,))[0].digest != read_samples(path, bands=(2,))[0].digest


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (PLANES, {"imagej": True, "metadata": {"axes": "ZYX"}}, "ZYX (Z=3)"),
        (PLANES, {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}, "TYX (T=3)"),
        (np.stack([PLANES] * 2), {"ome": True, "metadata": {"axes": "TCYX"}}, "TCYX (T=2)"),
        (PLANES, {"metadata": None}, "IYX (I=3)"),
        (PLANES, {"metadata": None, "description": '{"shape": [24, 32]}'}, "IYX (I=3)"),
    ],
)
def test_stacks_are_rejected_with_their_axes(values, options, expected):
    reason = get_rejection_reason(write_tiff(values, photometric="minisblack", **options), bands=(1,))
    assert expected in reason
    assert "damaged" not in reason


def test_reduced_pages_are_ignored_and_other_pages_are_rejected():
    with tifffile.TiffWriter("pyramid.tif") as tiff:
        tiff.write(RGB[::8, ::3], subfiletype=1, metadata=None)
        for step in (1, 2, 5):
            tiff.write(RGB[::step, ::step], metadata=None)
    assert_pixels("pyramid.tif", RGB)
    with tifffile.TiffWriter("document.tif") as tiff:
        tiff.write(RGB)
        tiff.write(GRAY.T)
    assert "2 separate images" in get_rejection_reason("document.tif")


@pytest.mark.parametrize("flavor", [{"imagej": True}, {"ome": True}, {}])
def test_plane_that_keeps_the_description_of_its_stack_is_read(flavor):
    stack = write_tiff(PLANES, "stack.tif", photometric="minisblack", metadata={"axes": "ZYX"}, **flavor)
    with tifffile.TiffFile(stack) as tiff:
        description = tiff.pages.first.description
    assert_pixels(write_tiff(PLANES[0], description=description, metadata=None), GRAY)


def test_each_file_of_a_multi_file_ome_set_is_read_alone():
    planes = "".join(
        f'<TiffData FirstC="{index}" IFD="0"><UUID FileName="{index}.tif">urn:uuid:{index}</UUID></TiffData>'
        for index in range(3)
    )
    for index in range(3):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{index}"><Image><Pixels DimensionOrder="XYCZT" Type="uint16" '
            f'SizeX="32" SizeY="24" SizeC="3" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        write_tiff(PLANES[index], f"{index}.tif", description=description, metadata=None)
    for index in range(3):
        assert_pixels(f"{index}.tif", RGB[..., index])


@pytest.mark.parametrize("tag", [(34735, "s", 0, "text"), make_nodata_tag("none"), (274, "s", 0, "up")])
def test_malformed_tags_do_not_reject_the_pixels(tag):
    assert_pixels(write_tiff(RGB, extratags=[tag], metadata=None), RGB)


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"compression": "zlib", "tile": (16, 16)}])
@pytest.mark.parametrize("flavor", [{"imagej": True}, {"ome": True}, {}])
def test_truncated_file_is_never_partially_read(options, flavor):
    path = Path(write_tiff(PLANES, photometric="minisblack", metadata={"axes": "CYX"}, **options, **flavor))
    content = path.read_bytes()
    for size in range(9, len(content) - 20, len(content) // 23):
        path.write_bytes(content[:size])
        if reasons := scan_images([Dataset("domain", [Sample(str(path), None)])], 1):
            assert "damaged" in reasons[str(path)], size
        else:
            assert_pixels(path, RGB)


def test_invalid_offset_after_the_only_page_does_not_reject_it():
    path = Path(write_tiff(RGB, metadata=None))
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages.next_page_offset
    content = path.read_bytes()
    path.write_bytes(content[:offset] + b"\x7f" * 4 + content[offset + 4 :])
    assert_pixels(path, RGB)


def test_short_strip_is_reported_as_damaged():
    path = write_tiff(RGB, compression="lzw")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["StripByteCounts"].overwrite(100)
    assert "damaged" in get_rejection_reason(path)


def test_unsupported_variants_are_not_reported_as_damaged(monkeypatch):
    reasons = [get_rejection_reason(write_tiff(GRAY.astype(np.complex64)))]
    reasons.append(get_rejection_reason(write_tiff(GRAY, photometric="cfa")))
    with tifffile.TiffFile(write_tiff(GRAY), mode="r+") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(34661)
    reasons.append(get_rejection_reason("image.tif"))
    monkeypatch.setitem(sys.modules, "tifffile", None)
    reasons.append(get_rejection_reason("image.tif"))
    for reason, expected in zip(reasons, ["complex64", "CFA", "JBIG", "pip install tifffile"], strict=True):
        assert expected in reason
        assert "damaged" not in reason
