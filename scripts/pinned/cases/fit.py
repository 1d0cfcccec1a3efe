"""`fit` without group effects, and `compare`."""

import polars as pl

import truetalent as tt
from pinned.inputs import games, new_rows, panel, rows
from pinned.questions import ask_estimates, ask_predictions, ask_residuals, ask_words, reloaded
from pinned.recording import case, named
from pinned.values import columns, random
from truetalent.data import BATTING


def fit(log, model, table, new, line, *, outcome=None, quantity=None, intervals="", effects="", more="", **options):
    """`intervals` and `effects` name what to ask for. `more` may hold "profile", "curve" and "saved"."""
    result = tt.fit(model, table, **options)
    ask_estimates(log, result)
    for name in intervals.split():
        log.call(result, "interval", name)
    for name in effects.split():
        log.call(result, "effects", name)
    ask_predictions(log, result, new, line, outcome, quantity)
    log.call(result, "scores", new)
    ask_residuals(log, result)
    ask_residuals(log, result, new)
    if "profile" in more:
        log.call(result, "profile", intervals.split()[0])
        log.call(result, "interval", intervals.split()[0], level=0.8)
    if "curve" in more:
        log.call(result, "curve")
    if "saved" in more:
        log, loaded = log.under("loaded"), reloaded(result)
        ask_estimates(log, loaded)
        ask_predictions(log, loaded, new, line, outcome, quantity)
        for name in intervals.split():
            log.call(loaded, "interval", name)
        for name in effects.split():
            log.call(loaded, "effects", name)
        ask_residuals(log, loaded.with_data(table))


MEAN, CHANCE = "exp(a + b*x)", "logistic(a + b*x)"
DISTRIBUTIONS = {
    "Normal": ("y ~ Normal(a + b*x + c*z, s)", 0.5),
    "StudentT": ("heavy ~ StudentT(df=nu, mean=a + b*x, scale=s)", 0.5),
    "Cauchy": ("heavy ~ Cauchy(a + b*x, s)", 0.5),
    "Logistic": ("heavy ~ Logistic(a + b*x, s)", 0.5),
    "Uniform": ("share ~ Uniform(0, b)", 0.5),
    "LogNormal": ("amount ~ LogNormal(a + b*x, s)", 2),
    "Gamma": (f"amount ~ Gamma(mean={MEAN}, shape=k)", 2),
    "Exponential": (f"amount ~ Exponential(mean={MEAN})", 2),
    "Weibull": (f"amount ~ Weibull(shape=k, scale={MEAN})", 2),
    "Tweedie": (f"claims ~ Tweedie(mean={MEAN}, dispersion=phi, power=p)", 0),
    "HalfNormal": (f"amount ~ HalfNormal({MEAN})", 2),
    "HalfCauchy": (f"amount ~ HalfCauchy({MEAN})", 2),
    "Bernoulli": (f"won ~ Bernoulli({CHANCE})", 0.5),
    "Binomial": (f"made ~ Binomial(n, {CHANCE})", 7),
    "Beta": (f"share ~ Beta(mean={CHANCE}, ballast=k)", 0.5),
    "Beta by shapes": (f"share ~ Beta({MEAN}, k)", 0.5),
    "BetaBinomial": (f"made ~ BetaBinomial(n, mean={CHANCE}, ballast=k)", 7),
    "Poisson": (f"goals ~ Poisson({MEAN})", 2),
    "NegBinomial": (f"spiky ~ NegBinomial(mean={MEAN}, shape=k)", 2),
    "Skellam": (f"goals - against ~ Skellam({MEAN}, m)", 0),
    "Ordered": ("grade ~ Ordered(b*x, c1, c2, c3)", 2),
    "ZeroInflated": (f"sparse ~ ZeroInflated(logistic(c + d*z), Poisson({MEAN}))", 2),
    "ZeroInflated amounts": ("spent ~ ZeroInflated(p, LogNormal(a + b*x, s))", 0),
    "Hurdle": (f"sparse ~ Hurdle(p, NegBinomial(mean={MEAN}, shape=k))", 2),
    "Hurdle amounts": (f"spent ~ Hurdle(p, Gamma(mean={MEAN}, shape=k))", 1),
    "Mixture": ("twin ~ Mixture(p, Normal(a, s), Normal(b, t)); a < 2; b > 2", 1),
    "Mixture counts": (f"spiky ~ Mixture(p, Poisson({MEAN}), Poisson(m))", 2),
    "Truncated": ("share ~ Truncated(Normal(a + b*x, s), low=0, high=1)", 0.5),
    "Truncated counts": (f"goals + 1 ~ Truncated(Poisson({MEAN}), low=1)", 2),
    "Truncated amounts": (f"amount ~ Truncated(Gamma(mean={MEAN}, shape=k), high=12)", 2),
    "Censored": ("capped ~ Censored(Normal(a + b*x, s), left=capped <= 0, right=capped >= 1.8)", 1),
    "Censored t": ("capped ~ Censored(StudentT(df=5, mean=a + b*x, scale=s), left=capped <= 0)", 1),
    "Censored times": (f"amount ~ Censored(Weibull(shape=k, scale={MEAN}), right=z > 0.8)", 2),
    "Censored counts": (f"spiky ~ Censored(NegBinomial(mean={MEAN}, shape=k), right=z > 1)", 2),
    "Censored rates": (f"made ~ Censored(BetaBinomial(n, mean={CHANCE}, ballast=k), left=z > 1)", 7),
}
for label, (model, line) in DISTRIBUTIONS.items():
    case(f"fit.distribution.{label}", fit, model, rows(), new_rows(), line, intervals="b")

