"""Differentiable collectives that make the ranks' shards act as one batch. They are no-ops in a single process."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fdd_cli.runtime import distributed


class _AllGather(torch.autograd.Function):
    """Differentiable all-gather: (...) on each rank to (world_size, ...)."""

    @staticmethod
    def forward(ctx: Any, shard: Tensor) -> Tensor:
        shards = [torch.empty_like(shard) for _ in range(distributed.get_world_size())]
        dist.all_gather(shards, shard)
        return torch.stack(shards)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # Each rank's loss depends on every shard. This sum and DDP's mean give the gradient of the mean loss.
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total[distributed.get_rank()]


def gather_batch(rows: Tensor, domain_count: int = 1) -> Tensor:
    """Gather each rank's (source shard, target shard) into (global source batch, global target batch).

    `rows` has shape (domain_count · B, ...), and the result (domain_count · world_size · B, ...).
    """
    if distributed.get_world_size() == 1:
        return rows
    return _AllGather.apply(rows.contiguous()).unflatten(1, (domain_count, -1)).transpose(0, 1).flatten(0, 2)


def _sync_batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    momentum: float,
    eps: float,
    **_: Any,
) -> Tensor:
    """Compute training-mode `F.batch_norm` with statistics over all ranks, whose shards must have equal sizes."""
    inputs_fp32 = inputs.float()
    local_moments = torch.var_mean(inputs_fp32, [0, *range(2, inputs.dim())], correction=0)
    variances, means = _AllGather.apply(torch.stack(local_moments)).unbind(1)
    mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
    if running_mean is not None and running_var is not None:
        count = distributed.get_world_size() * inputs.numel() // inputs.shape[1]
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    shape = (-1, *[1] * (inputs.dim() - 2))
    return torch.addcmul(shift.view(shape), inputs_fp32, scale.view(shape)).to(inputs.dtype)


class _SyncBatchNormMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.batch_norm and kwargs["training"]:
            return _sync_batch_norm(*args, **kwargs)
        return func(*args, **kwargs)


def sync_batch_norm() -> AbstractContextManager:
    """Return a context in which BatchNorm layers use statistics over all ranks.

    `nn.SyncBatchNorm` has no CPU implementation, and converting to it replaces timm's own layers.
    """
    return _SyncBatchNormMode() if distributed.get_world_size() > 1 else nullcontext()
