"""Reference pixels and file writers for the image decoder tests."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom import FileMetaDataset, uid

from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.decoding import load_sample_image
from fdd_cli.data.scan import require_readable, scan_images


def make_channels(channel_count, seed=0):
    """Return smooth uint8 channels that each span 0 to 255. Shape (24, 32, channel_count)."""
    coarse = np.random.default_rng(seed).integers(0, 256, (channel_count, 3, 4), dtype=np.uint8)
    values = np.dstack([Image.fromarray(grid).resize((32, 24), Image.Resampling.BICUBIC) for grid in coarse])
    values[-2:, :2], values[-2:, -2:] = 0, 255
    return values


RGB = make_channels(3)
GRAY = RGB[..., 0]


def expand_to_16_bits(values, maximum=65535):
    return (values * (maximum / 255)).round().astype(np.uint16)


def read_samples(*paths, bands=()):
    domain = Dataset("domain", [Sample(str(path), None) for path in paths])
    require_readable([domain], 1, skip_bad=False, bands=bands)
    return domain.samples


def read_pixels(path, bands=()):
    """Return the 8-bit pixels of a file at its own size, as training reads it."""
    return np.asarray(load_sample_image(read_samples(path, bands=bands)[0], 64)).astype(int)


def get_rejection_reason(path, bands=()):
    return scan_images([Dataset("domain", [Sample(str(path), None)])], 1, bands=bands)[str(path)]


def assert_pixels(path, expected, tolerance=0, bands=()):
    np.testing.assert_allclose(read_pixels(path, bands), expected, atol=tolerance)


def make_dicom(values, photometric="MONOCHROME2", bits_stored=None, **elements):
    """Return a secondary capture image, or a structured report if `values` is None."""
    dataset = pydicom.Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.BasicTextSRStorage if values is None else uid.SecondaryCaptureImageStorage
    dataset.SOPInstanceUID = "1.2.3"
    if values is not None:
        dataset.set_pixel_data(values, photometric, bits_stored or 8 * values.itemsize, generate_instance_uid=False)
    dataset.update(elements)
    return dataset


def write_dicom(path, dataset):
    dataset.save_as(path, enforce_file_format=True)
    return path


def encode_image(image_format, **options):
    buffer = io.BytesIO()
    Image.fromarray(RGB).save(buffer, image_format, **options)
    return buffer.getvalue()
