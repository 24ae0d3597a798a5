import numpy as np
import torch

from fdd_cli.adaptation.pseudo_labels import PseudoLabeler, estimate_label_shift
from fdd_cli.config.components import PseudoLabelConfig
from fdd_cli.data.cache import ArrayView
from fdd_cli.models.backbones.backbone import Backbone, Trunk
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Alignment, Ensemble, EnsembleMember
from fdd_cli.numerics.neighbors import MAX_GRAPH_SIZE
from tests.support.features import AXES, CPU, SPEC, WIDTH, make_features


def test_pseudo_labels_match_their_samples_across_blocks():
    features, labels = make_features((3 * MAX_GRAPH_SIZE // 2, MAX_GRAPH_SIZE // 2, 200))
    linear = torch.nn.Linear(WIDTH, 3, bias=False).requires_grad_(False)
    # Noisy weights cause errors that only neighbor smoothing can correct.
    linear.weight.copy_(6 * (AXES[:3] + 1.5 * AXES[10:13] - AXES[:3].mean(0)))
    backbone = Backbone([Trunk("none", torch.nn.Identity(), WIDTH, [0], [1])], SPEC.model)
    model = Classifier(backbone, Ensemble({"m": EnsembleMember(linear, Alignment([WIDTH]))}, {"m": 1}), list("abc"))
    rows, uniform = ArrayView.from_array(features.numpy()), torch.full((3,), 1 / 3)
    labeler = PseudoLabeler(SPEC.pseudo_labels, model, rows, CPU, None)
    _, sampler = labeler.build_samplers(rows, labels.numpy(), uniform, has_labels=True)
    sampled = sampler.draw(MAX_GRAPH_SIZE + 2000, np.random.default_rng(0), 0)
    assert len(np.unique(sampled.indices)) > MAX_GRAPH_SIZE
    linear_accuracy, smoothed_accuracy = (
        (scores.argmax(1) == labels[sampled.indices]).float().mean()
        for scores in (linear(features)[sampled.indices], sampled.labels)
    )
    assert smoothed_accuracy > linear_accuracy + 0.01
    assert smoothed_accuracy > 0.95
    assert sampled.class_prior.argsort().tolist() == [2, 1, 0]


def test_estimated_prior_is_used_only_if_the_shift_exceeds_the_uncertainty():
    uniform, pseudo_labels = torch.full((4,), 0.25), torch.eye(4)[[0] * 140 + [1, 2, 3] * 20]
    assert estimate_label_shift(pseudo_labels, uniform, PseudoLabelConfig())[1] == 1
    assert estimate_label_shift(0.6 * pseudo_labels + 0.1, uniform, PseudoLabelConfig())[1] == 0
    skewed_source = torch.tensor([0.7, 0.1, 0.1, 0.1])
    assert torch.equal(estimate_label_shift(pseudo_labels, skewed_source, PseudoLabelConfig())[0], skewed_source)
