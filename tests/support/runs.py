"""Read the files of a run directory."""

import json
from pathlib import Path

import torch

from fdd_cli.pipeline.stored_run import StoredRun


def read_model_bytes(run):
    return (Path(run) / "model.safetensors").read_bytes()


def load_candidate(run, name):
    """Return the model of the candidate `name`, with its backbone built."""
    (model,) = (model.select_member(name) for model in StoredRun(run, {}).models.values() if name in model.head.members)
    model.backbone.materialize()
    return model


def load_candidate_weights(run, name):
    """Return the flattened state dict of the candidate `name` and its backbone. Shape (P,)."""
    return torch.cat([tensor.flatten() for tensor in load_candidate(run, name).state_dict().values()])


def read_report(run):
    return json.loads((Path(run) / "report.json").read_text(encoding="utf-8"))
