"""`compare`: rank fits of the same rows by AIC, BIC and the k-fold or forward cross-validated log score; and
posteriors by the leave-one-out score.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice

import numpy as np
import polars as pl

from truetalent.api.options import check_whole
from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, Error, FitError, listed
from truetalent.evaluate.splits import Split, forward_folds, random_folds
from truetalent.fitting.folds import fit_folds, suits_batch
from truetalent.fitting.solve import solve
from truetalent.language.graph import LEVEL, TIMELINE
from truetalent.language.processes import Process
from truetalent.language.program import evaluate
from truetalent.model.problem import Problem
from truetalent.predict.held_out import held_out_scores
from truetalent.predict.predictor import Predictor
from truetalent.progress import task
from truetalent.results.arguments import checked
from truetalent.results.comparison import Comparison, likelihood_ratio_p
from truetalent.results.fit import Fit
from truetalent.results.model_result import ModelResult
from truetalent.results.nesting import is_nested
from truetalent.results.posterior import Posterior

MAX_FOLDS = 10_000
_MAX_BATCH, _MAX_BATCH_FOLDS = 2_000_000, 100  # of the folds that are fitted together: rows times folds, and folds
_CLOSE_RIVAL = 10  # in log-likelihood: an optimum this near to the best may be the best of a fold


@checked
def compare(
    fits: Mapping[str, Fit | Posterior] | Sequence[Fit | Posterior], folds: int = 10, *, seed: int = 0
) -> Comparison:
    """Compare fits of the same rows and outcomes: by AIC, BIC, and the log score of rows that were held out.

    fits   by name, such as {"line": f1, "knot": f2}; or a list, named by their model text
    folds  how many parts the rows are held out in; 0 for only AIC and BIC, which loaded fits allow
    seed   for dealing the rows into folds

    Likelihoods are the greatest, even of fits by REML. `p` is the likelihood-ratio test of each fit against the
    largest that is nested in it.

    If any model has past() or an effect in time, the folds are the later times in order, each predicted from all
    that came before it. Posteriors are compared by their `loo` scores, which need no folds.
    """
    results = _named(fits)
    _check_alike(results)
    if posteriors := {name: one for name, one in results.items() if isinstance(one, Posterior)}:
        return _by_leaving_one_out(posteriors)
    named = {name: one for name, one in results.items() if isinstance(one, Fit)}
    folds, seed = check_whole("folds", folds, 0), check_whole("seed", seed, 0)
    if folds == 1 or folds > MAX_FOLDS:
        raise Error(f"folds is {folds}. Give a whole number from 2 to {MAX_FOLDS:,}, or 0 for only AIC and BIC.")
    if folds and (loaded := [name for name, fit in named.items() if not fit.has_data]):
        raise Error(
            f"Holding rows out needs the rows, and {listed(loaded)} came from a file. Give them back with "
            "fit.with_data(data), or pass folds=0 for only AIC and BIC."
        )
    first = next(iter(named.values()))
    notes = [f"{name} did not converge, so its figures may be off." for name, fit in named.items() if not fit.converged]
    table = _likelihoods(named)
    held: dict[str, Floats] = dict.fromkeys(["score", "score_se", "gap", "gap_se"], np.full(len(named), np.nan))
    times, count = None, 0
    if folds:
        times = next((times for fit in named.values() if (times := _times(fit)) is not None), None)
        count, splits = _folds(first.problem.data.n, times, folds, seed)
        held = _totals(*_cross_validate(named, count, splits), list(named), notes)
    tests = {name: table.pop(name) for name in ("p", "against")}
    types = {"p": pl.Float64, "against": pl.String}
    scores = pl.DataFrame({**table, **held, **tests}, schema_overrides=types, nan_to_null=True)
    return Comparison(
        scores=scores.sort("score", "aic", descending=[True, False], maintain_order=True),
        n=first.n,
        folds=count,
        forward=times is not None,
        notes=notes,
        call={"verb": "compare", "data": first.call.get("data")}
        | {key: value for key, value, usual in (("folds", folds, 10), ("seed", seed, 0)) if value != usual},
        frame_kind=first.frame_kind,
    )


def _by_leaving_one_out(named: Mapping[str, Posterior]) -> Comparison:
    first, loos = next(iter(named.values())), [posterior.loo() for posterior in named.values()]
    notes = [f"{name}: {note}" for name, loo in zip(named, loos, strict=True) for note in loo.notes]
    rows, weights = first.problem.data.n, first.problem.weights
    if rows < 2:
        raise DataError("There are too few rows to leave one out.")
    scores = np.array([loo.pointwise for loo in loos])
    columns = {"model": list(named), "parameters": [loo.parameters for loo in loos]}
    held = _totals(scores, np.ones(rows) if weights is None else weights, list(named), notes)
    held["score_se"] = np.array([loo.se for loo in loos])
    table = pl.DataFrame({**columns, **held, "unreliable": [loo.unreliable for loo in loos]}, nan_to_null=True)
    return Comparison(
        scores=table.sort("score", descending=True, maintain_order=True),
        n=first.n,
        folds=rows,
        forward=False,
        notes=notes,
        call={"verb": "compare", "data": first.call.get("data")},
        frame_kind=first.frame_kind,
    )


def _likelihoods(named: Mapping[str, Fit]) -> dict[str, list[object]]:
    """By maximum likelihood, since restricted likelihoods of different coefficients are of different data."""
    rows = []
    for name, fit in named.items():
        loglik, within = fit.ml_loglik, [other for other in named if is_nested(named[other], fit)]
        against, p = max(within, key=lambda other: (named[other].df, named[other].ml_loglik), default=None), None
        if against is not None and fit.converged and named[against].converged:
            p = likelihood_ratio_p(loglik - named[against].ml_loglik, fit.df - named[against].df)
        criteria = 2 * fit.df - 2 * loglik, math.log(fit.n) * fit.df - 2 * loglik
        rows.append((name, fit.df, loglik, *criteria, p, None if p is None else against))
    names = ["model", "parameters", "loglik", "aic", "bic", "p", "against"]
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def _named(fits: Mapping[str, ModelResult] | Sequence[ModelResult]) -> dict[str, ModelResult]:
    own = list(fits.values()) if isinstance(fits, Mapping) else list(fits) if isinstance(fits, list | tuple) else []
    if not own or not any(all(isinstance(fit, kind) for fit in own) for kind in (Fit, Posterior)):
        raise Error(
            "compare takes results of tt.fit, or else all of tt.sample, by name: tt.compare({'line': f1, 'knot': f2})."
        )
    texts = ["; ".join(line.strip() for line in fit.written.splitlines()) for fit in own]
    names = [str(name) for name in fits] if isinstance(fits, Mapping) else texts
    return {name if names.count(name) == 1 else f"{name} ({i + 1})": own[i] for i, name in enumerate(names)}


def _check_alike(named: Mapping[str, ModelResult]) -> None:
    def outcomes(fit: ModelResult) -> set[object]:
        return {node for line in fit.bound.likelihoods for node in line.outcomes}

    (one, first), *others = named.items()
    for other, fit in others:
        if outcomes(fit) != outcomes(first):
            raise DataError(
                f"{one} is a model of {listed(first.outcomes)} and {other} of {listed(fit.outcomes)}, so their "
                "likelihoods are not comparable. Put the same outcome left of the ~ in both; for log(y) ~ Normal, "
                "write y ~ LogNormal."
            )
        if (fit.n, fit.checksums[0]) != (first.n, first.checksums[0]):
            sizes = f" ({first.n:,} against {fit.n:,})" if fit.n != first.n else ""
            raise DataError(
                f"{one} and {other} were fitted on different rows{sizes}. Use the same table in the same order, with "
                "the same where and weights, and filter out the rows that have blanks in either model's columns."
            )


def _times(fit: Fit) -> Floats | None:
    """Each row's time, if the model has past() or an effect in time."""
    data = fit.problem.data
    for node in fit.bound.nodes:
        if node.op is TIMELINE:
            return np.asarray(evaluate(node.label[1], data.numbers))
    for line in fit.bound.effects:
        if isinstance(line.distribution, Process):
            codes, levels = data.labels[line.index[-1]]
            return np.array(levels, np.float64)[codes]
    return None


