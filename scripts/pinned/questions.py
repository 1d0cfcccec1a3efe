"""The documented questions that each kind of result can be asked."""

import numpy as np
import polars as pl
from scipy.special import ndtr

import truetalent as tt
from pinned.values import averaged, columns, distribution, lines, random, scaled

REGRESSION = """table pooled mean ballast ballast_interval observed_sd luck_sd talent_sd luck_share noise centre
trend_share coefficients variances within_variance between_variance levels"""
RESIDUAL_SEEDS = 8
SIZE = {"binomial": "trials", "poisson": "exposure", "normal": "weight"}


def reloaded(result):
    result.save("saved.json")
    return tt.load("saved.json")


def ask_words(log, result, then=str):
    log.ask("printout", lambda: then(str(result)))
    log.read(result, "notes", lambda notes: then(lines(notes)))


def ask_talent(log, talent, size=40):
    log.read(talent, "mean sd ballast luck observed")
    ask_words(log, talent)
    log.call(talent, "interval")
    log.call(talent, "interval", 0.5)
    log.call(talent, "outcome_interval", size)
    normal = talent.luck == "normal"
    line = float(f"{talent.mean * 1.01:.2g}") if normal else round(talent.mean * size * 1.01)
    log.ask("odds at a line", talent.odds, line=line, **{SIZE[talent.luck]: size})
    log.ask("odds at a half", talent.odds, line=line + 0.5, **{SIZE[talent.luck]: size})
    log.ask("chance above a number", talent.chance_above, talent.mean + talent.sd / 2)
    later = talent.update(float(f"{talent.mean:.1g}") if normal else 3, 10)
    log.ask("after update", lambda: [later.mean, later.sd, *later.interval()])
    log.ask("chance above another", talent.chance_above, later)


def ask_regression(log, result, new=None, name=None, by=False):
    log.read(result, "table populations" if by else REGRESSION)
    ask_words(log, result)
    if not by:
        log.call(result, "trials_for", 0.7)
    if new is not None:
        log.call(result, "predict", new)
    if name is not None:
        ask_talent(log.under("talent"), result[name])


def ask_estimates(log, fit):
    # Where the likelihood is flat, rounding decides where the search stops.
    loose = {name for name, doubt in fit.doubts.items() if doubt in ("unidentified", "unbounded")}
    params = {name: scaled(value, fit.se.get(name, 0)) for name, value in fit.params.items()}
    log.note("params", params | {name: random(fit.params[name]) for name in loose})
    log.read(fit, "table", random if loose else None)
    log.read(fit, "se loglik aic bic n df converged doubts columns integration")
    log.read(fit, "rivals", lambda rivals: {i: [r.loglik, dict(r.params)] for i, r in enumerate(rivals)})
    ask_words(log, fit, random if loose else str)


def simulated(table):
    """The distribution of each outcome in the first rows, and of its total over the rows of one draw."""
    found = {"columns": {name: str(dtype) for name, dtype in table.schema.items()}}
    for outcome in table.drop("draw", "row").columns:
        for row in range(3):
            found[f"{outcome} in row {row}"] = distribution(table.filter(row=row)[outcome].cast(pl.Float64))
        found[f"{outcome} in all"] = distribution(table.group_by("draw", maintain_order=True).sum()[outcome])
    return found


def ask_predictions(log, model, new, line, outcome=None, quantity=None, size=None):
    """For a fit, or for a posterior whose draws are worth `size` independent ones."""
    chosen = {"outcome": outcome} if outcome else {}
    table = (lambda table: averaged(table, size)) if size else None
    log.call(model, "predict", new, **chosen, then=table)
    log.call(model, "odds", new, line=line, **chosen, then=table)
    if quantity:
        log.call(model, "predict", new, quantity=quantity, level=0.8, then=table)
    log.call(model, "simulate", new, draws=1000, seed=log.seed, then=simulated)
    log.call(model, "cautions", new, **chosen, then=lines)
    log.call(model, "unseen", new)


def ask_residuals(log, fit, *new):
    """A count's residual is placed at random among its row's percentiles, so those are averaged over several seeds."""

    def kept(table):
        seeds = iter(range(log.seed + 1, log.seed + 1 + RESIDUAL_SEEDS))
        tables = [fit.residuals(*new, seed=next(seeds))]
        if table.equals(tables[0]):
            return table
        tables += [fit.residuals(*new, seed=seed) for seed in seeds]
        percentiles = ndtr([one["residual"].to_numpy() for one in tables])
        # The range of a few uniform values is nearly their whole span, and 3.5 of their sds; half is taken for safety.
        errors = np.ptp(percentiles, axis=0) / 2 / np.sqrt(RESIDUAL_SEEDS)
        return columns(table) | {"residual": random(table["residual"]), "placed": random(percentiles.mean(0), errors)}

    log.under("new" if new else "fitted").call(fit, "residuals", *new, seed=log.seed, then=kept)


def ask_posterior(log, posterior, effects=()):
    """Returns the least effective size, which sets the Monte Carlo error of what is predicted."""
    size = min(posterior.ess.values())
    log.read(posterior, "route priors n columns")
    log.read(posterior, "pareto_k", random)
    log.read(posterior, "kept", lambda kept: None if kept is None else len(kept))
    log.read(posterior, "ess", lambda sizes: {name: random(np.log(ess), 0.15) for name, ess in sizes.items()})
    log.read(posterior, "table", random)
    ask_words(log, posterior, random)
    for name, draws in posterior.draws.items():
        own = posterior.ess.get(name, size)
        summary = distribution(draws if draws.ndim == 1 else draws[:, 0], own)
        log.note(f"draws of {name}", summary | {"shape": draws.shape})
        if draws.ndim == 1:
            log.note(f"params of {name}", random(posterior.params[name], summary["mean"]["(error)"]))
            log.note(f"se of {name}", random(posterior.se[name], summary["sd"]["(error)"]))
            ends = np.array(summary["quantiles"]["(error)"])[[0, -1]]
            log.call(posterior, "interval", name, then=lambda interval, ends=ends: random(interval, ends))
    for name in effects:
        log.call(posterior, "effects", name, then=lambda table: averaged(table, size))
    return size


def ask_projection(log, projection, new, line, name):
    log.read(projection, "table current history params age_curve peak_age conditions model")
    ask_words(log, projection)
    log.call(projection, "career", name)
    log.call(projection, "predict", new)
    log.call(projection, "predict", new, level=0.6)
    log.call(projection, "odds", new, line=line)
    log.call(projection, "unseen", new)
    ask_talent(log.under("talent"), projection[name])


def ask_backtest(log, backtest):
    log.read(backtest, "verdict best scores predictions calibration failures")
    ask_words(log, backtest)
