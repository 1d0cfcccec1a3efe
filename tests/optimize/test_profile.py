"""Profiles of many problems in one batch, against the closed form for a normal mean."""

from dataclasses import replace

import numpy as np
from pytest import approx

from truetalent.language.statements import NamedColumns, parse_model
from truetalent.model.dataset import Dataset
from truetalent.model.objective import TermSum
from truetalent.model.problem import Problem
from truetalent.model.term import Term
from truetalent.optimize.newton import maximise
from truetalent.optimize.profile import Profile, critical_root
from truetalent.optimize.space import space_of

SIZES = np.array([40, 25, 300])
SAMPLES = [np.random.default_rng(size).normal(i, 1 + i, size) for i, size in enumerate(SIZES)]
PROBLEM = Problem(parse_model("y ~ Normal(m, exp(s))", NamedColumns(["y"])), Dataset.of({"y": np.hstack(SAMPLES)}))
LINE, SPACE = PROBLEM.model.likelihoods[0], space_of(PROBLEM)
BATCH = TermSum([Term.of(LINE.distribution, LINE.outcomes, PROBLEM.values, SIZES.sum()).stacked(SIZES)], np.arange(3))


def test_each_start_maximises_its_own_problem(monkeypatch):
    monkeypatch.setattr("truetalent.optimize.newton._MAX_HESSIAN_ENTRIES", 8)  # so that the batch is split too
    order = np.array([2, 0, 0, 1])
    optima = maximise(BATCH.for_starts(order), SPACE, np.zeros((4, 2)))
    assert optima.theta == approx(np.array([[y.mean(), np.log(y.std())] for y in SAMPLES])[order], abs=1e-7)


def test_traced_profiles_of_a_later_parameter():
    space = replace(SPACE, scale=np.array([2.0, 1.0]))
    profiles = Profile(BATCH, space, 1).trace(TermSum([]), np.zeros((3, 2)), 0.95)
    for y, profile in zip(SAMPLES, profiles, strict=True):
        best, low, high, theta = profile.maximum(0.95)
        away = np.array([low, high]) - np.log(y.std())
        assert len(y) * (away + np.expm1(-2 * away) / 2) == approx(critical_root(0.95) ** 2 / 2, abs=0.01)
        assert theta == approx([y.mean(), best], abs=1e-6) and best == approx(np.log(y.std()), abs=1e-3)
        assert profile.covariances.ravel() == approx(np.exp(2 * profile.t) / len(y))
