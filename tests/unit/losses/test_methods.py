import math

import pytest
import torch

import fdd_cli
from fdd_cli.config.components import METHODS, LossConfig
from fdd_cli.config.run_spec import validate_settings
from fdd_cli.losses import build_losses
from fdd_cli.losses.base import SOURCE, TARGET, Outputs

ADVERSARIAL_SETTINGS = [{"method": method} for method in METHODS if method != "source-only"]
ADVERSARIAL_SETTINGS += [{"div": div} for div in ("kl", "chi2", "reverse-kl", "hellinger", "js")]


def make_outputs(embeddings, logits, class_prior=None):
    halves = (dict(zip((SOURCE, TARGET), rows.chunk(2), strict=True)) for rows in (embeddings, logits))
    return Outputs(*halves, {}, {TARGET: class_prior}, torch.tensor(1.0))


def compute_target_loss(name, logits, class_prior=None):
    both_domains = logits.repeat(2, 1)
    return build_losses(LossConfig(**{name: 1}), logits.shape[1])[name](
        make_outputs(both_domains, both_domains, class_prior)
    )[0]


def make_shifted_task(settings):
    torch.manual_seed(0)
    config = validate_settings({"width": 8, "dropout": 0, "reversal": 1, "weight": 1} | settings).loss
    method = build_losses(config, class_count=3)["method"]
    embeddings = torch.randn(128, 8) + torch.cat([torch.zeros(64, 8), torch.ones(64, 8)])
    logits = torch.tensor([1.0, 0, 0]).expand(128, 3)
    return method, embeddings, lambda z: method(make_outputs(z, logits))


def test_fdd_loss_rejects_released_jeffreys_with_equal_gammas():
    logits = torch.randn(2, 8, 3, generator=torch.Generator().manual_seed(0))
    with pytest.raises(fdd_cli.InputError, match="gammas"):
        fdd_cli.fdd_loss(*logits, 4, div="jeffreys-released")
    assert fdd_cli.fdd_loss(*logits, 4, div="jeffreys-released", gammas=(1, 0.25)).isfinite()


@pytest.mark.parametrize("settings", ADVERSARIAL_SETTINGS, ids=str)
def test_critic_increases_the_divergence_and_features_decrease_it(settings):
    method, embeddings, forward = make_shifted_task(settings)
    optimizer = torch.optim.SGD(method.parameters(), 0.05)
    initial = forward(embeddings)[1]["divergence"].item()
    for _ in range(60):
        optimizer.zero_grad()
        forward(embeddings)[0].backward()
        optimizer.step()
    method.eval()
    loss, statistics = forward(embeddings.requires_grad_())
    trained = statistics["divergence"].item()
    assert trained > initial + 0.1
    loss.backward()
    assert forward(embeddings - embeddings.grad)[1]["divergence"].item() < trained


def test_information_loss_is_minimal_for_confident_predictions_that_match_the_prior():
    confident, uniform = 50 * torch.eye(2), torch.tensor([0.5, 0.5])
    assert float(compute_target_loss("information", confident, uniform)) == pytest.approx(0, abs=1e-5)
    assert float(compute_target_loss("information", torch.zeros(2, 2), uniform)) == pytest.approx(math.log(2), abs=1e-5)
    assert float(compute_target_loss("information", confident[[0, 0]], uniform)) == pytest.approx(math.log(2), abs=1e-5)
    assert float(
        compute_target_loss("information", confident[[0, 0, 0, 1]], torch.tensor([0.75, 0.25]))
    ) == pytest.approx(0, abs=1e-5)


def test_mcc_equals_the_off_diagonal_mass_of_the_confusion_matrix():
    logits = 3 * torch.randn(20, 4, generator=torch.Generator().manual_seed(0))
    p = (logits / 2.5).softmax(1)
    matrix = (p * (1 + (p * p.log()).sum(1).exp())[:, None]).T @ p
    matrix /= matrix.sum(1, keepdim=True)
    assert float(compute_target_loss("mcc", logits)) == pytest.approx(
        float(matrix.sum() - matrix.trace()) / 4, abs=1e-6
    )
