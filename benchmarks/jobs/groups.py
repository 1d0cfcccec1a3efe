"""Group effects and effects in time, standard errors included."""

import json
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
from harness import Contest, Timed, job, rscript
from scipy.special import expit

import truetalent as tt

CROSSED = """
fg3m ~ Binomial(fg3a, logistic(mu + edge*home + skill[player_id] + defence[opponent]))
skill[player_id] ~ Normal(0, sigma)
defence[opponent] ~ Normal(0, tau)
"""
CROSSED_R = "cbind(fg3m, fg3a - fg3m) ~ home + (1 | player_id) + (1 | opponent)"
DRIFT = "fg3m ~ Binomial(fg3a, logistic(mu + form[player_id, day])); form[player_id, day] ~ Drift(sd, half_life)"
RATINGS = """
y ~ Normal(b0 + b1*service + u[s] + v[d] + w[dept], sigma)
u[s] ~ Normal(0, sd_s); v[d] ~ Normal(0, sd_d); w[dept] ~ Normal(0, sd_dept)
"""
# Each classic data set's formula and family, and the R functions that can fit it by the same approximation.
CLASSICS = {
    "cbpp_laplace": ("cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", "binomial", "glmer glmmTMB"),
    "cbpp_agq25": ("cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", "binomial, nAGQ = 9", "glmer"),
    "toenail_laplace": ("y ~ terbinafine * time + (1 | patient)", "binomial", "glmer glmmTMB"),
    "toenail_agq100": ("y ~ terbinafine * time + (1 | patient)", "binomial, nAGQ = 50", "glmer"),
    "sleepstudy_slopes": ("Reaction ~ Days + (Days | Subject)", "REML = FALSE", "lmer glmmTMB"),
    "penicillin_crossed": ("diameter ~ (1 | plate) + (1 | sample)", "REML = FALSE", "lmer glmmTMB"),
    "dyestuff2_boundary": ("Yield ~ (1 | Batch)", "REML = FALSE", "lmer glmmTMB"),
    "salamanders_negbin": ("count ~ mined + (1 | site)", "nbinom2", "glmmTMB"),
    "salamanders_zip": ("count ~ mined + (1 | site)", "poisson, ziformula = ~mined", "glmmTMB"),
    "owls_tweedie": ("NegPerChick ~ FoodTreatment + (1 | Nest)", "tweedie", "glmmTMB"),
    "sleepstudy_gamma": ("Reaction ~ Days + (1 | Subject)", 'Gamma("log")', "glmmTMB"),
    "orange_logistic": (
        "circumference ~ SSlogis(age, Asym, xmid, scal) ~ Asym | Tree",
        "start = c(Asym = 200, xmid = 725, scal = 350)",
        "nlmer",
    ),
    "wine_ordinal_laplace": ("factor(rating) ~ temp + contact + (1 | judge)", "link = 'logit'", "clmm"),
    "polio_ar1": ("cases ~ trend + cos12 + sin12 + cos6 + sin6 + ar1(factor(t) + 0 | g)", "poisson", "glmmTMB"),
}
PACKAGES = {"glmmTMB": "glmmTMB", "clmm": "ordinal"}


def ours(model, table, **options):
    def fit():
        found = tt.fit(model, table, **options)
        assert found.converged and found.se
        return found.estimate.log_density  # `loglik` adds Laplace's measured error, which the peers leave out

    return fit


def in_r(function, formula, options, path, setup=""):
    """lme4's quadrature leaves the saturated model's log-likelihood out of its own, so that is put back."""
    code = f"""
    library({PACKAGES.get(function, "lme4")}); d <- read.csv(args[1]); d$g <- factor(1); {setup}
    fit <- function() {{ model <- {function}({formula}, data = d, {options}); vcov(model); model }}
    saturated <- function(n, y) sum(dbinom(round(n * y), n, y, log = TRUE))
    answer <- function(m) logLik(m) + {"saturated(weights(m), getME(m, 'y'))" if "nAGQ" in options else 0}
    """

    def run():
        found = rscript(code, path)
        return Timed(found.answer[0], found.seconds, warmed=True)

    return run