def _folds(rows: int, times: Floats | None, folds: int, seed: int) -> tuple[int, Iterable[Split]]:
    """How many there are, and the folds themselves: forward in time if there is one, and otherwise at random."""
    if times is None:
        if rows < 3:
            raise DataError("There are too few rows to hold any out. Pass folds=0 for only AIC and BIC.")
        return min(rows, folds), random_folds(rows, folds, seed)
    if not (splits := forward_folds(times, folds)):
        raise DataError("Nearly all rows share one time, so none can be predicted from earlier ones. Pass folds=0.")
    return len(splits), splits


def _cross_validate(named: Mapping[str, Fit], count: int, splits: Iterable[Split]) -> tuple[Floats, Floats]:
    """Each model's log score of each row that is held out, or NaN where it has none; and those rows' weights."""
    whole = next(iter(named.values())).problem
    scores, tested = np.full((len(named), whole.data.n), np.nan), np.zeros(whole.data.n, bool)
    batched = {name: not _is_contested(fit) and suits_batch(fit.solution) for name, fit in named.items()}
    numbered, together = enumerate(splits, 1), max(1, _MAX_BATCH // whole.data.n)
    with task("Cross-validating", count * len(named)) as advance:
        while some := dict(islice(numbered, min(together, _MAX_BATCH_FOLDS))):
            for split in some.values():
                tested[split.test] = True
            for own, (name, fit) in zip(scores, named.items(), strict=True):
                done = _score_together(fit, some, own) if batched[name] else ()
                for fold, split in some.items():
                    try:
                        if fold not in done:
                            rows, own_scores = _held_out(fit, np.sort(split.train), np.sort(split.test))
                            own[rows] = own_scores
                    except Error as error:
                        raise FitError(f"{name} cannot be fitted without fold {fold}. {error}") from None
                    advance()
    return scores[:, tested], np.ones(tested.sum()) if whole.weights is None else whole.weights[tested]


def _is_contested(fit: Fit) -> bool:
    """The choice among close optima has seen the held-out rows, so where there are any, each fold makes its own."""
    return bool((fit.estimate.rival_logliks > fit.estimate.loglik - _CLOSE_RIVAL).any())


def _score_together(fit: Fit, splits: Mapping[int, Split], scores: Floats) -> Collection[int]:
    """Fill in the scores of the folds that one batch can fit, and say which those are."""
    fitted = np.zeros((len(splits), len(scores)), bool)
    for mask, split in zip(fitted, splits.values(), strict=True):
        mask[split.train] = True
    clear = {fold: one for fold, one in zip(splits, fit_folds(fit.solution, fitted), strict=True) if one}
    if held := [splits[fold].test for fold in clear]:
        scores[np.concatenate(held)] = held_out_scores(fit.problem, list(clear.values()), held)
    return clear.keys()


def _held_out(fit: Fit, fitted: Ints, held: Ints) -> tuple[Ints, Floats]:
    """Fit again on some rows, starting from the optimum that all the rows gave, and score others."""
    whole, names = fit.problem, fit.layout.names
    data, weights = whole.data.take(fitted), None if whole.weights is None else whole.weights[fitted]
    problem = Problem(fit.parsed, data, weights)
    estimate, integrate = fit.estimate, fit.call.get("integrate", "auto")
    renamed = problem.layout.names if len(problem.layout.names) == len(names) else names  # a spline's knots move
    start = {name: x for name, x in zip(renamed, estimate.theta.tolist(), strict=True) if name in problem.layout.places}
    solution = solve(problem, start, integrate, search=_is_contested(fit))
    free = [node for node in problem.model.nodes if node.op is LEVEL and node.label[0] not in fit.groups]
    for name, index in (node.label for node in free):
        held = held[problem.layout.levels[name].find(index, whole.data.take(held)) >= 0]
    return held, Predictor.of(solution).scores(whole.data.take(held)).columns[0]


def _totals(scores: Floats, weights: Floats, names: list[str], notes: list[str]) -> dict[str, Floats]:
    """Each model's total score and its gap to the best, with errors, over the rows that all of them predict."""
    scored = ~np.isnan(scores.max(axis=0))
    if scored.sum() < 2:
        raise FitError("No held-out row can be predicted by every model. Pass folds=0 for only AIC and BIC.")
    if not scored.all():
        which = listed(name for name, own in zip(names, scores, strict=True) if np.isnan(own).any())
        notes.append(
            f"{(~scored).sum():,} of {len(scored):,} rows are in no model's score, since {which} cannot predict them "
            "from the other rows, as when a level of a free effect occurs in only one fold."
        )
    scores, weights = scores[:, scored], weights[scored]
    totals = scores @ weights
    for name in np.array(names)[np.isinf(totals)]:
        notes.append(f"{name} gave no chance to a held-out result, so its score is minus infinity.")

    def error(terms: Floats) -> Floats:
        """Of a total, with each row counted as often as its weight."""
        count = weights.sum()
        squares = np.square(terms - (terms @ weights / count)[:, None]) @ weights
        return np.asarray(np.sqrt(squares * len(weights) / (len(weights) - 1)))

    with np.errstate(invalid="ignore"):
        gaps = scores - scores[np.argmax(totals)]
        return {"score": totals, "score_se": error(scores), "gap": gaps @ weights, "gap_se": error(gaps)}
