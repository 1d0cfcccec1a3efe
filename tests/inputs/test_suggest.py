"""`suggest` finds what was counted from the data, whatever the columns are called."""

import shlex

import numpy as np
import polars as pl
import pytest

import truetalent as tt
from truetalent.cli import main
from truetalent.io.readers.source import open_source
from truetalent.io.suggesting.survey import Survey

NAMES = [f"{first}an {last}ee" for first in "DFIJNV" for last in "BDLMR"]


def tables():
    """Each has meaningless headers, a rank and an age, and its outcome in columns e and f."""
    rng = np.random.default_rng(0)
    k = len(NAMES)
    n, years, se = rng.integers(20, 600, k), rng.uniform(5, 900, k).round(1), rng.lognormal(-1, 0.7, k).round(3)
    made, wins = rng.binomial(n, rng.beta(30, 70, k)), rng.binomial(82, rng.beta(8, 8, k))
    front = {"a": np.arange(1, k + 1), "b": NAMES, "c": rng.integers(20, 39, k)}
    for roles, e, f in [
        (("successes", "trials"), made, n),
        (("trials", "successes"), n, made),
        (("successes", "failures"), wins, 82 - wins),
        (("rate", "trials"), (made / n).round(4), n),
        (("count", "exposure"), rng.poisson(years * rng.gamma(20, 0.01, k)), years),
        (("value", "se"), rng.normal(0, np.hypot(se, 0.1)).round(3), se),
        (("value", "weight"), rng.normal(50, 300 / (n**2) ** 0.5).round(2), n**2),
    ]:
        yield pytest.param(front | {"e": e, "f": f}, dict(zip(roles, "ef", strict=True)), id=" ".join(roles))


@pytest.mark.parametrize(("table", "counted"), list(tables()))
def test_the_data_alone_say_what_was_counted(table, counted):
    assert tt.suggest(table)[0] == {"entity": "b", **counted}


def test_rows_of_single_trials_prefer_what_changes_from_row_to_row():
    rng = np.random.default_rng(1)
    rows = {"a": np.repeat(NAMES, 40), "b": np.repeat(rng.integers(0, 2, 30), 40)}
    rows |= {"c": rng.integers(0, 2, 1200), "d": np.repeat(rng.integers(0, 2, 120), 10)}
    assert tt.suggest(rows)[0] == {"entity": "a", "successes": "c"}


@pytest.mark.parametrize(
    ("columns", "se"),
    [
        ({"vi": [0.04, 0.09, 0.01, 0.16]}, "sqrt(vi)"),
        ({"Std Dev": [2.5, 3, 2, 4], "n": [10, 20, 15, 40]}, "`Std Dev` / sqrt(n)"),
        ({"ci_low": [-1.0, -0.5, 0, 0.1], "ci_high": [0.8, 1.1, 1, 1.9]}, "(ci_high - ci_low) / 3.92"),
    ],
)
def test_a_standard_error_is_worked_out_from_what_is_given(columns, se):
    table = {"study": list("ABCD"), "effect": [-0.1, 0.3, 0.5, 1.0]} | columns
    assert tt.suggest(table)[0] == {"entity": "study", "value": "effect", "se": se}
    assert len(tt.regress(table, **tt.suggest(table)[0]).table) == 4


def seasons(years):
    rng = np.random.default_rng(2)
    who, year = np.tile(np.arange(30), years), np.repeat(np.arange(years), 30)
    n, age = rng.integers(50, 600, len(who)), rng.integers(20, 30, 30)
    return pl.DataFrame(
        {"u": np.array(NAMES)[who], "v": 1990 - age[who], "w": 1990 + year % 9, "x": age[who] + year % 9}
        | {"y": rng.binomial(n, 0.3), "z": n}
    )


def test_time_and_age_are_told_from_a_year_of_birth():
    found = tt.suggest(seasons(5), verb="project")[0]
    assert found == {"entity": "u", "time": "w", "age": "x", "successes": "y", "trials": "z"}
    assert tt.suggest(seasons(1), verb="project") == []


@pytest.mark.parametrize("kind", [pl.DataFrame.lazy, pl.DataFrame.to_pandas])
def test_a_large_sorted_table_is_sampled_throughout(kind):
    assert tt.suggest(kind(seasons(2000).sort("u")))[0] == {"entity": "u", "successes": "y", "trials": "z"}


def test_a_name_is_the_label_of_its_id():
    table = seasons(3).with_columns(player_id=pl.col("u").rank("dense") * 37)
    assert Survey(open_source(table)).labels == ["u"]


