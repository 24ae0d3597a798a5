"""`fdd export`: write a run's model as files that work without fdd."""

import importlib.util
import warnings
from collections.abc import Sequence
from pathlib import Path

from fdd_cli.commands.evaluate import load
from fdd_cli.exporting.serialization import build_metadata, count_per_image_features, serialize_model
from fdd_cli.exporting.standalone import build_script
from fdd_cli.runs.directory import EXPORT_FILES, RunDirectory
from fdd_cli.schemas.data import ExportReport
from fdd_cli.utils.errors import make_missing_extra_error, make_unknown_name_error, translate_resource_errors
from fdd_cli.utils.files import encode_utf8
from fdd_cli.utils.outputs import OutputFile
from fdd_cli.utils.progress import log_info

_FORMATS = ("onnx", "torch")


@translate_resource_errors()
def export(
    run: str | Path, out: str | Path | None = None, formats: Sequence[str] = (), overwrite: bool = False
) -> ExportReport:
    """Write the model, which maps uint8 images to probabilities, with model.json and a standalone predict.py."""
    has_onnx = all(map(importlib.util.find_spec, ("onnx", "onnxscript")))
    for name in formats:
        if name not in _FORMATS:
            raise make_unknown_name_error("format", name, _FORMATS)
    if not has_onnx and "onnx" in formats:
        raise make_missing_extra_error("ONNX", "onnx")
    if not has_onnx and not formats:
        log_info(f"Writing torch.export only. {make_missing_extra_error('ONNX', 'onnx')}")
    formats = formats or (_FORMATS if has_onnx else ["torch"])
    model = load(run)
    directory = Path(out or RunDirectory(run).export_directory).expanduser()
    paths = {name: directory / file_name for name, file_name in EXPORT_FILES.items()}
    outputs = {name: OutputFile.from_path(paths[name], overwrite) for name in (*formats, "script", "about")}
    metadata = build_metadata(model, RunDirectory(run).model_file)
    contents = {"about": encode_utf8(metadata + "\n"), "script": encode_utf8(build_script())}
    # model.json describes every model file in the directory, so those of a different model are removed.
    is_different = paths["about"].is_file() and paths["about"].read_bytes() != contents["about"]
    stale_paths = [paths[name] for name in _FORMATS if is_different and name not in formats]
    stale_outputs = [OutputFile.from_path(path, overwrite) for path in stale_paths if path.exists()]
    with warnings.catch_warnings(action="ignore"):
        contents |= serialize_model(model, formats, metadata)
    for output in stale_outputs:
        output.remove()
        log_info(f"Removed {output.path}, which held another model.")
    *files, metadata_file = (str(output.write(contents[name])) for name, output in outputs.items())
    return ExportReport(files=[metadata_file, *files], per_image_features=count_per_image_features(model.head))
