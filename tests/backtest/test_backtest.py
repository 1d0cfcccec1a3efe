import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import truetalent as tt
from backtest.leagues import COUNTED, MODELS, games, run
from truetalent.shrinkage.methods import METHODS

GAMES = games()
THREES = {"entity": "entity", **COUNTED["binomial"]}


def predicted(test, method, split):
    return test.predictions.filter(method=method, split=split).sort("entity")["predicted"].to_numpy()


def totals(rows):
    return rows.group_by("entity").agg(pl.col("successes", "trials").sum()).sort("entity")


def rates(rows):
    return totals(rows).select(pl.col("successes") / pl.col("trials")).to_series().to_numpy()


@pytest.mark.parametrize("luck", COUNTED)
def test_every_regress_method_equals_regress_on_the_first_half(luck):
    table = games(luck, seasons=1, each=7)
    test = run(table, luck, methods=list(METHODS), min_trials=60)
    refused = set() if luck == "normal" else {"reml"}  # as regress refuses it for counts
    assert set(test.failures["method"]) == refused
    for method in METHODS.keys() - refused:
        own = tt.regress(table, entity="entity", **COUNTED[luck], method=method, min_trials=60, where="game <= 3")
        assert predicted(test, method, 2020) == approx(own.table.sort("entity")["talent"].to_numpy(), rel=1e-6)


def test_baselines_projections_and_terms_by_hand():
    table = GAMES.with_columns(role=pl.when(pl.col("entity") % 3 == 0).then(pl.lit("C")).otherwise(pl.lit("G")))
    test = run(table, methods=["raw", "mean", "history", "ml", "marcel", "project"], toward="role", since="2022-01-01")
    first, old_first, old_second = (
        table.filter(pl.col("game").is_in(part), season=season)
        for season, part in ((2022, [0, 1, 2]), (2021, [0, 1, 2]), (2021, [3, 4, 5]))
    )
    at = table.filter(season=2022, game=3)["date"][0]
    ahead = THREES | {"time": "date", "season": "season", "at": at}
    expected = {
        "raw": rates(first),
        "mean": np.full(40, first["successes"].sum() / first["trials"].sum()),
        "history": np.polyval(np.polyfit(rates(old_first), rates(old_second), 1), rates(first)),
        "ml": tt.regress(first, **THREES, method="ml", toward="role").table.sort("entity")["talent"],
        "marcel": tt.project(table, **ahead, method="marcel").table.sort("entity")["talent"],
        "project": tt.project(table, **ahead, toward="role").table.sort("entity")["talent"],
    }
    assert test.splits == [2022]
    for method, by_hand in expected.items():
        assert predicted(test, method, 2022) == approx(np.asarray(by_hand), rel=1e-5), method


@pytest.mark.parametrize("toward", ["mean", 0.3])
def test_a_set_centre_reaches_regress_and_project(toward):
    test = run(GAMES, methods=["auto", "project"], toward=toward, split="season", since="2022-01-01")
    regressed = tt.regress(GAMES, **THREES, toward=toward, where="season == 2021")
    projected = tt.project(GAMES, **THREES, toward=toward, time="date", season="season", at="2022-04-01")
    for method, result in (("auto", regressed), ("project", projected)):
        assert predicted(test, method, 2022) == approx(result.table.sort("entity")["talent"].to_numpy(), rel=1e-5)


def test_scores_by_hand():
    test = run(GAMES)
    p, actual, n, low, high = (
        test.predictions.filter(method="raw")[name].to_numpy()
        for name in ("predicted", "actual", "trials", "outcome_low", "outcome_high")
    )
    assert actual[:40] == approx(rates(GAMES.filter(pl.col("game") > 2, season=2020)))
    expected = {
        "mae": np.abs(p - actual).mean(),
        "rmse": np.average((p - actual) ** 2, weights=n) ** 0.5,
        "talent_rmse": np.average((p - actual) ** 2 - actual * (1 - actual) / (n - 1), weights=n) ** 0.5,
        "log_loss": -np.average(actual * np.log(p) + (1 - actual) * np.log(1 - p), weights=n),
        "coverage": np.mean((low <= actual) & (actual <= high)),
    }
    expected["gap"] = expected["rmse"] - test.scores["rmse"][0]
    assert test.scores.filter(method="raw").select(list(expected)).row(0, named=True) == approx(expected)
    bins = test.calibration.filter(method="raw")
    assert np.average(bins["actual"], weights=bins["trials"]) == approx(np.average(actual, weights=n))
    assert test.ranking(2021).filter(method="raw")["observed"].is_sorted(descending=True)


@pytest.mark.parametrize("luck", COUNTED)
def test_with_known_talent_the_scores_tell_the_truth(luck):
    table = games(luck, entities=1500, seasons=1, each=4, trials=40)
    test = run(table, luck, methods={"raw": "raw", "mean": "mean", "auto": "auto", "own": MODELS[luck]})
    truth = table.filter(game=0)["talent"].to_numpy()
    for row in test.scores.iter_rows(named=True):
        miss = predicted(test, row["method"], 2020) - truth
        assert row["talent_rmse"] == approx(np.average(miss**2, weights=table[:1500, 5]) ** 0.5, rel=0.1)
        if row["method"] in ("auto", "own"):
            assert 0.935 < row["coverage"] < 0.975 and row["slope"] == approx(1, abs=0.2)
    assert {*test.scores.sort("log_loss")["method"][:2]} == {*test.scores["method"][:2]} == {"auto", "own"}
    assert {"raw", "mean"}.isdisjoint(test.ties)


