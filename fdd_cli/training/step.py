"""The forward pass of one training step, as one graph that never synchronizes with the host."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fdd_cli.losses.base import Loss, Outputs, Statistics
from fdd_cli.models.backbones.backbone import Backbone
from fdd_cli.models.heads import Head
from fdd_cli.runtime import collectives
from fdd_cli.training.samplers import Sampler


class Batch(NamedTuple):
    """One batch of each domain, by name. `labels` cover all ranks, and `inputs` only this rank's shard."""

    inputs: dict[str, Tensor]
    labels: dict[str, Tensor]
    class_priors: dict[str, Tensor]
    ramp: Tensor


class TrainingStep(nn.Module):
    """Holds every trainable module. Without a backbone, the inputs are features."""

    def __init__(
        self, backbone: Backbone | None, head: Head, samplers: Sequence[Sampler], losses: Mapping[str, Loss]
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.losses, self.samplers = backbone, head, nn.ModuleDict(losses), samplers
        self.alignments = nn.ModuleDict({sampler.name: sampler.alignment for sampler in samplers})
        # Domains that share an augmentation are transformed in one call. torch.compile cannot trace groupby.
        groups = groupby(samplers, lambda sampler: sampler.augmentation)
        self.augmentations = [(augmentation, [sampler.name for sampler in group]) for augmentation, group in groups]
        self.dtype = torch.float32

    def _augment(self, backbone: Backbone, pixels: Mapping[str, Tensor]) -> Tensor:
        """Return the float images of all domains."""
        batches = []
        for augmentation, names in self.augmentations:
            images = backbone.to_float(torch.cat([pixels[name] for name in names]))
            batches.append(augmentation(images, backbone.image_size) if augmentation else backbone.center_crop(images))
        return batches[0] if len(batches) == 1 else torch.cat(batches)

    def forward(self, batch: Batch) -> tuple[Tensor, Statistics]:
        """Return the total loss, and the detached statistics of all losses."""
        names, backbone = list(batch.inputs), self.backbone
        inputs = torch.cat(list(batch.inputs.values())) if backbone is None else self._augment(backbone, batch.inputs)
        total = inputs.new_zeros(())
        statistics: Statistics = {}
        with torch.autocast(inputs.device.type, self.dtype, enabled=self.dtype != torch.float32):
            with collectives.sync_batch_norm():
                features = inputs if backbone is None else backbone(inputs)
            # A loss need not be a mean over samples, so from here on every rank computes on the whole batch.
            domains = zip(names, collectives.gather_batch(features, len(names)).chunk(len(names)), strict=True)
            embeddings = self.head.embed(torch.cat([self.alignments[name](rows) for name, rows in domains]))
            logits = self.head.predictor(embeddings).float()
            by_domain = (dict(zip(names, rows.chunk(len(names)), strict=True)) for rows in (embeddings, logits))
            outputs = Outputs(next(by_domain), next(by_domain), batch.labels, batch.class_priors, batch.ramp)
            for loss in self.losses.values():
                value, loss_statistics = loss(outputs)
                total, statistics = total + value, statistics | loss_statistics
        return total, {name: value.detach() for name, value in {"loss": total, **statistics}.items()}
