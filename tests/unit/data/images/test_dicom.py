"""DICOM files are read as their elements declare, or rejected with the cause."""

from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset, encaps, uid

from tests.support.image_files import (
    GRAY,
    RGB,
    assert_pixels,
    expand_to_16_bits,
    get_rejection_reason,
    make_dicom,
    read_samples,
    write_dicom,
)

GRAY_12_BITS = expand_to_16_bits(GRAY, 4095)
ENCODERS = {
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="J2K", reversible=True, bitspersample=12),
}


def write_compressed(dataset, syntax, frame):
    dataset.PixelData = encaps.encapsulate([bytes(frame)])
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    return write_dicom("compressed.dcm", dataset)


def make_item(**elements):
    item = Dataset()
    item.update(elements)
    return item


@given(
    bits_stored=st.sampled_from([8, 10, 12, 16]),
    is_signed=st.booleans(),
    photometric=st.sampled_from(["MONOCHROME1", "MONOCHROME2"]),
    syntax=st.sampled_from(
        [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
    ),
)
def test_storage_does_not_change_the_pixels(bits_stored, is_signed, photometric, syntax):
    values = expand_to_16_bits(255 - GRAY if photometric == "MONOCHROME1" else GRAY, 2**bits_stored - 1).astype(int)
    dtype = f"{'i' if is_signed else 'u'}{1 if bits_stored == 8 else 2}"
    dataset = make_dicom((values - is_signed * 2 ** (bits_stored - 1)).astype(dtype), photometric, bits_stored)
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    assert_pixels(write_dicom("image.dcm", dataset), GRAY)


@pytest.mark.parametrize("syntax", ENCODERS)
@pytest.mark.parametrize("offset", [0, -2048])
def test_lossless_compression(syntax, offset):
    values = (GRAY_12_BITS.astype(int) + offset).astype("i2" if offset else "u2")
    frame = ENCODERS[syntax](values.view("u2") & 4095)
    assert_pixels(write_compressed(make_dicom(values, bits_stored=12), syntax, frame), GRAY)


def test_color():
    assert_pixels(write_dicom("rgb.dcm", make_dicom(RGB, "RGB")), RGB)
    planar = make_dicom(RGB, "RGB", PlanarConfiguration=1, PixelData=RGB.transpose(2, 0, 1).tobytes())
    assert_pixels(write_dicom("planar.dcm", planar), RGB)
    ybr = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
    assert_pixels(write_dicom("ybr.dcm", make_dicom(ybr, "YBR_FULL")), RGB, tolerance=3)
    frame = imagecodecs.jpeg8_encode(RGB, 100, subsampling="444")
    assert_pixels(write_compressed(make_dicom(ybr, "YBR_FULL"), uid.JPEGBaseline8Bit, frame), RGB, tolerance=5)
    frame = imagecodecs.jpeg8_encode(ybr, lossless=True, colorspace="RGB", outcolorspace="RGB")
    assert_pixels(write_compressed(make_dicom(ybr, "YBR_FULL"), uid.JPEGLosslessSV1, frame), RGB, tolerance=3)

    palette, dataset = RGB.reshape(-1, 3)[:256], make_dicom(GRAY, "PALETTE COLOR")
    for name, entries in zip(("Red", "Green", "Blue"), expand_to_16_bits(palette).T, strict=True):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", entries.tobytes())
    assert_pixels(write_dicom("palette.dcm", dataset), palette[GRAY])


def test_equal_modality_values_give_equal_pixels_in_any_storage():
    hounsfield = GRAY.astype(np.int16) * 8 - 1000
    rescale = {"RescaleSlope": 8, "RescaleIntercept": -1000}
    group = make_item(PixelValueTransformationSequence=[make_item(**rescale)])
    datasets = [
        make_dicom(hounsfield),
        make_dicom((hounsfield + 1024).astype(np.uint16), RescaleSlope=1, RescaleIntercept=-1024),
        make_dicom(GRAY, **rescale),
        make_dicom(GRAY, SharedFunctionalGroupsSequence=[group]),
    ]
    samples = read_samples(*(write_dicom(f"{index}.dcm", dataset) for index, dataset in enumerate(datasets)))
    assert len({sample.fingerprint for sample in samples}) == 1
    assert {(sample.intensity_range.low, sample.intensity_range.high) for sample in samples} == {(-1000, 1040)}


def test_modality_lookup_table():
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "OW", np.arange(65535, -1, -257, dtype="<u2").tobytes())
    assert_pixels(write_dicom("image.dcm", make_dicom(GRAY, ModalityLUTSequence=[table])), 255 - GRAY)


@pytest.mark.parametrize(("value_representation", "padding"), [("SS", -2000), ("US", 63536)])
def test_padding_is_black_and_outside_the_range(value_representation, padding):
    values, expected = GRAY.astype(np.int16) + 500, 255 - GRAY
    values[:8], expected[:8] = -2000, 0
    dataset = make_dicom(values, "MONOCHROME1", RescaleSlope=1, RescaleIntercept=-1024)
    dataset.add_new("PixelPaddingValue", value_representation, padding)
    assert_pixels(write_dicom("image.dcm", dataset), expected)


def test_preamble_may_be_absent_or_a_tiff_header():
    dataset = make_dicom(GRAY)
    dataset.preamble = b"II*\0\x08\0\0\0".ljust(128, b"\0")
    assert_pixels(write_dicom("image.tif", dataset), GRAY)
    bare = make_item(**{element.keyword: element.value for element in dataset})
    bare.save_as("bare.dcm", implicit_vr=True, little_endian=True)
    assert_pixels("bare.dcm", GRAY)


@pytest.mark.parametrize("declared_count", [4, 1])
def test_several_frames_are_rejected(declared_count):
    dataset = make_dicom(np.stack([GRAY] * 4), NumberOfFrames=declared_count)
    assert "frames×Y×X (4×24×32)" in get_rejection_reason(write_dicom("image.dcm", dataset))


def test_video_is_reported_as_unsupported():
    reason = get_rejection_reason(write_compressed(make_dicom(RGB, "RGB"), uid.MPEG2MPML, b"\0\0"))
    assert "MPEG2" in reason
    assert "damaged" not in reason


@pytest.mark.parametrize("syntax", [None, *ENCODERS])
def test_truncated_file_is_reported_as_damaged(syntax):
    dataset = make_dicom(GRAY_12_BITS, bits_stored=12)
    path = Path(
        write_compressed(dataset, syntax, ENCODERS[syntax](GRAY_12_BITS)) if syntax else write_dicom("a.dcm", dataset)
    )
    content = path.read_bytes()
    for size in range(133, len(content) - 12, 37):
        path.write_bytes(content[:size])
        assert "damaged" in get_rejection_reason(path), size