KNOT = "m = top + up*min(age - k, 0) + down*max(age - k, 0); curve ~ Normal(m, s)"
LINE = "m = a + b*x; y ~ Normal(m, s)"
PAIR = f"goals, against ~ DixonColes({MEAN}, m, rho)"
CHAIN = f"n ~ NegBinomial(mean=tries, shape=k); p = {CHANCE}; made ~ Binomial(n, p)"
FUNCTIONS = """
m = a + b*tanh(x) + c*atan(z) + d*sqrt(age) + e*log10(n) + f*log1p(w) + g*expm1(x/4) + h*lgamma(n)/20
y ~ Normal(m + i*floor(z) + j*(age % 3) + k*(age // 10) + l*cos(pi*x) + o*probit(share) + q*logit(share), s)
"""
MODELS = {
    "line": (LINE, 1, {"quantity": "m", "intervals": "b s", "more": "profile curve saved", "level": 0.9}),
    "weights": (LINE, 1, {"weights": "w", "intervals": "b", "more": "saved"}),
    "weights listed": (LINE, 1, {"weights": rows()["w"].to_numpy() / 2}),
    "where": (LINE, 1, {"where": "role != 'R1' and 20 < age < 35", "weights": "w/2", "more": "saved"}),
    "knot": (KNOT, 4, {"quantity": "m", "intervals": "k up", "more": "profile curve saved"}),
    "knot started": (KNOT + "; 22 < k < 33", 4, {"start": {"k": 30}}),
    "knot on a value": ("curve ~ Normal(a + b*abs(age - k), s)", 4, {"intervals": "k"}),
    "two knots": ("wave ~ Normal(a + b*clip(x, low, high), s)", 0, {"where": "-0.9 < x < 0.6"}),
    "step": ("curve ~ Normal(a if age < k else b, s)", 4, {"intervals": "k"}),
    "floor and cap": ("plateau ~ Binomial(n, low + (high - low)*logistic(a + b*x))", 7, {}),
    "spline": ("curve ~ Normal(spline(age, 4), s)", 4, {"more": "curve saved"}),
    "quartic": ("curve ~ Normal(a + b*age + c*age^2 + d*age^3 + e*age^4, s)", 4, {}),
    "decay": ("decay ~ Normal(a + b*exp(-c*x), s); half = log(2)/c", 1.5, {"intervals": "c half", "more": "profile"}),
    "defined from two": (LINE + "; zero = -a/b; both = a + b", 1, {"intervals": "zero both"}),
    "hard to start": ("decay ~ Normal(a + c*log(x - b), s)", 1.5, {}),
    "curved constraint": ("goals ~ Poisson(a + b*x + c*z)", 2, {"intervals": "a c"}),
    "power": ("amount ~ LogNormal(log(a*(x + 3)^b), s)", 2, {}),
    "rivals": ("wave ~ Normal(a*sin(b*x + c), s); 0 < b < 12", 0, {"where": "age < 22", "intervals": "b"}),
    "softplus": ("goals ~ Poisson(softplus(a + b*x))", 2, {}),
    "probit": ("won ~ Bernoulli(normal_cdf(a + b*(x - mean(x))/sd(x)))", 0.5, {"more": "curve saved"}),
    "linear chance": ("won ~ Bernoulli(a + b*x)", 0.5, {"intervals": "b"}),
    "functions": (FUNCTIONS, 1, {}),
    "free levels": ("y ~ Normal(a + b[role] + c[role]*x, s[role])", 1, {"effects": "b", "more": "saved"}),
    "conditions": ("param w; y ~ Normal(w + b*(role in ['R0', 'R2']) + c*(not z > 0 or x >= 1), s)", 1, {}),
    "blanks": ("y ~ Normal(a + b*fill(x, 0) + c*fill(z, 1), s)", 1, {}),
    "changing spread": ("y ~ Normal(a + b*x, exp(c + d*z))", 1, {}),
    "logged outcome": ("log(amount) ~ Normal(a + b*x, s)", 0.5, {}),
    "priors": (LINE + "; b ~ Normal(0, 0.1); s ~ HalfNormal(1); a ~ Flat()", 1, {"intervals": "b", "more": "saved"}),
    "other priors": ("made ~ BetaBinomial(n, mean=p, ballast=k); p ~ Beta(2, 5); k ~ LogDensity(-k/20)", 7, {}),
    "own density": ("m = a + b*x; y ~ LogDensity(-abs(y - m)/s - log(2*s))", 1, {"quantity": "m", "intervals": "b"}),
    "on a bound": (LINE + "; 0 < b < 0.2", 1, {"intervals": "b"}),
    "unidentified": ("y ~ Normal(a + b*c*x, s)", 1, {"intervals": "b"}),
    "collinear": ("y ~ Normal(a + b*x + c*(2*x + 1) + d*z, s)", 1, {}),
    "misspelt": ("y ~ Normal(a + b*agee, s)", 1, {}),
    "separated": ("x > 0 ~ Bernoulli(logistic(a + b*x))", 0.5, {"intervals": "b"}),
    "one level separated": ("won*(role != 'R1') ~ Bernoulli(logistic(a + b[role]))", 0.5, {}),
    "rate of zero": ("made*(age > 99) ~ Binomial(n, p)", 0.5, {"intervals": "p"}),
    "at a limit": (f"against ~ NegBinomial(mean={MEAN}, shape=k)", 1, {"where": "against < 3", "intervals": "k"}),
    "few rows": (LINE, 1, {"where": "age == 20", "intervals": "s"}),
    "pair margin": (PAIR, 0, {"outcome": "goals - against", "intervals": "rho", "more": "saved"}),
    "pair both": (PAIR, 0.5, {"outcome": "goals > 0 and against > 0"}),
    "pair one": (PAIR, 1, {"outcome": "goals"}),
    "two lines": (f"{LINE}; amount ~ Gamma(mean=exp(c + d*y), shape=k)", 3, {"outcome": "y + amount"}),
    "two normals": (f"{LINE}; heavy ~ Normal(c + d*x, t)", 0, {"outcome": "y - 2*heavy"}),
}
for label, (model, line, options) in MODELS.items():
    case(f"fit.{label}", fit, model, rows(), new_rows(), line, **options)

