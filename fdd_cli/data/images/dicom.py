"""DICOM files, parsed by pydicom."""

import io
import re
from typing import Any

import numpy as np

from fdd_cli.data.images.decoded_image import (
    Bands,
    DecodedImage,
    NotAnImageError,
    UnreadableImageError,
    build_image,
    check_pixel_count,
    convert_palette_to_8_bits,
    scale_to_8_bits,
)

#: The first element of a file without the preamble: the file meta group, or an early element of group 0008.
_BARE_DATASET = re.compile(
    rb"\x02\0(\0\0UL|\x01\0OB)|\x08\0(\0\0(UL|\x04\0\0\0)|[\x05\x08\x12\x16]\0(CS|DA|UI|.\0\0\0[ -Z]))", re.DOTALL
)
_PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def is_dicom(header: bytes) -> bool:
    """`header` is at least the first 132 bytes. The preamble before "DICM" may hold anything, such as a TIFF header."""
    return header[128:132] == b"DICM" or bool(_BARE_DATASET.match(header))


def decode_dicom(content: bytes, bands: Bands) -> DecodedImage:
    import pydicom

    dataset = pydicom.dcmread(io.BytesIO(content), force=True)
    _check_single_image(dataset)
    values = _decode_pixel_data(dataset)
    photometric = dataset.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        colors = convert_palette_to_8_bits(pydicom.pixels.apply_color_lut(values, dataset)[..., :3])
        return build_image(colors, bands, is_rgb=True)
    if values.ndim == 3:
        return build_image(values, bands, is_rgb=True)
    missing = _find_padding(dataset, values)
    values = _apply_modality_transform(dataset, values)
    if values.dtype == np.uint8 and dataset.BitsStored < 8:
        values = scale_to_8_bits(values, dataset.BitsStored)
    return build_image(values, bands, is_inverted=photometric == "MONOCHROME1", missing=missing)


def _check_single_image(dataset: Any) -> None:
    if not any(keyword in dataset for keyword in _PIXEL_DATA_KEYWORDS):
        sop_class = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        is_image_class = not sop_class or "Image Storage" in sop_class.name
        if is_image_class or not len(dataset) or "PhotometricInterpretation" in dataset:
            raise ValueError("the DICOM image has no pixel data")
        raise NotAnImageError("it is a DICOM file without an image")
    if not dataset.get("NumberOfFrames"):
        dataset.NumberOfFrames = 1
    _check_frame_count(dataset, int(dataset.NumberOfFrames))
    check_pixel_count(dataset.Rows * dataset.Columns)


def _check_frame_count(dataset: Any, frame_count: int) -> None:
    if frame_count > 1:
        raise UnreadableImageError(
            f"it is a multi-frame DICOM stack with axes frames×Y×X ({frame_count}×{dataset.Rows}×{dataset.Columns}): "
            "save each frame as a separate file"
        )


def _decode_pixel_data(dataset: Any) -> np.ndarray:
    """Return the stored values, with YBR converted to RGB. Shape (H, W) or (H, W, 3)."""
    from pydicom import encaps, pixels, uid

    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless, uid.JPEGBaseline8Bit):
        values = pixels.pixel_array(dataset)
        # pydicom also returns frames that NumberOfFrames does not declare.
        _check_frame_count(dataset, values.size // (dataset.Rows * dataset.Columns * dataset.SamplesPerPixel))
        return values
    if syntax not in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes):
        raise UnreadableImageError(f"its DICOM transfer syntax, {syntax.name}, is not supported")

    # For these syntaxes pydicom needs further plugins, one of them under the GPL.
    import imagecodecs

    frame = encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)
    if syntax in uid.JPEG2000TransferSyntaxes:
        values = imagecodecs.jpeg2k_decode(frame, planar=False)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(frame, planar=False)
    else:
        # Equal color spaces disable the codec's own conversion.
        color_space = "RGB" if dataset.SamplesPerPixel == 3 else None
        values = imagecodecs.jpeg_decode(frame, colorspace=color_space, outcolorspace=color_space)
    if dataset.PixelRepresentation == 1 and values.dtype.kind == "u":
        # JPEG and JPEG-LS have no signed type, so extend the sign from bit BitsStored.
        unused_bits = max(0, 8 * values.itemsize - dataset.BitsStored)
        values = (values << unused_bits).view(f"i{values.itemsize}") >> unused_bits
    if dataset.PhotometricInterpretation in ("YBR_FULL", "YBR_FULL_422"):
        values = pixels.convert_color_space(values, "YBR_FULL", "RGB")
    return values


def _find_padding(dataset: Any, values: np.ndarray) -> np.ndarray | None:
    """Return where the stored `values` lie between the padding value and its range limit."""
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(values.dtype.name, "")
    limits = [dataset.get(f"{prefix}PixelPadding{name}") for name in ("Value", "RangeLimit")]
    limits = [limit for limit in limits if isinstance(limit, int | float)]
    if not limits:
        return None
    # The cast repairs a negative value that was written as unsigned.
    stored_limits = np.array(limits).astype(values.dtype)
    return (values >= stored_limits.min()) & (values <= stored_limits.max())


def _apply_modality_transform(dataset: Any, values: np.ndarray) -> np.ndarray:
    """Convert stored values to the modality's units, such as Hounsfield units."""
    from pydicom.pixels import apply_modality_lut

    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(values, dataset)
    # Enhanced objects store the rescale in a functional group.
    groups = [*dataset.get("PerFrameFunctionalGroupsSequence", []), *dataset.get("SharedFunctionalGroupsSequence", [])]
    rescale = next((item for group in groups for item in group.get("PixelValueTransformationSequence", [])), dataset)
    slope, intercept = float(rescale.get("RescaleSlope") or 1), float(rescale.get("RescaleIntercept") or 0)
    if (slope, intercept) == (1, 0):
        return values
    rescaled = values * slope + intercept
    # A domain has one range for each type, so signed CT and CT with an intercept must both become int16.
    is_integer = values.dtype.kind != "f" and slope.is_integer() and intercept.is_integer()
    return rescaled.astype(np.int16) if is_integer and np.abs(rescaled).max() < 2**15 else rescaled
