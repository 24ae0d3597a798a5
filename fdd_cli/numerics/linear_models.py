"""Linear classifiers on fixed features, fitted to any loss."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

Linear = Callable[[Tensor], Tensor]


def fit_linear(
    input_dim: int, output_dim: int, compute_loss: Callable[[Linear], Tensor], penalty: float, noise: float = 0
) -> Linear:
    """Minimize loss + penalty·‖W‖²/2 by L-BFGS. `noise` is the scale of the initial W, which breaks symmetries."""
    weight = (noise * torch.randn(output_dim, input_dim, generator=torch.Generator().manual_seed(0))).requires_grad_()
    bias = torch.zeros(output_dim, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=60, history_size=10, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss(lambda features: F.linear(features, weight, bias)) + penalty / 2 * weight.square().sum()
        loss.backward()
        return loss.detach()

    optimizer.step(closure)
    return lambda features: F.linear(features, weight.detach(), bias.detach())


def fit_logistic(features: Tensor, labels: Tensor, class_count: int, penalty: float, balanced: bool = False) -> Linear:
    """Fit multinomial logistic regression to `features` (N, D) and `labels` (N,). `penalty` is scikit-learn's 1/C."""
    weights = 1 / labels.bincount(minlength=class_count).clamp(min=1) if balanced else None
    return fit_linear(
        features.shape[1], class_count, lambda f: F.cross_entropy(f(features), labels, weights), penalty / len(labels)
    )