UNTRIED = new_rows().with_columns(n=pl.Series([8, None, None, 12, 9, 9]), total=pl.Series([2.5, 7, 7.5, 6, 4, 4]))
case("fit.chained", fit, CHAIN, rows(), UNTRIED, "total", quantity="p", more="saved")
FED = f"{LINE}; goals ~ Poisson(exp(c + d*y))"
case("fit.chained through an amount", fit, FED, rows(), new_rows().drop("y"), 2)
GAPPY = rows().with_columns(x=pl.when(pl.col("age") != 25).then("x"))
case("fit.rows with blanks", fit, LINE, GAPPY, new_rows(), 1)
case("fit.marked blanks", fit, "y ~ Normal(a + b*fill(x, 0) + c*missing(x), s)", GAPPY, new_rows(), 1)
case("fit.large.knot", fit, "decay ~ Normal(a + b*min(x, k), s)", rows(30_000), new_rows(), 1.5)
case("fit.large.pooled", fit, "made ~ Binomial(n, logistic(a + b[role] + c*age))", rows(30_000), new_rows(), 7)
AGEING = "hr ~ Binomial(pa, logistic(a + b*min(age, k)))"
case("fit.demo", fit, AGEING, BATTING, {"age": [22, 30, 35], "pa": [600] * 3, "hr": [20] * 3}, 19.5, intervals="k")

