"""From a model's probabilities to its answers. An export's script holds this code, so it needs only NumPy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from fdd_cli.schemas.predictions import Prediction

_BATCH = 16


def postprocess(probabilities: np.ndarray, calibrated: bool, threshold: float) -> tuple[np.ndarray, ...]:
    """Each row's likeliest class, confidence and novelty, and whether it is rejected as of no class."""
    largest = probabilities.max(1)
    # A model without a calibrator has only its own doubt to go by.
    novelty = (1 - (probabilities.sum(1) if calibrated else largest)).clip(0, 1)
    rejected = novelty > threshold
    return probabilities.argmax(1), np.where(rejected, novelty, largest), novelty, rejected


class Postprocessor(NamedTuple):
    #: From uint8 images to probabilities.
    model: Callable[[np.ndarray], np.ndarray]
    classes: Sequence[str]
    no_class: str
    calibrated: bool
    threshold: float

    def predict_rows(self, paths: Iterable[str | None], images: Iterable[np.ndarray]) -> Iterator[Prediction]:
        pairs = zip(paths, images, strict=True)
        while batch := list(islice(pairs, _BATCH)):
            columns = postprocess(self.model(np.stack([image for _, image in batch])), self.calibrated, self.threshold)
            for (path, _), index, confidence, novelty, rejected in zip(batch, *columns, strict=True):
                yield Prediction.from_floats(
                    path, self.no_class if rejected else self.classes[index], confidence, novelty
                )
