"""The assembled gradient and Hessian against differences, however the rows are merged or split."""

import numpy as np
import pytest
from pytest import approx

from truetalent.language.statements import NamedColumns, parse_model
from truetalent.model.dataset import Dataset, Labels
from truetalent.model.objective import TermSum
from truetalent.model.problem import Problem
from truetalent.model.term import Term

N = 2_500
RNG = np.random.default_rng(0)
DATA = Dataset.of(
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
    return Problem(parse_model(text, NamedColumns(["x", "y", "n", "g", "h"])), data, weights)


def point(joined):
    return np.random.default_rng(1).uniform(0.3, 0.7, (2, len(joined.layout.names)))


@pytest.mark.parametrize("text", MODELS)
def test_slopes_agree_with_differences(text):
    joined = problem(text, RNG.uniform(0.5, 2, N))
    objective, theta = TermSum(joined.terms + joined.priors), point(joined)
    steps, found = 1e-6 * np.eye(theta.shape[1]), objective.derivatives(theta)
    up, down = objective.derivatives(theta[1] + steps), objective.derivatives(theta[1] - steps)
    assert found.value == approx(objective.value(theta))
    assert found.gradient[1] == approx((up.value - down.value) / 2e-6, rel=1e-5, abs=1e-3)
    assert found.curvature[1] == approx((down.gradient - up.gradient) / 2e-6, rel=1e-5, abs=1e-3)
    assert np.linalg.eigvalsh(found.gauss_newton).min() > -1e-6
    basis = np.random.default_rng(2).normal(size=(2, theta.shape[1], 2))
    assert objective.derivatives(theta, basis).curvature == approx(basis.transpose(0, 2, 1) @ found.curvature @ basis)


@pytest.mark.parametrize("text", MODELS)
def test_merging_and_blocking_change_nothing(text):
    joined = problem(text)
    whole = [Term.of(line.distribution, line.outcomes, joined.values, N) for line in joined.model.likelihoods]
    expected = TermSum(whole).derivatives(point(joined))
    blocks = TermSum([block for term in whole for block in term.blocks(700)]).derivatives(point(joined))
    assert TermSum(joined.terms).derivatives(point(joined)).value == approx(expected.value)
    assert TermSum(joined.terms).derivatives(point(joined)).curvature == approx(expected.curvature)
    assert blocks.curvature == approx(expected.curvature)


def test_rows_with_the_same_covariates_merge_whatever_their_counts():
    assert problem("y ~ Binomial(n, logistic(a + b*x))").terms[0].n == 20


def test_fifty_covariates_are_one_predictor():
    model = parse_model(
        f"y ~ Bernoulli(top*logistic({' + '.join(f'b{i}*x^{i}' for i in range(50))}))", NamedColumns("xy")
    )
    assert len(Problem(model, Dataset.of({"x": [0.1, 0.2], "y": [0, 1]})).terms[0].decomposition.predictors) == 2
