"""Using a fit: predictions, odds, profile intervals, comparison, saving and loading."""

import warnings

import numpy as np
import polars as pl
from harness import Contest, job, rscript
from scipy.special import expit

import truetalent as tt

COLUMNS = [f"x{i}" for i in range(5)]
SUM = "a + " + " + ".join(f"b{i}*{name}" for i, name in enumerate(COLUMNS))
ROWS = {"small": 3, "usual": 1_000_000, "ten times": 10_000_000}

warnings.simplefilter("ignore", tt.PredictionWarning)


def table(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(5, rows))
    mean = 0.3 * x.sum(axis=0)
    outcomes = {"y": mean + rng.normal(size=rows), "won": 1.0 * (rng.random(rows) < expit(mean))}
    return pl.DataFrame(dict(zip(COLUMNS, x, strict=True)) | outcomes)


def design(rows, columns=COLUMNS):
    return np.column_stack([np.ones(rows.height), rows[columns].to_numpy()])


def close(ours, theirs):
    return np.allclose(ours, theirs, atol=1e-3)


def against_statsmodels(size, scratch, model, peer, **options):
    old, new = table(5_000, 0), table(size, 1)
    fit, kept = tt.fit(model, old), {}
    fit.save(scratch / "fit.json")
    new.write_parquet(scratch / "new.parquet")

    def statsmodels():
        import statsmodels.api as sm

        if not kept:
            kept["fit"] = peer(sm, old).fit()
        return kept["fit"].get_prediction(design(new)).summary_frame().drop(columns="mean_se")

    command = ["predict", scratch / "fit.json", scratch / "new.parquet", *(f"--{k}={v}" for k, v in options.items())]
    return Contest(lambda: fit.predict(new, **options), {"statsmodels": statsmodels}, close, command)


@job(ROWS)
def predict_linear(size, folder, scratch):
    """Predict a linear model, with both intervals"""
    return against_statsmodels(
        size, scratch, f"y ~ Normal({SUM}, s)", lambda sm, old: sm.OLS(old["y"].to_numpy(), design(old))
    )


@job(ROWS)
def predict_logistic(size, folder, scratch):
    """Predict a logistic regression's chance, with its interval"""

    def peer(sm, old):
        return sm.GLM(old["won"].to_numpy(), design(old), family=sm.families.Binomial())

    return against_statsmodels(size, scratch, f"p = logistic({SUM}); won ~ Bernoulli(p)", peer, quantity="p")


def shooting(rows):
    rng, players = np.random.default_rng(2), rows // 50
    player, opponent, tried = rng.integers(0, players, rows), rng.integers(0, 30, rows), rng.poisson(5, rows)
    made = rng.binomial(tried, expit(rng.normal(-0.6, 0.2, players)[player] + rng.normal(0, 0.05, 30)[opponent]))
    games = pl.DataFrame({"player": player, "opponent": opponent, "tried": tried, "made": made})
    model = """
    made ~ Binomial(tried, logistic(mu + skill[player] + defence[opponent]))
    skill[player] ~ Normal(0, sigma); defence[opponent] ~ Normal(0, tau)
    """
    return tt.fit(model, games), games


@job({"small": 2_500, "usual": 25_000, "ten times": 250_000}, target=None)
def predict_crossed(size, folder, scratch):
    """Predict shooters against defences, with both intervals"""
    fit, games = shooting(size)
    return Contest(lambda: fit.predict(games))


@job({"small": 6, "usual": 20, "ten times": 63}, target=None)
def match_odds(size, folder, scratch):
    """Dixon-Coles odds for every match of a league, with the errors of its effects"""
    rng = np.random.default_rng(3)
    (home, away), (attack, defence) = np.nonzero(1 - np.eye(size)), rng.normal(0, 0.2, (2, size))
    scores = rng.poisson(np.exp([0.35 + attack[home] - defence[away], 0.1 + attack[away] - defence[home]]))
    matches = pl.DataFrame({"home": home, "away": away, "hg": scores[0], "ag": scores[1]})
    model = """
    hg, ag ~ DixonColes(exp(m + edge + attack[home] - defence[away]), exp(m + attack[away] - defence[home]), rho)
    attack[home] ~ Normal(0, s); defence[home] ~ Normal(0, s); rho ~ Normal(0, 0.05)
    """
    fit = tt.fit(model, matches)
    return Contest(lambda: fit.odds(matches, line=0, outcome="hg - ag"))


@job({"small": 500, "usual": 5_000, "ten times": 50_000})
def profile_intervals(size, folder, scratch):
    """Fit a logistic regression, and profile its six parameters"""
    rows = table(size, 4)
    rows.write_csv(scratch / "rows.csv")

    def ours():
        fit = tt.fit(f"won ~ Bernoulli(logistic({SUM}))", rows)
        return np.ravel([fit.interval(name) for name in fit.params])

    code = """
    rows <- read.csv(args[1])
    fit <- function() confint(glm(won ~ . - y, binomial, rows))
    answer <- function(ends) t(ends)
    """
    return Contest(ours, {"R confint": lambda: rscript(code, scratch / "rows.csv")}, close)


@job({"small": 500, "usual": 5_000, "ten times": 50_000})
def compare(size, folder, scratch):
    """Ten-fold held-out scores of two logistic regressions"""
    rows, folds = table(size, 5), np.random.default_rng(0).permutation(size) % 10
    fits = [tt.fit(f"won ~ Bernoulli(logistic({terms}))", rows) for terms in (SUM, "a + b*x0")]

    def statsmodels():
        import statsmodels.api as sm

        y, scores = rows["won"].to_numpy(), np.zeros(2)
        for i, x in enumerate([design(rows), design(rows, ["x0"])]):
            for held in (folds == fold for fold in range(10)):
                p = sm.Logit(y[~held], x[~held]).fit(disp=0).predict(x[held])
                scores[i] += np.log(np.where(y[held], p, 1 - p)).sum()
        return scores

    def agree(ours, theirs):
        return np.allclose(ours, theirs, atol=0.5)  # ours also integrate over each refit's errors

    return Contest(lambda: tt.compare(fits).table["score"].to_numpy(), {"statsmodels": statsmodels}, agree)


def round_trip(result, scratch):
    def ours():
        result.save(scratch / "result.json")
        return tt.load(scratch / "result.json")

    return Contest(ours)


@job({"small": 2_500, "usual": 25_000, "ten times": 250_000}, target=None)
def save_fit(size, folder, scratch):
    """Save and load a fit with crossed effects"""
    return round_trip(shooting(size)[0], scratch)


@job({"small": 300, "usual": 20_000, "ten times": 200_000}, target=None)
def save_table(size, folder, scratch):
    """Save and load a regressed table"""
    league = tt.simulate(entities=size, trials=150, mean=0.36, talent_sd=0.025).table
    return round_trip(tt.regress(league, entity="entity", successes="successes", trials="trials"), scratch)
