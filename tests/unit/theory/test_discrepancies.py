import itertools
import math
from functools import partial

import numpy as np
import pytest

from fdd_cli.theory import discrepancies
from fdd_cli.theory.discrepancies import acuna, f_dd, localized_f_dd, supremum
from fdd_cli.theory.generators import FINITE_CONJUGATES

approx = partial(pytest.approx, abs=2e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("kl", (0.323761, 0.130812, 0)),
        ("reverse-kl", (0.200525, 0.143841, 0)),
        ("chi2", (1.315789, 0.25, 0)),
        ("hellinger", (0.1241, 0.068148, 0)),
        ("js", (0.118073, 0.067644, 0)),
    ],
)
def test_f_dd_of_one_critic(name, expected):
    assert [f_dd(name, p, q) for p, q in ((0.05, 0.3), (0.5, 0.25), (0.2, 0.2))] == approx(expected)
    assert math.isinf(f_dd(name, 0, 0.1)) == (name in FINITE_CONJUGATES)


@pytest.mark.parametrize(("name", "expected"), [("kl", (0.367879, 0.220728, 0.507516)), ("chi2", (0, 0.1, 0.325))])
def test_acuna_discrepancy(name, expected):
    assert [acuna(name, p, q) for p, q in ((0, 0), (0.4, 0.4), (0.05, 0.3))] == approx(expected)


def test_suprema_over_threshold_classifiers():
    """Source uniform on [0, 1], target uniform on [0, 2], thresholds in [0, 1], and h at 0.5."""
    thresholds = np.linspace(0, 1, 21)

    def make_boxes(pairs):
        return [((abs(a - b),) * 2, (abs(a - b) / 2,) * 2) for a, b in pairs]

    critic_boxes = make_boxes((0.5, threshold) for threshold in thresholds)
    assert supremum(partial(f_dd, "kl"), critic_boxes) == approx(0.130812)
    assert supremum(partial(localized_f_dd, "kl"), critic_boxes) == 0
    assert supremum(discrepancies.h_delta_h, make_boxes(itertools.product(thresholds, thresholds))) == approx(0.5)
