"""The divergence term of each bound R_ν(h) ≤ R_μ(h) + term + λ*."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fdd_cli.theory.discrepancies import Interval, f_dd
from fdd_cli.theory.generators import GENERATORS


def _run_brent(function: Callable[[float], float], low: float, high: float, tolerance: float) -> tuple[float, float]:
    """Return (argmin, minimum) of `function` in the open interval (low, high), by Brent's method."""
    from scipy.optimize import minimize_scalar  # Imported lazily: it is slow, and few commands need it.

    result = minimize_scalar(function, bounds=(low, high), method="bounded", options={"xatol": tolerance})
    return float(result.x), float(result.fun)


def _minimize(function: Callable[[float], float], low: float, high: float) -> tuple[float, float]:
    """Return (argmin, minimum) of a unimodal `function` on [low, high], including the endpoints that Brent omits."""
    return min(_run_brent(function, low, high, 1e-9), (low, function(low)), (high, function(high)), key=lambda x: x[1])


def cumulant(name: str, t: float, p: float) -> float:
    """Return S_μ(t·ℓ) − t·p for a 0-1 loss ℓ of mean p, from its dual: the sup over q of t·(q − p) − d_φ(q‖p)."""
    return -_minimize(lambda q: f_dd(name, p, q) - t * (q - p), p, 1 - 1e-12)[1] if p < 1 - 1e-12 else 0.0


def term_3(name: str, discrepancy: float, p_ranges: Sequence[Interval]) -> float:
    """Return the term of bound (3): inf over t > 0 of (D + K(t))/t, with K maximized over the span of `p_ranges`."""
    if discrepancy in (0, math.inf):
        return discrepancy
    low, high = min(r[0] for r in p_ranges), max(r[1] for r in p_ranges)

    def objective(log_t: float) -> float:
        t = math.exp(log_t)
        # The cumulant is concave in p, because it is an infimum of functions that are linear in p.
        max_cumulant = -_minimize(lambda p: -cumulant(name, t, p), max(low, 1e-12), max(high, 1e-12))[1]
        return (discrepancy + max_cumulant) / t

    return _run_brent(objective, -10, 10, 1e-3)[1]


def term_3_quadratic(name: str, discrepancy: float) -> float:
    """Return the term of bound (3) with K ≤ t²/(8·φ″(1)), which holds for kl and chi2: √(D/2) and √D/2."""
    return term_4(name, discrepancy) / 2


def term_4(name: str, discrepancy: float) -> float:
    """Return the term of bound (4): √(2·D/φ″(1))."""
    return math.sqrt(2 * discrepancy / GENERATORS[name].curvature)


def min_c2(name: str, c1: float) -> float:
    """Return the minimum C2 of the localized bound: e^C1 − 1 − C1 ≤ C1·C2 for kl, and C1 ≤ 4·C2 for chi2."""
    return {"kl": float(np.expm1(c1) - c1) / c1, "chi2": c1 / 4}[name]


def localized_term(name: str, discrepancy: float, max_p: float) -> tuple[float, float]:
    """Return (D_r/C1 + C2·R_r, C1) at the optimal C1, where D_r is `discrepancy` and R_r is `max_p`."""
    if discrepancy == math.inf:
        return math.inf, 1.0

    def objective(log_c1: float) -> float:
        return discrepancy / math.exp(log_c1) + min_c2(name, math.exp(log_c1)) * max_p

    log_c1, term = _minimize(objective, -14, 6)
    return term, math.exp(log_c1)