def gpboost(table, groups, slope, y, method, trials=None):
    """With a tolerance tight enough to reach the optimum, and then the coefficients' errors."""

    def fit():
        import gpboost

        options = {"likelihood": "binomial_logit", "weights": trials} if trials is not None else {}
        model = gpboost.GPModel(group_data=table[groups].to_numpy(), matrix_inversion_method=method, **options)
        design = np.column_stack([np.ones(len(table)), table[slope]])
        model.fit(y=y, X=design, params={"delta_rel_conv": 1e-10} if method == "cholesky" else None)
        model.get_coef(std_err=True, format_pandas=False)
        return -model.get_current_neg_log_likelihood()

    return fit


def near(within):
    return lambda mine, theirs: abs(mine - theirs) < within


def games(rows, players, defences, drift=0.0):
    rng = np.random.default_rng(5)
    player, opponent, day = (rng.integers(count, size=rows) for count in (players, defences, 170))
    form = rng.normal(0, drift, (170, players if drift else 1))
    for before, today in pairwise(form):
        today[:] = 0.98 * before + np.sqrt(1 - 0.98**2) * today
    odds = rng.normal(-0.58, 0.13, players)[player] + rng.normal(0, 0.03, defences)[opponent]
    tried, home = 1 + rng.poisson(2.7, rows), rng.integers(2, size=rows)
    made = rng.binomial(tried, expit(odds + (form[day, player] if drift else 0)))
    columns = {"player_id": player, "opponent": opponent, "day": day, "home": home, "fg3m": made, "fg3a": tried}
    return pl.DataFrame(columns)


def real_games(folder, *conditions):
    table = pl.scan_parquet(folder / "nba_games.parquet").filter(pl.col("fg3a") > 0, *conditions)
    day = pl.col("date").cast(pl.Date).cast(pl.Int32)
    return table.select("player_id", "opponent", "home", "fg3m", "fg3a", day=day - day.min()).collect()


def written(table, scratch):
    table.write_csv(scratch / "table.csv")
    return scratch / "table.csv"


@job({"small": "one season", "usual": "all seasons"}, target=5, raced=("small", "usual"))
def shooters_by_defences(size, folder, scratch):
    """Shooters crossed with defences"""
    one = size == "one season"
    if folder:
        table = real_games(folder, pl.col("season") == 2018 if one else True)
    else:
        table = games(19_000, 450, 30) if one else games(260_000, 1500, 30)
    path, (made, tried) = written(table, scratch), table.select("fg3m", "fg3a").to_numpy().T.astype(float)
    peers = {"GPBoost": gpboost(table, ["player_id", "opponent"], "home", made / tried, "cholesky", tried)}
    peers |= {name: in_r(name, CROSSED_R, "binomial", path) for name in ("glmmTMB", "glmer") if one}
    return Contest(ours(CROSSED, table), peers, near(0.05), ["fit", path, "--model", CROSSED])


