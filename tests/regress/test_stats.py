"""`regress(stats=...)`, on tables whose talent is known."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt
from truetalent.cli.predicting import predict

STATS = {"a": "made of n", "b": "count per minutes", "c": "value weighted by n"}
C = pl.col


def table(size, correlation, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.multivariate_normal(np.zeros(3), correlation + (1 - correlation) * np.eye(3), size).T
    a, b, c = 1 / (1 + np.exp(0.6 - 0.2 * z[0])), 0.1 * np.exp(0.4 * z[1]), 5 + z[2]
    n, minutes = rng.integers(5, 200, size), rng.uniform(100, 2000, size)
    records = {"made": rng.binomial(n, a), "count": rng.poisson(b * minutes), "value": rng.normal(c, 8 / np.sqrt(n))}
    return pl.DataFrame({"id": range(size), "n": n, "minutes": minutes, **records, "a_": a, "b_": b, "c_": c})


@pytest.fixture(scope="module")
def rows():
    return table(500, 0.75).with_columns(name=pl.format("Player {}", "id"), half=C("id") % 2)


@pytest.fixture(scope="module")
def fitted(rows):
    return tt.regress(rows, entity="id", stats=STATS, derived={"both": "a + b"}, label="name")


def errors(rows, stats, name):
    """Of one statistic, together and alone."""
    together = tt.regress(rows, entity="id", stats=stats)
    found = [together.table.sort("id")[name], together.parts[name].table.sort("id")["talent"]]
    return [((x - rows[f"{name}_"]) ** 2).mean() for x in found]


def test_the_others_sharpen_a_statistic_and_the_intervals_cover(rows, fitted):
    found, alone = fitted.table.sort("id"), tt.regress(rows, entity="id", successes="made", trials="n").table.sort("id")
    assert ((found["a"] - rows["a_"]) ** 2).mean() < 0.75 * ((alone["talent"] - rows["a_"]) ** 2).mean()
    assert found["a"] @ rows["n"] == approx(alone["talent"] @ rows["n"], rel=0.002)
    for name, truth in {"a": rows["a_"], "b": rows["b_"], "c": rows["c_"], "both": rows["a_"] + rows["b_"]}.items():
        assert 0.91 < truth.is_between(found[f"{name}_low"], found[f"{name}_high"]).mean() < 0.985, name
    assert fitted.correlations["talent"].to_list() == approx([0.75] * 3, abs=0.15)


def test_shared_luck_is_not_taken_for_shared_talent():
    rng = np.random.default_rng(1)
    n, (singles, homers) = rng.integers(10, 600, 600), rng.normal([[0.2], [0.08]], 0.012, (2, 600))
    counts = rng.multinomial(n, np.c_[singles, homers, 1 - singles - homers])
    rows = pl.DataFrame({"id": range(600), "n": n, "s": counts[:, 0], "hr": counts[:, 1], "hits_": singles + homers})
    together, alone = errors(rows, {"hits": "s + hr of n", "hr": "hr of n", "outs": "n - s - hr of n"}, "hits")
    assert together < 1.01 * alone


def test_a_small_table_with_nothing_to_learn_loses_nothing():
    stats = {name: STATS[name] for name in "ab"}
    together, alone = np.sum([errors(table(15, 0, seed), stats, "a") for seed in range(6)], axis=0)
    assert together < 1.03 * alone


def test_populations_are_fitted_and_asked_apart(rows):
    stats = {name: STATS[name] for name in "ab"}
    both, one = (tt.regress(x, entity="id", by="half", stats=stats) for x in (rows, rows.filter(half=1)))
    assert both.table.filter(half=1)["a"].to_list() == approx(one.table["a"].to_list(), rel=1e-3)
    odds = both.odds(rows[:2], 30.5, outcome="made")
    assert odds["over"].null_count() == 0
    assert odds["over"][1] == approx(one.odds(rows[1], 30.5, outcome="made")["over"][0], abs=1e-3)


def test_a_blank_record_is_filled_in_from_the_others(rows):
    best = int(rows["b_"].arg_max())
    blank = rows.with_columns(made=pl.when(C("id") != best).then("made"))
    found = tt.regress(blank, entity="id", stats=STATS, toward="half")
    assert len(found.table) == len(rows) and found[best]["a"].mean > 0.4 and found.notes[0].startswith("a: Left out 1")


def test_predictions_of_records_of_coming_rows_and_of_newcomers(rows, fitted):
    assert fitted.predict(rows)["both"].to_list() == approx(fitted.table["both"].to_list())
    coming = {"id": [3, 9999], "n": [100, 100], "minutes": [500, 500]}
    found, drawn = fitted.predict(pl.DataFrame(coming)), fitted.simulate(pl.DataFrame(coming), 2000)
    assert found["a"].to_list() == approx([fitted["Player 3"]["a"].mean, 0.355], abs=0.01)
    assert found["name"].to_list() == ["Player 3", None] and "9999" in fitted.unseen(coming)[0]
    assert drawn.filter(row=0)["a"].mean() == approx(found["a_total"][0], rel=0.02)
    assert drawn.filter(row=1).select(pl.corr("a", "b")).item() > 0.3


def test_explain_ends_at_the_estimate(fitted):
    steps = fitted.explain(3, "a")
    assert steps["step"].to_list()[:2] == ["record", "ballast"] and {"from b", "from c"} < set(steps["step"])
    assert steps["talent"][-1] == approx(fitted[3]["a"].mean) and abs(steps["change"][-1]) < 0.002
    assert fitted.explain("Player 3")["both"][-1] == approx(fitted.table.filter(id=3)["both"].item())


def test_it_saves_and_prints(fitted, tmp_path):
    fitted.save(tmp_path / "lines.json")
    assert tt.load(tmp_path / "lines.json").table.equals(fitted.table)
    assert "closest links" in repr(fitted) and "Player" in repr(fitted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ballast": 100}, "say which one the ballast is for"),
        ({"prior": {"z": "a_"}}, "prior: .*statistic"),
        ({"successes": "made"}, "says what was counted"),
        ({"stats": {"a": "n of made"}}, "stats: a: .*swapped"),
        ({"stats": None, "derived": {"x": "a"}}, "derived"),
    ],
)
def test_what_cannot_be_meant_is_refused(rows, options, message):
    with pytest.raises(tt.Error, match=message):
        tt.regress(rows, **{"entity": "id", "stats": STATS} | options)


def test_the_command_prints_predictions_of_lines(fitted, tmp_path):
    fitted.save(tmp_path / "lines.json")
    (tmp_path / "next.csv").write_text("id,n\n3,100\n")
    view = predict(str(tmp_path / "lines.json"), str(tmp_path / "next.csv"))
    assert view.summary().blocks[0].frame.columns == ["id", "name", "both", "both_low", "both_high", "a", "b", "c"]


def test_moves_that_rest_on_unsure_correlations_are_damped(fitted):
    unrelated = tt.regress(table(150, 0), entity="id", stats=STATS)
    assert unrelated.priors[0].dampings.max() < 0.75 and fitted.priors[0].dampings[[0, 2]].min() > 0.9