def test_the_sides_of_a_match_share_their_labels():
    rng = np.random.default_rng(3)
    one, other = np.array([rng.choice(NAMES[:8], 2, replace=False) for _ in range(60)]).T
    days = np.datetime64("2024-01-01") + np.arange(60)
    goals = rng.poisson(1.5, (2, 60))
    table = {"Datum": days, "Gast": one, "Heim": other, "Tore Gast": goals[0], "Tore Heim": goals[1]}
    wanted = {"home": "Heim", "away": "Gast", "scores": ("Tore Heim", "Tore Gast"), "time": "Datum"}
    assert tt.suggest(table, verb="rate") == [wanted]
    assert tt.suggest({"d": days, "p": one, "q": other}, verb="rate") == [{"winner": "p", "loser": "q", "time": "d"}]
    assert tt.suggest(seasons(3), verb="rate") == []


@pytest.mark.parametrize(
    "table", [{"a": ["x", "y", "z"]}, {"a": [None, None]}, {"a": [1]}, {"a": [[1], [2]]}, {"a": []}]
)
def test_a_table_with_nothing_counted_has_no_suggestions(table):
    assert [tt.suggest(table, verb=verb) for verb in ("regress", "project", "rate")] == [[], [], []]


def test_per_game_averages_become_totals():
    table = {"who": list("abcd"), "G": [80, 41, 66, 12], "FG": [7.1, 2.4, 4.9, 0.8], "FGA": [15.2, 5.9, 10.1, 2.3]}
    assert tt.suggest(table)[0] == {"entity": "who", "successes": "FG * G", "trials": "FGA * G"}


@pytest.mark.parametrize("given", [["regress"], ["project"], ["project", "--count", "y", "--exposure", "at bats"]])
def test_the_command_offers_what_to_type(given, tmp_path, capsys):
    seasons(4).rename({"z": "at bats"}).write_csv(path := tmp_path / "it's here.csv")
    with pytest.raises(SystemExit, match="2"):
        main([*given, str(path)])
    words = shlex.split(capsys.readouterr().err.splitlines()[2])
    assert words[:3] == ["truetalent", given[0], str(path)] and "at bats" in words
    assert ("--trials" in words) == (len(given) == 1) and ("--time" in words) == (given[0] == "project")


@pytest.mark.parametrize("first", ["Ana,41,100", "Ana,9,9", 'Ana,41%,"1,100"', "7,41,100"])
def test_a_first_record_is_not_taken_for_headings(first, tmp_path):
    (path := tmp_path / "cells.csv").write_text(f"{first}\nBen,9,15\nCy,130,380\nDi,3,20\n")
    with pytest.raises(tt.Error, match="looks like a record"):
        tt.suggest(path)


@pytest.mark.parametrize("headings", [(2019, 2023), (12, 24, 36), (0, 1, 5, 15)])
def test_years_and_series_may_be_headings(headings):
    assert isinstance(tt.suggest({"who": list("abc")} | {str(one): [3, 9, 4 + one] for one in headings}), list)


def test_losses_are_set_against_their_payroll():
    rng = np.random.default_rng(4)
    payroll = np.repeat(rng.lognormal(16, 1, 30), 3).round() + np.arange(90)
    table = {"class": np.repeat(NAMES, 3), "Payroll": payroll, "Loss": (payroll * rng.gamma(4, 0.005, 90)).round()}
    assert tt.suggest(table)[0] == {"entity": "class", "value": "Loss / Payroll", "weight": "Payroll"}


def test_bases_runs_and_at_bats_are_no_successes():
    rng = np.random.default_rng(5)
    ab = rng.integers(100, 600, 30)
    table = {"Player": NAMES, "PA": ab + rng.binomial(ab, 0.1), "AB": ab}
    found = tt.suggest(table | {"R": rng.poisson(0.14 * ab), "TB": rng.poisson(0.4 * ab)})
    assert {keywords.get("count") for keywords in found} == {"R", "TB"}


def test_the_rows_of_one_career_are_named_by_their_year():
    table = {"Year": [2019, 2020, 2021, 2022], "FG": [178, 192, 95, 249], "FGA": [333, 339, 167, 458]}
    assert tt.suggest(table)[0] == {"entity": "Year", "successes": "FG", "trials": "FGA"}


def test_each_year_of_a_wide_table_keeps_its_own_size():
    rng = np.random.default_rng(0)
    size, table = rng.lognormal(13, 1, len(NAMES)), {"insured": NAMES}
    for year in range(2020, 2025):
        premium = size * rng.uniform(0.9, 1.1, len(NAMES))
        table |= {f"premium {year}": premium, f"losses {year}": premium * rng.gamma(4, 0.15, len(NAMES))}
    proposals = [keywords for keywords in tt.suggest(table) if "/" in keywords.get("value", "")]
    assert len(proposals) == 5
    assert all(keywords["value"].count(keywords["weight"][-4:]) == 2 for keywords in proposals)


def test_slugging_is_no_share_of_at_bats():
    rng = np.random.default_rng(0)
    tries = rng.integers(20, 600, len(NAMES))
    table = {"Name": NAMES, "AB": tries, "SLG": (rng.poisson(0.4 * tries) / tries).round(3)}
    assert tt.suggest(table)[0] == {"entity": "Name", "value": "SLG", "weight": "AB"}
