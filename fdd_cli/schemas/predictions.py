"""The rows of a table of predictions."""

from typing import NamedTuple


class Prediction(NamedTuple):
    """One row of `fdd predict`. An image that was given in memory has no path."""

    path: str | None
    label: str
    confidence: float
    novelty: float

    @classmethod
    def from_floats(cls, path: str | None, label: str, confidence: float, novelty: float) -> "Prediction":
        return cls(path, label, round(float(confidence), 6), round(float(novelty), 6))


COLUMNS = Prediction._fields
