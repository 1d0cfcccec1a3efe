import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, stats

import truetalent as tt
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.predictive import ConjugatePredictive

LEAGUE = tt.Talent(mean=0.5, ballast=74)
# A talent after a record, the same in SciPy, and the outcome of 30 more trials.
CASES = {
    "binomial": (LEAGUE.update(100, 162), stats.beta(137, 99), stats.betabinom(30, 137, 99)),
    "poisson": (
        tt.Talent(mean=0.4, ballast=10, luck="poisson").update(7, exposure=12.5),
        stats.gamma(11, scale=1 / 22.5),
        stats.nbinom(11, 22.5 / 52.5),
    ),
    "normal": (
        tt.Talent(mean=0.1, ballast=6, luck="normal", luck_sd=2).update(0.9, weight=10),
        stats.norm(0.6, 0.5),
        stats.norm(0.6, np.sqrt(0.25 + 4 / 30)),
    ),
}


@pytest.mark.parametrize("luck", CASES)
def test_agrees_with_the_closed_forms(luck):
    talent, exact, later = CASES[luck]
    assert (talent.mean, talent.sd) == approx((exact.mean(), exact.std()))
    assert talent.interval(0.9) == approx(exact.interval(0.9))
    assert talent.chance_above(0.55) == approx(exact.sf(0.55))
    assert talent.outcome_interval(30) == approx(later.interval(0.95))
    for line in (-1, 0, 0.7, 15, 16.5, 30, 99):
        push = 0 if luck == "normal" else later.pmf(line)
        assert talent.odds(30, line=line) == approx((later.sf(line), later.cdf(line) - push, push), abs=1e-10)
    curves = talent.curves()
    assert curves.posterior == approx(exact.pdf(curves.rate))
    assert [np.trapezoid(curve, curves.rate) for curve in curves[1:]] == approx([1, 1, 1], abs=0.005)


def test_odds_allow_for_doubt_about_talent():
    team = LEAGUE.update(100, 162)
    assert team.odds(trials=162, line=104.5).over == approx(0.09877, abs=1e-5)
    certain = tt.Talent(mean=team.mean, ballast=np.inf)
    assert certain.odds(trials=162, line=104.5).over == approx(stats.binom.sf(104, 162, team.mean))


@pytest.mark.parametrize("record", [(0, 0), (3, 4), (5500, 10_000)])
def test_chance_above_another(record):
    (team, exact, _), other = CASES["binomial"], LEAGUE.update(*record)
    rival = stats.beta(37 + record[0], 37 + record[1] - record[0])
    expected = integrate.quad(lambda x: exact.pdf(x) * rival.cdf(x), 0.3, 0.8)[0]
    assert (team.chance_above(other), other.chance_above(team)) == approx((expected, 1 - expected), abs=1e-7)


def test_two_records_equal_their_sum():
    twice, once = LEAGUE.update(2, 8).update(98, 154), LEAGUE.update(100, 162)
    assert (twice.mean, twice.ballast, *twice.record) == approx((once.mean, 236, 100, 162))


def test_a_record_favours_the_parts_that_foresaw_it():
    talent = tt.Talent.of(ConjugateMixture.of("binomial", [0.2, 0.6], [30, 50], weights=[0.7, 0.3])).update(9, 12)
    p = np.linspace(0, 1, 20_001)
    density = (0.7 * stats.beta.pdf(p, 6, 24) + 0.3 * stats.beta.pdf(p, 30, 20)) * stats.binom.pmf(9, 12, p)
    assert talent.mean == approx(np.average(p, weights=density))


def test_tangos_ballast_from_a_spread():
    assert tt.Talent.from_spread(0.070, trials=162, mean=0.5).ballast == approx(74.476, abs=1e-3)
    assert tt.Talent.from_spread(0.5, exposure=10, mean=2, luck="poisson").ballast == approx(40)
    assert tt.Talent.from_spread(3, weight=4, mean=0, luck="normal", luck_sd=4).ballast == approx(16 / 5)


