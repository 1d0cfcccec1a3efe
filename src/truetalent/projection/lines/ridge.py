"""A ridge GLM with an offset and an intercept for each period, whose penalties are learnt by empirical Bayes.

It is penalised IRLS on the canonical link. The prior variances follow MacKay's evidence updates, pooled within groups
of terms. The matrices are dense and the same for every step, so it works on their cross products and not on the graph.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.numerics.codes import run_starts
from truetalent.projection.lines.terms import Values

_FIRST_SD = 0.03  # of talent's sd: each standardised coefficient's prior sd, before the rows have spoken
_LEAST_SD, _MOST_SD = 1e-4, 1.0  # likewise, its limits
_POOLING = 10  # a group's variance counts as this many coefficients, against each term's own one
_EVIDENCE_STEPS = 5  # after which the variances still move, and the predictions do not
_MOST_STEPS = 12
_LONGEST_STEP = 2.0  # on a logit or log scale, in any row, since Newton's method overshoots a rare event's rate
_STALE = 0.15  # the rms move in the link after which the weights' cross products are worked out again
_SETTLED = 0.02  # of talent's sd: an rms step after which the next would change nothing
_FOLDS = 5
_HALF_TRUSTED = 300  # cases: among fewer, a slope that passes by chance would do great harm
_INTERCEPT_MEMORY = 2.0  # periods: the half-life with which their intercepts give the coming one


class Cases(NamedTuple):
    """Records to predict, in order of period."""

    rate: Floats
    trials: Floats  # as many as would have so much luck: fewer than there were, for dispersion, doubt and age
    share: Floats  # how much of a case each is, after fading
    offset: Floats
    period: Ints
    entity: Ints


class RidgeFit(NamedTuple):
    coefficients: Floats
    means: Floats  # of the terms, in recent periods
    intercept: float  # where the terms are at those
    df: float


class _Products(NamedTuple):
    """Of standardised terms and the working response, each less its period's mean and times the root of its weight."""

    gram: Floats
    cross: Floats

    @classmethod
    def of(cls, centred: Values, response: Floats, scale: Floats) -> "_Products":
        gram = (centred @ centred.T).astype(np.float64) / np.outer(scale, scale)
        return cls(gram, (centred @ response.astype(centred.dtype)) / scale)


def fit_ridge(
    terms: Values, groups: Ints, cases: Cases, family: ConjugateFamily, spread: float, validate: bool
) -> RidgeFit:
    """`spread` is talent's sd on the link scale. With `validate`, it keeps only what holds up out of sample."""
    starts = run_starts(cases.period)
    spans = [slice(*ends) for ends in zip(starts, [*starts[1:], len(cases.rate)], strict=True)]
    coefficients, shift, moved = np.zeros(len(terms)), np.zeros(len(cases.rate)), np.inf
    for _ in range(_MOST_STEPS):
        rate = family.clip(family.inverse_link(cases.offset + shift))
        residual = cases.trials * (cases.rate - rate)
        if moved > (np.finfo(float).max if family.additive else _STALE):
            weight, moved = cases.trials * family.variance(rate) + 1e-300, 0.0
            totals = np.add.reduceat(weight, starts)
            weight_scale = float(totals.sum())
            centred, means = _centred(terms, weight / weight_scale, spans)
            scale = np.sqrt(np.einsum("ij,ij->i", centred, centred), dtype=np.float64)
            scale[scale < _LEAST_SD] = np.inf
            response = (shift + residual / weight) / spread
            response = _centred(response[None], weight / weight_scale, spans)[0][0]
            noise = max(float(response @ response) / cases.share.sum(), 1e-300)
            products = _Products.of(centred, response, scale)
            variances = _prior_variances(products, groups, noise)
            inverse = _inverse(products.gram + np.diag(noise / variances))
        # Newton's step, with the curvature as it last was and the gradient as it is.
        by_period = np.add.reduceat(residual, starts)
        unit = (residual / weight_scale / spread).astype(terms.dtype)
        gradient = (terms @ unit - means @ (by_period / weight_scale / spread)) / scale
        standardised = coefficients * np.where(np.isfinite(scale), scale, 0) / spread
        step = spread * (inverse @ (gradient - noise / variances * standardised)) / scale
        move = step.astype(terms.dtype) @ terms + np.repeat(
            by_period / totals - step @ means, np.diff([*starts, len(rate)])
        )
        part = 1 if family.additive else min(1, _LONGEST_STEP / max(np.abs(move).max(), 1e-300))
        coefficients, shift = coefficients + part * step, shift + part * move
        size = float(np.sqrt(weight @ move**2 / weight_scale))
        moved += part * size
        if part == 1 and size < _SETTLED * spread:
            break
    recent = totals * 0.5 ** ((cases.period[-1] - cases.period[starts]) / _INTERCEPT_MEMORY)
    intercept = np.average(np.add.reduceat(weight * shift, starts) / totals, weights=recent)
    trust = _trust(centred, response, scale, products, groups, noise, cases) if validate else 1.0
    df = float(np.sum(inverse * products.gram))
    return RidgeFit(trust * coefficients, means @ recent / recent.sum(), trust * float(intercept), trust * df)


