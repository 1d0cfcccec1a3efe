"""Team ratings and seasons."""

import numpy as np
import polars as pl
from harness import Contest, Timed, job
from scipy.special import expit, ndtr

import truetalent as tt

C = pl.col
ROLES = {"home": "home", "away": "away", "time": "date", "season": "season", "scores": ("home_goals", "away_goals")}
FIRST, LAST_FITTED = 1996, 2009
DECAY = 0.0018  # a day, in the weights of Dixon and Coles's likelihood
WINDOW = 5 * 365  # days, past which those weights are under 4%


def england(folder, last):
    matches = pl.read_parquet(folder / "soccer_england.parquet").filter(C("season").is_between(FIRST, last))
    return matches.with_columns(C("date").cast(pl.Date)).sort("date", maintain_order=True)


def ranked_probability_score(matches):
    margin = C("home_goals") - C("away_goals")
    return matches.select(((C("home_win") - (margin > 0)) ** 2 + (C("away_win") - (margin < 0)) ** 2).mean() / 2).item()


@job({"small": "to 2010", "usual": "to 2024"}, target=10, raced=("small", "usual"))
def walk_forward(span, folder, scratch):
    """Forecast 15 Premier League seasons match by match, fitting included"""
    if folder is None:
        return None
    matches = england(folder, int(span.split()[-1]))

    def ours():
        params = tt.rate(matches.filter(C("season") <= LAST_FITTED), **ROLES).params
        return matches.hstack(tt.rate(matches, **ROLES, params=params).history.select("home_win", "away_win"))

    def weekly():
        from penaltyblog.models import DixonColesGoalModel

        found, scored = [], matches.filter(C("season") > LAST_FITTED)
        for (monday,), week in scored.group_by(C("date").dt.truncate("1w"), maintain_order=True):
            past = matches.with_columns(age=(monday - C("date")).dt.total_days()).filter(C("age").is_between(1, WINDOW))
            columns = [past[name].to_numpy().copy() for name in ("home_goals", "away_goals", "home", "away")]
            model = DixonColesGoalModel(*columns, weights=np.exp(-DECAY * past["age"].to_numpy()))
            model.fit()
            known = set(past["home"]) | set(past["away"])
            for row in week.filter(C("home").is_in(known), C("away").is_in(known)).iter_rows(named=True):
                chances = model.predict(row["home"], row["away"])
                found.append(row | {"home_win": chances.home_win, "away_win": chances.away_win})
        return Timed(pl.DataFrame(found), warmed=True)

    def agree(mine, theirs):
        """Ours is no worse, on the matches that both can forecast."""
        mine = mine.join(theirs, on=["date", "home"], how="semi")
        return ranked_probability_score(mine) <= ranked_probability_score(theirs)

    return Contest(ours, {"penaltyblog's Dixon-Coles, weekly": weekly}, agree)


def pool(players, days=1_000, drift=0.02):
    """Fifty matches for each player. Skill wanders, and a win is logistic in its gap."""
    rng = np.random.default_rng(17)
    skill = rng.normal(size=players) + np.cumsum(rng.normal(0, drift, (days, players)), axis=0)
    day, one = np.sort(rng.integers(days, size=50 * players)), rng.integers(players, size=50 * players)
    other = (one + rng.integers(1, players, len(one))) % players
    gap = skill[day, one] - skill[day, other]
    won = rng.logistic(gap) > 0
    matches = pl.DataFrame({"day": day, "winner": np.where(won, one, other), "loser": np.where(won, other, one)})
    return matches, expit(np.where(won, gap, -gap))


@job({"small": 200, "usual": 2_000, "ten times": 20_000})
def winners(players, folder, scratch):
    """100,000 matches among 2,000 players, scored on the last twentieth from the rest"""
    matches, truth = pool(players)
    past, coming = matches.filter(C("day") < 950), matches.filter(C("day") >= 950)
    past.write_parquet(scratch / "matches.parquet")

    def log_loss(chance):
        """Expected under the true chances, which leaves out the luck of these few results."""
        true = truth[len(past) :]
        return float(-np.mean(true * np.log(chance) + (1 - true) * np.log1p(-chance)))

    def ours():
        ratings = tt.rate(past, winner="winner", loser="loser", time="day")
        return log_loss(ratings.predict(coming)["home_win"].to_numpy())

    def through_time():
        """It is told the true spread and drift, on its own probit scale. Ours has to fit them."""
        import trueskillthroughtime as ttt

        scale = np.sqrt(2) / 1.7
        teams = [[[winner], [loser]] for _, winner, loser in past.iter_rows()]
        history = ttt.History(teams, times=past["day"].to_list(), sigma=scale, gamma=0.02 * scale)
        history.convergence(epsilon=0.01, iterations=10, verbose=False)
        last = {player: curve[-1] for player, curve in history.learning_curves().items()}
        gaps = []
        for day, *sides in coming.iter_rows():
            beliefs = [last[side] for side in sides]
            variance = 2 + sum(skill.sigma**2 + (day - then) * (0.02 * scale) ** 2 for then, skill in beliefs)
            gaps.append((beliefs[0][1].mu - beliefs[1][1].mu) / np.sqrt(variance))
        return Timed(log_loss(ndtr(gaps)), warmed=True)

    command = ["rate", scratch / "matches.parquet", "--winner=winner", "--loser=loser", "--time=day"]
    peers = {"TrueSkill Through Time": through_time}
    return Contest(ours, peers, lambda mine, theirs: mine <= theirs, command)


@job({"small": 1_000, "usual": 10_000, "ten times": 100_000}, target=1 / 1.5)
def seasons(draws, folder, scratch):
    """10,000 whole Premier League seasons, against one fit of the ratings"""
    if folder is None:
        return None
    matches = england(folder, LAST_FITTED + 1)
    past, fixtures = matches.filter(C("season") <= LAST_FITTED), matches.filter(C("season") > LAST_FITTED)
    ratings = tt.rate(past, **ROLES)
    return Contest(
        lambda: ratings.season(fixtures, draws=draws).table, {"one fit": lambda: tt.rate(past, **ROLES).table}
    )
