"""What every result's predictive distribution must do, since all of them answer through the same code."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from project.leagues import game_logs
from pytest import approx
from regress.leagues import COUNTED, METHODS, league, regress
from scipy import stats

import truetalent as tt

pytestmark = pytest.mark.filterwarnings("ignore::truetalent.PredictionWarning")

MODELS = {
    "binomial": "y ~ Binomial(n, logistic(a + u[who])); u[who] ~ Normal(0, s)",
    "poisson": "y ~ Poisson(n*exp(a + u[who])); u[who] ~ Normal(0, s)",
    "normal": "y ~ Normal(a + u[who], e/sqrt(n)); u[who] ~ Normal(0, s)",
}
KINDS = [(verb, luck) for verb in ("fit", "regress", "project") for luck in COUNTED] + [("sample", "poisson")]
ROWS = pl.DataFrame({"who": [3, 3, 7, 999], "n": [40.0, 12.5, 1, 30]})  # one entity twice, and a newcomer
DRAWS = 20_000


@cache
def result(verb, luck):
    data = league(luck, entities=30).with_columns(year=pl.int_range(pl.len()) % 3)
    if verb == "project":
        return tt.project(data, entity="who", time="year", **COUNTED[luck])
    if verb == "sample":
        return tt.sample(MODELS[luck], data, draws=500)
    return regress(data, luck) if verb == "regress" else tt.fit(MODELS[luck], data)


def drawn(result, rows, **options):
    return result.simulate(rows, DRAWS, **options)[:, -1].to_numpy().reshape(DRAWS, -1)


def chances(result, rows, line):
    return result.odds(rows, line).select("over", "under", "push").to_numpy()


def shares(draws, line):
    return np.transpose([(draws > line).mean(axis=0), (draws < line).mean(axis=0), (draws == line).mean(axis=0)])


@pytest.mark.parametrize(("verb", "luck"), KINDS)
def test_draws_agree_with_odds(verb, luck):
    fitted = result(verb, luck)
    draws = drawn(fitted, ROWS)
    for lines in np.quantile(draws, [0.1, 0.5, 0.9], axis=0, method="lower"):
        assert chances(fitted, ROWS.with_columns(line=lines), "line") == approx(shares(draws, lines), abs=0.015)


@pytest.mark.parametrize(("verb", "luck"), KINDS)
def test_an_entitys_rows_share_its_talent(verb, luck):
    correlation = np.corrcoef(drawn(result(verb, luck), {"who": [3, 3, 7], "n": [10**6] * 3}).T)
    assert correlation[0, 1] > 0.99 and abs(correlation[0, 2]) < 0.3


@pytest.mark.parametrize(("verb", "luck"), KINDS)
def test_a_score_is_the_log_of_the_chance_that_odds_give(verb, luck):
    fitted, rows = result(verb, luck), pl.DataFrame({"who": [3, 999, 7], "n": [40, 30, 9]})
    rows = rows.with_columns(y=pl.Series([0.3, 0.4, None] if luck == "normal" else [11, 8, None]))
    chance = chances(fitted, rows, "y")[:, 2]
    if luck == "normal":
        chance = (chances(fitted, rows, "y - 0.0001") - chances(fitted, rows, "y + 0.0001"))[:, 0] / 0.0002
    assert np.exp(fitted.scores(rows)["score"].to_numpy()) == approx(chance, rel=0.02, nan_ok=True)


@pytest.mark.parametrize("verb", ["fit", "sample"])
def test_a_models_expected_trials_are_poisson_as_a_talents_are(verb):
    fitted = getattr(tt, verb)("y ~ Binomial(n, p)", {"y": [400_000], "n": [10**6]})
    rows, talent = {"n": [6.5, 7, 0]}, tt.Talent(mean=0.4, ballast=10**6)
    exact = np.array([*(talent.odds(n, line=5, expected=True) for n in (6.5, 7)), (0, 1, 0)])
    assert chances(fitted, rows, 5) == approx(exact, abs=1e-3)
    assert shares(drawn(fitted, rows), 5) == approx(exact, abs=0.01)
    assert fitted.predict(rows)[0].select("mean", "outcome_high").row(0) == approx((2.6, 6), abs=0.01)
    assert fitted.odds({"n": [7]}, 5, expected=True).row(0) == approx(exact[1], abs=1e-3)
    assert fitted.odds({"n": [7]}, 5).row(0) == approx(tuple(talent.odds(7, line=5)), abs=1e-3)


def test_a_fraction_of_trials_that_is_called_certain_mixes_its_neighbours():
    fitted, rows = result("fit", "binomial"), {"who": [3] * 5, "n": [6, 6.25, 7, 0, 0.5]}
    six, between, seven, none, half = fitted.odds(rows, 2, expected=False).to_numpy()
    assert between == approx(0.75 * six + 0.25 * seven, abs=1e-4)
    assert none.tolist() == half.tolist() == [0, 1, 0]
    assert drawn(fitted, rows, expected=False).max(axis=0)[3:].tolist() == [0, 1]
    low, high = fitted.predict(rows, expected=False).select("outcome_low", "outcome_high")
    assert (low[1], high[1], high[3]) == (low[0], high[2], 0)


@pytest.mark.parametrize(("verb", "luck"), KINDS)
def test_blank_rows_get_nulls_and_keep_their_places(verb, luck):
    fitted, rows = result(verb, luck), {"who": [None, 3, 3], "n": [5, None, 5]}
    blank = [True, verb in ("fit", "sample") or luck == "normal", False]  # or else its trials are projected
    assert fitted.odds(rows, 1)["over"].is_null().to_list() == blank
    assert fitted.simulate(rows, 2)[:, -1].is_null().to_list() == blank * 2
    assert fitted.odds(pl.DataFrame(rows)[:1], 1)["over"].is_null().all()


@pytest.mark.parametrize("verb", ["regress", "project"])
def test_no_exposure_gives_no_events_and_no_weight_no_value(verb):
    rows = {"who": [3, 3], "n": [0, 2]}
    assert chances(result(verb, "poisson"), rows, 0)[0].tolist() == [0, 0, 1]
    assert not drawn(result(verb, "poisson"), rows)[:, 0].any()
    assert np.isnan(chances(result(verb, "normal"), rows, 0)[0]).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_regressions_odds_are_those_of_each_talent(method):
    fitted = regress(league(), method=method, by="side")
    rows = pl.DataFrame({"who": [5, 2, 5, 8], "side": ["east", "west", "east", "west"], "n": [20.0, 30, 7.5, 9]})
    each = [fitted[side, who].odds(n, line=6, expected=True) for who, side, n in rows.rows()]
    assert chances(fitted, rows, 6) == approx(np.array(each))
    assert shares(drawn(fitted, rows), 6) == approx(np.array(each), abs=0.015)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"toward": ["side"]},
        {"toward": 0.2},
        {"prior": "truth"},
        {"nest": "side", "method": "buhlmann"},
        {"by": "side"},
    ],
    ids=str,
)
def test_a_regressions_newcomer_has_the_prior(options):
    fitted = regress(league(), **options)
    rows = pl.DataFrame({"who": [999, 4], "side": ["east", "west"], "truth": [0.45, 0.3], "n": [1, 1]})
    prior = fitted.predict(rows[:1].with_columns(y=0, n=0))["talent"][0]
    assert fitted.odds(rows, 0.5)["over"].to_list() == approx([prior, fitted.table.filter(who=4)["talent"][0]])
    assert len(fitted.unseen(rows)) == 1 and "999" in fitted.unseen(rows)[0]


@pytest.mark.parametrize("luck", COUNTED)
def test_a_projections_rows_keep_their_own_conditions_and_streaks(luck):
    logs = game_logs(luck, players=15, seasons=1, streaks=0.4)
    fitted = tt.project(logs, entity="player", time="date", adjust=["opponent", "home"], **COUNTED[luck])
    rows = logs.filter(player="p1").tail(4).select("player", "opponent", "home", n=pl.Series([200, 200, 50, 3]))
    draws, expected = drawn(fitted, rows), fitted.predict(rows)["mean"].to_numpy()
    assert (np.abs(draws.mean(axis=0) - expected) < 0.03 * draws.std(axis=0)).all()
    lines = np.quantile(draws, 0.9, axis=0, method="lower")
    assert chances(fitted, rows.with_columns(line=lines), "line") == approx(shares(draws, lines), abs=0.015)


@pytest.mark.parametrize("verb", ["regress", "project"])
def test_made_attempted_cells_give_their_own_trials(verb):
    data = league(entities=30).with_columns(year=pl.int_range(pl.len()) % 3, fg=pl.format("{}-{}", "y", "n"))
    fitted = getattr(tt, verb)(data, entity="who", successes="fg", **({"time": "year"} if verb == "project" else {}))
    expected = chances(result(verb, "binomial"), {"who": [3, 3], "n": [40, None]}, 12)
    assert chances(fitted, {"who": [3, 3], "fg": ["0-40", None]}, 12) == approx(expected, nan_ok=True)


def test_a_talent_simulates_its_next_sample():
    team = tt.Talent(mean=0.5, ballast=74).update(100, 162)
    draws, exact = team.simulate(162, DRAWS), stats.betabinom(162, 137, 99)
    assert (draws.mean(), draws.std()) == approx((exact.mean(), exact.std()), rel=0.02)
    assert team.odds(6.5, line=3, expected=False) == approx(np.mean([team.odds(n, line=3) for n in (6, 7)], axis=0))


def test_simulations_name_their_rows_follow_their_seed_and_survive_saving(tmp_path):
    for verb in ("regress", "project"):
        fitted = result(verb, "binomial")
        table = fitted.simulate(ROWS, 3, seed=1)
        assert table.columns == ["draw", "row", "who", "successes"] and table["who"].to_list() == [3, 3, 7, 999] * 3
        fitted.save(tmp_path / "saved.json")
        assert table.equals(tt.load(tmp_path / "saved.json").simulate(ROWS, 3, seed=1))
        assert not table.equals(fitted.simulate(ROWS, 3, seed=2))


def test_a_line_and_expected_trials_beside_modelled_attempts():
    fitted = tt.fit("n ~ Poisson(m); y ~ Binomial(n, p)", league(entities=10))
    assert fitted.odds({"n": [None, 5]}, "n")["over"].to_list() == [None, 0]
    misses = 5.5 * (1 - fitted.odds({"n": [1]}, 0.5)["over"][0])
    assert fitted.odds({"n": [5.5]}, 2, outcome="n - y")["over"][0] == approx(stats.poisson.sf(2, misses), abs=0.005)
    draws = fitted.simulate({"n": [5.5]})
    assert (draws["y"] <= draws["n"]).all() and draws["n"].var() == approx(5.5, rel=0.2)
    with pytest.raises(tt.DataError, match=r"Row 2: the trials come to 5\.5.*Give whole trials"):
        fitted.odds({"n": [5, 5.5]}, 1, outcome="n - y", expected=False)


def test_lines_share_one_draw_of_their_expected_trials():
    data = {"n": [1000], "a": [300], "b": [350]}
    fitted = tt.fit("a ~ Binomial(n, p); b ~ Binomial(n - a, q)", data)
    assert fitted.odds({"n": [6.5]}, 2)["over"][0] == approx(stats.poisson.sf(2, 6.5 * 0.35), abs=0.005)
    with pytest.raises(tt.Error, match="reads no trials"):
        result("fit", "poisson").odds(ROWS, 1, expected=True)


@pytest.mark.parametrize("outcome", ["home - away + handicap", "handicap - away", "max(home, away) + handicap"])
def test_a_quarter_handicap_in_a_models_outcome_is_two_half_stakes(outcome):
    fitted = tt.fit("home ~ Poisson(a); away ~ Poisson(b)", {"home": [2, 1, 0, 3] * 9, "away": [1, 1, 2, 0] * 9})
    handicaps = np.array([-0.25, -0.75, 0.25, 1.25, -1.75])
    built_in, lower, upper = (
        fitted.odds({"handicap": handicaps + half}, 0, outcome=outcome).to_numpy() for half in (0, -0.25, 0.25)
    )
    assert built_in == approx((lower + upper) / 2, abs=1e-5) and built_in[:, 2].any()
    halves = fitted.odds({"handicap": [0.25]}, 0.25, outcome=outcome).row(0)  # which cancel, and so can push
    assert halves == approx(fitted.odds({"handicap": [0]}, 0, outcome=outcome).row(0), abs=1e-5)


def test_a_hurdle_on_a_negative_binomial_simulates():
    rng = np.random.default_rng(0)
    data = {"y": rng.negative_binomial(2, 0.4, 300) * (rng.random(300) < 0.7)}
    fitted = tt.fit("y ~ Hurdle(p, NegBinomial(mean=m, shape=k))", data)
    assert shares(drawn(fitted, {"y": [None]}), 1) == approx(chances(fitted, {"y": [None]}, 1), abs=0.015)


@pytest.mark.parametrize("verb", ["regress", "project"])
@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda r: r.odds({"who": [3], "n": [-1]}, 2), r"Row 1 \(3\): n is -1"),
        (lambda r: r.odds(ROWS, float("nan")), "line is nan"),
        (lambda r: r.odds(ROWS, 2, outcome="y"), "outcome is only for models"),
        (lambda r: r.simulate(ROWS, 0), "draws is 0"),
        (lambda r: r.simulate(ROWS, 10**8), "more than 100,000,000"),
        (lambda r: r.scores({"who": [3], "y": [5], "n": [2]}), "swapped"),
    ],
)
def test_refusals(verb, attempt, message):
    with pytest.raises(tt.Error, match=message):
        attempt(result(verb, "binomial"))


def test_a_regression_without_entities_cannot_match_new_rows():
    with pytest.raises(tt.Error, match="Fit it with entity="):
        regress(league().drop("who")).odds({"n": [5]}, 2)
