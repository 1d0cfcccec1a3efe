"""The search for where a likelihood root reaches its goal."""

import numpy as np
import pytest
from pytest import approx

from truetalent.optimize.endpoints import SLACK, EndSearch, ProfilePoint, solve_endpoints

TOP = ProfilePoint(0, 0, 0, np.zeros(1))


def solved(searches, drops):
    """The ends, and how many trials each round had."""
    rounds = []

    def at(trials):
        rounds.append(len(trials))
        return [ProfilePoint(position, drops[i](position), position, near) for i, position, near in trials]

    return solve_endpoints(searches, at), rounds


def of_an_sd(df, side):
    return lambda position: df * (side * position + np.expm1(-2 * side * position) / 2)


@pytest.mark.parametrize("slack", [0, 2e-3])
def test_ends_in_lock_step_are_those_found_alone(slack):
    cases = [(df, side) for df in (2, 5, 40) for side in (1, -1)]
    searches = [EndSearch(TOP, 2 / np.sqrt(2 * df), 50, 2, slack=slack) for df, _ in cases]
    drops = [of_an_sd(*case) for case in cases]
    ends, rounds = solved(searches, drops)
    assert ends == [solved([search], [drop])[0][0] for search, drop in zip(searches, drops, strict=True)]
    assert [np.sqrt(2 * drop(end)) for drop, end in zip(drops, ends, strict=True)] == approx([2] * 6, abs=1e-4 + slack)
    assert len(rounds) <= (4 if slack else 6)


def test_the_way_in_from_a_limit_is_short():
    (end,), rounds = solved(
        [EndSearch(TOP, 50, 700, 2, 2.5, slack=2e-3)], [lambda t: 3 * np.log1p(np.exp(2 * t - 103))]
    )
    assert end == approx(51.5 + np.log(np.expm1(2 / 3)) / 2, abs=2e-3)
    assert len(rounds) <= 4


@pytest.mark.filterwarnings("error")
def test_a_profile_that_is_infinite_on_both_sides_does_not_warn():
    top = TOP._replace(drop=np.float64(-np.inf))
    assert solved([EndSearch(top, 1, 1, 2)], [lambda _: top.drop])[0] == [None]


def test_a_profile_that_has_levelled_off_is_not_followed_into_rounding():
    search = EndSearch(TOP, 0.7, 60, 1.96, plateau=5)
    assert solved([search], [lambda position: -np.expm1(-2 * position) if position < 30 else 1e3])[0] == [None]


def test_an_outer_point_on_a_shelf_does_not_hide_the_end():
    """Where a share of extra zeros has run off to 0, no maximisation that starts there comes back."""

    def at(trials):
        for _, position, (on_shelf,) in trials:
            stuck = on_shelf or position > 0.9
            yield ProfilePoint(position, 2.2 if stuck else (2.5 * position) ** 2 / 2, position, np.array([stuck]))

    search = EndSearch(ProfilePoint(0, 0, 0, np.array([False])), first=1, farthest=5, goal=1.96, slack=SLACK)
    assert solve_endpoints([search], at) == [approx(1.96 / 2.5, rel=1e-3)]
