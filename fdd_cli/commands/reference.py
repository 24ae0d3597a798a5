"""`fdd presets` and `fdd schema`."""

from pydantic import BaseModel

from fdd_cli.config.presets import list_presets_in
from fdd_cli.config.run_spec import RunSpec
from fdd_cli.config.sweeps import SWEEPS, Sweep
from fdd_cli.reporting import sweep_results
from fdd_cli.runs.directory import StoredSpec
from fdd_cli.schemas import annotations, data, runs, theory
from fdd_cli.utils.errors import make_unknown_name_error
from fdd_cli.utils.files import read_text, read_toml

SCHEMAS: dict[str, type[BaseModel]] = {
    "spec": StoredSpec.build_flat_model(),
    "settings": RunSpec.build_flat_model(),
    "sweep-file": Sweep,
    "train": runs.TrainReport,
    "adapt": runs.TrainReport,
    "label": annotations.LabelReport,
    "eval": runs.EvalReport,
    "predict": runs.PredictReport,
    "sweep": sweep_results.SweepReport,
    "estimate-divergence": theory.DivergenceReport,
    "bound": theory.BoundReport,
    "data-check": data.CheckReport,
    "data-list": data.DataSetList,
    "cache": data.CacheReport,
    "report": data.WrittenFiles,
    "review": data.ReviewReport,
    "export": data.ExportReport,
}


def list_presets() -> data.PresetList:
    presets, sweeps = (
        {name: read_toml(file)["description"] for name, file in files.items()}
        for files in (list_presets_in(), list_presets_in(SWEEPS))
    )
    return data.PresetList(presets=presets, sweeps=sweeps)


def show_preset(name: str) -> data.PresetText:
    files = list_presets_in(SWEEPS) | list_presets_in()
    if name not in files:
        raise make_unknown_name_error("preset or sweep", name, files)
    return data.PresetText(name=name, toml=read_text(files[name]))


def schema(name: str) -> data.Schema:
    if name not in SCHEMAS:
        raise make_unknown_name_error("schema", name, SCHEMAS)
    return data.Schema(SCHEMAS[name].model_json_schema())
