"""The one training loop, for every method, regime and device.

Training runs in segments of up to 50 steps. A segment's samples and random numbers depend only on the seed and its
first step, and the host reads results only at its end. So `Trainer.state_dict` is all that resuming needs.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fdd_cli.config.components import TrainerConfig
from fdd_cli.runtime import distributed
from fdd_cli.runtime.compilation import compile_in_place, should_compile
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.training.batch_loader import BatchLoader
from fdd_cli.training.schedules import get_learning_rate, get_ramp
from fdd_cli.training.step import Batch, TrainingStep
from fdd_cli.utils.dicts import add_prefix
from fdd_cli.utils.progress import Advance

_MAX_SEGMENT_STEPS = 50
#: Returns an optimizer whose state tensors already exist, and whose parameter groups have an `lr_scale`.
OptimizerFactory = Callable[[TrainingStep, TrainerConfig], torch.optim.Optimizer]


class Trainer:
    def __init__(
        self,
        config: TrainerConfig,
        step: TrainingStep,
        build_optimizer: OptimizerFactory,
        device_context: DeviceContext,
    ) -> None:
        self.config, self.device_context, device = config, device_context, device_context.device
        self.step_count = config.get_step_count(max(len(sampler.rows) for sampler in step.samplers))
        self.segment_steps, self.completed_steps = min(max(self.step_count // 10, 1), _MAX_SEGMENT_STEPS), 0
        self.step = step.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # A head alone is too small to gain from a lower precision.
        step.dtype = torch.float32 if step.backbone is None else device_context.dtype
        self.loaders = {sampler.name: BatchLoader(sampler.rows, device) for sampler in step.samplers}
        self.parameters, self.optimizer = list(step.parameters()), build_optimizer(step, config)
        self.scaler = torch.amp.GradScaler(device.type, enabled=step.dtype == torch.float16)
        self.forward: nn.Module = (
            nn.parallel.DistributedDataParallel(step) if distributed.get_world_size() > 1 else step
        )
        if should_compile(config.runtime, device, self.step_count):
            compile_in_place(self.forward, device)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the live tensors of the modules, the optimizer and the samplers, and the loss scaler's values."""
        scaler = {key: torch.tensor(float(value)) for key, value in self.scaler.state_dict().items()}
        state = {**self.step.state_dict(), **add_prefix("scaler.", scaler)}
        for index, parameter in enumerate(self.parameters):
            state |= add_prefix(f"optimizer.{index}.", self.optimizer.state[parameter])
        for sampler in self.step.samplers:
            state |= add_prefix(f"samplers.{sampler.name}.", sampler.state)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor], completed_steps: int) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state.get(name, tensor) if name.startswith("scaler.") else state[name])
        if self.scaler.is_enabled() and "scaler.scale" in state:
            scale, growth_tracker = float(state["scaler.scale"]), int(state["scaler._growth_tracker"])
            self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": scale, "_growth_tracker": growth_tracker})
        self.completed_steps = completed_steps

    def run_segment(self, advance: Advance) -> dict[str, float]:
        """Train for one segment, and return the mean of each statistic."""
        length = min(self.segment_steps, self.step_count - self.completed_steps)
        batches = self._sample_batches(length)
        self.device_context.set_seed(self.config.seed, 2, self.completed_steps, distributed.get_rank())
        self.step.train()
        totals = torch.zeros((), device=self.device_context.device)
        for batch in batches:
            statistics = self._update(batch)
            totals = totals + torch.stack(list(statistics.values()))
            self.completed_steps += 1
            advance(1)
        distributed.broadcast_tensors(self.step.buffers())
        return dict(zip(statistics, (totals / length).tolist(), strict=True))

    def _sample_batches(self, length: int) -> Iterator[Batch]:
        size, device, start = self.config.batch_size, self.device_context.device, self.completed_steps
        rng, inputs, labels, priors = np.random.default_rng([self.config.seed, start]), {}, {}, {}
        # In reverse order, so that the source's sampler can use the class prior that the target's has just estimated.
        for sampler in reversed(self.step.samplers):
            name, (indices, sampled_labels, prior) = sampler.name, sampler.draw(length * size, rng, start)
            shard = indices.reshape(length, distributed.get_world_size(), -1)[:, distributed.get_rank()]
            inputs[name] = self.loaders[name].iter_batches(shard)
            if sampled_labels is not None:
                labels[name] = sampled_labels.to(device).split(size)
            if prior is not None:
                priors[name] = prior.to(device)
        ramps = torch.from_numpy(get_ramp(self.config, start + np.arange(length), self.step_count)).to(device)
        return (
            Batch(
                {name: next(inputs[name]) for name in self.loaders}, {k: y[i] for k, y in labels.items()}, priors, ramp
            )
            for i, ramp in enumerate(ramps)
        )

    def _update(self, batch: Batch) -> dict[str, Tensor]:
        learning_rate = get_learning_rate(self.config, self.completed_steps, self.step_count)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["lr_scale"]
        if self.device_context.device.type == "cuda":
            # CUDA graphs reuse their output buffers, and must be told that the last step's are no longer needed.
            torch.compiler.cudagraph_mark_step_begin()
        loss, statistics = self.forward(batch)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.parameters, self.config.clip, foreach=self.device_context.device.type != "mps")
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return statistics
