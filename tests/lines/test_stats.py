"""How statistics and derived figures are written, and the figures' joint intervals."""

import numpy as np
import pytest
from pytest import approx

import truetalent as tt
from truetalent.io.requests.stats import parse_derived, parse_stats
from truetalent.shrinkage.joint_rates import JointRates
from truetalent.shrinkage.mixture import ConjugateMixture


@pytest.mark.parametrize(
    "text, given",
    [
        ("h of ab", {"successes": "h", "trials": "ab"}),
        ("h - hr  of  ab - so", {"successes": "h - hr", "trials": "ab - so"}),
        ("`out of zone` per pa", {"count": "`out of zone`", "exposure": "pa"}),
        ("war weighted by pa", {"value": "war", "weight": "pa"}),
        ({"value": "x", "se": "s"}, {"value": "x", "se": "s"}),
    ],
)
def test_a_statistic_is_read(text, given):
    assert parse_stats({"a": text})["a"].given == given


@pytest.mark.parametrize("stats", [{}, ["h of ab"], {"a": "h / ab"}, {"a": "a of b per c"}, {"a": {"trials": "n"}}])
def test_a_malformed_statistic_is_refused(stats):
    with pytest.raises(tt.Error, match="stats"):
        parse_stats(stats)


@pytest.mark.parametrize("derived", [{"a": "b"}, {"c": "a + z"}, {"c": "2"}, {"c": "__import__('os')"}, "a + b"])
def test_a_malformed_figure_is_refused(derived):
    with pytest.raises(tt.Error, match="derived"):
        parse_derived(derived, ["a", "b"])


@pytest.mark.parametrize("correlation", [-0.6, 0, 0.9])
def test_a_sum_of_normal_talents_has_its_exact_interval(correlation):
    rates = {name: ConjugateMixture.from_moments("normal", [1.0, 2.0], [4.0, 4.0]) for name in "ab"}
    joint = JointRates(rates, np.array([[1, correlation], [correlation, 1]]))
    value, low, high = joint.summaries(parse_derived({"c": "a + b", "d": "2 * c"}, rates), 0.95)["d"]
    assert value == approx([4, 8])
    assert high - low == approx(2 * 1.96 * 2 * np.sqrt(8 + 8 * correlation), rel=0.04)
