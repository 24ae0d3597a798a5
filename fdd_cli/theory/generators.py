"""The generator functions φ of the f-divergences, with their derivatives and convex conjugates.

Each formula takes the array module (`math`, `numpy` or `torch`) as `xp`, so that training, the estimators and the
bounds share one definition, and listing the names imports neither numpy nor torch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Formula = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Generator:
    """A convex function φ with φ(1) = 0, its derivative φ′ and its convex conjugate φ*."""

    phi: Formula
    derivative: Formula
    conjugate: Formula
    #: The supremum of the domain of φ*, which equals the limit of φ(x)/x as x → ∞.
    asymptotic_slope: float
    #: The limit of φ at 0.
    at_zero: float
    #: φ″(1).
    curvature: float
    #: inf over α of E[φ*(g + α) − α] for a tensor g of shape (N,), or None if it has no closed form.
    shifted_conjugate: Formula | None = None


GENERATORS = {
    "kl": Generator(
        phi=lambda x, xp: x * xp.log(x),
        derivative=lambda x, xp: xp.log(x) + 1,
        conjugate=lambda y, xp: xp.exp(y - 1),
        asymptotic_slope=math.inf,
        at_zero=0,
        curvature=1,
        shifted_conjugate=lambda g, xp: xp.logsumexp(g, 0) - math.log(g.shape[0]),
    ),
    "reverse-kl": Generator(
        phi=lambda x, xp: -xp.log(x),
        derivative=lambda x, xp: -1 / x,
        conjugate=lambda y, xp: -1 - xp.log(-y),
        asymptotic_slope=0,
        at_zero=math.inf,
        curvature=1,
    ),
    "chi2": Generator(
        phi=lambda x, xp: (x - 1) ** 2,
        derivative=lambda x, xp: 2 * (x - 1),
        conjugate=lambda y, xp: y + y * y / 4,
        asymptotic_slope=math.inf,
        at_zero=1,
        curvature=2,
        shifted_conjugate=lambda g, xp: g.mean() + g.var(correction=0) / 4,
    ),
    "hellinger": Generator(
        phi=lambda x, xp: (xp.sqrt(x) - 1) ** 2,
        derivative=lambda x, xp: 1 - 1 / xp.sqrt(x),
        conjugate=lambda y, xp: y / (1 - y),
        asymptotic_slope=1,
        at_zero=1,
        curvature=0.5,
    ),
    "js": Generator(
        phi=lambda x, xp: x * xp.log(x) - (x + 1) * xp.log((x + 1) / 2),
        derivative=lambda x, xp: xp.log(2 * x / (x + 1)),
        conjugate=lambda y, xp: -xp.log(2 - xp.exp(y)),
        asymptotic_slope=math.log(2),
        at_zero=math.log(2),
        curvature=0.5,
    ),
}

#: Generators whose conjugate is finite on all reals, as f-DAL, Acuna's discrepancy and localization require.
FINITE_CONJUGATES = tuple(name for name, generator in GENERATORS.items() if generator.asymptotic_slope == math.inf)
DIVERGENCES = (*GENERATORS, "jeffreys", "jeffreys-released")