def test_huge_counts():
    firm = tt.Talent(mean=0.5, ballast=1e19)
    assert firm.odds(1000, line=500).push == approx(float(mp.binomial(1000, 500) / mp.mpf(2) ** 1000), rel=1e-9)
    assert firm.interval()[1] - 0.5 == approx(1.959964 * np.sqrt(0.25e-19), rel=1e-4)
    seen = LEAGUE.update(3e8, 1e9)
    assert seen.interval() == approx(stats.beta(3e8 + 37, 7e8 + 37).interval(0.95), abs=1e-10)
    assert seen.odds(1e9, line=3e8 + 2e4).over == approx(stats.norm.sf(2e4 - 15, 0, np.sqrt(2 * 0.21e9)), abs=1e-3)


@pytest.mark.parametrize("luck", ["binomial", "poisson"])
def test_wider_luck_widens_the_outcome_by_as_much(luck):
    k = np.arange(400)
    mass = np.exp(ConjugatePredictive(ConjugateMixture.of(luck, np.full((400, 1), 0.3), np.inf, 2.5), 400).logpdf(k))
    assert mass @ (k - 120) ** 2 == approx(2.5 * 400 * (0.21 if luck == "binomial" else 0.3))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from(["binomial", "poisson", "normal"]),
    st.lists(st.tuples(st.floats(0.02, 0.6), st.floats(0.5, 9)), min_size=1, max_size=4),
    st.floats(0.001, 0.999),
)
def test_a_quantile_undoes_the_distribution_function(luck, parts, chance):
    means, digits = np.transpose(parts)
    belief = ConjugateMixture.of(luck, means, 10**digits, weights=1 / len(parts))
    assert belief.cdf(belief.quantile(chance))[0] == approx(chance, abs=1e-6)


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: tt.Talent(mean=36, ballast=74), "give 0.36"),
        (lambda: tt.Talent(mean=0.5, ballast=0), "above 0"),
        (lambda: tt.Talent(mean=0.5, ballast=float("nan")), "finite"),
        (lambda: tt.Talent(mean=0.5, ballast=9, luck="poison"), "poisson"),
        (lambda: tt.Talent(mean=0.5, ballast=9, luck="normal"), "luck_sd"),
        (lambda: tt.Talent(mean=0.5, ballast=9, luck_sd=1), "its own sd"),
        (lambda: tt.Talent.from_spread(0.03, trials=162, mean=0.5), "no more than luck"),
        (lambda: tt.Talent.from_spread(7, trials=162, mean=0.5), "give 0.07"),
        (lambda: LEAGUE.update(11, 10), "swapped"),
        (lambda: LEAGUE.update(-1, 10), "impossible"),
        (lambda: LEAGUE.update(3), "trials"),
        (lambda: CASES["poisson"][0].update(3, 0), "without exposure"),
        (lambda: LEAGUE.odds(-2.5, line=1), "above 0"),
        (lambda: LEAGUE.chance_above(55), "give 0.55"),
        (lambda: LEAGUE.interval(95), "give 0.95"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(tt.Error, match=message):
        attempt()


@pytest.mark.parametrize("chance", [0.025, 0.6, 0.975])
def test_many_outcome_quantiles_at_once(chance):
    rng = np.random.default_rng(0)
    mean, size, n = rng.uniform(0.01, 0.99, 200), 10 ** rng.uniform(-0.5, 3, 200), rng.integers(1, 30, 200) ** 2
    counts = stats.nbinom.ppf(chance, mean * size, size / (size + n))
    successes = stats.betabinom.ppf(chance, n, mean * size, (1 - mean) * size)
    for luck, expected in (("poisson", counts), ("binomial", successes)):
        predictive = ConjugatePredictive(ConjugateMixture.of(luck, mean[:, None], size[:, None]), n)
        assert predictive.quantiles([chance])[0] == approx(expected)


@pytest.mark.parametrize("luck", ["binomial", "poisson"])
def test_an_interval_has_width_when_its_quantiles_underflow(luck):
    low, high = tt.Talent(mean=1e-6, ballast=1, luck=luck).update(0, 1e6).interval()
    assert low < high == approx(1e-12)
