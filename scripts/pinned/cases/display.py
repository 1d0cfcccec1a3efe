"""Plots, reports, workbooks and notebook pages."""

import truetalent as tt
from pinned.cases.fit import DISTRIBUTIONS, FADING, KNOT, MODELS
from pinned.cases.groups import SHOTS as GROUPED
from pinned.inputs import LUCKS, games, league, panel, rows, seasons
from pinned.outputs import drawn, page, sheet_words, workbook
from pinned.recording import case
from pinned.values import random

SHOTS = {"entity": "player", **LUCKS["binomial"]}
DRIFT = "streaky ~ Normal(a + f[player, t], s); f[player, t] ~ AR1(sf, rho)"


def display(log, make, plots=(), files="", at_random=False):
    """`plots` holds kinds, or pairs of a kind and a name. `files` may hold "xlsx" and "html"."""
    result = make(log.seed + 1) if at_random else make()
    kept = random if at_random else lambda value: value
    for plot in plots:
        log.call(result, "plot", *(plot if isinstance(plot, tuple) else [plot]), then=lambda axes: kept(drawn(axes)))
    if "xlsx" in files:
        log.call(
            result, "to_excel", "book.xlsx", then=lambda _: kept((sheet_words if at_random else workbook)("book.xlsx"))
        )
    if "html" in files:
        log.call(result, "report", "report.html", then=lambda _: kept(page("report.html")))
        log.call(result, "_repr_html_", then=lambda text: kept(text.rpartition("</style>")[2]))


def two_fits():
    return {"line": tt.fit("curve ~ Normal(a + b*age, s)", rows()), "knot": tt.fit(KNOT, rows())}


EXACT = {
    "regress": (lambda: tt.regress(league(), **SHOTS), ["shrinkage", "funnel", ("entity", "P1"), "shape"], "xlsx html"),
    "regress by": (lambda: tt.regress(league(), **SHOTS, by="side", method="ml"), [("funnel", "S1")], "xlsx"),
    "regress terms": (lambda: tt.regress(league(), **SHOTS, toward="height", method="tango"), [], "xlsx"),
    "regress npmle": (lambda: tt.regress(league(), **SHOTS, method="npmle"), ["shape"], "xlsx"),
    "regress poisson": (lambda: tt.regress(league(12), entity="player", **LUCKS["poisson"]), ["funnel"], "xlsx"),
    "regress normal": (lambda: tt.regress(league(12), entity="player", **LUCKS["se"]), ["shape"], "xlsx"),
    "talent": (lambda: tt.Talent(mean=0.5, ballast=74).update(100, 162), ["posterior"], "xlsx html"),
    "fit": (lambda: tt.fit(KNOT, rows(80)), ["curve", ("profile", "k"), "residuals", "parameters"], "xlsx html"),
    "groups": (lambda: tt.fit(GROUPED, panel()), [("effects", "u"), ("curve", "x")], "xlsx"),
    "in time": (lambda: tt.fit(DRIFT, panel()), [("effects", "f"), ("effects", ("f", "P1", "P2"))], ""),
    "past": (lambda: tt.fit(FADING, games(8, 8)), [], "xlsx"),
    "project": (
        lambda: tt.project(seasons(40), **SHOTS, time="year", age="age"),
        ["ranking", ("career", "P1"), "age"],
        "xlsx html",
    ),
    "backtest": (
        lambda: tt.backtest(games(), **SHOTS, time="date", season="season", methods=["raw", "mean", "ml"]),
        ["errors", ("calibration", "ml"), "ranking"],
        "xlsx",
    ),
    "stability": (lambda: tt.stability(games(), **SHOTS, time="date"), ["reliability"], "xlsx"),
}
for label, (make, plots, files) in EXACT.items():
    case(f"display.{label}", display, make, plots, files)

DRAWN = {
    "sample": (
        lambda seed: tt.sample(GROUPED, panel(), 500, seed),
        ["posterior", ("posterior", "su"), "curve"],
        "xlsx",
    ),
    "simulate": (lambda seed: tt.simulate(60, seed=seed), ["luck", "fallback"], "xlsx"),
    "compare": (lambda seed: tt.compare(two_fits(), folds=3, seed=seed), ["scores"], "xlsx"),
}
for label, (make, plots, files) in DRAWN.items():
    case(f"display.{label}", display, make, plots, files, at_random=True)

SHEETS = {label: DISTRIBUTIONS[label][0] for label in ("Gamma", "BetaBinomial", "Ordered", "Censored", "Hurdle")}
SHEETS |= {label: MODELS[label][0] for label in ("functions", "free levels", "spline", "conditions", "priors")}
for label, model in SHEETS.items():
    case(f"display.formulas.{label}", display, lambda model=model: tt.fit(model, rows(40)), files="xlsx")
