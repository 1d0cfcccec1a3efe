"""Every distribution against SciPy, and against itself: density, tails, moments, quantiles, draws and derivatives."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special, stats

from truetalent.errors import ModelError
from truetalent.language.distributions import read_distribution
from truetalent.language.expression import Reader
from truetalent.language.graph import COLUMN, PARAMETER, SLOT, derivative, leaf
from truetalent.language.program import Program, evaluate
from truetalent.language.syntax import Syntax

Y, X = leaf(COLUMN, "y"), leaf(COLUMN, "x")


class Loose(Reader):
    def name(self, tree):
        return leaf(COLUMN if tree.id in "xy" else PARAMETER, tree.id)


def read(text):
    syntax = Syntax(text)
    return read_distribution(Loose(syntax, None), syntax.expression())


def at(node, y):
    return np.broadcast_to(evaluate(node, {Y: np.asarray(y, float)}), np.shape(y))


def constants(size):
    return lambda node: np.broadcast_to(evaluate(node, {}), size)


KNOWN = {
    "Normal(1, 2)": stats.norm(1, 2),
    "StudentT(df=4.5, mean=1, scale=2)": stats.t(4.5, 1, 2),
    "Cauchy(1, 2)": stats.cauchy(1, 2),
    "Logistic(1, 2)": stats.logistic(1, 2),
    "Uniform(-1, 2)": stats.uniform(-1, 3),
    "LogNormal(0.3, 0.5)": stats.lognorm(0.5, scale=np.exp(0.3)),
    "Gamma(mean=3, shape=2.5)": stats.gamma(2.5, scale=1.2),
    "Gamma(shape=0.2, mean=3)": stats.gamma(0.2, scale=15),
    "Exponential(mean=3)": stats.expon(scale=3),
    "Weibull(shape=1.7, scale=3)": stats.weibull_min(1.7, scale=3),
    "HalfNormal(2)": stats.halfnorm(scale=2),
    "HalfCauchy(2)": stats.halfcauchy(scale=2),
    "Bernoulli(0.3)": stats.bernoulli(0.3),
    "Binomial(40, 0.3)": stats.binom(40, 0.3),
    "Beta(2, 5.5)": stats.beta(2, 5.5),
    "Beta(mean=0.25, ballast=80)": stats.beta(20, 60),
    "BetaBinomial(40, mean=0.25, ballast=8)": stats.betabinom(40, 2, 6),
    "Poisson(3.5)": stats.poisson(3.5),
    "NegBinomial(mean=6, shape=2)": stats.nbinom(2, 0.25),
    "Skellam(1.6, 1.1)": stats.skellam(1.6, 1.1),
    "Skellam(110, 104)": stats.skellam(110, 104),
    "Truncated(Normal(1, 2), low=0, high=4)": stats.truncnorm(-0.5, 1.5, 1, 2),
    "Truncated(Normal(0, 1), low=12)": stats.truncnorm(12, np.inf),
    "Truncated(Exponential(mean=2), high=3)": stats.truncexpon(1.5, scale=2),
    "Truncated(Weibull(shape=0.7, scale=1), low=0.5, high=4)": stats.truncweibull_min(0.7, 0.5, 4),
}
OTHERS = [
    "Tweedie(mean=2, dispersion=1.5, power=1.4)",
    "Tweedie(mean=30, dispersion=0.1, power=1.7)",
    "Ordered(0.4, -1, 0.2, 1.5)",
    "ZeroInflated(0.3, Poisson(2))",
    "ZeroInflated(0.3, Skellam(2, 1))",
    "ZeroInflated(0.3, Gamma(mean=2, shape=3))",
    "Hurdle(0.3, NegBinomial(mean=2, shape=1.5))",
    "Hurdle(0.3, Binomial(6, 0.2))",
    "Hurdle(0.3, LogNormal(0, 0.5))",
    "Hurdle(0.3, Normal(1, 1.5))",
    "Truncated(Poisson(2), low=1)",
    "Truncated(BetaBinomial(30, mean=0.4, ballast=5), low=3, high=20)",
    "Truncated(Gamma(mean=2, shape=1.5), low=1)",
    "Truncated(StudentT(df=3, mean=0.5, scale=1), low=-2, high=3)",
    "Truncated(Tweedie(mean=2, dispersion=1.5, power=1.4), high=5)",
    "Truncated(Mixture(0.4, Normal(-2, 0.5), Logistic(6, 0.5)), low=-2.2)",
    "Mixture(0.3, Normal(-1, 0.5), Gamma(mean=3, shape=4))",
    "Mixture(0.3, Poisson(1), Binomial(9, 0.7))",
]
ALL = [*KNOWN, *OTHERS]
CHANCES = np.array([1e-4, 0.03, 0.31, 0.52, 0.83, 0.9999])


@pytest.mark.parametrize("text", KNOWN)
def test_agrees_with_scipy(text):
    ours, theirs = read(text), KNOWN[text]
    y = theirs.ppf(CHANCES)
    assert at(ours.logpdf(Y), y) == approx((theirs.logpmf if ours.discrete else theirs.logpdf)(y), rel=1e-10)
    anywhere = np.concatenate([y, y + 0.5, y - 1, [-1e3, 0, 1, 1e3]])
    assert np.exp(at(ours.logcdf(Y), anywhere)) == approx(theirs.cdf(anywhere), rel=1e-9, abs=1e-13)
    assert np.exp(at(ours.logsf(Y), anywhere)) == approx(theirs.sf(anywhere), rel=1e-9, abs=1e-13)
    assert ours.quantile(constants(6), CHANCES) == approx(y, rel=1e-6, abs=0)
    moments = [evaluate(node[0], {}) for node in (ours.mean(), ours.variance())]
    assert moments == approx([theirs.mean(), theirs.var()], rel=1e-7, nan_ok=True)


@pytest.mark.parametrize("text", OTHERS)
def test_density_tails_and_moments_agree(text):
    d = read(text)
    low, high = d.quantile(constants(2), np.array([1e-13, 1 - 1e-12]))
    cut = float(d.quantile(constants(()), 0.75))
    density = Program([d.logpdf(Y)])

    def expected(g, top):
        if d.discrete:
            y = np.arange(low, top + 1)
            return np.sum(g(y) * np.exp(density({Y: y})[0]))
        ends = np.array([low, np.clip(0, low, top), top])
        parts = integrate.tanhsinh(lambda y: g(y) * np.exp(density({Y: y})[0]), ends[:-1], ends[1:], minlevel=5)
        return parts.integral.sum() + g(0.0) * np.exp(at(d.logmass(Y), 0))

    mean = evaluate(d.mean()[0], {})
    assert expected(np.ones_like, high) == approx(1, abs=1e-8)
    assert expected(np.ones_like, cut) == approx(np.exp(at(d.logcdf(Y), cut)), abs=1e-8)
    assert expected(lambda y: y, high) == approx(mean, rel=1e-6)
    assert expected(lambda y: (y - mean) ** 2, high) == approx(evaluate(d.variance()[0], {}), rel=1e-6)
    y = np.array([-50, -1, 0, 0.5, 1, cut, 500])
    assert np.exp(at(d.logcdf(Y), y)) + np.exp(at(d.logsf(Y), y)) == approx(1)
    assert np.exp(at(d.logsf(d.just_below(Y)), y)) == approx(np.exp(at(d.logsf(Y), y)) + np.exp(at(d.logmass(Y), y)))


@pytest.mark.parametrize("text", ALL)
def test_draws_follow_the_distribution_and_give_a_legal_guess(text):
    d, rng = read(text), np.random.default_rng(0)
    (y,) = d.draw(constants(2000), rng)
    assert all(at(rule, y).all() for rule, _ in d.constraints(Y))
    least, most = (np.exp(at(node, y)) for node in d.log_cdf_bounds(Y))
    assert stats.kstest(least + rng.random(2000) * (most - least), "uniform").pvalue > 1e-3
    slots = [leaf(SLOT, i) for i in range(len(d.arguments()))]
    pairs = zip(d.initial_values(constants(2000), y), d.arguments(), strict=True)
    guessed = [argument.node.label if guess is None else np.mean(guess) for guess, argument in pairs]
    assert np.isfinite(
        evaluate(d.with_arguments(slots).logpdf(Y), {Y: y, **dict(zip(slots, guessed, strict=True))})
    ).all()


@pytest.mark.parametrize("part", ["logpdf", "logcdf", "logsf"])
@pytest.mark.parametrize("text", ALL)
def test_derivatives_to_third_order(text, part):
    """Along one direction through every argument, and the outcome too where it is continuous."""
    d, t = read(text), leaf(SLOT, "t")
    y = d.quantile(constants(3), np.array([0.04, 0.45, 0.9]))
    fixed = ("n", "low", "high") if d.discrete else ()
    rates = itertools.cycle([0.1, -0.07, 0.05])
    moved = d.with_arguments(
        [a.node if a.name.split()[0] in fixed else a.node * (1 + next(rates) * t) for a in d.arguments()]
    )
    nodes = [getattr(moved, part)(Y if d.discrete else Y * (1 + 0.03 * t))]
    for _ in range(3):
        nodes.append(derivative(nodes[-1], t))
    steps = np.array([[0], [-2e-3], [-1e-3], [1e-3], [2e-3]]) / 20
    values = [np.broadcast_to(v, (5, 3)) for v in Program(nodes)({Y: y, t: steps})]
    finite = np.isfinite(values[0][0])
    for lower, higher in itertools.pairwise(values):
        differenced = np.array([1, -8, 8, -1]) @ lower[1:, finite] / 6e-4
        assert higher[0, finite] == approx(differenced, rel=2e-4, abs=2e-6)


def test_tweedie_is_a_poisson_sum_of_gammas():
    y, j = np.array([0.01, 1, 7, 60]), np.arange(1, 400)[:, None]
    count, shape, scale = 2**0.6 / (1.5 * 0.6), 1.5, 1.5 * 0.4 * 2**0.4
    expected = special.logsumexp(stats.poisson.logpmf(j, count) + stats.gamma.logpdf(y, j * shape, scale=scale), 0)
    assert at(read(OTHERS[0]).logpdf(Y), [0, *y]) == approx([-count, *expected], rel=1e-12)


def test_ordered_follows_its_formula_and_refuses_crossed_cutpoints():
    chances = np.diff([0, *special.expit(np.array([-1, 0.2, 1.5]) - 0.4), 1])
    assert np.exp(at(read("Ordered(0.4, -1, 0.2, 1.5)").logpdf(Y), [1, 2, 3, 4])) == approx(chances)
    assert np.isnan(evaluate(read("Ordered(0, 1, x)").logpdf(Y), {Y: np.array([1.0, 2, 3]), X: np.float64(0.5)})).all()


def test_dixon_coles_shifts_only_the_low_scores():
    d, (home, away) = read("DixonColes(1.4, 1.1, -0.13)"), np.mgrid[:25, :25].astype(float)
    joint = np.exp(evaluate(d.logpdf(X, Y), {X: home, Y: away}))
    expected = stats.poisson.pmf(home, 1.4) * stats.poisson.pmf(away, 1.1)
    expected[:2, :2] *= [[1 + 1.4 * 1.1 * 0.13, 1 - 1.4 * 0.13], [1 - 1.1 * 0.13, 1.13]]
    assert joint == approx(expected)
    drawn = np.histogram2d(*d.draw(constants(200_000), np.random.default_rng(0)), [np.arange(26)] * 2)[0]
    assert drawn / 200_000 == approx(expected, abs=0.003)


def test_censored_rows_count_their_whole_tail():
    amounts = read("Censored(Normal(1, 2), left=y <= 0, right=y >= 4)")
    normal, poisson = stats.norm(1, 2), stats.poisson(2)
    assert at(amounts.logpdf(Y), [0, 2, 4]) == approx([normal.logcdf(0), normal.logpdf(2), normal.logsf(4)])
    counts = read("Censored(Poisson(2), right=y >= 5)")
    assert at(counts.logpdf(Y), [4, 5]) == approx([poisson.logpmf(4), poisson.logsf(4)])
    assert counts.predictive().name == "Poisson"


@pytest.mark.parametrize(
    "text",
    ["Binomial(x, p)", "BetaBinomial(x, mean=p, ballast=9)", "Hurdle(p, Binomial(x, p))", "Poisson(x*p)",
     "NegBinomial(mean=x*p, shape=2)", "Binomial(5, x*p)", "BetaBinomial(5, mean=x*p, ballast=p)",
     "ZeroInflated(p, Poisson(x*p))", "Tweedie(mean=x*p, dispersion=p, power=1 + p)"],
)  # fmt: skip
def test_nothing_from_no_chance_is_certain(text):
    p = leaf(PARAMETER, "p")
    value = read(text).logpdf(Y)
    nodes = [value, derivative(value, p), derivative(derivative(value, p), p)]
    assert np.hstack(Program(nodes)({Y: np.zeros(1), X: np.zeros(1), p: np.float64(0.3)})) == approx(0, abs=1e-14)


@pytest.mark.parametrize(
    "text, words",
    [
        ("Normall(0, 1)", "Did you mean 'Normal'"),
        ("Gaussian(0, 1)", r"Normal\(mean, sd\)"),
        ("Normal", "needs brackets"),
        ("3 + a", "Expected a distribution"),
        ("Normal(0)", "lacks sd"),
        ("Normal(0, 1, 2)", "takes 2 arguments"),
        ("Normal(0, 1, mean=2)", "given twice"),
        ("Normal(0, sigma=1)", "no argument 'sigma'"),
        ("Normal(0, 0)", "sd of Normal must be above 0"),
        ("Bernoulli(1.2)", "between 0 and 1"),
        ("Gamma(2, 3)", r"Gamma\(mean=, shape=\)"),
        ("Beta(a=2, ballast=3)", r"Beta\(a, b\) or Beta\(mean=, ballast=\)"),
        ("Binomial(n, p)", "must come from the data"),
        ("Tweedie(mean=1, dispersion=1, power=2)", "between 1 and 2"),
        ("Uniform(2, 1)", "below its high"),
        ("Ordered(s)", "one cutpoint fewer"),
        ("Ordered(s, 2, 1)", "must increase"),
        ("Hurdle(Poisson(1), 0.3)", "Hurdle|distribution|function"),
        ("Hurdle(0.3, DixonColes(1, 1, 0))", "cannot stand inside"),
        ("Truncated(Flat(), low=0)", "cannot stand inside"),
        ("Truncated(Normal(0, 1))", "needs low= or high="),
        ("Truncated(Gamma(mean=1, shape=1), high=-1)", "no outcome possible"),
        ("Truncated(Censored(Normal(0, 1), left=x), low=0)", "outermost"),
        ("Censored(Normal(0, 1), left=0)", "left=y <= 0"),
        ("Censored(Normal(0, 1), right=10)", "not limits"),
        ("Mixture(0.5, Poisson(1), Normal(0, 1))", "counts with amounts"),
    ],
)
def test_bad_text_gets_its_remedy(text, words):
    with pytest.raises(ModelError, match=words):
        read(text)


def test_log_density_says_what_it_cannot_predict():
    with pytest.raises(ModelError, match="no mean, interval, odds, draws"):
        read("LogDensity(-y^2)").mean()