def _centred(x: Values, weight: Floats, spans: list[slice]) -> tuple[Values, Floats]:
    """Rows of x less each period's weighted mean, times the root of the weight; and those means."""
    centred, means = np.empty_like(x), np.empty((len(x), len(spans)))
    for i, span in enumerate(spans):
        mean = x[:, span] @ (weight[span] / weight[span].sum()).astype(x.dtype)
        means[:, i] = mean
        np.subtract(x[:, span], mean[:, None], out=centred[:, span])
    centred *= np.sqrt(weight).astype(x.dtype)
    return centred, means


def _inverse(matrix: Floats) -> Floats:
    """Of a cross product and a penalty. A little is added for the rounding of single precision."""
    factor, failed = lapack.dpotrf(matrix + 1e-5 * np.eye(len(matrix)))
    if failed:
        return np.asarray(np.linalg.pinv(matrix, rtol=1e-5, hermitian=True))
    upper = lapack.dpotri(factor)[0]
    return np.asarray(upper + np.triu(upper, 1).T)


def _prior_variances(products: _Products, groups: Ints, noise: float) -> Floats:
    """Each is a sum of squared coefficients over the number of them that the rows determine."""
    variances = np.full(len(groups), _FIRST_SD**2)
    for _ in range(_EVIDENCE_STEPS):
        inverse = _inverse(products.gram + np.diag(noise / variances))
        squares = (inverse @ products.cross) ** 2
        determined = np.maximum(1 - noise * np.diag(inverse) / variances, 0)
        pooled = np.bincount(groups, squares) / (np.bincount(groups, determined) + 0.01)
        variances = np.clip((squares + _POOLING * pooled[groups]) / (determined + _POOLING), _LEAST_SD**2, _MOST_SD**2)
    return variances


def _trust(
    centred: Values, response: Floats, scale: Floats, whole: _Products, groups: Ints, noise: float, cases: Cases
) -> float:
    """The slope of the response on its cross-validated predictions, less its standard error, between 0 and 1.

    It is then discounted for the fewness of the cases. Each fold learns its penalties afresh. Folds are of periods
    where there are enough, and otherwise of entities.
    """
    periods = np.unique(cases.period, return_inverse=True)[1]
    fold = (periods if periods.max() + 1 >= _FOLDS else cases.entity) % _FOLDS
    predicted = np.zeros(len(response))
    for rows in (np.flatnonzero(fold == i) for i in range(_FOLDS)):
        held = _Products.of(centred[:, rows], response[rows], scale)
        rest = _Products(whole.gram - held.gram, whole.cross - held.cross)
        inverse = _inverse(rest.gram + np.diag(noise / _prior_variances(rest, groups, noise)))
        predicted[rows] = (inverse @ rest.cross / scale).astype(centred.dtype) @ centred[:, rows]
    if not (size := predicted @ predicted):
        return 0.0
    slope = predicted @ response / size
    error = max(np.linalg.norm(predicted * (response - slope * predicted)) / size, np.sqrt(noise / size))
    count = np.count_nonzero(cases.share)
    return float(np.clip(slope - error, 0, 1) * count / (count + _HALF_TRUSTED))
