"""The assembled gradient and Hessian against differences, however the rows are merged or split."""

import numpy as np
import pytest
from pytest import approx

from truetalent.engine.data import Data, Labels
from truetalent.engine.objective import Objective
from truetalent.engine.problem import Problem
from truetalent.engine.term import Term
from truetalent.language.statements import Names, parse_model

N = 2_500
RNG = np.random.default_rng(0)
DATA = Data.of(
    {"x": RNG.integers(0, 20, N), "y": RNG.integers(0, 5, N), "n": np.full(N, 6)},
    {name: Labels(RNG.integers(0, 3, N), ["p", "q", "r"]) for name in "gh"},
)
MODELS = [
    "y ~ Normal(a + b*min(x, 9*k) + c*max(x - 9*k, 0), s*sqrt(1 + t*x))",
    "y ~ Binomial(n, logistic(a + u[g]*x/10 - u[h] + c*exp(-b*x/9))); b ~ Normal(0, c)",
    "y ~ BetaBinomial(n, mean=1/(1 + exp(-a - b*x/20)), ballast=k[g])",
    "y ~ Poisson(n*exp(spline(x, 3) + u[g, h]*(x - mean(x))/9)); x ~ NegBinomial(mean=m, shape=m*r)",
    "y ~ Poisson((past(y*w, by=g, time=x, half_life=t) + k*m) / (past(1, by=g, time=x, half_life=t) + k))",
]


def problem(text, weights=None, data=DATA):
    return Problem(parse_model(text, Names(["x", "y", "n", "g", "h"])), data, weights)


def point(joined):
    return np.random.default_rng(1).uniform(0.3, 0.7, (2, len(joined.layout.names)))


@pytest.mark.parametrize("text", MODELS)
def test_slopes_agree_with_differences(text):
    joined = problem(text, RNG.uniform(0.5, 2, N))
    surface, theta = Objective(joined.terms + joined.priors), point(joined)
    steps, found = 1e-6 * np.eye(theta.shape[1]), surface.slopes(theta)
    up, down = surface.slopes(theta[1] + steps), surface.slopes(theta[1] - steps)
    assert found.value == approx(surface.value(theta))
    assert found.gradient[1] == approx((up.value - down.value) / 2e-6, rel=1e-5, abs=1e-3)
    assert found.curvature[1] == approx((down.gradient - up.gradient) / 2e-6, rel=1e-5, abs=1e-3)
    assert np.linalg.eigvalsh(found.rough).min() > -1e-6
    basis = np.random.default_rng(2).normal(size=(2, theta.shape[1], 2))
    assert surface.slopes(theta, basis).curvature == approx(basis.transpose(0, 2, 1) @ found.curvature @ basis)


@pytest.mark.parametrize("text", MODELS)
def test_merging_and_blocking_change_nothing(text):
    joined = problem(text)
    whole = [Term.of(line.distribution, line.outcomes, joined.values, N) for line in joined.model.likelihoods]
    expected = Objective(whole).slopes(point(joined))
    blocks = Objective([block for term in whole for block in term.blocks(700)]).slopes(point(joined))
    assert Objective(joined.terms).slopes(point(joined)).value == approx(expected.value)
    assert Objective(joined.terms).slopes(point(joined)).curvature == approx(expected.curvature)
    assert blocks.curvature == approx(expected.curvature)


def test_rows_with_the_same_covariates_merge_whatever_their_counts():
    assert problem("y ~ Binomial(n, logistic(a + b*x))").terms[0].n == 20


def test_fifty_covariates_are_one_predictor():
    model = parse_model(f"y ~ Bernoulli(top*logistic({' + '.join(f'b{i}*x^{i}' for i in range(50))}))", Names("xy"))
    assert len(Problem(model, Data.of({"x": [0.1, 0.2], "y": [0, 1]})).terms[0].form.predictors) == 2
