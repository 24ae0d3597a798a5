"""Pseudo-labels and the class prior of the target, and the samplers that train on them."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from fdd_cli.config.components import PseudoLabelConfig
from fdd_cli.data.cache import ArrayView
from fdd_cli.features.inference import compute_features, compute_logits
from fdd_cli.losses.base import SOURCE, TARGET
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.heads import standardize
from fdd_cli.numerics.neighbors import MAX_GRAPH_SIZE, KnnGraph
from fdd_cli.runtime import collectives, distributed
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.training.samplers import SampledIndices, Sampler, sample_proportionally

#: Takes indices of target images and the student's probabilities for them, and mixes in a fixed model's.
Teacher = Callable[[np.ndarray, Tensor], Tensor]


def estimate_prior(pseudo_labels: Tensor) -> Tensor:
    """Return the mean (K,) of `pseudo_labels` (N, K) under a Jeffreys prior, so that no class is ruled out."""
    return (pseudo_labels.sum(0) + 0.5) / (len(pseudo_labels) + 0.5 * pseudo_labels.shape[1])


def estimate_label_shift(
    pseudo_labels: Tensor, source_prior: Tensor, config: PseudoLabelConfig
) -> tuple[Tensor, Tensor]:
    """Return the nearer reference prior (uniform or the source's), and the estimated prior's weight against it.

    Wrong pseudo-labels make a balanced target appear skewed, and using that prior would reinforce the errors. A gap
    far beyond their uncertainty is real, and ignoring it would force images into absent classes.
    """
    estimate = estimate_prior(pseudo_labels)
    uniform = torch.full_like(estimate, 1 / len(estimate))
    reference = min(uniform, source_prior, key=lambda prior: float((estimate - prior).abs().sum()))
    gap, uncertainty = (estimate - reference).abs().sum() / 2, 1 - pseudo_labels.amax(1).mean()
    return reference, (1 - (config.skew_per_uncertainty * uncertainty / gap.clamp(min=1e-6)) ** 2).clamp(0, 1)


def build_source_sampler(
    rows: ArrayView, labels: np.ndarray, get_weights: Callable[[], np.ndarray] | None = None
) -> Sampler:
    def draw(count: int, rng: np.random.Generator, step: int) -> SampledIndices:
        indices = sample_proportionally(get_weights() if get_weights else np.ones(len(labels)), count, rng)
        return SampledIndices(indices, torch.from_numpy(labels[indices]))

    return Sampler(SOURCE, rows, draw)


class PseudoLabeler:
    """Recomputes the pseudo-labels and the class prior before each segment, from the model in training."""

    def __init__(
        self,
        config: PseudoLabelConfig,
        model: Classifier,
        target: ArrayView,
        context: DeviceContext,
        teacher: Teacher | None,
    ) -> None:
        self.config, self.model, self.target, self.device_context, self.teacher = (
            config,
            model,
            target,
            context,
            teacher,
        )
        self.prior = torch.full((len(model.classes),), 1 / len(model.classes))
        self.reference_prior, self.prior_weight = self.prior.clone(), torch.zeros(())
        self._cached_graph: KnnGraph | None = None

    def build_samplers(
        self, source: ArrayView, labels: np.ndarray, source_prior: Tensor, has_labels: bool
    ) -> list[Sampler]:
        """Return the samplers of the source and the target. The target's yields pseudo-labels if `has_labels`."""
        estimates_prior, target_count = self.config.estimate_mix, len(self.target)
        frequencies = torch.from_numpy(np.bincount(labels, minlength=len(self.prior)).clip(min=1) / len(labels)).float()

        def draw_target(count: int, rng: np.random.Generator, step: int) -> SampledIndices:
            indices = sample_proportionally(np.ones(target_count), count, rng)
            if not (estimates_prior or has_labels):
                return SampledIndices(indices, None, self.prior)
            nodes = np.arange(target_count) if target_count <= MAX_GRAPH_SIZE else np.unique(indices)
            blocks = np.array_split(nodes, math.ceil(len(nodes) / MAX_GRAPH_SIZE))
            pseudo_labels = torch.cat([self._compute_pseudo_labels(block) for block in blocks])
            if estimates_prior:
                # Estimated only at step 0: adaptation removes the uncertainty whether or not it removes the errors.
                if step == 0:
                    self.reference_prior[:], self.prior_weight[...] = estimate_label_shift(
                        pseudo_labels, source_prior, self.config
                    )
                self.prior = self.reference_prior.lerp(estimate_prior(pseudo_labels), self.prior_weight)
            return SampledIndices(
                indices, pseudo_labels[np.searchsorted(nodes, indices)] if has_labels else None, self.prior
            )

        # Aligning domains of different class priors mislabels the surplus, so the source is resampled to the target's.
        get_weights = (lambda: (self.prior / frequencies).numpy()[labels]) if estimates_prior else None
        alignment = self.model.head.members[self.model.head.top_member].alignment or nn.Identity()
        state = {"reference_prior": self.reference_prior, "prior_weight": self.prior_weight}
        target = Sampler(TARGET, self.target, draw_target, alignment=alignment, state=state)
        return [build_source_sampler(source, labels, get_weights), target]

    def _compute_pseudo_labels(self, indices: np.ndarray) -> Tensor:
        # The ranks share the block, which is padded with repeats to a multiple of their count.
        model, context, rank_count = self.model, self.device_context, distributed.get_world_size()
        shard = np.resize(indices, (rank_count, math.ceil(len(indices) / rank_count)))[distributed.get_rank()]
        features = compute_features(model.backbone, self.target.subset(shard), context, approximate=True)
        features, logits = (
            collectives.gather_batch(rows.to(context.device))[: len(indices)].cpu().nan_to_num()
            for rows in (features, compute_logits(model.head, features, context))
        )
        graph = self._cached_graph or KnnGraph(standardize(features, model.backbone.widths), self.config.graph, context)
        if not self.target.holds_pixels and len(self.target) <= MAX_GRAPH_SIZE:
            self._cached_graph = graph
        return graph.refine_probabilities(
            self.teacher(indices, logits.softmax(1)) if self.teacher else logits.softmax(1)
        )
