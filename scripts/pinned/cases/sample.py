"""`sample`, by each route."""

import truetalent as tt
from pinned.cases.fit import CHAIN, FADING, KNOT, LATE, UNTRIED
from pinned.cases.groups import CROSSED, FOOTBALL, OPPONENT, PLAYER, SHOTS, SLOPES
from pinned.inputs import fixtures, games, matches, new_rows, next_panel, panel, rows
from pinned.questions import ask_posterior, ask_predictions, reloaded
from pinned.recording import case, named
from pinned.values import distribution


def sample(log, model, table, new, line, *, outcome=None, quantity=None, effects="", saved=False, **options):
    result = tt.sample(model, table, seed=log.seed, **{"draws": 2000} | options)
    size = ask_posterior(log, result, effects.split())
    ask_predictions(log, result, new, line, outcome, quantity, size)
    log.call(result, "residuals", seed=log.seed, then=lambda table: distribution(table["residual"]))
    if saved:
        loaded = reloaded(result)
        ask_posterior(log.under("loaded"), loaded, effects.split())
        ask_predictions(log.under("loaded"), loaded, new, line, outcome, quantity, size)


FEW = rows(80)
PLAIN = {
    "line": ("m = a + b*x; y ~ Normal(m, s); ratio = b/s", 1, {"quantity": "m", "saved": True, "level": 0.95}),
    "priors": ("goals ~ Poisson(exp(a + b*x)); a ~ Flat(); b ~ StudentT(df=3, mean=0, scale=1)", 2, {"weights": "w"}),
    "ballast": ("made ~ BetaBinomial(n, mean=p, ballast=k)", 7, {"where": "x < 1"}),
    "bounds": ("y ~ Normal(a + b*x + c[role], s); 0 < b < 0.4; a > -1", 1, {}),
    "knot": (KNOT, 4, {}),
    "steep": ("amount ~ Gamma(mean=a*exp(b*(x + 20)), shape=k)", 2, {}),
    "censored": ("capped ~ Censored(Normal(a + b*x, s), left=capped <= 0)", 1, {}),
}
for label, (model, line, options) in PLAIN.items():
    case(f"sample.importance.{label}", sample, model, FEW, new_rows(), line, **options)
case("sample.importance.chained", sample, CHAIN, FEW, UNTRIED, "total")
case("sample.importance.past", sample, FADING + "10 < h < 2000", games(12, 12), LATE, 3, quantity="p", saved=True)

GROUPED = {
    "shots": (SHOTS, 5, {"quantity": "p", "saved": True}),
    "crossed": (CROSSED, 5, {}),
    "slopes": (f"y ~ Normal(a + u[player] + (b + v[player])*x, s); {SLOPES}", 0, {}),
    "beta": ("made ~ Binomial(n, u[player]); u[player] ~ Beta(mean=m, ballast=k)", 5, {}),
    "in time": ("streaky ~ Normal(a + u[player, t], 0.4); u[player, t] ~ AR1(su, rho)", 0, {}),
}
for label, (model, line, options) in GROUPED.items():
    case(f"sample.nested.{label}", sample, model, panel(), next_panel(), line, effects="u", **options)
SCORES = FOOTBALL + "rho ~ Normal(0, 0.03); s ~ LogNormal(-1.2, 0.3); t ~ LogNormal(-1.2, 0.3)"
case("sample.nested.football", sample, SCORES, matches(8, 2), fixtures(), 0, outcome="hg - ag", effects="attack")

THIN = f"streaky > 0 ~ Bernoulli(logistic(a + u[player])); {PLAYER}; su ~ HalfNormal(3)"
case("sample.quadrature", sample, THIN, panel(150, 3), next_panel(), 0.5, effects="u")
TANGLED = f"streaky > 0 ~ Bernoulli(logistic(u[player] + v[opponent])); {PLAYER}; {OPPONENT}; su ~ HalfNormal(3)"
case("sample.HMC", sample, TANGLED, panel(100, 3), next_panel(), 0.5, effects="u", draws=1000, saved=True)


@named("sample.arviz")
def arviz(log):
    posterior = tt.sample(SHOTS, panel(), draws=200, seed=log.seed).to_arviz().posterior
    log.note("shapes", {name: dict(values.sizes) for name, values in posterior.items()})
