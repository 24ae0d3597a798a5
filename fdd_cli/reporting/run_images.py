"""A stored run's images and predictions, in the form that the pages take."""

from collections.abc import Sequence

import numpy as np

from fdd_cli.config.presets import get_short_name
from fdd_cli.data.classes import UNLABELLED
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.features.feature_set import FeatureSet
from fdd_cli.features.inference import compute_logits, predict_features
from fdd_cli.pipeline.run_features import RunFeatures
from fdd_cli.pipeline.stored_run import StoredRun
from fdd_cli.reporting.galleries import PredictedImages, rank_by_centroid_distance
from fdd_cli.utils.errors import InputError

_TOP_CLASS_COUNT = 5


def format_task_name(run: StoredRun, data: str | None = None) -> str:
    domains = run.spec.data.source, [data] if data else run.spec.data.target
    return " → ".join(" + ".join(map(get_short_name, references)) for references in domains)


def classify_images(
    run_features: RunFeatures, samples: Sequence[Sample], encoded: FeatureSet, domain: Dataset | None = None
) -> PredictedImages:
    """Predict `samples` from their features `encoded`, with their labels in `domain` if it is given."""
    run, head = run_features.run, run_features.run.model.head
    features = encoded.read(run.model.backbone.name)
    predictions = predict_features(head, features, run.device_context)
    logits = compute_logits(head.without_calibrator(), features, run.device_context)
    indices = run.classes.match(domain, samples).indices if domain else np.full(len(samples), UNLABELLED)
    return PredictedImages(
        samples=samples,
        predictions=predictions,
        labels=run.get_class_names(predictions.labels),
        top_classes=logits.topk(min(_TOP_CLASS_COUNT, logits.shape[1])).indices.tolist(),
        true_labels=[
            None if index == UNLABELLED else name
            for index, name in zip(indices, run.get_class_names(indices), strict=True)
        ],
        true_indices=indices,
        features=run_features.get_reference_features(encoded),
        threads=run.device_context.threads,
    )


def find_source_examples(run_features: RunFeatures) -> dict[str, list[Sample]]:
    """Return each class's images that are still in the source, the most typical first. A run stores no pixels."""
    run = run_features.run
    present = [reference for reference in run.spec.data.source if run.is_available(reference)]
    by_key = {sample.fingerprint: sample for reference in present for sample in run.open_dataset(reference).samples}
    if by_key:
        source, names = run_features.sample.source, run.classes.names
        found = [by_key.get(row.tobytes()) for row in source.fingerprints]
        ranked = rank_by_centroid_distance(
            run_features.get_reference_features(source), source.required_labels, len(names)
        )
        if any(found):
            return {
                name: list(filter(None, (found[i] for i in rows))) for name, rows in zip(names, ranked, strict=True)
            }
    raise InputError(f"The run's images are not in {', '.join(run.spec.data.source)} on this machine.")
