import numpy as np
import pytest

from fdd_cli.config.presets import resolve_settings
from fdd_cli.training import schedules


def test_paper_learning_rate_and_ramp_schedules():
    office, digits = (
        resolve_settings({}, "paper-office31"),
        resolve_settings({"source": "mnist", "target": "usps"}, "paper-digits"),
    )
    assert schedules.get_learning_rate(office.trainer, 10_000, 64_000) == pytest.approx(
        0.004 * (1 + 0.0002 * 10_000) ** -0.75
    )
    assert [schedules.get_learning_rate(digits.trainer, step, 90_000) for step in (14_999, 15_000)] == [0.01, 0.005]
    assert schedules.get_ramp(office.trainer, np.array([500]), 64_000)[0] == pytest.approx(2 / (1 + np.exp(-0.5)) - 1)
