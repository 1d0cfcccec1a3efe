import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from truetalent.model.past import Timeline


def by_definition(groups, times, x, rate, order):
    lag = times[:, None] - times
    earlier = (groups[:, None] == groups) & (lag > 0)
    return (earlier * lag**order * np.exp(-rate * np.abs(lag))) @ np.broadcast_to(x, len(times))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(-4, 9), st.floats(0, 5)), min_size=1, max_size=25),
    st.sampled_from([0, 0.01, 1, 800]),
    st.permutations(range(4)),
    st.booleans(),
)
def test_any_rows_and_ties_match_the_definition(rows, rate, orders, tidy):
    groups, times, x = np.array(sorted(rows) if tidy else rows).T
    line = Timeline(groups.astype(np.intp), times)
    for order in orders:
        assert line.sums(x, rate, order) == pytest.approx(by_definition(groups, times, x, rate, order), rel=1e-12)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return rng.integers(0, 5, 200), rng.integers(0, 60, 200).astype(float), rng.random(200)


def test_starts_and_numbers_broadcast(rows):
    groups, times, x = rows
    line, rates, xs = Timeline(groups, times), np.array([[0.0], [0.3]]), np.array([x, x * x])
    for given_x, given_rate in [(1.0, rates), (x, rates), (xs, rates), (xs, 0.3), (xs, 0.1)]:
        pairs = zip(np.broadcast_to(given_x, (2, 200)), np.broadcast_to(given_rate, (2, 1)), strict=True)
        expected = [by_definition(groups, times, one, rate, 1) for one, rate in pairs]
        assert line.sums(given_x, given_rate, 1) == pytest.approx(np.array(expected))


def test_later_rows_move_no_earlier_sum_even_by_rounding(rows):
    groups, times, x = rows
    line, early = Timeline(groups, times), times <= 30
    whole = line.sums(np.where(times < 30, x, 1e300), 0.07, 2)
    assert np.array_equal(whole[early], line[early].sums(x[early], 0.07, 2))


@pytest.mark.parametrize("wild", [1e300, np.inf, np.nan])
def test_one_group_never_touches_another(rows, wild):
    groups, times, x = rows
    line, hit = Timeline(groups, times), (groups == 1) & (times > 20)
    clean = (groups != 1) | (times <= times[hit].min())
    sums = line.sums(np.where(hit, wild, x), 0.1)
    assert np.array_equal(sums[clean], line.sums(x, 0.1)[clean])
    assert not (sums[~clean] < 1e200).any()


def test_a_long_history_with_a_short_half_life_stays_exact():
    line = Timeline(np.zeros(100_000, np.intp), 1e9 + np.arange(100_000.0))
    assert line.sums(1.0, np.log(2))[-1] == pytest.approx(1, rel=1e-14)
    assert line.sums(1.0, 0)[-1] == 99_999


def test_no_rows():
    assert Timeline(np.zeros(0, np.intp), np.zeros(0)).sums(1.0, 0.1).shape == (0,)


def test_the_present_is_the_sum_at_the_same_time(rows):
    groups, times, x = rows
    same = (groups[:, None] == groups) & (times[:, None] == times)
    assert Timeline(groups, times).sums(x, 0, -1) == pytest.approx(same @ x)
