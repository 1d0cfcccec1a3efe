"""Corrections, priors and checks follow an argument's role, whatever it and its distribution are called."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal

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
    two, between, three = tt.fit("k ~ Renamed(n, p)", DATA).odds({"n": [2, 2.25, 3]}, 1).to_numpy()
    assert np.allclose(between, 0.75 * two + 0.25 * three, atol=1e-4)
