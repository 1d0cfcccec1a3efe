"""Projections that once made no sense: of the long gone, from tiny samples, and after a change in who plays."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

import truetalent as tt
from project.leagues import COUNTED, LINES, played, season_lines

RATES = COUNTED["binomial"]
PLAIN = {"entity": "e", "time": "t"}
FITTED = ["decay", "drift"]
HISTORY = season_lines(players=40, years=30, ageing=0.002, cut=True)


@pytest.mark.parametrize("method", [*FITTED, "marcel"])
@pytest.mark.parametrize("age", ["age", None])
def test_the_long_gone_are_neither_best_nor_worst(method, age):
    star = HISTORY.filter(player=0).with_columns(y=(0.7 * pl.col("n")).cast(pl.Int64))
    p = tt.project(pl.concat([star, HISTORY.filter(pl.col("player") > 0)]), **LINES, **RATES, age=age, method=method)
    gone, now = p.table.filter(pl.col("last_seen") < 2018), p.current
    assert now["talent"].min() < gone["talent"].min() <= gone["talent"].max() < now["talent"].quantile(0.9)
    assert (gone["high"] - gone["low"]).min() > (now["high"] - now["low"]).median()


def test_what_is_shown_leads_with_those_who_play_now(tmp_path):
    star = pl.DataFrame({"player": -7, "year": [2027, 2028], "y": 450, "n": 500})
    p = tt.project(pl.concat([HISTORY, star], how="diagonal_relaxed"), **LINES, **RATES)
    assert p.table["player"][0] == -7
    assert str(p).startswith("40 players") and "\n-7" not in str(p) and "last seen before 2030" in str(p)
    p.to_excel(tmp_path / "p.xlsx")
    assert pl.read_excel(tmp_path / "p.xlsx")["player"].head(41).to_list() == [*p.current["player"], -7]


@pytest.mark.parametrize("method", FITTED)
def test_no_age_or_term_is_carried_beyond_its_range(method):
    lines = HISTORY.with_columns(height=70 + pl.col("player") % 9)
    typo = lines.tail(1).with_columns(player=-1, age=270, height=720, y=0, n=1)
    p = tt.project(
        pl.concat([lines, typo], how="vertical_relaxed"), **LINES, **RATES, age="age", toward="height", method=method
    )
    assert p.params["age_high"] < 40 and p.params["toward_height_high"] == 78
    for column, values in (("age", [45, 90]), ("height", [78, 500])):
        assert p.predict({"player": [p.current["player"][0]] * 2, column: values})["talent"].n_unique() == 1
    workhorse = p.update({"player": [-2], "year": [2031], "age": [25], "height": [74], "y": [350_000], "n": [1e6]})
    assert workhorse[-2].mean == pytest.approx(0.35, abs=0.06)


def test_a_peak_is_stated_only_with_its_interval(tmp_path):
    p = tt.project(season_lines(players=200, ageing=0.004), **LINES, **RATES, age="age")
    low, high = p.peak_age_interval
    assert 24 < low < 27 < high < 30
    assert f"(95%: {low:.1f} to {high:.1f})" in str(p)
    p.save(tmp_path / "p.json")
    assert tt.load(tmp_path / "p.json").peak_age_interval == (low, high)
    flat = tt.project(season_lines(players=20, years=4), **LINES, **RATES, age="age")
    assert "do not show a peak age" in str(flat)
    flat.save(tmp_path / "flat.json")
    assert tt.load(tmp_path / "flat.json").peak_age_interval == flat.peak_age_interval


def test_a_rising_league_does_not_pass_for_a_late_peak():
    lines = season_lines("normal", players=400, years=5, ageing=0.004)
    rising = lines.with_columns(y=pl.col("y") + 0.5 * (pl.col("year") - 2001))
    calm, moved = (tt.project(rows, **LINES, **COUNTED["normal"], age="age") for rows in (lines, rising))
    assert moved.peak_age == pytest.approx(calm.peak_age, abs=1)


def with_ratio():
    rng = np.random.default_rng(0)
    e, t = np.divmod(np.arange(1000), 5)
    power, pa = rng.normal(0, 0.5, 200)[e], rng.integers(0, 400, 1000)
    hr, rbi = rng.binomial(pa, expit(power - 3.5)), rng.poisson(pa * np.exp(0.5 * power - 2.2))
    rows = pl.DataFrame({"e": e, "t": t, "pa": pa, "hr": hr, "rbi": rbi, "ab": pa * (rng.random(1000) < 0.97)})
    return pl.concat([rows, pl.DataFrame([(-1, 4, 1, 1, 1, 1), (-2, 4, 0, 0, 3, 0)], rows.schema, orient="row")])


@pytest.mark.parametrize("method", FITTED)
@pytest.mark.parametrize("term", ["hr/pa", "100*hr / ab", "sqrt(hr/pa)", "rate"])
def test_a_ratio_counts_by_its_own_sample_and_may_have_none(term, method):
    rows = with_ratio().with_columns(rate=(pl.col("hr") / pl.col("pa")).fill_nan(0))
    p = tt.project(rows, **PLAIN, count="rbi", exposure="pa", toward=term, method=method)
    assert p[-1].mean < p.current["talent"].quantile(0.9)
    assert p.history["talent"].null_count() == 0
    assert "rbi is above 0 but pa is 0" in " ".join(p.notes)
    assert np.isfinite(p.update(rows.tail(2).with_columns(t=5))[-2].mean)


def test_the_text_of_a_ratio_fits():
    rows = with_ratio().head(1001)
    p = tt.project(rows, **PLAIN, count="rbi", exposure="pa", toward="hr/ab")
    assert tt.fit(p.model, rows).params["toward_hr_ab"] == pytest.approx(p.params["toward_hr_ab"], rel=0.1)


@pytest.mark.parametrize("method", FITTED)
@pytest.mark.parametrize(("luck", "shift"), [("binomial", "traffic"), ("poisson", "leave"), ("normal", "enter")])
def test_a_change_in_who_plays_changes_nobodys_talent(luck, shift, method):
    rng = np.random.default_rng(0)
    t, e = np.divmod(np.arange(960), 80)
    good, late = e < 25, t >= 8
    n = {"traffic": np.where((e < 3) & late, 50_000, 100), "leave": 100 * ~(good & late), "enter": 100 * (late | ~good)}
    truth, y = played(rng, luck, rng.normal(0, 0.2, 80)[e] + good, np.maximum(n[shift], 1))
    rows = pl.DataFrame({"e": e, "t": t, "y": y, "n": n[shift]}).filter(pl.col("n") > 0)
    miss = tt.project(rows, **PLAIN, **COUNTED[luck], method=method).table.sort("e")["talent"] - truth[:80]
    assert abs(miss[25:].mean()) < 0.05 * (truth[:25].mean() - truth[25:80].mean())


@pytest.mark.parametrize("method", FITTED)
def test_the_best_get_credit_for_taking_the_hardest_chances(method):
    rng = np.random.default_rng(0)
    e, skill = rng.integers(0, 80, 6000), rng.normal(0, 0.3, 80)
    zone = np.digitize(rng.normal(0, 1, 80)[e] - 4 * skill[e] + rng.normal(0, 1, 6000), [-1.5, 0, 1.5])
    x = zone + rng.normal(0, 0.5, 6000)
    ease = np.array([-0.9, -0.2, 0, 1.1])[zone] - 0.2 * x
    rows = {"e": e, "t": rng.integers(0, 30, 6000), "zone": [f"z{z}" for z in zone], "x": x, "n": np.full(6000, 10)}
    rows["y"] = rng.binomial(10, expit(skill[e] + ease))
    p = tt.project(rows, **PLAIN, **RATES, adjust=["zone", "x"], method=method)
    assert p.params["adjust_x"] == pytest.approx(-0.2, abs=0.04)
    assert np.std(logit(p.table.sort("e")["talent"]).to_numpy() - skill) < 0.1  # luck alone leaves 0.075


START = dt.datetime(2022, 1, 1)
WEEKS = pl.DataFrame({"e": np.arange(200) % 10, "t": [START + dt.timedelta(7 * (i // 10)) for i in range(200)]})
WEEKS = WEEKS.with_columns(y=np.random.default_rng(0).binomial(30, 0.4, 200), n=30)


@pytest.mark.parametrize("year", [1899, 2002, 2032, 2202])
def test_a_date_far_from_the_rest_is_refused_by_row(year):
    stray = WEEKS.head(1).with_columns(t=START.replace(year=year))
    with pytest.raises(tt.DataError, match=rf"Row 201 .*{year}-01-01, is far from the rest"):
        tt.project(pl.concat([WEEKS, stray]), **PLAIN, **RATES)
    with pytest.raises(tt.DataError, match=rf"Row 1 .*{year}"):
        tt.project(WEEKS, **PLAIN, **RATES).update(stray)


@pytest.mark.parametrize(("first", "stray"), [(2001, 201), (2001, 20012), (2001, 2030), (1, 100)])
def test_so_is_a_number(first, stray):
    rows = WEEKS.with_columns(t=first + pl.int_range(200) // 20, e=pl.int_range(200) % 20)
    with pytest.raises(tt.DataError, match=f"Row 201 .*{stray}, is far"):
        tt.project(pl.concat([rows, rows.head(1).with_columns(t=stray)], how="vertical_relaxed"), **PLAIN, **RATES)


def test_real_breaks_are_not():
    p, later = tt.project(WEEKS, **PLAIN, **RATES), WEEKS.with_columns(pl.col("t").dt.offset_by("7y"))
    assert p.update(WEEKS.head(1).with_columns(pl.col("t").dt.offset_by("2y"))).at.year == 2024
    assert p.update(later).at.year == p.update(later.head(1), at="2029-01-02").at.year == 2029
    numbered = WEEKS.with_columns(t=2021_001 + pl.int_range(200) // 10)
    assert tt.project(numbered, **PLAIN, **RATES).update(numbered.head(10).with_columns(t=2022_001)).at == 2022_002


def test_the_same_games_with_a_clock_time_count_once():
    evening = WEEKS.with_columns(pl.col("t") + dt.timedelta(hours=19))
    for old, new in ((WEEKS, evening), (evening, WEEKS)):
        p = tt.project(old, **PLAIN, **RATES)
        with pytest.raises(tt.DataError, match=r"Row 1 .*already counted"):
            p.update(new.tail(10))
        assert p.update(new.tail(10), replace=True).table["trials"].sum() == 6000
    with pytest.raises(tt.DataError, match=r"Row 201 .*with and without a clock time"):
        tt.project(pl.concat([WEEKS, evening.tail(10)]), **PLAIN, **RATES)


def test_midnight_may_be_a_clock_time():
    hourly = WEEKS.with_columns(t=START + pl.duration(hours=12 * (pl.int_range(200) // 10)))
    p = tt.project(hourly.head(190), **PLAIN, **RATES).update(hourly.tail(10))
    assert p.update(hourly.head(10), replace=True).table["trials"].sum() == 6000


def page_views(days, pages=80):
    """Pages of very unequal traffic, which swings by the day and falls at the weekend for all at once."""
    rng = np.random.default_rng(1)
    page, day = np.divmod(np.arange(pages * days), days)
    weekend = day % 7 > 4
    truth = np.exp(rng.normal(3, 1.5, pages)[page] - 0.3 * weekend)
    views = rng.poisson(truth * rng.gamma(10, 0.1, len(page)))
    rows = pl.DataFrame({"e": page, "t": day, "weekend": weekend * 1, "truth": truth, "y": views, "n": 1})
    return rows.with_columns(t=pl.date(2024, 1, 1) + pl.duration(days="t"), kind=pl.format("k{}", "weekend"))


@pytest.mark.parametrize("term", ["weekend", "kind"])
def test_busy_pages_are_covered_and_a_condition_of_the_whole_day_is_not_the_league(term):
    rows = page_views(150)
    p = tt.project(rows, **PLAIN, count="y", exposure="n", adjust=term, at="2024-05-16")
    coming = rows.filter(pl.col("t") >= p.at)
    found = coming.hstack(p.predict(coming).drop("e"))
    busy = found.filter(pl.col("truth") > 100)
    assert busy["y"].is_between(busy["outcome_low"], busy["outcome_high"]).mean() > 0.92
    assert busy["truth"].is_between(busy["low"], busy["high"]).mean() > 0.85
    week, weekend = found.group_by("weekend").agg(pl.col("rate").mean()).sort("weekend")["rate"]
    assert np.log(weekend / week) == pytest.approx(-0.3, abs=0.025)


def test_marcel_takes_games_that_swing():
    rows = page_views(60, 20).with_columns(season=pl.col("t").dt.month())
    assert tt.project(rows, **PLAIN, count="y", exposure="n", season="season", method="marcel").params["swing"] > 0


@pytest.mark.parametrize("walks", [False, True])
def test_rows_far_apart_tell_a_swing_from_a_move_in_talent(walks):
    rng = np.random.default_rng(0)
    steps = rng.normal(0, 0.3, (200, 6))
    y = rng.binomial(200, expit(rng.normal(0, 0.5, (200, 1)) + (steps.cumsum(axis=1) if walks else steps)))
    e, t = np.indices(y.shape)
    p = tt.project({"e": e.ravel(), "t": t.ravel(), "y": y.ravel(), "n": np.full(y.size, 200)}, **PLAIN, **RATES)
    assert p.params["noise"] == pytest.approx(1 if walks else 5.1, abs=1)


def test_ids_written_as_numbers_have_the_effects_of_labels():
    rng = np.random.default_rng(0)
    e, t = np.divmod(np.arange(1000), 5)
    opponent, n = rng.integers(10, size=1000), np.rint(2000 * np.exp(rng.normal(0, 1, 200)))[e].astype(int)
    score = rng.normal(-3, 0.2, 200)[e] + rng.normal(0, 0.1, 10)[opponent]
    rows = pl.DataFrame({"e": e, "t": t, "o": opponent, "y": rng.binomial(n, expit(score)), "n": n})
    named = rows.with_columns(o=pl.format("team {}", "o"))
    numbers, labels = (tt.project(x, **PLAIN, **RATES, adjust="o").conditions["effect"] for x in (rows, named))
    assert (numbers - labels).std() < 0.1 * labels.std()


def test_a_backtest_refuses_a_far_time():
    rows = pl.concat([HISTORY, HISTORY.head(1).with_columns(pl.col("year") + 200)])
    with pytest.raises(tt.DataError, match=rf"Row {len(rows)} .*far from the rest"):
        tt.backtest(rows, **LINES, **RATES)


def test_a_season_written_another_way_is_the_same_season():
    rows = page_views(30, 10).with_columns(season=pl.lit("2023-24"))
    old, new = rows.filter(pl.col("t") < dt.date(2024, 1, 25)), rows.filter(pl.col("t") >= dt.date(2024, 1, 25))
    old = pl.concat([old.with_columns(pl.col("t").dt.offset_by("-1y"), season=pl.lit("2022-23")), old])
    p = tt.project(old, **PLAIN, count="y", exposure="n", season="season")
    for label in ("2023/2024", "23/24", 20232024):
        typed = new.with_columns(season=pl.lit(label))
        assert p.update(typed).table.equals(p.update(new).table) and p.predict(typed).equals(p.predict(new))
    with pytest.raises(tt.DataError, match="2024 is written unlike"):
        p.update(new.with_columns(season=2024))


def test_drift_counts_what_playing_time_brings_as_part_of_ageing():
    rng = np.random.default_rng(0)
    e, nth = np.divmod(np.arange(4000), 10)
    age = 21 + e % 4 + nth
    form = -0.006 * (age - 28) ** 2
    n = np.rint(500 * np.exp(4 * form + rng.normal(0, 0.1, 4000))).astype(int)
    y = rng.binomial(n, expit(rng.normal(-2, 0.3, 400)[e] + form))
    rows = {"e": e, "t": 1990 + e % 25 + nth, "age": age, "y": y, "n": n}
    assert tt.project(rows, **PLAIN, **RATES, age="age", method="drift").peak_age == pytest.approx(28, abs=1)


def test_a_season_pasted_in_twice_is_refused_but_equal_trials_are_not():
    with pytest.raises(tt.DataError, match=rf"Row {len(HISTORY) + 1} .*every row for 2030 is there twice"):
        tt.project(pl.concat([HISTORY, HISTORY.filter(year=2030)]), **LINES, **RATES)
    shots = HISTORY.tail(120).with_columns(y=pl.col("y") % 2, n=1)
    assert tt.project(pl.concat([shots, shots]), **LINES, **RATES).table["trials"].sum() == 240


def test_a_new_season_adds_doubt_until_its_games_add_up():
    rng = np.random.default_rng(0)
    e, season, game = np.indices((60, 6, 30))
    truth = rng.normal(0, 1, (60, 1, 1)) + rng.normal(0, 0.7, (60, 6, 1)) + 0 * game
    columns = {"e": e, "season": season, "t": 365 * season + 5 * game, "truth": truth, "y": rng.normal(truth, 2)}
    rows = pl.DataFrame({name: x.ravel() for name, x in columns.items()})
    history = tt.project(rows, **PLAIN, season="season", value="y").history.with_columns(rows["truth"])
    for day in (0, 140):
        then = history.filter(pl.col("t") % 365 == day, pl.col("t") > 365)
        assert 0.91 < then["truth"].is_between(then["low"], then["high"]).mean() < 0.99


def test_simulated_entities_share_the_error_in_the_leagues_level():
    rng = np.random.default_rng(0)
    e, t = np.divmod(np.arange(3000), 30)
    y = rng.binomial(100, expit(rng.normal(0, 0.3, 100)[e] + rng.normal(0, 0.1, 30)[t]))
    p = tt.project({"e": e, "t": t, "y": y, "n": np.full(3000, 100)}, **PLAIN, **RATES)
    draws = p.simulate({"e": np.arange(100), "n": np.full(100, 100)}, draws=400)["successes"].to_numpy()
    assert draws.reshape(400, 100).sum(axis=1).std() > 2 * np.sqrt(100 * 100 * 0.25)


def test_talent_that_never_moves_is_projected_about_as_well_as_it_is_regressed():
    ratios, (e, t) = [], np.divmod(np.arange(25 * 8), 8)
    for rng in map(np.random.default_rng, range(5)):
        truth, n = expit(rng.normal(-2, 0.25, 25)), rng.integers(400, 1200, len(e))
        rows = {"e": e, "t": 2000 + t, "y": rng.binomial(n, truth[e]), "n": n}
        both = tt.project(rows, **PLAIN, **RATES), tt.regress(rows, entity="e", **RATES)
        ratios.append(np.divide(*(np.linalg.norm(one.table.sort("e")["talent"] - truth) for one in both)))
    assert np.median(ratios) < 1.05  # now and then, luck looks like drift
