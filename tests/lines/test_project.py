"""`project` with `stats`: accuracy, coherence, updates, explanations and outputs."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import truetalent as tt
from truetalent.cli import main
from truetalent.projection.lines import fitting, ridge, widths

from .leagues import OPTIONS, ROLES, STATS, before, coming, projected, seasons

C = pl.col
ASKED = ["id", "year", "age", "team"]


def error(found, truth):
    return float(((found - truth) ** 2).mean())


def test_one_statistic_informs_another_and_intervals_cover():
    rows = coming().filter(C("id").is_in(before()["id"].implode()))
    together = projected().predict(rows[ASKED])
    alone = tt.project(before(), **ROLES, count="sb", exposure="pa", adjust="team").predict(rows[ASKED])
    assert error(together["sb"], rows["true_sb"]) < 0.7 * error(alone["rate"], rows["true_sb"])
    inside = [rows[f"true_{s}"].is_between(together[f"{s}_low"], together[f"{s}_high"]).mean() for s in STATS]
    assert min(inside) > 0.88 and np.mean(inside) < 0.99


def test_a_rough_first_stage_loses_little(monkeypatch):
    monkeypatch.setattr(fitting, "_AMPLE_CASES", 100)
    rough, rows = tt.project(before(), **OPTIONS), coming()
    found = [p.predict(rows[ASKED]) for p in (rough, projected())]
    assert rough.params["hr"]["half_life"] != projected().params["hr"]["half_life"]
    assert np.mean([np.divide(*(error(x[s], rows[f"true_{s}"]) for x in found)) for s in STATS]) < 1.15


def test_with_little_history_it_is_one_at_a_time():
    few = seasons().filter(C("id") < 60, C("year") < 2004)
    p = tt.project(few, entity="id", time="year", stats={"hr": "hr of pa", "sb": "sb per pa"})
    alone = tt.project(few, entity="id", time="year", successes="hr", trials="pa").table
    assert p.table.select("id", "hr", "hr_low").to_numpy() == approx(alone.select("id", "talent", "low").to_numpy())
    assert "projected alone" in str(p)


def test_figures_and_totals_come_from_the_parts():
    table = projected().current
    assert table["power"].to_numpy() == approx(table["hr"] / table["avg"])
    assert table["power"].is_sorted(descending=True) and (table["power_low"] < table["power"]).all()
    assert table["hr_total"].to_numpy() == approx(table["hr"] * table["playing_time"])
    rows = coming()[:5]
    assert projected().predict(rows)["avg_total"].to_numpy() == approx(projected().predict(rows)["avg"] * rows["ab"])


@pytest.mark.parametrize("trials", [{"pa": 4}, {"pa": 500}, {"pa": 3.5}, {}])
def test_every_simulated_line_is_possible(trials):
    drawn = projected().simulate(coming()[ASKED][:6].with_columns(**trials), 1000)
    pa = drawn.get_column("pa", default=trials.get("pa"))
    assert ((drawn["hr"] <= drawn["avg"]) & (drawn["avg"] <= drawn["ab"]) & (drawn["hr"] + drawn["bb"] <= pa)).all()
    assert (drawn["ab"] + drawn["bb"] <= pa).all()
    assert drawn.select(pl.corr("hr", "avg")).item() > 0.2


def test_draws_and_odds_agree():
    p, rows = projected(), coming()[:2].with_columns(pa=500, ab=450)
    drawn = p.simulate(rows, 5000).group_by("row", maintain_order=True)
    for outcome, value, line in (
        ("hr", C("hr"), 16.5),
        ("h + 2*bb", C("avg") + 2 * C("bb"), 195),
        ("power", C("power"), 0.13),
    ):
        odds = p.odds(rows, line, outcome=outcome)
        assert odds["over"].to_numpy() == approx(drawn.agg(x=(value > line).mean())["x"], abs=0.025)
        assert (odds["over"] + odds["under"] + odds["push"]).to_numpy() == approx(1)
    assert p.price(rows, 16.5, over=-110, under=-110, outcome="hr")["over"].equals(
        p.odds(rows, 16.5, outcome="hr")["over"]
    )
    with pytest.raises(tt.Error, match="avg is a count"):
        p.odds(rows, 0.3, outcome="avg")


def test_whole_shares_add_to_one_and_attempts_feed_their_makes():
    rows = before(2004).with_columns(rest=C("pa") - C("h") - C("bb"))
    stats = {"h": "h of pa", "bb": "bb of pa", "rest": "rest of pa", "long": "hr of h"}
    p = tt.project(rows, entity="id", time="year", stats=stats)
    assert p.table.select(C("h") + C("bb") + C("rest")).to_series().is_between(1 - 1e-6, 1).all()
    drawn = p.simulate({"id": [0, 1], "pa": [1, 300]}, 300)
    assert (drawn["h"] + drawn["bb"] + drawn["rest"]).to_list() == [1, 300] * 300
    assert (drawn["long"] <= drawn["h"]).all()


def test_an_update_gives_what_a_later_history_does_and_leaks_nothing(tmp_path):
    p, rows = projected(), coming()
    updated = p.update(rows)
    assert updated.history[-len(rows) :]["sb"].to_numpy() == approx(p.predict(rows[ASKED])["sb"], rel=1e-4)
    updated.save(tmp_path / "lines.json")
    assert_frame_equal(tt.load(tmp_path / "lines.json").table, updated.table)
    with pytest.raises(tt.DataError, match="already counted"):
        updated.update(rows)


def test_a_blank_statistic_costs_the_others_nothing():
    rows = before(2004).with_columns(pl.when(C("year") > 2002).then("speed"))
    p = tt.project(
        rows, entity="id", time="year", stats={"speed": STATS["speed"], "hr": "hr of pa", "no": "0 * hr of pa"}
    )
    assert p.table["no"].is_between(1e-8, 1e-4).all()
    assert len(p.table) == rows["id"].n_unique() and p.table["speed"].is_between(23, 31).all()
    assert "blank for speed" in " ".join(p.notes)


@pytest.mark.parametrize("method", ["decay", "drift", "marcel"])
def test_one_statistic_is_explained_from_its_record_to_its_estimate(method):
    rows = before(2004).filter(C("id") < 150)
    p = tt.project(rows, **ROLES, successes="hr", trials="pa", method=method)
    key = rows.filter(year=2003)["id"][0]
    steps, own = p.explain(key), rows.filter(id=key)
    assert steps["talent"][[0, -1]].to_list() == approx([own["hr"].sum() / own["pa"].sum(), p[key].mean])
    assert "age" in steps["step"]
    assert "league" not in steps["step"]  # since nothing says that an id is a player's


def test_a_line_is_explained():
    p = projected()
    row = p.current.row(0, named=True)
    steps = p.explain(row["name"])
    assert {"record", "ballast", "team", "age", "other statistics"} <= set(steps["step"])
    assert steps.drop("step").row(-1) == approx([row[name] for name in (*STATS, "power")])
    fastest = p.current.sort("speed")["id"][-1]
    assert p.explain(fastest, "sb").filter(step="from speed")["change"].item() > 0


@pytest.mark.parametrize(
    "options, message",
    [
        ({"successes": "hr"}, "says what was counted"),
        ({"stats": {"hr": "hrs of pa"}}, "hr: .*hrs"),
        ({"stats": {"hr": "pa of hr"}}, "swapped"),
        ({"stats": {"year": "hr of pa"}}, "two columns called year"),
        ({"prior": "true_hr"}, "dict by statistic"),
        ({"toward": 0.3}, "every statistic"),
        ({"method": "marcel"}, "fixed recipe"),
        ({"stats": None, "successes": "hr", "derived": {"a": "hr"}}, "derived"),
        ({"where": "year == 2001"}, "one time"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(tt.Error, match=message):
        tt.project(before(), **ROLES | {"stats": STATS} | options)


def test_the_command_projects_reports_and_backtests(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before(2004).filter(C("id") < 200).write_csv("lines.csv")
    common = ["lines.csv", "--entity", "id", "--time", "year", "--stat", "avg = h of ab", "--stat", "hr of pa"]
    outputs = ["--out", "p.xlsx", "--report", "p.html", "--save", "p.json"]
    for words in (
        ["project", *common, "--derived", "power = hr / avg", *outputs],
        ["predict", "p.json", "lines.csv", "--where", "id < 3"],
        ["show", "p.json", "--explain", "2"],
        ["backtest", *common, "--since", "2003"],
    ):
        with pytest.raises(SystemExit) as ended:
            main(words)
        assert not ended.value.code
    printed, page = capsys.readouterr().out, (tmp_path / "p.html").read_text("utf-8")
    assert all(words in printed for words in ("ranked by power", "Predictions for", "ballast", "marcel"))
    assert "is left out" not in page and "avg=h of ab" in page


def test_in_game_logs_a_move_in_form_is_not_taken_for_shared_luck():
    rng, (who, day) = np.random.default_rng(0), np.divmod(np.arange(3600), 60)
    form = np.exp(rng.normal(0, 0.3, (60, 6)))[who, day // 10]
    twos, threes, assists = rng.poisson(np.outer([5, 2, 4], form))
    games = {"id": who, "day": day, "twos": twos, "shots": twos + threes, "assists": assists, "minutes": 30 + 0 * who}
    p = tt.project(games, entity="id", time="day", stats={s: f"{s} per minutes" for s in ("twos", "shots", "assists")})
    assert p.correlations["luck"].to_list() == approx([np.sqrt(5 / 7), 0, 0], abs=0.07)


def test_wild_small_samples_do_not_reverse_a_correlation_of_talent():
    rng = np.random.default_rng(0)
    luck = 1 / rng.uniform(0.01, 0.5, 8000)
    talents, lucks = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], (2, 8000)).transpose(0, 2, 1)
    misses = talents + lucks * np.sqrt(luck * np.where(luck > 15, 2.0, 0.7))
    both = [widths.Misses(miss, luck, np.ones(8000)) for miss in misses]
    of_talent, of_luck = widths.correlations(both, np.ones(8000), np.zeros((2, 0)))
    assert (of_talent[0, 1], of_luck[0, 1]) == approx((0.6, 0.6), abs=0.15)


def test_a_correction_that_passes_on_few_cases_is_mostly_held_back(monkeypatch):
    def moves():
        p = tt.project(seasons().filter(C("id") < 100), entity="id", time="year", stats=STATS)
        return np.abs(p.run.corrections["sb"].coefficients).sum()

    held_back = moves()
    monkeypatch.setattr(ridge, "_HALF_TRUSTED", 0)
    assert 0 < held_back < 0.5 * moves()


def test_with_no_trials_given_minutes_do_not_follow_attempts():
    rng, (who, day) = np.random.default_rng(0), np.divmod(np.arange(900), 30)
    minutes, tried = rng.integers(32, 37, 900), rng.poisson(3, 900)
    games = {"id": who, "day": day, "minutes": minutes, "tried": tried, "made": rng.binomial(tried, 0.4)}
    games["points"] = rng.poisson(minutes * rng.uniform(0.9, 1.1, 30)[who])
    p = tt.project(games, entity="id", time="day", stats={"fg": "made of tried", "pts": "points per minutes"})
    assert p.odds({"id": [0]}, 22.5, outcome="pts")["over"].item() > 0.9
    drawn = p.simulate({"id": [0]}, 500)
    assert drawn["minutes"].std() < 4 and drawn["tried"].std() == approx(3**0.5, rel=0.25)


@cache
def shooting(verb, attempts):
    rng, (who, day) = np.random.default_rng(0), np.divmod(np.arange(600), 20)
    minutes = rng.integers(5, 37, 600)
    twos, threes = rng.poisson(np.outer([0.15, 0.2], minutes))
    two, three = rng.binomial([twos, threes], [[0.5], [0.35]])
    games = {"id": who, "day": day, "minutes": minutes, "fga": twos + threes, "fg3a": threes, "fg": two + three}
    games |= {"fg3": three, "pts": 2 * two + 3 * three}
    stats = {"pts": "pts per minutes", "fg3": "fg3 of fg3a", "fg": "fg of fga"}
    stats |= {name: f"{name} per minutes" for name in attempts}
    return getattr(tt, verb)(games, entity="id", stats=stats, **({"time": "day"} if verb == "project" else {}))


@pytest.mark.parametrize("given", [{}, {"minutes": 12}, {"minutes": 30, "fg3a": 6}, {"fga": 8.5, "fg3a": 5.5}], ids=str)
@pytest.mark.parametrize(("verb", "attempts"), [("project", ()), ("regress", ("fg3a",)), ("regress", ("fga", "fg3a"))])
def test_a_count_that_was_always_part_of_another_stays_so(verb, attempts, given):
    drawn = shooting(verb, attempts).simulate(pl.DataFrame({"id": [0, 1]}).with_columns(**given), 1500)
    fga, fg3a, fg, fg3, pts = (drawn.get_column(x, default=given.get(x)) for x in ("fga", "fg3a", "fg", "fg3", "pts"))
    assert ((fg3a <= fga) & (fg3 <= fg) & (fg3a - fg3 <= fga - fg) & (fg3 <= fg3a) & (fg <= pts)).all()
    assert [(fg3 - 0.35 * fg3a).mean(), (fg - 0.41 * fga).mean()] == approx([0, 0], abs=0.25)


def test_a_game_drawn_from_season_totals_keeps_its_threes_among_its_shots():
    rng = np.random.default_rng(0)
    twos, threes = rng.integers(200, 500, (2, 40))
    two, three = rng.binomial([twos, threes], [[0.5], [0.35]])
    totals = {"id": range(40), "fga": twos + threes, "fg3a": threes, "fg": two + three, "fg3": three}
    lines = tt.regress(totals, entity="id", stats={"fg": "fg of fga", "fg3": "fg3 of fg3a"})
    drawn = lines.simulate({"id": [0], "fga": [6.5], "fg3a": [4.5]})
    assert drawn.select((C("fg") - C("fg3")).is_between(0, C("fga") - C("fg3a")).all()).item()


def test_parts_fit_in_their_whole_together_until_a_row_shows_otherwise():
    rng, (who, day) = np.random.default_rng(0), np.divmod(np.arange(600), 20)
    one, two, four, _ = rng.multinomial(4, [0.05, 0.2, 0.15, 0.6], 600).T
    games = pl.DataFrame({"id": who, "day": day, "ab": 4, "h": one + two + four, "two": two, "hr": four})
    p = tt.project(games, entity="id", time="day", stats={name: f"{name} of ab" for name in ("h", "two", "hr")})
    later = p.update(games[:1].with_columns(day=20, h=1, two=1, hr=1))
    drawn, freer = (x.simulate({"id": [0], "ab": [4]}, 2000) for x in (p, later))
    assert (drawn["two"] + drawn["hr"] <= drawn["h"]).all() and (freer["two"] + freer["hr"] > freer["h"]).any()


def test_regressed_lines_sum_over_expected_trials_and_split_a_quarter_handicap():
    lines, rows = shooting("regress", ("fg3a",)), {"id": [0], "fga": [6.5]}
    expected, certain = (lines.odds(rows, 6.5, outcome="fg", expected=x)["over"][0] for x in (None, False))
    assert expected > 5 * certain
    rows = {"id": [0], "minutes": [20]}
    assert lines.odds(rows, 0, outcome="fg + fg3 - 4.25").equals(lines.odds(rows, 4.25, outcome="fg + fg3"))


def test_plate_appearances_that_follow_at_bats_are_never_fewer():
    assert projected().simulate(coming()[ASKED][:6].with_columns(ab=4), 200)["pa"].min() >= 4
