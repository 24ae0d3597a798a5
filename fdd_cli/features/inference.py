"""Inference on many rows of pixels or features, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fdd_cli.data.cache import ArrayView
from fdd_cli.data.classes import UNKNOWN
from fdd_cli.features.extraction import FeatureExtractor, get_batch_size, iter_batches
from fdd_cli.models.backbones.backbone import Backbone
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Ensemble
from fdd_cli.models.postprocessing import postprocess
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.utils.progress import track_progress

_CHUNK_SIZE = 1024


class Predictions(NamedTuple):
    """Arrays of shape (N,)."""

    #: The most probable known class, even of a rejected image.
    classes: np.ndarray
    #: The probability that the label is correct, which for a rejected image is its novelty.
    confidence: np.ndarray
    novelty: np.ndarray
    is_rejected: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        """The classes, with UNKNOWN for rejected images."""
        return np.where(self.is_rejected, UNKNOWN, self.classes)


def _iter_features(
    backbone: Backbone, rows: ArrayView, context: DeviceContext, approximate: bool = False
) -> Iterator[Tensor]:
    """Yield batches of features for `rows`, which hold either pixels or this backbone's features."""
    if not rows.holds_pixels:
        yield from iter_batches(rows, _CHUNK_SIZE, context)
        return
    extractors = [FeatureExtractor(backbone, trunk, context, approximate) for trunk in backbone.trunks]
    for pixels in iter_batches(rows, 4 * get_batch_size(backbone, context), context):
        yield torch.cat([extract(pixels) for extract in extractors], 1)


def compute_features(backbone: Backbone, rows: ArrayView, context: DeviceContext, approximate: bool = False) -> Tensor:
    """Return the features (N, D) of a bounded number of `rows`, on the CPU."""
    batches = (features.cpu() for features in _iter_features(backbone, rows, context, approximate))
    return torch.cat([torch.empty(0, sum(backbone.widths)), *batches])


@torch.no_grad()
def compute_logits(head: nn.Module, features: Tensor, context: DeviceContext, aligned: bool = True) -> Tensor:
    """Return the output (N, K) of an ensemble or a member, on the CPU. Source images must not be `aligned`."""
    head.to(context.device).eval()
    return torch.cat([head(chunk.to(context.device), aligned).cpu() for chunk in features.split(_CHUNK_SIZE)])


def predict_features(head: Ensemble, features: Tensor, context: DeviceContext, aligned: bool = True) -> Predictions:
    probabilities = compute_logits(head, features, context, aligned).exp().numpy()
    return Predictions(*postprocess(probabilities, head.calibrator is not None, head.novelty_threshold))


def predict_rows(
    model: Classifier, rows: ArrayView, context: DeviceContext, description: str = "", aligned: bool = True
) -> Predictions:
    """Predict any number of `rows`. Progress is reported if there is a `description`."""
    result = Predictions(*(np.empty(len(rows), dtype) for dtype in (np.int64, np.float32, np.float32, np.bool_)))
    start = 0
    with track_progress(description, len(rows) if description else 0) as advance:
        for features in _iter_features(model.backbone, rows, context):
            for column, values in zip(result, predict_features(model.head, features, context, aligned), strict=True):
                column[start : start + len(features)] = values
            start += len(features)
            advance(len(features))
    return result
