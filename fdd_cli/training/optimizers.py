"""The optimizers that a recipe can give the trainer."""

import torch

from fdd_cli.config.components import TrainerConfig
from fdd_cli.training.step import TrainingStep


def build_sgd(step: TrainingStep, config: TrainerConfig) -> torch.optim.Optimizer:
    """Return fused SGD with Nesterov momentum. Each group's `lr_scale` multiplies the scheduled learning rate."""
    groups = [{"params": [*step.head.parameters(), *step.losses.parameters()], "lr_scale": 1.0}]
    if step.backbone is not None:
        groups.append({"params": list(step.backbone.parameters()), "lr_scale": config.backbone_lr})
    optimizer = torch.optim.SGD(groups, config.lr, config.momentum, 0, config.weight_decay, nesterov=True, fused=True)
    # The trainer checkpoints the state from step 0. A zero buffer gives the same first step as no buffer.
    for parameter in step.parameters():
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
