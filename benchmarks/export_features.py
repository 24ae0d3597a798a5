"""Measure the effect of microaggregating per-image features. `python -m benchmarks.export_features RUN...`

Each RUN needs a labelled target. Every row of the calibrator's source and target banks is replaced by the mean of a
group of similar images, and the confidence and novelty of the run's target sample are compared before and after.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.trust import compute_auroc
from fdd_cli.data.classes import UNKNOWN
from fdd_cli.models.postprocessing import postprocess
from fdd_cli.pipeline.stored_run import StoredRun
from fdd_cli.runs.data_files import read_feature_sample

COLUMNS = ("mean Δ confidence", "max Δ confidence", "max Δ novelty", "Brier", "AUROC confidence", "AUROC novelty")


def group_rows(rows, group_size):
    """Return index groups of at least `group_size` rows: the farthest row with its nearest neighbours, repeatedly."""
    remaining, groups = torch.arange(len(rows)), []
    while len(remaining) >= 2 * group_size:
        candidates = rows[remaining]
        farthest = candidates[(candidates @ candidates.mean(0)).argmin()]
        order = (candidates @ farthest).argsort(descending=True)
        groups.append(remaining[order[:group_size]])
        remaining = remaining[order[group_size:]]
    return [*groups, remaining]


def summarize_banks(calibrator, sample, backbone, group_size):
    """Microaggregate the banks in place, and refit the two scales of the in-distribution score."""
    scorer, labels = calibrator.scorer, sample.source.required_labels
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        for group in group_rows(scorer.source[members].float(), group_size):
            scorer.source[members[group]] = F.normalize(scorer.source[members[group]].float().mean(0), dim=0).half()
    for group in group_rows(scorer.target.float(), group_size):
        scorer.target[group] = F.normalize(scorer.target[group].float().mean(0), dim=0).half()
        for bank in (scorer.margins, calibrator.knn_probabilities, calibrator.ensemble_probabilities):
            bank[group] = bank[group].float().mean(0).to(bank.dtype)
    splits = sample.source, sample.validation, sample.target
    source, validation, target = (images.read_standardized(backbone) for images in splits)
    calibrator.source_margin = scorer.query(validation - source.mean(0) + scorer.center).margin.mean()
    scorer.reference_margin = scorer.score_in_distribution(scorer.query(target)).quantile(0.9)


@torch.no_grad()
def measure_run(path, group_sizes):
    """Return the values of `COLUMNS` for each group size. Shape (len(group_sizes), len(COLUMNS))."""
    run = StoredRun(path, {"device": "cpu"})
    sample, target, backbone = read_feature_sample(run.directory), run.open_target(), run.model.backbone
    label_by_fingerprint = dict(
        zip((s.fingerprint for s in target.eval_samples), run.match_labels(target).indices, strict=True)
    )
    labels = np.array([label_by_fingerprint[row.tobytes()] for row in sample.target.fingerprints])
    results, original = [], None
    for group_size in group_sizes:
        head = copy.deepcopy(run.model.head)
        if group_size > 1:
            summarize_banks(head.calibrator, sample, backbone, group_size)
        probabilities = head(sample.target.read(backbone.name)).exp().numpy()
        predictions, confidence, novelty, _ = postprocess(probabilities, True, 1)
        original = original or (confidence, novelty)
        change, is_correct = np.abs(confidence - original[0]), predictions == labels
        differences = (change.mean(), change.max(), np.abs(novelty - original[1]).max())
        brier = np.mean((confidence - is_correct) ** 2)
        results.append(
            [*differences, brier, compute_auroc(confidence, is_correct), compute_auroc(novelty, labels == UNKNOWN)]
        )
    return np.array(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    group_sizes, results = (1, 5, 10), {}
    for run in parser.parse_args().runs:
        results[run.name] = measure_run(run, group_sizes)
    results["mean"] = np.nanmean(list(results.values()), 0)
    print(f"| run | group size | {' | '.join(COLUMNS)} |\n|---|--:|{'--:|' * len(COLUMNS)}")
    for name, rows in results.items():
        for group_size, row in zip(group_sizes, rows, strict=True):
            print(f"| {name} | {group_size} | {' | '.join(f'{value:.3f}' for value in row)} |")


if __name__ == "__main__":
    main()
