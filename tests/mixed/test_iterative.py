"""Large crossed factors, on tables small enough for the exact factor to check them."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit

import truetalent as tt
from truetalent.numerics import factor_choice
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.ordering import VariableSet, iterative_pattern, number_pairs


def crossed_matrix(user, item, tied=((), ()), probes=0):
    """An intercept and a slope for each user, and an effect for each item, some of which are tied to each other."""
    rng, users, rows = np.random.default_rng(0), user.max() + 1, np.arange(len(user))
    design = np.zeros((len(user), 2 * users + item.max() + 1))
    design[rows, user], design[rows, users + user], design[rows, 2 * users + item] = rng.normal(0, 0.5, (3, len(user)))
    matrix = np.eye(design.shape[1]) + design.T @ design
    for one, other in zip(*tied, strict=True):
        matrix[2 * users + one, 2 * users + other] = matrix[2 * users + other, 2 * users + one] = 0.3
    edges, _ = number_pairs(len(matrix), [np.nonzero(np.triu(matrix, 1))])
    sets = [VariableSet([0, users], users), VariableSet([2 * users], item.max() + 1)]
    cells = np.append(range(len(matrix)), edges.left), np.append(range(len(matrix)), edges.right)
    return matrix, iterative_pattern(sets, edges, probes), cells


def test_belief_propagation_is_exact_on_a_tree():
    matrix, symbolic, cells = crossed_matrix(np.array([0, 0, 1, 1, 2, 3]), np.array([0, 1, 1, 2, 3, 3]), ([2], [3]))
    factor = Cholesky(symbolic, np.append(matrix[cells], 0)[None])
    assert factor.logdet[0] == approx(np.linalg.slogdet(matrix)[1])
    assert factor.inverse()[0, :-1] == approx(np.linalg.inv(matrix)[cells])


@pytest.mark.parametrize("probes", [0, 4])
def test_among_loops_solves_are_exact_and_the_inverse_is_the_log_determinants_slope(probes):
    rng = np.random.default_rng(1)
    matrix, symbolic, cells = crossed_matrix(*rng.integers(30, size=(2, 300)), ([0, 1, 0], [1, 2, 2]), probes)
    entries, step = np.append(matrix[cells], 0), np.append(1e-6 * rng.normal(size=len(cells[0])), 0)
    factor = Cholesky(symbolic, np.array([entries, entries + step, entries - step, -entries]))
    slope = factor.inverse()[0, :-1] * np.where(cells[0] == cells[1], 1, 2)
    assert (factor.logdet[1] - factor.logdet[2]) / 2 == approx(slope @ step[:-1], rel=1e-4)
    assert np.isnan(factor.logdet[3])
    sides = np.vstack([np.eye(len(matrix)), np.zeros(len(matrix))])
    with np.errstate(all="ignore"):
        solved = factor.solve(np.array([sides] * 4))
    assert solved[0] == approx(sides @ np.linalg.inv(matrix), abs=1e-9)


def test_many_probes_come_near_the_whole_inverse():
    rng = np.random.default_rng(3)
    matrix, symbolic, cells = crossed_matrix(*rng.integers(12, size=(2, 60)), probes=1500)
    factor, exact = Cholesky(symbolic, np.append(matrix[cells], 0)[None]), np.linalg.inv(matrix)
    assert factor.logdet[0] == approx(np.linalg.slogdet(matrix)[1], abs=0.01)
    assert factor.inverse()[0, :-1] == approx(exact[cells], abs=0.005)
    left, right = np.nonzero((matrix == 0) & (np.subtract.outer(range(36), range(36)) % 12 != 0))
    assert symbolic.kernels[0].apart(factor.states[0], left, right) == approx(exact[left, right], abs=0.005)


def ratings(levels, loyal=0.0):
    rng = np.random.default_rng(2)
    user, item = rng.integers(levels, size=(2, 12 * levels))
    item = np.where(rng.random(len(user)) < loyal, user // 10 * 10 + item % 10, item)
    mean = rng.normal(0, 1, levels)[user] + rng.normal(0, 0.6, levels)[item]
    return pl.DataFrame({"user": user, "item": item, "y": rng.normal(mean), "won": rng.binomial(1, expit(mean))})


def lower_thresholds(monkeypatch):
    for name in ("_LEAST_REST", "_LEAST_LOOPS", "_LEAST_SPARSITY", "_ALWAYS_EXACT", "_PROBE_COST"):
        monkeypatch.setattr(factor_choice, name, 0)


@pytest.mark.parametrize(
    "outcome, options, loyal",
    [("y", {}, 0), ("y", {}, 0.97), ("won", {"family": "binomial", "integrate": "laplace"}, 0)],
)
def test_a_fit_is_within_a_tenth_of_an_error_of_the_exact_one(outcome, options, loyal, monkeypatch, tmp_path):
    table, formula = ratings(300, loyal), f"{outcome} ~ (1 | user) + (1 | item)"
    exact = tt.fit(formula, table, **options)
    lower_thresholds(monkeypatch)
    fit = tt.fit(formula, table, **options)
    assert "too many to factor exactly" in fit.notes[-1] and not exact.notes and fit.converged
    for name, value in exact.params.items():
        assert fit.params[name] == approx(value, abs=0.1 * exact.se[name])
        assert fit.se[name] == approx(exact.se[name], rel=0.02)
    assert fit.loglik == approx(exact.loglik, abs=3 if loyal else 1)
    rows = {"user": [0, 1, 2], "item": [5, 5, 7]}
    fit.save(tmp_path / "fit.tt")
    predicted = tt.load(tmp_path / "fit.tt").predict(rows).select("low", "high").to_numpy()
    assert predicted == approx(exact.predict(rows).select("low", "high").to_numpy(), abs=0.06 if loyal else 0.02)


def test_communities_keep_the_exact_factor_where_that_is_cheap(monkeypatch):
    lower_thresholds(monkeypatch)
    monkeypatch.setattr(factor_choice, "_ALWAYS_EXACT", 1e8)
    assert not tt.fit("y ~ (1 | user) + (1 | item)", ratings(300, loyal=0.97)).notes
