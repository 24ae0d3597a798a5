"""`fdd estimate-divergence`."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fdd_cli.config.presets import resolve_settings
from fdd_cli.config.run_spec import RunSpec
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.decoding import decode_samples
from fdd_cli.data.readers.resolver import is_digit_dataset, open_dataset
from fdd_cli.data.scan import require_readable
from fdd_cli.evaluation.domain_pairs import (
    DomainFeatures,
    compare_domains,
    estimate_discrepancies,
    exceeds_limit,
    require_min_image_count,
)
from fdd_cli.features.extraction import extract_features
from fdd_cli.models.backbones.pretrained import load_pretrained_backbone, resolve_image_size
from fdd_cli.models.heads import standardize
from fdd_cli.pipeline.run_features import RunFeatures, sample_distinct
from fdd_cli.pipeline.stored_run import PathLike, StoredRun
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.schemas.theory import DivergenceReport
from fdd_cli.theory.generators import GENERATORS
from fdd_cli.utils.errors import InputError, make_unknown_name_error, translate_resource_errors

_DIGIT_SIZE = 16
_ESTIMATOR_SETTINGS = ("seed", "gamma1", "gamma2")


@translate_resource_errors()
def estimate_divergence(
    *domains: PathLike,
    div: str = "kl",
    run: PathLike | None = None,
    radius: float | None = None,
    fail_above: float | None = None,
    **settings: Any,
) -> DivergenceReport:
    """Estimate the divergence between the features of each pair of domains, and f-DD where there is a classifier."""
    if len(domains) < 2:
        raise InputError("Give at least two domains to compare.")
    if div not in (names := [*GENERATORS, "jeffreys"]):
        raise make_unknown_name_error("divergence", div, names)
    if radius is not None and not 0 <= radius <= 1:
        raise InputError(f"--radius is an error rate, so it lies between 0 and 1, not at {radius}.")
    if fail_above is not None and not fail_above >= 0:
        raise InputError(f"--fail-above must be 0 or more, not {fail_above}.")
    spec = resolve_settings(settings, "frozen")
    features = None
    if run is None:
        sides, description, skipped = _encode_domains(domains, spec, has_backbone="backbone" in settings)
    else:
        features = RunFeatures(StoredRun(run, {k: v for k, v in settings.items() if k not in _ESTIMATOR_SETTINGS}))
        sides, description, skipped = _encode_with_run(domains, features), features.reference_name, features.run.skipped

    matrix, distances = np.zeros((2, len(sides), len(sides)))
    pairs = []
    for i, j in combinations(range(len(sides)), 2):
        pair = compare_domains(sides[i], sides[j], div, (spec.loss.gamma1, spec.loss.gamma2), spec.data.seed)
        matrix[i, j], matrix[j, i] = pair.estimate, pair.reverse_estimate
        distances[i, j] = distances[j, i] = pair.distance
        pairs.append(pair)
    classes = features.run.classes if features else None
    training_mask = features.get_training_mask(sides[0].samples) if features else None
    measures, radius = estimate_discrepancies(sides, classes, training_mask, div, radius)
    furthest = max(pairs, key=lambda pair: (pair.estimate, pair.distance))
    return DivergenceReport(
        **dict(furthest),
        div=div,
        features=description,
        domains=[side.domain.reference for side in sides],
        pairs=pairs,
        matrix=matrix.tolist(),
        distance_matrix=distances.tolist(),
        discrepancies=measures,
        radius=radius,
        drift=None if fail_above is None else any(exceeds_limit(pair, fail_above, div) for pair in pairs),
        skipped=skipped,
    )


def _sample_domains(datasets: list[Dataset]) -> list[tuple[Dataset, list[Sample]]]:
    sampled = [(dataset, sample_distinct(dataset.samples)) for dataset in datasets]
    for dataset, samples in sampled:
        require_min_image_count(dataset, len(samples))
    return sampled


def _encode_with_run(references: Sequence[PathLike], features: RunFeatures) -> list[DomainFeatures]:
    """Return each domain's unadapted features and predicted classes, without the run's annotated images."""
    run, domains = features.run, []
    datasets = [run.open_dataset(reference) for reference in references]
    for dataset in datasets:
        annotations = run.annotations.add_near_duplicates(dataset, run.device_context.threads)
        dataset.samples = annotations.filter_unannotated(dataset.samples)
    for dataset, samples in _sample_domains(datasets):
        images = features.encode(samples, dataset.reference)
        predicted = features.predict_classes(images, aligned=dataset.reference not in run.spec.data.source)
        domains.append(DomainFeatures.deduplicate(dataset, samples, features.get_reference_features(images), predicted))
    return domains


def _encode_domains(
    references: Sequence[PathLike], spec: RunSpec, has_backbone: bool
) -> tuple[list[DomainFeatures], str, dict[str, str]]:
    """Return each domain's features, their description, and the skipped files. Digits default to raw pixels."""
    context = DeviceContext.from_config(spec.runtime, spec.model)
    datasets = [open_dataset(str(reference), spec.data.data_root) for reference in references]
    skipped = require_readable(datasets, context.threads, spec.data.skip_bad, bands=spec.data.bands)
    uses_pixels, domains = not has_backbone and all(is_digit_dataset(str(reference)) for reference in references), []
    sampled = _sample_domains(datasets)
    backbone = None if uses_pixels else load_pretrained_backbone(resolve_image_size(spec.model))
    for dataset, samples in sampled:
        if backbone is None:
            features = torch.from_numpy(decode_samples(samples, _DIGIT_SIZE, 1, 1)).flatten(1) / 64
        else:
            rows = extract_features(samples, backbone, context, f"Encoding {Path(dataset.reference).name}")
            features = standardize(torch.from_numpy(rows.read()), backbone.widths)
        domains.append(DomainFeatures.deduplicate(dataset, samples, features))
    return domains, "pixels" if uses_pixels else spec.model.backbone, skipped
