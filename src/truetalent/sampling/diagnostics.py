"""Sampling diagnostics: Kish's effective size, Pareto k, and the ESS, R-hat and drift of chains."""

import math

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints


def kish_ess(weights: Floats) -> float:
    """Kish's: the number of equal weights that would estimate a mean as well."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def pareto_k(weights: Floats) -> float:
    """The shape of the largest weights' tail. Past 0.7, averages are unreliable."""
    count = int(min(0.2 * len(weights), 3 * np.sqrt(len(weights))))
    top = np.sort(weights)[-count - 1 :]
    return float(generalised_pareto(top[None, 1:] - top[0])[0][0])


@np.errstate(all="ignore")
def generalised_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """The shape and scale of each row of sorted excesses, by Zhang and Stephens's estimate; inf if too many are 0."""
    count = excess.shape[1]
    quartile, grid = excess[:, int(count / 4 + 0.5) - 1], 30 + int(np.sqrt(count))
    rates = 1 / excess[:, -1] + (1 - np.sqrt(grid / (np.arange(grid)[:, None] + 0.5))) / (3 * quartile)
    shapes = np.array([np.log1p(-rate[:, None] * excess).mean(axis=1) for rate in rates])
    rate = np.sum(rates * special.softmax(count * (np.log(-rates / shapes) - shapes - 1), axis=0), axis=0)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return np.where(quartile > 1e-300, (count * shape + 5) / (count + 10), np.inf), -shape / rate  # a weak prior at 0.5


def _rank_normalise(draws: Floats) -> Floats:
    """Each column's ranks as normal scores, so that a quantity without a variance has an effective size too.

    Equal draws share their average rank. Ranked by position, those of a condition would seem to drift.
    """
    columns = np.ascontiguousarray(draws.reshape(math.prod(draws.shape[:-1]), draws.shape[-1]).T)
    count, order = columns.shape[1], np.argsort(columns)
    ordered, starts = np.take_along_axis(columns, order, axis=1), np.ones(columns.shape, bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.flatnonzero(starts)
    lengths = np.diff(firsts, append=starts.size)
    scores = special.ndtri((firsts % count + (lengths - 1) / 2 + 0.625) / (count + 0.25))  # Blom's
    normal = np.empty(columns.shape)
    np.put_along_axis(normal, order, np.repeat(scores, lengths).reshape(columns.shape), axis=1)
    return normal.T.reshape(draws.shape)


@np.errstate(invalid="ignore")
def resampled_ess(draws: Floats, origins: Ints) -> Floats:
    """Each column's effective size, where draws with the same origin are copies of one independent proposal."""
    scores = _rank_normalise(draws)
    squares = (scores - scores.mean(axis=0)) ** 2
    return np.asarray(len(draws) * squares.sum(axis=0) / (np.bincount(origins)[origins] @ squares))


@np.errstate(invalid="ignore", divide="ignore")
def ess_and_rhat(chains: Floats) -> tuple[Floats, Floats]:
    """The bulk effective size and the R-hat of each column of (chains, draws, columns), as in Vehtari et al. (2021).

    R-hat is the worse of that of the draws and that of their distances from the median, which shows chains that agree
    on the centre but not on the spread. A column that never varies has none.
    """
    if not chains.shape[2]:
        return np.zeros(0), np.zeros(0)
    halves = _halves(chains)
    bulk, folded = _rank_normalise(halves), _rank_normalise(np.abs(halves - np.median(halves, axis=(0, 1))))
    rhats = [np.sqrt(whole / within) for within, whole in map(_variances, (bulk, folded))]
    return _ess(bulk), np.fmax(*rhats)


def _variances(chains: Floats) -> tuple[Floats, Floats]:
    """The variance within chains, and the estimate of the whole variance that adds what lies between them."""
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(axis=0, ddof=1)


def _ess(chains: Floats) -> Floats:
    """By Geyer's rule: neighbouring lags are added in pairs, for as long as the pairs stay positive and falling."""
    count, length, columns = chains.shape
    power = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length, axis=1)) ** 2
    covariances = np.fft.irfft(power.mean(axis=0), axis=0)[: 2 * max(1, (length - 1) // 2)] / length
    within, whole = _variances(chains)
    correlations = 1 - (within - covariances) / whole
    correlations[0] = 1
    pairs = np.minimum.accumulate(np.maximum(correlations[::2] + correlations[1::2], 0))
    pairs[-1] = 0
    next_lag = correlations[2 * np.argmin(pairs, axis=0), np.arange(columns)]  # steadies the sum for antithetic chains
    time = 2 * pairs.sum(axis=0) - 1 + np.maximum(next_lag, 0)
    return np.asarray(count * length / np.where(whole > 0, np.maximum(time, 1 / np.log10(count * length)), 1))


@np.errstate(invalid="ignore", divide="ignore")
def tail_ess(chains: Floats) -> Floats:
    """The lesser of the effective sizes of each column's 5% and 95% quantiles."""
    halves = _halves(chains)
    low, high = np.quantile(chains, [0.05, 0.95], axis=(0, 1))
    return np.asarray(np.minimum(_ess(1.0 * (halves <= low)), _ess(1.0 * (halves <= high))))


@np.errstate(invalid="ignore", divide="ignore")
def drift(chains: Floats) -> Floats:
    """For each column, the p-value of a change in its centre or its spread from the chains' first halves to their last.

    Short chains that all lean one way, as from a warm-up that was too short, barely move R-hat. But the chains are
    independent, so a paired t test across them needs no autocorrelations, and gains power with their number.
    """
    count, scores = len(chains), _rank_normalise(_halves(chains))
    means = np.stack([scores.mean(axis=1), np.abs(scores).mean(axis=1)])
    changes = means[:, count:] - means[:, :count]
    t = np.nan_to_num(changes.mean(axis=1) / changes.std(axis=1, ddof=1)) * math.sqrt(count)
    return np.asarray(np.minimum(4 * special.stdtr(count - 1, -np.abs(t).max(axis=0)), 1))


def _halves(chains: Floats) -> Floats:
    length = chains.shape[1] // 2
    return np.concatenate([chains[:, :length], chains[:, chains.shape[1] - length :]])
