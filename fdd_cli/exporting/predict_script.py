"""Classify images with the exported model beside this file, as `fdd predict` does.

    python predict.py IMAGE_OR_DIRECTORY... > predictions.csv

It needs NumPy and Pillow, and onnxruntime for model.onnx or torch for model.pt2.
TIFF, DICOM and 16-bit color PNG need tifffile, pydicom and imagecodecs, and HEIC needs pillow-heif.
The sections below are fdd's own modules. The last section defines `predict` and `main`.
"""

import argparse
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import filterfalse
from pathlib import Path

import numpy as np
from PIL import Image

from fdd_cli.data.images.conversion import iter_model_inputs, parse_intensity_range
from fdd_cli.data.images.decoded_image import NotAnImageError, UnreadableImageError
from fdd_cli.data.images.dicom import is_dicom
from fdd_cli.data.images.formats import count_by_suffix, find_sidecars, read_header
from fdd_cli.data.images.pillow import register_heic_decoder
from fdd_cli.data.images.reading import decode_image_bytes, decode_image_file, read_image_file
from fdd_cli.data.readers.masks import exclude_masks
from fdd_cli.data.readers.walk import METADATA_TABLES, walk_directory
from fdd_cli.models.postprocessing import Postprocessor
from fdd_cli.schemas.predictions import COLUMNS, Prediction
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import encode_utf8, to_csv
from fdd_cli.utils.progress import Listener, log_info, use_listener

EXPORT_DIRECTORY = Path(__file__).parent


class StderrListener(Listener):
    def log_info(self, message: str) -> None:
        print(message, file=sys.stderr)


def load_model() -> Callable[[np.ndarray], np.ndarray]:
    if (EXPORT_DIRECTORY / "model.onnx").is_file() and importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        session = onnxruntime.InferenceSession(EXPORT_DIRECTORY / "model.onnx", providers=["CPUExecutionProvider"])
        return lambda images: session.run(None, {"images": images})[0]
    if (EXPORT_DIRECTORY / "model.pt2").is_file() and importlib.util.find_spec("torch"):
        import torch

        program = torch.export.load(EXPORT_DIRECTORY / "model.pt2").module()
        return lambda images: program(torch.from_numpy(images)).detach().numpy()
    raise InputError(f"{EXPORT_DIRECTORY} needs model.onnx and onnxruntime, or model.pt2 and torch. Install one.")


def is_dicom_without_image(path: str) -> bool:
    try:
        if is_dicom(read_header(path)):
            decode_image_bytes(read_image_file(path), 1)
    except UnreadableImageError as error:
        return isinstance(error, NotAnImageError)
    return False


def select_images(paths: list[str]) -> list[str]:
    """Exclude the files that `fdd predict` excludes, and reject unsupported formats."""
    sidecars = find_sidecars(paths)
    excluded = sidecars.union(filter(is_dicom_without_image, paths))
    images = [path for path in paths if path not in excluded]
    if type_counts := count_by_suffix(images):
        raise InputError(f"{type_counts} file(s) have an unsupported format. Convert them to PNG, JPEG or TIFF.")
    if excluded and images:
        log_info(f"Skipping {len(sidecars)} sidecar(s) and {len(excluded - sidecars)} DICOM file(s) without an image.")
    # If no file is an image, decoding the first one reports the cause.
    return images or paths


def list_image_files(directory: str) -> list[str]:
    files = sorted(parts for parts in walk_directory(directory) if parts[-1] not in METADATA_TABLES)
    if not files:
        raise InputError(f"{directory} holds no images. Check the path.")
    return [os.path.join(directory, *parts) for parts in exclude_masks(Path(directory), files)]


@use_listener(StderrListener())
def predict(paths: Sequence[str]) -> list[Prediction]:
    """Return a row for each image file in `paths`, followed by the rows of each directory in `paths`."""
    metadata = json.loads((EXPORT_DIRECTORY / "model.json").read_bytes())
    ranges = metadata["tones"] and list(map(parse_intensity_range, metadata["tones"]))
    settings = (metadata[key] for key in ("classes", "no_class", "calibrated", "novelty_threshold"))
    postprocessor = Postprocessor(load_model(), *settings)
    channels = 1 if metadata["mode"] == "L" else 3
    register_heic_decoder()
    paths = [os.path.abspath(path) for path in paths]
    batches = [list(filterfalse(os.path.isdir, paths)), *map(list_image_files, filter(os.path.isdir, paths))]
    rows: list[Prediction] = []
    decode = partial(decode_image_file, bands=tuple(metadata["selected_channels"]))
    for files in [select_images(batch) for batch in batches]:
        rows += postprocessor.predict_rows(files, iter_model_inputs(files, metadata["side"], channels, ranges, decode))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", help="image files and directories")
    # Images are rejected at `MAX_PIXELS`, which is higher than Pillow's.
    Image.MAX_IMAGE_PIXELS = None
    try:
        sys.stdout.buffer.write(encode_utf8(to_csv(COLUMNS, predict(parser.parse_args().paths))))
    except (InputError, OSError) as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
