"""f-domain adversarial learning (Acuna et al. 2021): d = mean v_s − mean φ*(v_t)."""

from torch import Tensor

from fdd_cli.losses.base import AdversarialLoss
from fdd_cli.theory.divergences import estimate_unshifted


class FdalLoss(AdversarialLoss):
    def divergence(self, v_s: Tensor, v_t: Tensor) -> Tensor:
        return estimate_unshifted(v_s, v_t, self.config.div)
