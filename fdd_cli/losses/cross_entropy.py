"""Cross-entropy on the source."""

from torch import Tensor
from torch.nn import functional as F

from fdd_cli.losses.base import SOURCE, Loss, Outputs, Statistics


class CrossEntropyLoss(Loss):
    def forward(self, outputs: Outputs) -> tuple[Tensor, Statistics]:
        loss = F.cross_entropy(outputs.logits[SOURCE], outputs.labels[SOURCE])
        return loss, {"source_loss": loss}
