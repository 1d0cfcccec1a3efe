from importlib import import_module

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import truetalent as tt
from fit.examples import BALLAST, DRIFT, LINE, SHOTS, fitted, line, series, shots

FLAT = "y ~ Normal(a, s)"


def test_leaving_one_out_equals_the_closed_form():
    x, y = line().to_numpy().T
    scores = []
    for design in (np.column_stack([x**0, x]), np.ones((30, 1))):
        hat = design @ np.linalg.pinv(design)
        errors, rest, freedom = y - hat @ y, 1 - np.diag(hat), 29 - design.shape[1]
        variance = (errors @ errors - errors**2 / rest) / freedom
        scores.append(stats.t.logpdf(errors / rest, freedom, scale=np.sqrt(variance / rest)))
    found = tt.compare({"flat": fitted(FLAT, line), "line": fitted(LINE, line)}, folds=30)
    assert (found.best, found.tied, found.forward) == ("line", [], False)
    assert found.table["score"].to_list() == approx(np.sum(scores, axis=1), abs=1e-3)
    gaps = scores[1] - scores[0]
    assert found.table.select("gap", "gap_se").row(1) == approx((gaps.sum(), np.std(gaps, ddof=1) * 30**0.5), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "weights", "together"),
    [
        ("won ~ Bernoulli(logistic(a + b*x)); b ~ Normal(0, 2)", "n", 4),
        ("y ~ Normal(a*exp(b*x), s/sqrt(n))", "n", 4),
        ("y ~ Normal(a + own[g] + b*x, s)", None, 3),  # one fold lacks a level
        ("split ~ Bernoulli(logistic(a + b*x))", None, 3),  # one fold is separated
        ("y ~ Normal(a + b*(x - mean(x)), s)", None, 0),
        ("n ~ NegBinomial(mean=exp(a + b*x), shape=k)", None, 0),
    ],
)
def test_folds_fitted_together_score_as_their_own_refits_do(model, weights, together, monkeypatch):
    rng, module = np.random.default_rng(4), import_module("truetalent.api.compare")
    x, first = rng.normal(size=61), np.arange(61) == 0
    rows = {"x": x, "y": np.exp(x / 2) + rng.normal(0, 0.3, 61), "g": np.where(first, 9, np.arange(61) % 3)}
    rows |= {"won": 1 * (x > rng.logistic(size=61)), "split": 1 * ((x > 0) ^ first), "n": rng.geometric(0.3, 61)}
    fit, sizes, scores = tt.fit(model, rows, weights), [], module.held_out_scores
    monkeypatch.setattr(module, "held_out_scores", lambda *args: sizes.append(len(args[1])) or scores(*args))
    batch = tt.compare([fit], folds=4)
    monkeypatch.setattr(module, "suits_batch", lambda _: False)
    refits = tt.compare([fit], folds=4)
    assert sum(sizes) == together and batch.notes == refits.notes
    assert batch.table["score", "score_se"].row(0) == approx(refits.table["score", "score_se"].row(0), abs=1e-3)


def test_the_same_model_twice_is_a_tie():
    found = tt.compare([fitted(LINE, line), fitted("y ~ Normal(spline(x, 1), s)", line), fitted(FLAT, line)])
    assert len(found.tied) == 1 and found.table["model"][2] == FLAT


@pytest.mark.parametrize(
    "table, good, bad, forward",
    [
        (shots, SHOTS, "made ~ Binomial(tried, p)", False),
        (shots, BALLAST, "made ~ Binomial(tried, p)", True),
        (series, DRIFT, FLAT, True),
    ],
)
def test_effects_and_history_are_scored_on_rows_they_have_not_seen(table, good, bad, forward):
    found = tt.compare({"bad": fitted(bad, table), "good": fitted(good, table)}, folds=10 if table is series else 3)
    assert (found.best, found.forward) == ("good", forward)


def test_a_forward_fold_equals_a_fit_of_the_rows_before_it():
    data = shots()
    edges = np.quantile(data["date"].to_physical(), [0.5, 0.75], method="higher")
    day, total = pl.col("date").to_physical(), 0.0
    for start, end in zip(edges, [edges[1], 1e9], strict=True):
        total += tt.fit(BALLAST, data.filter(day < start)).scores(data.filter(day >= start, day < end))["score"].sum()
    assert tt.compare([fitted(BALLAST, shots)], folds=2).table["score"][0] == approx(total, abs=0.01)


def test_a_level_in_only_one_fold_is_left_out_of_every_score():
    data = line().with_columns(g=pl.Series(["a", "b"] * 14 + ["a", "rare"]))
    found = tt.compare({"line": tt.fit(LINE, data), "levels": tt.fit("y ~ Normal(a[g] + b*x, s)", data)})
    assert "1 of 30 rows are in no model's score, since levels" in found.notes[0]


@pytest.mark.parametrize(
    "other, options, message",
    [
        (lambda: tt.fit(LINE, line(), where="x > 2"), {}, r"different rows \(30 against"),
        (lambda: tt.fit(LINE, line(seed=1)), {}, "different rows"),
        (lambda: tt.fit(LINE, line(), weights="2"), {}, "different rows"),
        (lambda: tt.fit("log(y + 5) ~ Normal(a, s)", line()), {}, "not comparable"),
        (lambda: "text", {}, "takes results of tt.fit"),
        (lambda: fitted(FLAT, line), {"folds": 1}, "folds is 1"),
    ],
)
def test_refusals(other, options, message):
    with pytest.raises(tt.Error, match=message):
        tt.compare({"one": fitted(LINE, line), "other": other()}, **options)
