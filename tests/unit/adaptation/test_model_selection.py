import pytest
import torch

from fdd_cli.adaptation.alignment import fit_alignment
from fdd_cli.adaptation.model_selection import choose_alignment, get_rejection_reason
from fdd_cli.adaptation.validation_metrics import LDA_REFERENCE, ValidationMetrics, ValidationResult
from fdd_cli.numerics.lda import SharedCovarianceLDA
from fdd_cli.numerics.neighbors import KnnGraph
from tests.support.features import AXES, CPU, SPEC, make_features


@pytest.mark.parametrize(
    ("counts", "shift", "expected", "other"),
    [
        ((100, 100, 100), 12 * AXES[0] + 20 * AXES[5], "source-mix", "predicted-mix"),
        ((300, 0, 0), 3 * AXES[5], "predicted-mix", "source-mix"),
    ],
    ids=["covariate shift", "label shift"],
)
def test_selected_alignment_suits_the_type_of_shift(counts, shift, expected, other):
    source = SharedCovarianceLDA(*make_features((100, 100, 100)), torch.full((3,), 1 / 3), SPEC.lda)
    target, labels = make_features(counts, shift, seed=1)

    def measure_accuracy(alignment):
        lda, translation = fit_alignment(alignment, source, target, KnnGraph(target, SPEC.lda.graph, CPU), None)
        return (lda(target + translation).argmax(1) == labels).float().mean()

    assert choose_alignment(source.compute_shift_score(target), len(target), SPEC.selection) == expected
    assert measure_accuracy(expected) > 0.97
    assert measure_accuracy(other) < 0.9


@pytest.mark.parametrize(
    ("after", "image_count", "expected"),
    [
        (ValidationMetrics(0.9, 0.7, 9), 500, None),
        (ValidationMetrics(0.9, 0.7, 9), 50, "needs 100"),
        (ValidationMetrics(0.6, 0.7, 9), 500, "source accuracy fell"),
        (ValidationMetrics(0.9, 0.7, 7), 500, "to about 7.0 classes"),
    ],
)
def test_each_check_can_reject_a_candidate(after, image_count, expected):
    before = ValidationMetrics(0.9, 0.7, 10)
    result = ValidationResult({"a": before, LDA_REFERENCE: before, "b": after}, 200)
    reason = get_rejection_reason("a", "b", result, image_count, SPEC.selection)
    assert reason is None if expected is None else expected in reason
