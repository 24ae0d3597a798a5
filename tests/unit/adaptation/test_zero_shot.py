import pytest
import torch

from fdd_cli.adaptation.alignment import fit_alignment
from fdd_cli.adaptation.zero_shot import fit_zero_shot
from fdd_cli.numerics.lda import SharedCovarianceLDA
from fdd_cli.numerics.neighbors import KnnGraph
from tests.support.features import CPU, SPEC

CONFIG = SPEC.zero_shot


def make_generator(seed):
    return torch.Generator().manual_seed(seed)


def make_spurious_features(seed, flipped_fraction):
    """Return features (400, 8) and labels (400,).

    Dimension 0 is causal. Dimension 1 is a stronger, spurious feature whose sign is inverted in `flipped_fraction` of
    the samples.
    """
    labels = torch.arange(400) % 2
    features, sign = 0.3 * torch.randn(400, 8, generator=make_generator(seed)), 2.0 * labels - 1
    features[:, 0] += sign
    features[:, 1] += 1.5 * sign * torch.where(torch.arange(400) < 400 * flipped_fraction, -1, 1)
    return features, labels


def test_correct_names_override_a_spurious_feature_and_incorrect_names_are_ignored():
    (source, labels), (target, target_labels), class_prior = (
        make_spurious_features(0, 0),
        make_spurious_features(1, 0.2),
        torch.full((2,), 0.5),
    )
    text_embeddings = torch.stack([-torch.eye(8)[0], torch.eye(8)[0]])
    zero_shot = fit_zero_shot(text_embeddings, source, labels, class_prior, CONFIG)
    assert zero_shot.information_gain > 0.95
    assert fit_zero_shot(text_embeddings.flip(0), source, labels, class_prior, CONFIG) is None
    assert fit_zero_shot(torch.eye(8)[3:5], source, labels, class_prior, CONFIG) is None
    assert fit_zero_shot(torch.ones(2, 8), source, labels, class_prior, CONFIG) is None
    assert fit_zero_shot(
        zero_shot.linear.weight, source, labels, class_prior, CONFIG
    ).information_gain == pytest.approx(zero_shot.information_gain)

    def measure_accuracy(zero_shot):
        lda, graph = SharedCovarianceLDA(source, labels, class_prior, SPEC.lda), KnnGraph(target, SPEC.lda.graph, CPU)
        linear, shift = fit_alignment("predicted-mix", lda, target, graph, zero_shot)
        return float((linear(target + shift).argmax(1) == target_labels).float().mean())

    assert measure_accuracy(zero_shot) > measure_accuracy(None) + 0.1


def test_class_imbalance_gives_no_information_gain():
    labels = (torch.arange(400) < 200).long()
    source = torch.randn(400, 8, generator=make_generator(0))
    assert fit_zero_shot(torch.eye(8)[:2], source, labels, torch.tensor([0.95, 0.05]), CONFIG) is None
