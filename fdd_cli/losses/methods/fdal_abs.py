"""f-DAL with the absolute value from its theory. The critic can increase it without bound, so it overestimates."""

from torch import Tensor

from fdd_cli.losses.methods.fdal import FdalLoss


class FdalAbsLoss(FdalLoss):
    def divergence(self, v_s: Tensor, v_t: Tensor) -> Tensor:
        return super().divergence(v_s, v_t).abs()
