"""Huge counts, huge ballast and far tails, against arithmetic with 90 digits."""

import itertools
from functools import cache

import mpmath as mp
import numpy as np
import pytest
from pytest import approx
from scipy import special

from truetalent.language.distributions.counts import NegBinomial, Poisson
from truetalent.language.distributions.positive import Gamma
from truetalent.language.distributions.rates import Beta, BetaBinomial, Binomial
from truetalent.language.distributions.real import Normal, StudentT
from truetalent.language.functions import exp, logistic
from truetalent.language.graph import COLUMN, SLOT, constant, derivative, leaf, walk
from truetalent.language.program import evaluate
from truetalent.language.special import polygamma

A, B, Y, N = leaf(SLOT, "a"), leaf(SLOT, "b"), leaf(COLUMN, "y"), leaf(COLUMN, "n")
lg = mp.loggamma


@pytest.fixture(autouse=True)
def digits():
    with mp.workdps(90):
        yield


def check(node, exact, a, b, rel=1e-8, noise=0.0, most=3):
    """The value and every derivative by the two slots. `noise` is what rounding the inputs would itself cause."""
    exact = cache(mp.workdps(130)(exact))  # enough for a third difference; mp.diff would take up to 385 digits
    for i, j in itertools.product(range(most + 1), repeat=2):
        if i + j <= most:
            found = node
            for slot in [A] * i + [B] * j:
                found = derivative(found, slot)
            expected = mp.diff(exact, (a, b), (i, j), h=mp.mpf(10) ** -15)
            found = evaluate(found, {A: np.float64(a), B: np.float64(b)})
            assert found == approx(float(expected), rel=rel, abs=noise), (i, j)


@pytest.mark.parametrize("ballast", [0.01, 7, 240, 1e7, 1e19])
@pytest.mark.parametrize("y, n", [(0, 5), (3, 10), (500, 1000), (2.5, 7.25), (331_812_000, 1e9)])
def test_beta_binomial(y, n, ballast):
    def exact(a, b):
        one, two = mp.exp(b) / (1 + mp.exp(-a)), mp.exp(b) / (1 + mp.exp(a))
        rise = lg(one + y) - lg(one) + lg(two + n - y) - lg(two) - lg(one + two + n) + lg(one + two)
        return rise + lg(n + 1) - lg(y + 1) - lg(n - y + 1)

    node = BetaBinomial(constant(n), logistic(A), exp(B)).logpdf(constant(y))
    check(node, exact, -0.7, np.log(ballast), noise=n * 1e-14 * min(1, n / ballast))
    check(node, exact, -0.7, np.log(ballast), rel=1e-10, most=0)


@pytest.mark.parametrize("shape", [0.01, 3, 1e5, 1e19])
@pytest.mark.parametrize("y, mean", [(0, 2), (7, 3), (1, 1e30), (4, 1e-30), (1e9, 1.00001e9)])
def test_negative_binomial(y, mean, shape):
    def exact(a, b):
        m, k = mp.exp(a), mp.exp(b)
        return lg(k + y) - lg(k) - lg(y + 1) + k * mp.log(k / (k + m)) + y * mp.log(m / (k + m))

    node = NegBinomial(exp(A), exp(B)).logpdf(constant(y))
    noise = 1e-13 * (y + min(mean, shape)) * min(1, (y + mean) / shape)
    check(node, exact, np.log(mean), np.log(shape), noise=noise)


@pytest.mark.parametrize("df", [0.3, 4, 1e4, 1e19])
def test_student_t(df):
    def exact(a, b):
        v = mp.exp(b)
        return lg((v + 1) / 2) - lg(v / 2) - mp.log(v * mp.pi) / 2 - (v + 1) / 2 * mp.log(1 + a * a / v)

    check(StudentT(exp(B), constant(0), constant(1)).logpdf(A), exact, 1.7, np.log(df))


def test_binomial_with_a_billion_trials():
    n, y, p = 1e9, 3e8 + 4000, mp.mpf(0.3)
    exact = lg(n + 1) - lg(y + 1) - lg(n - y + 1) + y * mp.log(p) + (n - y) * mp.log(1 - p)
    assert Binomial(constant(n), constant(0.3)).logpdf(constant(y)).label == approx(float(exact), abs=1e-6)


def gamma_tail(a, x, upper):
    return mp.log(mp.gammainc(a, *((x, mp.inf) if upper else (0, x)), regularized=True))


def beta_below(a, b, x):
    return mp.log(mp.betainc(a, b, 0, x, regularized=True))


