"""The search of the cross-product route: its start, one factor's exact derivatives, and its last short step."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import truetalent as tt
from truetalent.fitting import linear
from truetalent.mixed.cross_products import CrossProducts


def uneven(seed):
    rng = np.random.default_rng(seed)
    g, (x, z) = rng.choice(30, 400, p=rng.dirichlet(np.full(30, 3))), rng.normal(1, 1, (2, 400))
    level, by_x, by_z = rng.normal(0, 1, (3, 30))[:, g]
    y = 2 * level + (1 + by_x) * x + by_z * z + rng.normal(size=400)
    return pl.DataFrame({"g": g, "h": rng.integers(6, size=400), "x": x, "z": z, "y": y, "w": rng.uniform(1, 3, 400)})


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from(["(1 | g)", "(x | g)", "(x || g)", "(x + z | g)"]), st.booleans(), st.integers(0, 99))
def test_exact_derivatives_match_the_differenced_ones(term, reml, seed):
    products = CrossProducts.of(tt.fit(f"y ~ x + z + {term}", uneven(seed), "w").problem)
    point = np.random.default_rng(seed).uniform(-1, 2, len(products.spreads))
    assert products.one_factor
    exact = linear.ProfiledLikelihood(products, reml).around(point)
    products.one_factor = None
    differenced = linear.ProfiledLikelihood(products, reml).around(point)
    assert exact.curvature == approx(differenced.curvature, abs=1e-4 * np.abs(exact.curvature).max())
    for ours, theirs in zip(exact.there, differenced.there, strict=True):
        assert ours[0] == approx(theirs[0], abs=1e-9)
        assert ours[1:] - ours[0] == approx(theirs[1:] - theirs[0], abs=1e-3 * np.abs(ours[1:] - ours[0]).max())


def test_a_balanced_table_starts_at_the_reml_estimates():
    rng, (g, h) = np.random.default_rng(2), np.divmod(np.arange(140), 7)
    y = rng.normal(0, 2, 20)[g] + rng.normal(0, 3, 7)[h] + rng.normal(size=140)
    fit = tt.fit("y ~ (1 | g) + (1 | h)", {"g": g, "h": h, "y": y})
    likelihood = linear.ProfiledLikelihood(CrossProducts.of(fit.problem), reml=True)
    assert likelihood.around(likelihood.start()).there.gradient[0] == approx(0, abs=1e-8)


@pytest.mark.parametrize("formula", ["y ~ x + (x | g)", "y ~ x + z + (z | g) + (1 | h)"])
def test_whole_steps_and_the_trust_region_end_alike(formula, monkeypatch):
    quick = tt.fit(formula, uneven(5))
    monkeypatch.setattr(linear, "_PLAIN_STEPS", 0)
    careful = tt.fit(formula, uneven(5))
    assert quick.params == approx(careful.params, abs=1e-5) and quick.loglik == approx(careful.loglik, abs=1e-8)
    assert quick.se == approx(careful.se, rel=1e-3)


def test_a_formula_is_read_again_when_a_column_turns_to_text():
    table = uneven(0)
    assert tt.fit("y ~ as.numeric(h)", table).converged
    with pytest.raises(tt.Error, match="holds labels"):
        tt.fit("y ~ as.numeric(h)", table.with_columns(h=pl.format("team {}", "h")))


@pytest.mark.parametrize(("levels", "rows", "seed"), [(300, 3000, 17), (8, 40, 4)])
def test_uncorrelated_effects_on_a_column_far_from_zero_reach_the_higher_of_their_two_peaks(levels, rows, seed):
    rng = np.random.default_rng(seed)
    g, (x, z) = rng.choice(levels, rows, p=rng.dirichlet(np.ones(levels))), rng.normal(5, 1, (2, rows))
    level, by_x, by_z = rng.normal(size=(3, levels))[:, g] * rng.uniform(0, 1.5, (3, 1))
    y = level + by_x * (x - 5) + by_z * (z - 5) + 0.2 * rng.integers(7, size=rows) + rng.normal(size=rows)
    fit = tt.fit("y ~ x + z + (x || g)", {"g": g, "x": x, "z": z, "y": y})
    likelihood = linear.ProfiledLikelihood(CrossProducts.of(fit.problem), reml=True)
    with np.errstate(all="ignore"):
        peaks = [likelihood.maximum(np.full(2, size)).there.value[0] for size in (0.3, 1, 2, 3, 4)]
    assert np.ptp(peaks) > 1 and fit.loglik == approx(max(peaks))
