"""The learning rate and the ramp, as functions of the step."""

import numpy as np

from fdd_cli.config.components import TrainerConfig


def get_learning_rate(config: TrainerConfig, step: int, step_count: int) -> float:
    period = config.lr_steps or step_count / 10
    if config.lr_schedule == "halving":
        return config.lr * 0.5 ** (step // period)
    return config.lr * (1 - step / step_count if config.lr_schedule == "linear" else (1 + step / period) ** -0.75)


def get_ramp(config: TrainerConfig, steps: np.ndarray, step_count: int) -> np.ndarray:
    """Return 2/(1 + e^(−step/T)) − 1 for each of `steps`. It scales the gradient reversal and the target losses."""
    return np.tanh(steps / (config.ramp_steps or step_count / 10) / 2).astype(np.float32)