@pytest.mark.parametrize(
    "node, exact, a, b",
    [
        (Normal(A, B).logsf(constant(60)), lambda a, b: mp.log(mp.ncdf((a - 60) / b)), 1, 1.2),
        (Gamma(A, B).logsf(constant(2000)), lambda a, b: gamma_tail(b, 2000 * b / a, True), 2, 3.3),
        (Gamma(A, B).logcdf(constant(0.01)), lambda a, b: gamma_tail(b, 0.01 * b / a, False), 2, 300.3),
        (Poisson(A * B).logsf(constant(400)), lambda a, b: gamma_tail(401, a * b, False), 2, 1.5),
        (Beta(A, B).logcdf(constant(0.1)), lambda a, b: beta_below(a, b, 0.1), 900.5, 30.2),
        (Beta(A, B).logsf(constant(0.4)), lambda a, b: beta_below(b, a, 1 - mp.mpf(0.4)), 2.5, 0.7),
        (NegBinomial(A, B).logsf(constant(3000)), lambda a, b: beta_below(3001, b, a / (a + b)), 2, 1.5),
        (StudentT(B, A, constant(1)).logcdf(constant(-1e9)),
         lambda a, b: beta_below(b / 2, 0.5, b / (b + (1e9 + a) ** 2)) - mp.log(2), 1, 40.5),
    ],
    ids=range(8),
)  # fmt: skip
def test_far_tails(node, exact, a, b):
    check(node, exact, a, b, rel=1e-11, most=0)
    check(node, exact, a, b, rel=1e-8, noise=1e-8, most=1)
    check(node, exact, a, b, rel=1e-4, noise=1e-8, most=2)  # the curvature is a small difference of large slopes


@pytest.mark.parametrize("y", [-9, 0.2, 40])
def test_tails_reach_their_limits(y):
    huge, at = constant(1e19), constant(y)
    for limit, near in [
        (Normal(constant(0), constant(1)), StudentT(huge, constant(0), constant(1))),
        (Poisson(constant(3)), NegBinomial(constant(3), huge)),
        (Binomial(constant(50), constant(0.3)), BetaBinomial(constant(50), constant(0.3), huge)),
    ]:
        assert [near.logcdf(at).label, near.logsf(at).label] == approx([limit.logcdf(at).label, limit.logsf(at).label])


@pytest.mark.parametrize("mean, ballast", [(0.3, 500), (0.01, 5), (0.5, 0.4), (0.3, 1e19)])
def test_beta_binomial_tails_over_a_billion_trials(mean, ballast):
    d, y = BetaBinomial(constant(1e9), constant(mean), constant(ballast)), constant(mean * 1e9 + 9000)
    limit = Binomial(*d.args[:2]).logcdf(y).label if ballast > 1e9 else None
    expected = limit or beta_below(mean * ballast, (1 - mean) * ballast, y.label / 1e9)
    assert np.exp(d.logcdf(y).label) == approx(float(mp.exp(expected)), abs=2e-6)
    assert np.exp(d.logcdf(y).label) + np.exp(d.logsf(y).label) == approx(1, abs=2e-6)


@pytest.mark.parametrize("order", range(4))
def test_polygamma(order):
    x = np.array([1e-4, 0.3, 1, 9.99, 10, 55, 1e12])
    assert evaluate(polygamma(order, A), {A: x}) == approx([float(mp.psi(order, v)) for v in x], rel=1e-11)


def test_many_rows_give_what_single_rows_do():
    rng = np.random.default_rng(0)
    n = rng.integers(0, 200, 2000).astype(float)
    values = {N: n, Y: np.floor(n * rng.random(2000)), A: np.array([[-1.0], [0.5]]), B: np.array([[1.0], [9.0]])}
    node = BetaBinomial(N, logistic(A), exp(B)).logpdf(Y)
    for slot in (A, B, B):
        few = values | {N: n[:50], Y: values[Y][:50]}
        assert evaluate(node, values)[:, :50] == approx(evaluate(node, few), rel=1e-12)
        node = derivative(node, slot)


@pytest.mark.parametrize("size", [3.0, 1e19])
@pytest.mark.parametrize("y", [0.0, 4.0])
def test_spreadsheet_forms_agree(y, size):
    sheet = {"IF": lambda test, a, b: a if test else b, "LN": np.log, "GAMMALN": special.gammaln, "MAX": max}
    sheet["PI"] = lambda: np.pi

    def formula(node):
        return node.op.sheet.format(*map(formula, node.args)) if node.args else f"v[{node.label!r}]"

    for d in (BetaBinomial(N, A, B), NegBinomial(A, B), StudentT(B, A, N), Binomial(N, A), Poisson(A), Gamma(Y, B)):
        if d.name == "Gamma" and not y:
            continue
        node, values = d.logpdf(Y), {Y: np.float64(y), N: np.float64(9), A: np.float64(0.3), B: np.float64(size)}
        cells = {part.label: evaluate(part, values) for part in walk([node]) if not part.args}
        with np.errstate(all="ignore"):
            assert eval(formula(node).replace("=", "=="), sheet | {"v": cells}) == approx(evaluate(node, values))
