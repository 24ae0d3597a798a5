"""f-domain discrepancy (Wang and Mao 2024): d = mean v_s − inf over α of mean[φ*(v_t + α) − α]."""

from torch import Tensor

from fdd_cli.losses.base import AdversarialLoss, get_critic_scores
from fdd_cli.theory.divergences import discrepancy
from fdd_cli.utils.errors import InputError


def fdd_loss(
    critic_logits: Tensor,
    logits: Tensor,
    source_count: int,
    div: str = "jeffreys",
    gammas: tuple[float, float] = (0.5, 0.5),
) -> Tensor:
    """Return the f-DD loss −d, to add to the cross-entropy in a custom training loop.

    `critic_logits` and `logits` have shape (N, K), and their first `source_count` rows are from the source. The
    critic's input must pass through `reverse_gradient`.
    """
    if div == "jeffreys-released" and gammas[0] == gammas[1]:
        raise InputError(
            "jeffreys-released with equal gammas is never above 0, so it would not adapt. "
            "Give unequal weights, such as gammas=(1, 0.25), or use div='jeffreys'."
        )
    scores = get_critic_scores(critic_logits, logits)
    return -discrepancy(scores[:source_count], scores[source_count:], div, gammas)


class FddLoss(AdversarialLoss):
    def divergence(self, v_s: Tensor, v_t: Tensor) -> Tensor:
        return discrepancy(v_s, v_t, self.config.div, (self.config.gamma1, self.config.gamma2), self.config.optimize_t)
