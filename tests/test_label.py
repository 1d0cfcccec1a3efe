"""`label` shows a column beside the entity, in every verb, and moves no estimate."""

import numpy as np
import polars as pl
import pytest

import truetalent as tt

COUNTED = {"entity": "id", "successes": "h", "trials": "ab"}


@pytest.fixture(scope="module")
def lines():
    rng = np.random.default_rng(0)
    names = ["Will Smith", "Will Smith", None, "José Ramírez", *(f"Player {i}" for i in range(4, 30))]
    table = pl.DataFrame({"id": range(100, 130), "name": names, "talent_": rng.beta(80, 220, 30)})
    table = table.join(pl.DataFrame({"season": [2022, 2020, 2021]}), how="cross")
    renamed = pl.when((pl.col("id") == 104) & (pl.col("season") == 2022)).then(pl.lit("Renamed")).otherwise("name")
    return table.with_columns(name=renamed, ab=400, h=rng.binomial(400, table["talent_"])).drop("talent_")


@pytest.fixture(scope="module")
def projected(lines):
    return tt.project(lines, **COUNTED, time="season", label="name")


def test_a_regression_is_the_same_but_for_its_label(lines, tmp_path):
    plain, named = (tt.regress(lines, **COUNTED, by="season", label=label) for label in (None, "name"))
    assert named.table.columns[:3] == ["season", "id", "name"] and named.table.drop("name").equals(plain.table)
    assert named["jose ramirez", 2021].mean == plain[103, 2021].mean
    assert named[100, 2021].name == "Will Smith (100), 2021" and named[102, 2020].name == "102, 2020"
    assert named.odds(lines.drop("name"), 100.5)["name"].equals(lines["name"])
    named.save(tmp_path / "named.json")
    assert tt.load(tmp_path / "named.json").table.equals(named.table)


def test_rows_without_an_entity_keep_their_own_labels(lines):
    fitted = tt.regress(lines, successes="h", trials="ab", label="name")
    assert fitted.table.sort("row")["name"].equals(lines["name"])
    assert "name" not in fitted.predict(lines.drop("name")).columns


def test_a_projection_shows_the_latest_label_and_finds_by_it(projected):
    assert projected.table.filter(id=104)["name"].item() == "Renamed"
    assert projected.history.columns[:2] == ["id", "name"] and "Renamed" in repr(projected.table.filter(id=104))
    assert projected["Renamed"].mean == projected[104].mean and "Will Smith" in projected
    assert projected.career("Renamed").equals(projected.career(104))
    with pytest.raises(tt.Error, match="2 entities are called 'Will Smith'.*100 or 101"):
        projected["Will Smith"]
    with pytest.raises(tt.Error, match="Renamed"):
        projected["Renamde"]
    assert any("Player" in tick.get_text() for tick in projected.plot().get_yticklabels())


def test_later_rows_may_bring_labels_or_not(projected):
    rows = pl.DataFrame({"id": [104, 999], "name": [None, "Rookie"], "season": 2023, "h": 100, "ab": 400})
    assert projected.predict(rows)["name"].to_list() == ["Renamed", "Rookie"]
    assert projected.update(rows)["Rookie"].name == "Rookie"
    assert projected.update(rows.drop("name")).table.filter(id=999)["name"].item() is None


def test_a_backtest_names_its_predictions(lines):
    predictions = tt.backtest(lines, **COUNTED, season="season", methods="raw", label="name").predictions
    assert predictions.filter(id=103)["name"].unique().to_list() == ["José Ramírez"]


def test_a_label_cannot_take_a_name_that_the_result_uses(lines):
    with pytest.raises(tt.Error, match="column of its own called talent"):
        tt.regress(lines.rename({"name": "talent"}), **COUNTED, label="talent")


def test_a_name_given_for_an_id_is_refused_with_the_id(lines):
    coded = lines.with_columns(id=pl.format("p{}", "id"))
    rows = {"id": ["jose ramirez"], "season": [2023], "ab": [100], "h": [30]}
    p, r = tt.project(coded, **COUNTED, time="season", label="name"), tt.regress(coded, **COUNTED, label="name")
    for ask in (p.predict, p.update, r.predict, r.simulate):
        with pytest.raises(tt.Error, match="the name of 'p103'"):
            ask(rows)
    assert len(p.predict(rows | {"name": ["Another"]})) == len(p.predict(rows | {"id": ["p999"]})) == 1
