"""The stage that keeps target images of no source class out of the alignment, the prior and self-training."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fdd_cli.models.prototype_knn import PrototypeKnnScorer
from fdd_cli.numerics.neighbors import MAX_GRAPH_SIZE
from fdd_cli.pipeline.state import FitContext, FitState, Stage


class ExcludeOutliers(Stage):
    @torch.no_grad()
    def fit(self, context: FitContext, state: FitState) -> FitState:
        config, backbone, device_context = self.spec.uncertainty, state.reference, context.device_context
        state = state.add_backbone(context, backbone)
        source, labels, target = state.read_reference_features()
        scorer = PrototypeKnnScorer.fit(source, labels, len(context.classes), target)
        # The threshold is relative to the target's own scores, so a shift of the whole target excludes nothing.
        threshold = (
            config.least_open_familiarity if config.open_set else config.least_familiarity
        ) * scorer.reference_margin

        def get_inlier_mask(features: Tensor) -> np.ndarray:
            return (scorer.score_in_distribution(scorer.query(features)).clamp(min=0) >= threshold).numpy()

        sample_mask, images = get_inlier_mask(target), context.data.target
        if sample_mask.all() or not sample_mask.any():
            return state
        blocks = (
            images.subset(slice(start, start + MAX_GRAPH_SIZE)) for start in range(0, len(images), MAX_GRAPH_SIZE)
        )
        features = (block.add_backbone(backbone, device_context).read_standardized(backbone) for block in blocks)
        mask = np.concatenate(list(map(get_inlier_mask, features)))
        return replace(
            state,
            inliers=mask,
            sample_inliers=sample_mask,
            diagnostics=state.diagnostics | {"set_aside": int(np.sum(~mask))},
        )