FADING = """
before = past(made, by=player, time=date, half_life=h)
p = (before + k*m)/(past(tried, by=player, time=date, half_life=h) + k)
made ~ Binomial(tried, p)
"""
AGAINST_LEAGUE = """
league = present(made, time=day)/present(tried, time=day)
edge = past(made - tried*league, by=player, time=day)/(past(tried, by=player, time=day) + 50)
made ~ Binomial(tried, logistic(a + b*edge))
"""
EARLY, LATE = games().filter(pl.col("day") < 800), games().filter(pl.col("day") >= 790, player="P3")
case("fit.past.fading", fit, FADING, EARLY, LATE, 3, quantity="p", intervals="k", more="saved")
case("fit.past.present", fit, AGAINST_LEAGUE, EARLY, LATE, 3)
case("fit.past.planned", fit, FADING, EARLY, LATE.with_columns(made=pl.when(pl.col("day") < 820).then("made")), 3)
case("fit.past.large", fit, FADING, games(300, 50), LATE, 3)


@named("fit.large.predictions")
def many_predictions(log):
    for label in ("Normal", "Binomial", "NegBinomial"):
        model, line = DISTRIBUTIONS[label]
        result = tt.fit(model, rows())
        log.under(label).call(result, "predict", rows(30_000))
        log.under(label).call(result, "odds", rows(30_000), line=line)


def comparison(table):
    """Random folds move a score by a small part of the sampling error of the gaps."""
    found, error = columns(table), max(table["gap_se"].max() or 0, 1) / 2
    return found | {name: random(found[name], error) for name in ("score", "score_se", "gap", "gap_se")}


def compare(log, models, table, folds, at_random=True, **options):
    fits = {f"model {place}": tt.fit(model, table, **options) for place, model in enumerate(models)}
    result = tt.compare(fits, folds=folds, seed=log.seed)
    for own, one in ((log, result), (log.under("loaded"), reloaded(result))):
        own.read(one, "table", comparison if at_random else None)
        own.read(one, "best tied")
        ask_words(own, one, random if at_random else str)


CURVES = ["curve ~ Normal(a + b*age, s)", KNOT, "curve ~ Normal(a, s)"]
GROUPED = ["made ~ Binomial(n, logistic(a + u[player])); u[player] ~ Normal(0, s)", "made ~ Binomial(n, p)"]
STREAKS = ["streaky ~ Normal(a + f[player, t], s); f[player, t] ~ AR1(sf, rho)", "streaky ~ Normal(a, s)"]
case("compare.curves", compare, CURVES, rows(), 5)
case("compare.no folds", compare, CURVES, rows(), 0, at_random=False)
case("compare.weights", compare, [DISTRIBUTIONS["Poisson"][0], "goals ~ Poisson(m)"], rows(), 10, weights="w")
case("compare.groups", compare, GROUPED, panel(), 4)
case("compare.past", compare, [FADING, "made ~ Binomial(tried, p)"], games(), 3, at_random=False)
case("compare.in time", compare, STREAKS, panel(), 2, at_random=False)
