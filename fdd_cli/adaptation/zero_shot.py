"""A zero-shot classifier from the class names, weighted by how well it classifies the labelled source."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fdd_cli.config.components import ZeroShotConfig
from fdd_cli.models.backbones.backbone import Backbone
from fdd_cli.models.backbones.image_text import IMAGE_TEXT_MODELS, embed_texts
from fdd_cli.numerics.lda import build_linear
from fdd_cli.numerics.statistics import fit_inverse_temperature


class ZeroShotClassifier(NamedTuple):
    #: Maps standardized features to logits. Its weights are a multiple of the text embeddings.
    linear: nn.Linear
    #: The fraction of the source labels' entropy that the classifier removes.
    information_gain: float
    #: Its weight in a pseudo-label.
    teacher_weight: float


def embed_class_texts(backbone: Backbone, texts: Sequence[str]) -> Tensor:
    """Return the text embeddings (K, D), which are zero in the columns of trunks that have no text tower."""
    parts = [
        embed_texts(trunk.name, texts) if trunk.name in IMAGE_TEXT_MODELS else torch.zeros(len(texts), trunk.width)
        for trunk in backbone.trunks
    ]
    return torch.cat(parts, 1)


def fit_zero_shot(
    embeddings: Tensor, source: Tensor, labels: Tensor, prior: Tensor, config: ZeroShotConfig
) -> ZeroShotClassifier | None:
    """Fit the temperature on the standardized `source` (N, D). Return None if the names are uninformative."""
    # The sample favors small classes, and these weights restore the source's prior.
    weights = F.normalize((prior / labels.bincount(minlength=len(prior)).clamp(min=1))[labels], p=1, dim=0)
    embeddings, center = F.normalize(embeddings), weights @ source
    # Some texts are nearer than others to every image of a domain, so the scores are centered.
    scores = (source - center) @ embeddings.T

    def compute_loss(logits: Tensor) -> Tensor:
        return weights @ F.cross_entropy(logits + prior.log(), labels, reduction="none")

    # Only one parameter is fitted, so the classifier cannot memorize the source. At 0 it predicts the prior.
    grid = F.pad(torch.logspace(-1, 2, 40), (1, 0)) / scores.std().clamp(min=1e-6)
    scale, loss = fit_inverse_temperature(scores, grid, compute_loss)
    gain = float(1 - loss / compute_loss(0 * scores))
    if not gain > config.least_name_worth:
        return None
    linear = build_linear(scale * embeddings, prior.log() - scale * embeddings @ center)
    return ZeroShotClassifier(linear, gain, config.name_trust * gain)
