"""No method sees the future, and no gap is called real on too little."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing import get_all_start_methods, get_context

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt
from backtest.leagues import COUNTED, MODELS, games, run
from truetalent.evaluate.folds import NAMED
from truetalent.evaluate.jobs import run_jobs
from truetalent.evaluate.scoring import Actuals
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES

PAST = """
made = past(successes, by=entity, time=date, half_life=500)
tried = past(trials, by=entity, time=date, half_life=500)
successes ~ Binomial(trials, (made + k*m) / (tried + k))
"""
CENTRED = "successes ~ Binomial(trials, logistic(a + b*(trials - mean(trials)) + c*home))"
GAMES = games(entities=25).with_columns(
    home=pl.col("game") % 2, age=20 + pl.col("entity") % 9 + pl.col("season") - 2020
)


@pytest.mark.parametrize(
    "luck, split, period",
    [
        ("binomial", "half", 16),
        ("binomial", "season", 13),
        ("binomial", "walk", 17),
        ("binomial", "2022-04-10", 15),
        ("poisson", "half", 16),
        ("normal", "season", 13),
    ],
)
def test_corrupting_the_future_moves_no_prediction(luck, split, period):
    table = games(luck, entities=25).with_columns(GAMES["home"], GAMES["age"], size=pl.col("entity") % 4)
    y, n = COUNTED[luck].values()
    later = pl.col("period") >= period
    changes = {y: pl.col(y) // 3 + 1, n: pl.col(n) * 2 + pl.col("period"), "age": 50, "size": 9}
    corrupt = table.with_columns(pl.when(later).then(new).otherwise(name).alias(name) for name, new in changes.items())
    corrupt = pl.concat([corrupt, corrupt.filter(later, entity=1).with_columns(entity=pl.lit(0, pl.Int64))])
    named = [name for name in NAMED if name != "reml" or luck == "normal"]  # which is for values alone
    methods = [*named, MODELS[luck], *[PAST, CENTRED] * (luck == "binomial")]
    since = table.filter(later)["date"].min()
    options = {"split": split, "steps": 2, "since": since, "age": "age", "adjust": "home", "toward": "size"}
    clean, dirty = (
        run(t, luck, methods=methods, **options).predictions.sort("method", "entity") for t in (table, corrupt)
    )
    assert clean["method"].n_unique() == len(methods) and not clean["actual"].equals(dirty["actual"])
    assert clean["predicted"].to_numpy() == approx(dirty["predicted"].to_numpy(), rel=1e-12)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_does_not_wait_for_threads_that_it_lacks():
    job = partial(tt.regress, {"y": [1, 5, 9], "n": [0, 9, 9]}, successes="y", trials="n")  # which calls Polars
    with pytest.raises(tt.DataError):
        job()
    with ProcessPoolExecutor(1, get_context("fork")) as executor:
        assert "cannot exceed trials" in dict(run_jobs([(0, job)], executor))[0]
        with pytest.raises(tt.Error, match="spawn"):
            executor.submit(job).result()


@cache
def contest(executor):
    methods = ["raw", "history", "auto", "logit-normal", "marcel", "project", MODELS["binomial"], PAST]
    return run(GAMES, methods=methods, executor=executor)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("how", ["threads", *(way for way in ("fork", "spawn") if way in get_all_start_methods())])
def test_any_executor_gives_identical_results(how):
    with ThreadPoolExecutor(3) if how == "threads" else ProcessPoolExecutor(2, get_context(how)) as executor:
        shared = contest(executor)
    alone = contest(None)
    assert shared.predictions.equals(alone.predictions) and shared.scores.equals(alone.scores)
    assert shared.notes == alone.notes and shared.call == alone.call


@pytest.mark.parametrize("entity_sd, split_sd", [(0, 0), (2, 0), (0, 1), (1, 1)])
def test_paired_intervals_allow_for_repeated_entities_and_shared_shocks(entity_sd, split_sd):
    random = np.random.default_rng(0)
    entity, split = np.divmod(np.arange(40 * 8), 8)
    n = random.uniform(10, 100, len(entity))
    cases = Actuals(CONJUGATE_FAMILIES["binomial"], 0.95, entity, split, n, n, n)
    gaps = random.normal(size=(600, len(n))) + random.normal(0, entity_sd, (600, 40))[:, entity]
    gaps += random.normal(0, split_sd, (600, 8))[:, split]
    assert 0.92 < np.mean([abs(cases.mean(gap)) < cases.margin(gap) for gap in gaps]) < 0.985


def test_equal_methods_tie_and_a_clear_winner_wins():
    equal = run(GAMES, methods={"a": "auto", "b": "auto"})
    assert equal.ties == ["b"] and "it is a tie" in equal.verdict
    clear = run(games(entities=300))
    assert not clear.ties and clear.verdict.startswith("Use auto:")


def test_a_model_equals_its_own_fit(tmp_path):
    (path := tmp_path / "model.txt").write_text(PAST)
    test = run(GAMES, methods=[path, CENTRED], split="season")
    coming = GAMES.filter(season=2022)
    found = tt.fit(PAST, GAMES, where="season < 2022").predict(coming.drop("successes"))
    by_hand = (found["mean"] / coming["trials"]).to_numpy().reshape(6, -1).mean(axis=0)
    assert test.predictions.filter(method=str(path), split=2022)["predicted"].to_numpy() == approx(by_hand, rel=1e-6)
    assert test.labels[CENTRED] == "model" and any("later row's home" in note for note in test.notes)


@pytest.mark.parametrize(
    "counted, model",
    [
        ({"successes": "successes", "failures": "misses"}, "successes ~ Binomial(successes + misses, p)"),
        ({"rate": "rate", "trials": "trials"}, "rate ~ Normal(m, s/sqrt(trials))"),
        ({"rate": "percent", "trials": "trials"}, "percent ~ Normal(m, s/sqrt(trials))"),
        ({"successes": "successes", "trials": "trials"}, "successes ~ Binomial(trials, p); trials ~ Poisson(m)"),
    ],
)
def test_a_model_of_one_rate_is_the_league_mean_however_it_is_counted(counted, model):
    rate = pl.col("successes") / pl.col("trials")
    table = GAMES.with_columns(misses=pl.col("trials") - pl.col("successes"), rate=rate, percent=100 * rate)
    test = tt.backtest(table, entity="entity", time="date", **counted, methods=["mean", model], min_trials=150)
    own, mean = (test.predictions.filter(method=name)["predicted"].to_numpy() for name in (model, "mean"))
    assert own == approx(mean, rel=1e-6)


def test_rows_that_a_model_cannot_read_go_for_all():
    table = GAMES.with_columns(home=pl.when(pl.col("entity") > 1).then("home"))
    test = run(table, methods=["raw", CENTRED])
    assert test.cases == 24 * 3 and "For all methods alike, left out 18" in " ".join(test.notes)
