"""`fit` with group effects and effects in time, by each way of integrating them out."""

from pinned.cases.fit import fit
from pinned.inputs import fixtures, matches, next_panel, panel
from pinned.recording import case
from truetalent.data import BATTING

PLAYER, OPPONENT = "u[player] ~ Normal(0, su)", "v[opponent] ~ Normal(0, sv)"
SLOPES = "u[player], v[player] ~ Correlated(su, sv, rho)"
SHOTS = f"p = logistic(a + b*x + u[player]); made ~ Binomial(n, p); {PLAYER}"
CROSSED = f"p = logistic(a + u[player] + v[opponent]); made ~ Binomial(n, p); {PLAYER}; {OPPONENT}"
PEAKS = "up*min(age - k[player], 0) + down*max(age - k[player], 0)"
THREE = "u[player], v[player], g[player] ~ Correlated(su, sv, sg, r12, r13, r23)"
FORM = "f[player, date] ~ Drift(sf, h)"
LAPLACE, FULLY = {"integrate": "laplace"}, {"intervals": "su", "more": "saved"}
MODELS = {
    "exact": (f"y ~ Normal(a + b*x + u[player], s); {PLAYER}", 0, {"intervals": "su b", "more": "profile curve saved"}),
    "exact weights": (f"y ~ Normal(a + u[player], s); {PLAYER}", 0, {"weights": "w"}),
    "exact crossed": (f"y ~ Normal(a + u[player] + v[opponent], s); {PLAYER}; {OPPONENT}", 0, {"effects": "u v"}),
    "exact nested": (
        f"y ~ Normal(a + u[player] + v[player, half], s); {PLAYER}; v[player, half] ~ Normal(0, sv)",
        0,
        {},
    ),
    "exact hierarchy": ("y ~ Normal(u[player], s); u[player] ~ Normal(c[club], su); c[club] ~ Normal(a, sc)", 0, {}),
    "exact slopes": (f"y ~ Normal(a + u[player] + (b + v[player])*x, s); {SLOPES}", 0, {"intervals": "rho"}),
    "exact three": (f"y ~ Normal(a + u[player] + (b + v[player])*x + g[player]*z, s); {THREE}", 0, {}),
    "exact by role": ("y ~ Normal(u[player], s); u[player] ~ Normal(a + b[role], su[role])", 0, {}),
    "no spread": (f"noise ~ Normal(a + u[player], s); {PLAYER}", 0, FULLY),
    "singular": (f"streaky ~ Normal(a + u[player] + v[player]*z, s); {SLOPES}", 0, {}),
    "singular three": (f"streaky ~ Normal(a + u[player] + v[player]*x + g[player]*z, s); {THREE}", 0, {}),
    "quadrature": (SHOTS, 5, FULLY | {"quantity": "p"}),
    "quadrature weights": (SHOTS, 5, {"weights": "w"}),
    "quadrature prior": (SHOTS + "; su ~ HalfNormal(0.3); b ~ Normal(0, 1)", 5, {}),
    "quadrature 0/1": (f"won ~ Bernoulli(logistic(a + u[player])); {PLAYER}", 0.5, {}),
    "quadrature slopes": (f"goals ~ Poisson(exp(a + u[player] + (b + v[player])*x)); {SLOPES}", 2, {}),
    "quadrature beta": ("made ~ Binomial(n, u[player]); u[player] ~ Beta(mean=m, ballast=k)", 5, {"intervals": "k"}),
    "quadrature gamma": ("goals ~ Poisson(age/28*u[player]); u[player] ~ Gamma(mean=m, shape=k)", 2, {}),
    "quadrature linear mean": (
        "goals ~ Poisson(u[player]*age/28); u[player] ~ Gamma(mean=a + b*(role == 'R1'), shape=k)",
        2,
        {},
    ),
    "quadrature t": ("y ~ Normal(u[player], s); u[player] ~ StudentT(df=4, mean=a, scale=su)", 0, {}),
    "quadrature in the sd": ("y ~ Normal(a, u[player]); u[player] ~ LogNormal(m, su)", 0, {}),
    "quadrature ordered": (f"grade ~ Ordered(b*x + u[player], c1, c2); {PLAYER}", 2, {}),
    "quadrature inflated": (f"goals ~ ZeroInflated(p, Poisson(exp(a + u[player]))); {PLAYER}", 2, {}),
    "laplace": (SHOTS, 5, LAPLACE | FULLY),
    "laplace crossed": (CROSSED, 5, FULLY | {"quantity": "p", "effects": "u v"}),
    "laplace negative binomial": (f"goals ~ NegBinomial(mean=exp(a + b*x + u[player]), shape=k); {PLAYER}", 2, LAPLACE),
    "laplace gamma": (f"amount ~ Gamma(mean=exp(a + u[player] + v[opponent]), shape=k); {PLAYER}; {OPPONENT}", 1, {}),
    "laplace nonlinear": (f"amount ~ Normal(exp(a + u[player] + b*x), s); {PLAYER}", 1, LAPLACE),
    "exact knot": (f"curve ~ Normal(a + u[player] + b*abs(age - k), s); {PLAYER}", 9, {}),
    "laplace beta": ("made ~ Binomial(n, u[player]); u[player] ~ Beta(mean=m, ballast=k)", 5, LAPLACE),
    "grid": (f"curve ~ Normal(a + {PEAKS}, s); k[player] ~ Normal(usual, sk)", 9, {"effects": "k"}),
    "grid with a level": (
        f"curve ~ Normal(a + u[player] + {PEAKS}, s); {PLAYER}; k[player] ~ Normal(usual, sk)",
        9,
        {"effects": "u k"},
    ),
    "grid at a limit": ("won ~ Bernoulli(u[player]); u[player] ~ Normal(m, su)", 5, {}),
    "straightened": (
        f"curve ~ Normal(a + u[club] + {PEAKS}, s); u[club] ~ Normal(0, su); k[player] ~ Normal(usual, sk)",
        9,
        {"effects": "u k"},
    ),
    "time.AR1": ("streaky ~ Normal(a + u[player, t], s); u[player, t] ~ AR1(su, rho)", 0, FULLY),
    "time.Drift": (
        f"p = logistic(a + u[player] + f[player, date]); hot ~ Binomial(n, p); {PLAYER}; {FORM}",
        5,
        {"quantity": "p", "effects": "u f", "intervals": "sf"},
    ),
    "time.no drift": ("noise ~ Normal(a + u[player, day], s); u[player, day] ~ Drift(su, h)", 0, {}),
    "time.RandomWalk": (
        f"streaky ~ Normal(a + u[player] + f[player, day], s); {PLAYER}; f[player, day] ~ RandomWalk(step)",
        0,
        {"effects": "u f"},
    ),
    "time.one series": ("goals ~ Poisson(exp(a + u[day])); u[day] ~ Drift(su, h)", 2, {}),
    "time.crossed": (f"y ~ Normal(u[player, t] + v[opponent], s); u[player, t] ~ AR1(su, rho); {OPPONENT}", 0, {}),
}
for label, (model, line, options) in MODELS.items():
    case(f"groups.{label}", fit, model, panel(), next_panel(), line, **{"effects": "u"} | options)

