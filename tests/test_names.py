"""A known name typed in another way is that entity, for every result; a near miss warns with the likely name."""

import warnings
from functools import cache

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt
from truetalent.io.cells.labels import match_labels
from truetalent.io.cells.spelling import likely_names

NAMES = ["Nikola Jokić", "P.J. Tucker", "De'Aaron Fox", "Karl-Anthony Towns", "Martin Ødegaard", "Stephen Curry"]
TYPED = ["nikola jokic", "PJ TUCKER", "De’aaron Fox", "Karl Anthony Towns", "Martin Odegaard", "Stephen Curry."]
COUNTED = {"entity": "who", "successes": "y", "trials": "n"}
MODEL = "y ~ Binomial(n, logistic(m + u[who])); u[who] ~ Normal(0, s)"
VERBS = ["fit", "sample", "regress", "project"]
GAMES = pl.DataFrame({"who": NAMES * 4, "t": np.repeat(range(4), 6), "y": np.arange(24) % 6 * 4 + 10, "n": 50})
GAMES = GAMES.with_columns(side=pl.Series(["East", "West"] * 12))


@cache
def result(verb):
    if verb in ("fit", "sample"):
        return tt.fit(MODEL, GAMES) if verb == "fit" else tt.sample(MODEL, GAMES, draws=200)
    return tt.regress(GAMES, **COUNTED) if verb == "regress" else tt.project(GAMES, time="t", **COUNTED)


def rows(names):
    return pl.DataFrame({"who": names, "t": 4, "y": 20, "n": 50})


@pytest.mark.parametrize("verb", VERBS)
def test_a_name_typed_otherwise_is_that_entity(verb):
    with warnings.catch_warnings(action="error"):
        assert result(verb).odds(rows(TYPED), 19.5).equals(result(verb).odds(rows(NAMES), 19.5))
        assert result(verb).predict(rows(TYPED)).equals(result(verb).predict(rows(NAMES)))
    assert result(verb).unseen(rows(TYPED)) == []


@pytest.mark.parametrize("verb", VERBS)
def test_a_near_miss_warns_and_a_newcomer_does_not(verb):
    fitted = result(verb)
    for ask in (fitted.predict, fitted.scores, fitted.simulate, lambda data: fitted.odds(data, 19.5)):
        with pytest.warns(tt.PredictionWarning, match="'Nikola Jokci' .*'Nikola Jokić'") as caught:
            ask(rows(["Nikola Jokci"]))
        assert [warning.filename for warning in caught] == [__file__]
        with warnings.catch_warnings(action="error"):
            ask(rows(["Nikola Vučević", "Seth Green"]))


@pytest.mark.parametrize("verb", ["regress", "project"])
def test_looking_up_by_name(verb):
    assert [result(verb)[name].name for name in TYPED] == NAMES
    with pytest.raises(tt.Error, match="Did you mean 'Stephen Curry'"):
        result(verb)["Steven Curry"]


def test_an_update_adds_to_the_known_entity():
    updated = result("project").update(rows(TYPED))
    assert updated.table.equals(result("project").update(rows(NAMES)).table)
    assert any("'PJ TUCKER' as 'P.J. Tucker'" in note for note in updated.notes)
    with pytest.warns(tt.PredictionWarning, match="'Stephen Curry'"):
        updated.update(rows(["Steph Curry"]))


def test_a_season_typed_otherwise_goes_on():
    seasons = GAMES.with_columns(s=pl.Series(["Spring"] * 12 + ["Fall"] * 12))
    p = tt.project(seasons, time="t", season="s", **COUNTED)
    typed, known = (p.update(rows(NAMES).with_columns(s=pl.lit(name))) for name in ("fall", "Fall"))
    assert typed.filter_run.panel.levels == known.filter_run.panel.levels and typed.table.equals(known.table)


def test_the_levels_of_a_term_or_a_free_effect_match_too():
    typed = GAMES.with_columns(pl.col("side").str.to_lowercase())
    for fitted in (tt.regress(GAMES, **COUNTED, toward=["side"]), tt.fit("y ~ Poisson(exp(w[side]))", GAMES)):
        assert fitted.predict(typed)[:, -1].to_list() == approx(fitted.predict(GAMES)[:, -1].to_list())


@pytest.mark.parametrize(
    ("given", "known"),
    [("Bos", ["BOS", "bos"]), ("A-", ["A"]), ("A+", ["A"]), ("C#", ["C"]), ("v1.1", ["v11"]), ("1-1", ["1.1", "x"])],
)
def test_what_may_be_another_label_is_not_matched(given, known):
    assert match_labels([given, known[0]], known).tolist() == [-1, 0]


def test_likely_names():
    known = pl.Series([*NAMES, "player 17", "player 170", "BOS", "bos"])
    slips = {"Curry, Stephen": NAMES[5], "N. Jokic": NAMES[0], "Towns": NAMES[3], "plyer 17": "player 17", "Bos": "bos"}
    assert likely_names(pl.Series([*slips, "player 171", "Martin Dubravka", "12", ""]), known) == slips


def test_ids_that_are_all_near_each_other_have_no_near_misses():
    firsts = [one + two for one in "djkmrt" for two in "aeio"]
    ids = [f"{last}{first}01" for last in ("adams", "brown", "green", "jones", "smith") for first in firsts]
    fitted = tt.regress(
        {"id": ids, "y": [i % 40 for i in range(120)], "n": [50] * 120}, entity="id", successes="y", trials="n"
    )
    with warnings.catch_warnings(action="error"):
        assert len(fitted.odds({"id": ["adamsjy01"], "n": [10]}, 4.5)["over"]) == 1


def test_a_new_code_is_no_slip_of_a_known_one():
    known = pl.Series(["pillabr01", "rosalad01", "judgeaa01"])
    assert likely_names(pl.Series(["pillbr01", "rosaad01"]), known) == {}