@job({"usual": 1_000_000}, target=None)
def many_levels(rows, folder, scratch):
    """100,000 players crossed with 200 defences"""
    table = games(rows, rows // 10, 200)
    return Contest(ours(CROSSED, table), command=["fit", written(table, scratch), "--model", CROSSED])


def ratings(levels, loyal=0.0):
    """With that share of each user's rows in one genre of 50 items."""
    rng = np.random.default_rng(12)
    (user, item), x = rng.integers(levels, size=(2, 20 * levels)), rng.normal(size=20 * levels)
    item = np.where(np.random.default_rng(13).random(len(x)) < loyal, user // 50 * 50 + item % 50, item)
    mean = 0.5 * x + rng.normal(0, 1, levels)[user] + rng.normal(0, 0.6, levels)[item]
    y, liked = rng.normal(mean), rng.binomial(1, expit(mean - 1))
    return pl.DataFrame({"user": user, "item": item, "x": x, "y": y, "liked": liked})


def crossed_ratings(table, within, scratch):
    table = table.drop("liked")
    model = "y ~ Normal(a + b*x + u[user] + v[item], s); u[user] ~ Normal(0, su); v[item] ~ Normal(0, sv)"
    peers = {"GPBoost, iterative": gpboost(table, ["user", "item"], "x", table["y"].to_numpy(), "iterative")}
    return Contest(ours(model, table), peers, near(within), ["fit", written(table, scratch), "--model", model])


@job({"small": 1_000, "usual": 10_000, "ten times": 100_000}, raced=("usual", "ten times"))
def users_by_items(levels, folder, scratch):
    """Two large crossed factors, with 20 rows a level"""
    return crossed_ratings(ratings(levels), levels**0.5 / 3, scratch)  # GPBoost's log determinant is random


@job({"small": 1_000, "usual": 10_000, "ten times": 100_000}, raced=("usual", "ten times"))
def users_in_genres(levels, folder, scratch):
    """The same, where users keep to a genre of 50 items for 98% of their rows"""
    return crossed_ratings(ratings(levels, loyal=0.98), levels**0.5 / 3, scratch)


@job({"small": 1_000, "usual": 10_000}, target=None)
def likes(levels, folder, scratch):
    """A 0/1 outcome on two large crossed factors, with 20 rows a level"""
    table = ratings(levels).drop("y")
    model = """
    liked ~ Bernoulli(logistic(a + b*x + u[user] + v[item])); u[user] ~ Normal(0, su); v[item] ~ Normal(0, sv)
    """
    return Contest(ours(model, table), command=["fit", written(table, scratch), "--model", model])


@job({"usual": 20_000}, target=1)
def rare_clicks(rows, folder, scratch):
    """Rare clicks, users crossed with ads (beside glmer, whose answer is wrong)"""
    rng, user = np.random.default_rng(7), np.arange(rows) // 10
    ad = rng.integers(20, size=rows)
    y = rng.binomial(1, expit(-5 + rng.normal(0, 1, rows // 10)[user] + rng.normal(0, 0.3, 20)[ad]))
    table = pl.DataFrame({"y": y, "user": user, "ad": ad})
    model = "y ~ Bernoulli(logistic(m + u[user] + v[ad])); u[user] ~ Normal(0, su); v[ad] ~ Normal(0, sv)"
    path = written(table, scratch)
    peers = {"glmer": in_r("glmer", "y ~ (1 | user) + (1 | ad)", "binomial", path)}
    return Contest(ours(model, table), peers, command=["fit", path, "--model", model])


@job({"usual": 73_421}, target=3)
def insteval(rows, folder, scratch):
    """InstEval: students by lecturers by departments"""
    if folder:
        table = pl.read_csv(folder.parent / "cases/data/insteval.csv")
    else:
        rng = np.random.default_rng(6)
        s, d, service = (rng.integers(count, size=rows) for count in (2972, 1128, 2))
        y = rng.normal(3, 0.3, 2972)[s] + rng.normal(0, 0.5, 1128)[d] + rng.normal(0, 0.1, 14)[d % 14]
        table = pl.DataFrame({"s": s, "d": d, "dept": d % 14, "service": service, "y": rng.normal(y, 1.2)})
    path, y = written(table, scratch), table["y"].to_numpy().astype(float)
    peers = {
        "lmer": in_r("lmer", "y ~ service + (1 | s) + (1 | d) + (1 | dept)", "REML = FALSE", path),
        "GPBoost, iterative": gpboost(table, ["s", "d", "dept"], "service", y, "iterative"),
    }
    # GPBoost's log determinant is a random estimate, so it is allowed to be that far off.
    return Contest(ours(RATINGS, table), peers, near(10), ["fit", path, "--model", RATINGS])


@job({"small": "20 shooters", "usual": "one season"}, target=10, raced=("usual",))
def drift(size, folder, scratch):
    """Form that drifts through a season"""
    table = real_games(folder, pl.col("season") == 2018) if folder else games(19_000, 300, 30, drift=0.2)
    if size != "one season":
        busiest = table.group_by("player_id").agg(pl.col("fg3a").sum()).sort("fg3a", "player_id").tail(20)
        table = table.join(busiest, on="player_id", how="semi")
    path, formula = written(table, scratch), "cbind(fg3m, fg3a - fg3m) ~ ou(day + 0 | player_id)"
    peers = {"glmmTMB": in_r("glmmTMB", formula, "binomial", path, "d$day <- numFactor(d$day)")}
    return Contest(ours(DRIFT, table), peers, near(1e-3), ["fit", path, "--model", DRIFT])


@job({"small": 1_000, "usual": 10_000, "ten times": 100_000}, target=None)
def drift_by_drift(rows, folder, scratch):
    """Two crossed effects in time: rebounders and their opponents"""
    if not folder:
        return None
    table = pl.scan_parquet(folder / "nba_games.parquet").filter(pl.col("season") >= 2014, pl.col("minutes") > 10)
    day, rate = pl.col("date").cast(pl.Date).cast(pl.Int32), pl.col("reb") / pl.col("minutes")
    table = (
        table.sort("date", maintain_order=True).select("player_id", "opponent", day=day, y=rate).head(rows).collect()
    )
    model = """
    y ~ Normal(mu + u[player_id, day] + v[opponent, day], s)
    u[player_id, day] ~ Drift(su, hu); v[opponent, day] ~ Drift(sv, hv)
    """
    return Contest(ours(model, table), command=["fit", written(table, scratch), "--model", model])


@job({"small": 30, "usual": 300, "ten times": 3_000}, target=None)
def own_peaks(players, folder, scratch):
    """A level and a peak age for each player, on a grid"""
    rng, player = np.random.default_rng(9), np.repeat(np.arange(players), 12)
    age = rng.uniform(20, 38, len(player))
    past = age - rng.normal(27, 2, players)[player]
    y = rng.normal(rng.normal(10, 1, players)[player] + np.minimum(0.4 * past, -0.3 * past), 0.7)
    model = """
    y ~ Normal(level[player] + up*min(age - peak[player], 0) + down*max(age - peak[player], 0), s)
    level[player] ~ Normal(mu, sigma); peak[player] ~ Normal(usual, spread)
    """
    return Contest(ours(model, pl.DataFrame({"player": player, "age": age, "y": y})))


@job({name: name for name in CLASSICS}, raced=tuple(CLASSICS))
def classics(name, folder, scratch):
    """The classic small mixed models"""
    if not folder:
        return None
    cases = [c for kind in ("groups", "time") for c in json.loads((folder.parent / f"cases/{kind}.json").read_text())]
    (case,) = (case for case in cases if case["name"] == name)
    path, (formula, options, functions) = folder.parent / "cases" / case["data"], CLASSICS[name]
    peers = {function: in_r(function, formula, options, path) for function in functions.split()}
    return Contest(ours(case["model"], pl.read_csv(path), **case.get("options", {})), peers, near(0.01))


def rust_backed(formula, table, slope=None):
    """Each by REML with the coefficients' errors. mixedlm-rs has statsmodels' interface, and so takes one factor."""

    def with_mixedlm():
        import mixedlm

        found = mixedlm.lmer(formula, frame())
        found.vcov()
        return float(found.logLik())

    def with_lme_python():
        import lme_python

        found = lme_python.lmer(formula, table)
        assert found.std_errors
        return -found.reml_criterion / 2

    def with_mixedlm_rs():
        import mixedlm_rs

        x, group = slope
        found = mixedlm_rs.mixedlm(formula.partition(" + (")[0], frame(), group, re_formula=f"~{x}").fit()
        assert len(found.bse)
        return found.llf

    frame = cache(table.to_pandas)
    return {"mixedlm": with_mixedlm, "lme-python": with_lme_python} | ({"mixedlm-rs": with_mixedlm_rs} if slope else {})


@job({"small": 10_000, "usual": 50_000, "ten times": 500_000}, raced=("small", "usual", "ten times"))
def random_slopes(rows, folder, scratch):
    """A correlated intercept and slope for each 20 rows, by REML"""
    rng, formula = np.random.default_rng(11), "y ~ x + (x | g)"
    g, x = rng.integers(rows // 20, size=rows), rng.normal(size=rows)
    level, slope = rng.multivariate_normal([1, 0.5], [[1, 0.1], [0.1, 0.16]], rows // 20)[g].T
    table = pl.DataFrame({"g": g, "x": x, "y": rng.normal(level + slope * x)})
    command = ["fit", written(table, scratch), "--model", formula]
    return Contest(ours(formula, table), rust_backed(formula, table, ("x", "g")), near(0.01), command)


@job({name: name for name in ("sleepstudy", "penicillin")}, target=1, raced=("sleepstudy", "penicillin"))
def small_linear(name, folder, scratch):
    """Small linear mixed models by REML, beside mixedlm"""
    if not folder:
        return None
    formula = CLASSICS[f"{name}_{'slopes' if name == 'sleepstudy' else 'crossed'}"][0]
    table = pl.read_csv(folder.parent / f"cases/data/{name}.csv")
    return Contest(ours(formula, table), {"mixedlm": rust_backed(formula, table)["mixedlm"]}, near(0.01))
