"""Using a stored run: `fdd eval`, and loading its model."""

from collections.abc import Sequence
from typing import Any

import torch

from fdd_cli.data.decoding import decode_files
from fdd_cli.evaluation.metrics import compute_metrics
from fdd_cli.models.classifier import Classifier
from fdd_cli.pipeline.stored_run import PathLike, StoredRun
from fdd_cli.runtime.device import get_thread_count
from fdd_cli.schemas.runs import EvalReport
from fdd_cli.utils.errors import InputError, translate_resource_errors


@translate_resource_errors()
def evaluate(run: PathLike, data: PathLike | None = None, **settings: Any) -> EvalReport:
    """Score a run on a labelled domain, by default its target."""
    stored = StoredRun(run, settings)
    domain = stored.exclude_annotated(stored.open_target(data))
    labels = stored.match_labels(domain)
    scores = (labels.indices >= 0).any() and compute_metrics(
        stored.predict(domain).labels, labels, stored.classes.names
    )
    if not scores:
        raise InputError(
            f"{domain.reference} has no labels among the run's classes, so it cannot be scored. "
            "Give a labelled domain with --data, or use `fdd predict` and `fdd bound`."
        )
    return EvalReport(**dict(scores), run=str(run), data=domain.reference, skipped=stored.skipped)


@translate_resource_errors()
def load(run: PathLike) -> Classifier:
    """Return a run's model as an `nn.Module`, on the CPU and in eval mode."""
    model = StoredRun(run, {"device": "cpu"}).model
    model.backbone.materialize()
    return model


def read_images(paths: Sequence[PathLike], model: Classifier) -> torch.Tensor:
    """Read image files as the uint8 batch that `model` takes."""
    files, threads = list(map(str, paths)), get_thread_count()
    return torch.from_numpy(
        decode_files(files, model.side, model.channels, model.intensity_ranges, model.bands, threads)
    )
