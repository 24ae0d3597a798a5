"""Domain discrepancies under the 0-1 loss.

p and q are the rates at which one critic disagrees with the classifier h on the source and on the target.
"""

import math
from collections.abc import Callable, Iterable
from itertools import product

from fdd_cli.theory.generators import GENERATORS

Interval = tuple[float, float]
#: The intervals that contain one critic's p and q. A known rate is an interval of zero width.
Box = tuple[Interval, Interval]
Measure = Callable[[float, float], float]


def f_dd(name: str, p: float, q: float) -> float:
    """Return d_φ(q‖p) = p·φ(q/p) + (1−p)·φ((1−q)/(1−p)), the closed form of the sup over t and the inf over α."""
    generator = GENERATORS[name]

    def perspective(a: float, b: float) -> float:
        if a == 0:
            return b * generator.asymptotic_slope if b else 0.0
        return a * (generator.phi(b / a, math) if b else generator.at_zero)

    return max(0.0, perspective(p, q) + perspective(1 - p, 1 - q))


def localized_f_dd(name: str, p: float, q: float) -> float:
    """Return the f-DD restricted to t ≥ 0, which is 0 for a critic that disagrees less on the target."""
    return f_dd(name, p, q) if q > p else 0.0


def acuna(name: str, p: float, q: float) -> float:
    """Return the discrepancy of Acuna et al. (2021), which is positive even for identical domains."""
    conjugate = GENERATORS[name].conjugate
    return abs(p - q * conjugate(1, math) - (1 - q) * conjugate(0, math))


def h_delta_h(p: float, q: float) -> float:
    """Return the HΔH discrepancy of Ben-David et al. for one pair of classifiers."""
    return abs(p - q)


def gap(p: float, q: float) -> float:
    return q - p


def supremum(measure: Measure, boxes: Iterable[Box]) -> float:
    """Return the maximum of `measure` over all critics' `boxes`.

    Each measure is convex, so the maximum is at a corner. h itself, with p = q = 0, is always one of the critics.
    """
    return max([measure(0, 0), *(measure(p, q) for box in boxes for p, q in product(*box))])


def supremum_lower_limit(measure: Measure, boxes: Iterable[Box]) -> float:
    """Return a lower limit on the supremum: the maximum over `boxes` of the minimum of `measure` in each.

    For a fixed q, each measure is unimodal in p, so a fine grid finds its minimum.
    """

    def make_grid(low: float, high: float) -> list[float]:
        return [low + (high - low) * i / 40 for i in range(41)]

    def minimize_over_box(box: Box) -> float:
        overlap_start = max(box[0][0], box[1][0])
        diagonal_points = [(overlap_start, overlap_start)] if overlap_start <= min(box[0][1], box[1][1]) else []
        return min(measure(p, q) for p, q in [*product(make_grid(*box[0]), box[1]), *diagonal_points])

    return max([measure(0, 0), *map(minimize_over_box, boxes)])