FOOTBALL = """
hg, ag ~ DixonColes(exp(m + edge + attack[home] - defence[away]), exp(m + attack[away] - defence[home]), rho)
attack[home] ~ Normal(0, s); defence[home] ~ Normal(0, t)
"""
ERAS = """
rating = start[home] + change[home, year]
margin ~ Normal(edge + rating - start[away] - change[away, year], luck)
start[home] ~ Normal(0, s); change[home, year] ~ RandomWalk(step)
"""
HOMERS = "hr ~ Binomial(pa, logistic(a + b*max(age - peak, 0) + u[player])); u[player] ~ Normal(0, su)"
HITTERS = {"player": ["Aaron Judge", "Juan Soto", "A Rookie"], "age": [34, 27, 22], "pa": [600] * 3, "hr": [30] * 3}
case("groups.football", fit, FOOTBALL, matches(), fixtures(), 0, outcome="hg - ag", effects="attack defence")
case("groups.time.teams", fit, ERAS, matches(), fixtures(), 0, quantity="rating", effects="change", more="saved")
case("groups.time.many teams", fit, ERAS, matches(12, 30), fixtures(), 0, effects="change")
case("groups.large.crossed", fit, CROSSED, panel(2_000, 5, 320), next_panel(), 5, effects="u v")
case("groups.demo", fit, HOMERS, BATTING, HITTERS, 29.5, effects="u", where="year >= 2024")
