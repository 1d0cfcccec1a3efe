"""An outside prior in `project`, on leagues whose talent is known."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt
from truetalent.data import BATTING

ASKED = {"entity": "id", "time": "year", "successes": "h", "trials": "ab"}
C = pl.col


def league(scout, players=900, seed=0):
    """Each plays four seasons. `scout` makes a prior from the known and the unknown part of talent, and noise."""
    rng = np.random.default_rng(seed)
    known, unknown, noise = rng.normal(0, [[0.024], [0.012], [0.024]], (3, players))
    who, nth = np.divmod(np.arange(4 * players), 4)
    talent = 0.26 + known + unknown
    table = pl.DataFrame({"id": who, "year": 2010 + who % 9 + nth, "ab": 250, "true": talent[who]})
    return table.with_columns(h=rng.binomial(250, talent[who]), scout=(0.26 + scout(known, unknown, noise))[who])


def error_and_coverage(result, coming):
    found = result.predict(coming.drop("h", "ab"))
    covered = (found["low"] < coming["true"]) & (coming["true"] < found["high"])
    return ((found["talent"] - coming["true"]) ** 2).mean(), covered.mean()


@pytest.fixture(scope="module")
def lines():
    return league(lambda known, *_: known)


@pytest.fixture(scope="module")
def scouted(lines):
    return tt.project(lines, **ASKED, prior="scout", at=2018)


@pytest.mark.parametrize(
    ("scout", "weight", "gain"),
    [(lambda known, _, noise: known + noise + 0.02, 0.5, 0.9), (lambda _, __, noise: noise, 0, 1.03)],
)
def test_a_noisy_or_useless_prior_gets_the_weight_that_it_deserves(scout, weight, gain):
    table = league(scout)
    coming = table.filter(year=2018)
    with_prior, without = (tt.project(table, **ASKED, prior=prior, at=2018) for prior in ("scout", None))
    assert with_prior.params["prior_weight"] == approx(weight, abs=0.12)
    error, coverage = error_and_coverage(with_prior, coming)
    assert error < gain * error_and_coverage(without, coming)[0] and 0.9 < coverage < 0.99


def test_one_who_has_not_played_starts_from_the_prior(scouted):
    rows = {"id": [5000, 5001], "scout": [0.31, None], "ab": 500}
    found = scouted.predict(pl.DataFrame(rows))
    assert found["talent"].to_list() == approx([0.31, 0.26], abs=0.006)
    sd = (found["high"] - found["low"]) / 500 / 3.92
    assert sd.to_list() == approx([0.012, 0.027], rel=0.25)
    assert scouted.odds(pl.DataFrame(rows), 140.5)["over"][0] > 0.8
    assert "5000" not in scouted.unseen(pl.DataFrame(rows))[0]


@pytest.mark.parametrize("record", [None, 0])
def test_a_row_may_give_only_a_prior_which_then_lasts(lines, scouted, record, tmp_path):
    prospect = pl.DataFrame({"id": 5000, "year": 2018, "scout": 0.31}).with_columns(h=pl.lit(record, pl.Int64))
    table = pl.concat([lines.filter(C("year") < 2018), prospect.with_columns(ab="h")], how="diagonal_relaxed")
    tt.project(table, **ASKED, prior="scout", params=scouted.params).save(tmp_path / "p.json")
    result = tt.load(tmp_path / "p.json")
    (row,) = result.current.filter(id=5000).to_dicts()
    assert result.at == 2018 and row["last_seen"] is None and row["talent"] == approx(0.31, abs=0.006)
    assert result.predict({"id": [5000]})["talent"][0] == approx(row["talent"])
    assert 0.29 < result.update({"id": [5000], "year": [2018], "h": [2], "ab": [10]})[5000].mean < row["talent"]


def test_a_blank_takes_the_latest_earlier_value_and_later_ones_do_not_leak(lines, scouted):
    once = lines.with_columns(scout=pl.when(C("year") == C("year").min().over("id")).then("scout"))
    once = once.with_columns(scout=pl.when(C("year") > 2018).then(0.9).otherwise("scout"))
    assert tt.project(once, **ASKED, prior="scout", at=2018, params=scouted.params).table.equals(scouted.table)


def test_a_prior_that_is_no_rate_is_refused(lines):
    with pytest.raises(tt.Error, match=r"Row 1 \(0\): scout\*100 is 2.*give 0.36"):
        tt.project(lines, **ASKED, prior="scout*100")
    with pytest.raises(tt.Error, match="divide a total by the exposure"):
        tt.project(lines, entity="id", time="year", count="h", exposure="ab", prior="scout*ab")


def test_with_several_statistics_a_last_row_with_only_a_prior_is_no_total():
    hitters = pl.read_csv(BATTING).with_columns(id=C("player").rank("dense").cast(pl.Int64)).filter(C("id") % 5 == 0)
    prospect = pl.DataFrame({"id": [9999], "player": ["A Prospect"], "year": [2026], "scout": [0.06]})
    table, stats = pl.concat([hitters, prospect], how="diagonal"), {"hr": "hr of pa", "avg": "h of ab"}
    result = tt.project(table, entity="id", time="year", stats=stats, prior={"hr": "scout"})
    assert result[9999]["hr"].mean == approx(0.06, abs=0.012)
