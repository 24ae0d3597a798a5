"""Variational estimates of an f-divergence from a critic's scores on two samples.

`v_s`, of shape (N_s,), holds the source scores and `v_t`, of shape (N_t,), the target scores. Every estimate is a
scalar, in the direction source‖target.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fdd_cli.theory.generators import DIVERGENCES, FINITE_CONJUGATES, GENERATORS
from fdd_cli.utils.errors import InputError, make_unknown_name_error

#: The range of the scale t. It is positive so that the critic always has a gradient, and bounded because kl has no
#: optimal t when the mean source score is outside the range of the target scores.
SCALE_RANGE = (0.1, 2.0)


def argmin_convex(objective: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, rounds: int = 4) -> Tensor:
    """Return the minimizer of a convex `objective` in (low, high), by iterative grid refinement.

    `objective` maps points (32,) to values (32,). The iteration count is fixed, so there is no host synchronization.
    """
    grid = (torch.arange(32, dtype=low.dtype, device=low.device) + 0.5) / 32
    for _ in range(rounds):
        points = low + (high - low) * grid
        best = points.gather(0, objective(points).nan_to_num(nan=torch.inf).argmin(0, keepdim=True))[0]
        spacing = (high - low) / 32
        low, high = torch.maximum(low, best - spacing), torch.minimum(high, best + spacing)
    return best


def shifted_conjugate(scores: Tensor, name: str) -> Tensor:
    """Return S(g) = inf over α of mean[φ*(g + α) − α] for `scores` g of shape (N,). α is detached from the graph."""
    generator = GENERATORS[name]
    if generator.shifted_conjugate:
        return generator.shifted_conjugate(scores, torch)
    max_score = scores.detach().max()
    relative_scores = scores - max_score

    def objective(shifts: Tensor) -> Tensor:
        return generator.conjugate(relative_scores + shifts[..., None], torch).mean(-1) - shifts

    with torch.no_grad():
        # At the minimum, the mean derivative of φ* is 1, so the shifted scores lie on both sides of φ′(1).
        low = torch.full_like(max_score, generator.derivative(1, math))
        shift = argmin_convex(objective, low, (low - relative_scores.min()).clamp(max=generator.asymptotic_slope))
    return objective(shift) + max_score


def estimate_unshifted(v_s: Tensor, v_t: Tensor, name: str) -> Tensor:
    """Return the variational form (1), which is the f-DAL objective: mean v_s − mean φ*(v_t)."""
    return v_s.mean() - GENERATORS[name].conjugate(v_t, torch).mean()


def estimate_shifted(v_s: Tensor, v_t: Tensor, name: str) -> Tensor:
    """Return the variational form (2) at t = 1: mean v_s − S(v_t)."""
    return v_s.mean() - shifted_conjugate(v_t, name)


def kl_newton_step(v_s: Tensor, v_t: Tensor, scale: Tensor) -> Tensor:
    """Return the result of one Newton step from t = `scale` on the concave function t ↦ d_kl(t·v_s, t·v_t)."""
    weights = torch.softmax(scale * v_t, 0)
    mean = (weights * v_t).sum()
    return scale + (v_s.mean() - mean) / (weights * (v_t - mean) ** 2).sum().clamp(min=1e-12)


@torch.no_grad()
def find_optimal_scale(v_s: Tensor, v_t: Tensor, name: str) -> Tensor:
    """Return the t in SCALE_RANGE that maximizes form (2). `name` must be kl or chi2."""
    if name == "chi2":
        return (2 * (v_s.mean() - v_t.mean()) / v_t.var(correction=0).clamp(min=1e-12)).clamp(*SCALE_RANGE)
    low, high = (v_t.new_full((), end) for end in SCALE_RANGE)
    scale = v_t.new_ones(())
    for _ in range(10):
        # Newton's method overshoots where the softmax is peaked, so it is safeguarded by bisection.
        proposal = kl_newton_step(v_s, v_t, scale).clamp(*SCALE_RANGE)
        low, high = torch.where(proposal > scale, scale, low), torch.where(proposal < scale, scale, high)
        scale = torch.where((proposal >= low) & (proposal <= high), proposal, (low + high) / 2)
    return scale


def discrepancy(
    v_s: Tensor, v_t: Tensor, div: str = "jeffreys", gammas: tuple[float, float] = (0.5, 0.5), optimize_t: bool = False
) -> Tensor:
    """Return the f-DD training objective d, which the critic maximizes and the feature extractor minimizes.

    `v_s` (N_s,) and `v_t` (N_t,) are the critic's source and target scores. `gammas` weights the two KL directions of
    the Jeffreys divergence. `optimize_t` scales the scores by the optimal t, for kl and chi2 only.
    """
    if div not in DIVERGENCES:
        raise make_unknown_name_error("divergence", div, DIVERGENCES)
    if optimize_t:
        if div not in FINITE_CONJUGATES:
            raise InputError(f"t can be optimised for {' and '.join(FINITE_CONJUGATES)} only, not for {div}.")
        scale = find_optimal_scale(v_s, v_t, div)
        v_s, v_t = scale * v_s, scale * v_t
    if div in GENERATORS:
        return estimate_shifted(v_s, v_t, div)
    # The optimal critic for one direction is the negative of that for the other. jeffreys-released omits the sign.
    sign = 1 if div == "jeffreys-released" else -1
    return gammas[0] * estimate_shifted(v_s, v_t, "kl") + gammas[1] * estimate_shifted(sign * v_t, sign * v_s, "kl")