@pytest.mark.parametrize(
    "options, splits, before, after",
    [
        ({}, [2020, 2021, 2022], 3, 3),
        ({"split": "season"}, [2021, 2022], 6, 6),
        ({"time": None}, [2021, 2022], 6, 6),
        ({"time": "season", "season": None}, [2021, 2022], 6, 6),
        ({"time": "game"}, [2020, 2021, 2022], 3, 3),
        ({"season": None}, [dt.date(2021, 4, 22)], 9, 9),
        ({"split": "2021-04-15"}, [dt.date(2021, 4, 15)], 2, 4),
        ({"split": dt.date(2021, 1, 1)}, [dt.date(2021, 4, 1)], 6, 6),
        ({"since": 2022}, [2022], 3, 3),
        ({"since": "2021", "time": "game"}, [2021, 2022], 3, 3),
        ({"split": 5, "time": "period", "season": None}, [5], 4, 14),
        ({"split": "walk", "steps": 2, "time": "period"}, [3, 5, 9, 11, 15, 17], 4, 2),
        ({"split": "walk", "time": "season"}, [2021, 2022], 12, 6),
        ({"split": "walk", "steps": 1, "time": "game"}, ["2020, 3", "2021, 3", "2022, 3"], 3, 3),
    ],
)
def test_splits(options, splits, before, after):
    test = run(games(entities=5, trials_sd=0), methods="raw", **options)
    assert test.splits == splits
    assert test.predictions.select("observed_trials", "trials").row(-1) == (20 * before, 20 * after)


@pytest.mark.parametrize("time", [None, "game"])
@pytest.mark.parametrize(
    "names, clear",
    [
        (["S9", "S10", "S11"], True),
        (["Q4 2019", "Q1 2020", "Q2 2020"], True),
        (["1998-99", "1999-00", "2000-01"], True),
        (["98-99", "99-00", "00-01"], False),
        (["spring", "summer", "autumn"], False),
    ],
)
def test_named_seasons_are_put_in_order_or_refused(names, clear, time):
    table = GAMES.with_columns(pl.col("season").replace_strict([2020, 2021, 2022], names))
    if clear:
        assert run(table, methods="raw", time=time, split="season").splits == names[1:]
    else:
        with pytest.raises(tt.Error, match="which came first"):
            run(table, time=time)


def test_order_and_kind_of_frame_change_nothing():
    methods = ["history", "auto", "project", MODELS["binomial"]]
    plain, other = (
        run(t, methods=methods) for t in (GAMES, GAMES.sample(fraction=1, shuffle=True, seed=1).to_pandas())
    )
    assert_frame_equal(plain.predictions, pl.from_pandas(other.predictions), rel_tol=1e-4)


def test_a_failure_is_reported_and_costs_all_methods_that_split():
    test = run(GAMES, methods=["raw", "history"])
    assert test.failures.select("split", "method").rows() == [(2020, "history")]
    assert test.splits == [2021, 2022] and test.predictions["method"].value_counts()["count"].to_list() == [80, 80]
    assert "history failed on split 2020" in " ".join(test.notes)


def test_a_method_that_always_fails_keeps_its_row():
    test = run(games("normal", each=1), "normal", methods=["raw", "tango", "auto"])
    assert test.scores.select("method", "rmse", "failures").row(-1) == ("tango", None, 2)
    assert test.scores["talent_rmse"].null_count() == 3 and "no `talent_rmse`" in " ".join(test.notes)


def test_who_is_not_scored_is_counted():
    table = GAMES.filter(
        (pl.col("entity") > 1) | (pl.col("game") > 2), (pl.col("season") != 2021) | (pl.col("entity") > 1)
    )
    test = run(table)
    assert test.cases == 117 and any("2 of 119" in note for note in test.notes)


def test_nothing_ever_happened():
    test = run(GAMES.with_columns(successes=0))
    assert np.isfinite(test.scores.drop("method", "slope").to_numpy()).all() and test.scores["coverage"].min() == 1


def test_the_usual_methods_fit_the_data():
    assert set(run(GAMES, methods=None, where="season == 2020").labels) == {"raw", "mean", "tango", "auto", "project"}
    assert {"history", "marcel"} < set(run(GAMES, methods=None, time=None).labels)


@pytest.mark.parametrize(
    "options, words",
    [
        ({"entity": None}, "entity"),
        ({"time": None, "season": None}, "before and an after"),
        ({"methods": ["tnago"]}, "tango"),
        ({"methods": []}, "methods"),
        ({"methods": ["trials ~ Poisson(m)"]}, "scores successes"),
        ({"methods": ["history"], "where": "season == 2020"}, "No method worked"),
        ({"split": "hlaf"}, "Did you mean 'half'"),
        ({"split": "2030-01-01"}, "both sides"),
        ({"split": 3, "time": "game"}, "runs on"),
        ({"split": "season", "season": None}, "needs `season`"),
        ({"split": "season", "where": "season == 2020"}, "only one"),
        ({"split": "half", "time": "season"}, "no halves"),
        ({"since": "2022-05-01"}, "earlier `since`"),
        ({"where": "period == 1"}, "nothing later"),
        ({"min_trials": 10_000}, "Lower `min_trials`"),
        ({"toward": "trials > mean(trials)"}, "would leak"),
        ({"time": ["date", "game"]}, "one column"),
        ({"steps": 0}, "steps"),
        ({"executor": 2}, "Executor"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(tt.Error, match=words):
        run(GAMES, **options)
