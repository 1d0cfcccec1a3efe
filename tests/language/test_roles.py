"""Corrections, priors and checks follow an argument's role, whatever it and its distribution are called."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import truetalent as tt
from truetalent.language.distributions.base import FAMILIES
from truetalent.language.distributions.positive import Gamma
from truetalent.language.distributions.rates import Binomial

X = np.linspace(0, 1, 8)
DATA = {"x": X, "y": np.exp(X + np.random.default_rng(0).normal(0, 0.3, 8)), "n": [9] * 8, "k": [1, 2, 4, 3] * 2}


@pytest.fixture
def renamed():
    def register(family, *names):
        takes = dict(zip(names, family.takes.values(), strict=True))
        type("Renamed", (family,), {"takes": takes, "keywords": ()})

    yield register
    del FAMILIES["Renamed"]


def test_a_precision_gets_its_small_sample_correction_and_its_prior(renamed):
    renamed(Gamma, "centre", "tightness")
    models = "y ~ Gamma(mean=exp(a + b*x), shape=r)", "y ~ Renamed(exp(a + b*x), r)"
    assert_frame_equal(*(tt.fit(model, DATA).predict(DATA) for model in models))
    known, new = (tt.sample(model, DATA, draws=100).priors for model in models)
    assert known == new and new["r"].startswith("LogNormal")


def test_a_fraction_of_trials_is_an_expectation(renamed):
    renamed(Binomial, "attempts", "chance")
    fit, counts = tt.fit("k ~ Renamed(n, p)", DATA), np.arange(25)
    whole, (expected,) = fit.odds({"n": counts}, 1).to_numpy(), fit.odds({"n": [2.25]}, 1).to_numpy()
    assert np.allclose(expected, stats.poisson.pmf(counts, 2.25) @ whole, atol=1e-4)
