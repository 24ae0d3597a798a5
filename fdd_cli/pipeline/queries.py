"""The images that `fdd label` picks. They are also recomputed, to recognize them in a file without `selection`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from fdd_cli.annotation.active_learner import ActiveLearner
from fdd_cli.data.annotations.annotation_set import Annotation, AnnotationSet
from fdd_cli.data.annotations.selection import MIN_LABELLED_FRACTION, QueryOrder
from fdd_cli.data.classes import UNLABELLED
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.split import deduplicate
from fdd_cli.features.feature_set import FeatureSet
from fdd_cli.features.inference import Predictions, predict_features
from fdd_cli.numerics.neighbors import MAX_GRAPH_SIZE
from fdd_cli.pipeline.run_features import RunFeatures
from fdd_cli.pipeline.stored_run import StoredRun
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info

MAX_ROUND_SIZE = 2000
#: A long round is recomputed only if at least half of this many first queries are labelled.
_PROBE_COUNT = 64


def _get_offered_keys(annotations: AnnotationSet) -> set[bytes]:
    return {entry.key for entry in annotations.entries} | annotations.near_duplicates


def _encode_pool(features: RunFeatures, samples: Sequence[Sample]) -> FeatureSet:
    """Encode a random subset of the distinct `samples` that neither the run nor an ancestor was given."""
    offered = _get_offered_keys(features.run.annotations)
    # They are sorted by content hash, so a prefix is a random sample.
    pool = [sample for sample in deduplicate(samples) if sample.fingerprint not in offered][:MAX_GRAPH_SIZE]
    return features.load_features(pool, "the images", [features.run.model.backbone.name])


def _select_queries(features: RunFeatures, pool: FeatureSet, count: int, seed: int) -> list[int]:
    """Return indices into `pool`. A user-selected label covers no region, so the queries do not avoid it."""
    run, annotated = features.run, features.annotated
    if annotated:
        annotated = annotated.subset(np.array([entry.selection != "user" for entry in run.annotations.labelled]))
    learner = ActiveLearner(run.model, features.sample, run.spec.annotation, run.device_context)
    return learner.select_queries(pool, annotated or None, count, seed)


def select_images_to_label(
    run: StoredRun, samples: Sequence[Sample], count: int, seed: int | None = None
) -> tuple[list[Sample], Predictions]:
    """Return up to `count` distinct images not yet offered, the most informative first, and their predictions."""
    if not 1 <= count <= MAX_ROUND_SIZE:
        raise InputError(
            f"The number of images to label must be from 1 to {MAX_ROUND_SIZE:,} in a round, not {count:,}."
        )
    features, by_key = RunFeatures(run), {sample.fingerprint: sample for sample in deduplicate(samples)}
    pool = _encode_pool(features, list(by_key.values()))
    if not pool:
        raise InputError("Every image has been offered already. Give new images with --data.")
    if len(pool) < count:
        log_info(f"Only {len(pool):,} image(s) are left to label.")
    queries = pool.subset(_select_queries(features, pool, count, run.spec.data.seed if seed is None else seed))
    predictions = predict_features(run.model.head, queries.read(run.model.backbone.name), run.device_context)
    return [by_key[row.tobytes()] for row in queries.fingerprints], predictions


def annotate_from_directories(
    run: StoredRun, target: Dataset, budget: int, annotations: AnnotationSet
) -> list[Annotation]:
    """Simulate a round of labelling: return the target's own labels for the images that `fdd label` would pick."""
    classes = annotations.classes
    pairs = zip(target.samples, classes.match(target, target.samples).indices.tolist(), strict=True)
    labelled = (
        s._replace(label=classes.names[i] if i >= 0 else classes.unknown_label) for s, i in pairs if i != UNLABELLED
    )
    pool = annotations.filter_unannotated(labelled)
    if len(deduplicate(pool)) < budget:
        raise InputError(
            f"The label budget is {budget:,}, and {target.reference} has labels for {len(deduplicate(pool)):,} more "
            "image(s). Lower the budget, or label images with `fdd label`."
        )
    return [
        Annotation(path=s.path, fingerprint=s.fingerprint.hex(), label=s.label, from_folders=True, selection="query")
        for s in select_images_to_label(run, pool, budget)[0]
    ]


def _compute_order(pool: FeatureSet, select: Callable[[int], list[int]], annotations: AnnotationSet) -> QueryOrder:
    """Return as many queries as the labels could nearly complete. `select` maps a count to indices into `pool`."""
    labelled_keys = {entry.key for entry in annotations.labelled}
    max_count = min(MAX_ROUND_SIZE, int(len(labelled_keys) / MIN_LABELLED_FRACTION))
    keys: list[bytes] = []
    for count in sorted({min(_PROBE_COUNT, max_count), max_count}) if pool else ():
        keys = [row.tobytes() for row in pool.fingerprints[select(count)]]
        if 2 * len(labelled_keys.intersection(keys)) < len(keys):
            break
    return "query", keys


def iterate_next_queries(features: RunFeatures, target: Dataset, annotations: AnnotationSet) -> Iterator[QueryOrder]:
    """Yield the queries of `fdd label` with the default seed, on the run's own target and then on `target`."""
    stored, offered = features.sample.target, _get_offered_keys(features.run.annotations)
    select = partial(_select_queries, features, seed=features.run.spec.data.seed)
    stored = stored.subset(
        np.flatnonzero([row.tobytes() not in offered for row in stored.fingerprints])[:MAX_GRAPH_SIZE]
    )
    yield _compute_order(stored, partial(select, stored), annotations)
    pool = _encode_pool(features, target.samples)
    if not np.array_equal(pool.fingerprints, stored.fingerprints):
        yield _compute_order(pool, partial(select, pool), annotations)


def select_first_queries(learner: ActiveLearner, annotations: AnnotationSet, seed: int) -> QueryOrder:
    """Return the first round of queries on the run's own target. The model of `learner` must be label-free."""
    pool = learner.sample.target.subset(slice(MAX_GRAPH_SIZE))
    return _compute_order(pool, partial(learner.select_queries, pool, None, seed=seed), annotations)
