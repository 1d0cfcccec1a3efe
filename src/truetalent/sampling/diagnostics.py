"""Sampling diagnostics: Kish's effective size, Pareto k, and rank-normalised bulk ESS and split R-hat."""

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints


def kish_ess(weights: Floats) -> float:
    """Kish's: the number of equal weights that would estimate a mean as well."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def pareto_k(weights: Floats) -> float:
    """The shape of the largest weights' tail, by Zhang and Stephens's estimate. Past 0.7, averages are unreliable."""
    count = int(min(0.2 * len(weights), 3 * np.sqrt(len(weights))))
    top = np.sort(weights)[-count - 1 :]
    excess = top[1:] - top[0]
    quartile = excess[int(count / 4 + 0.5) - 1]
    if not quartile > 1e-300:
        return np.inf
    grid = 30 + int(np.sqrt(count))
    rates = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = rates @ special.softmax(count * (np.log(-rates / shapes) - shapes - 1))
    return float((count * np.log1p(-rate * excess).mean() + 5) / (count + 10))  # with a weak prior at 0.5


def _rank_normalise(draws: Floats) -> Floats:
    """Each column's ranks as normal scores, so that a quantity without a variance has an effective size too."""
    ranks = np.empty(draws.shape)
    np.put_along_axis(ranks, np.argsort(draws, axis=0), np.arange(len(draws))[:, None], axis=0)
    return np.asarray(special.ndtri((ranks + 0.625) / (len(draws) + 0.25)))  # Blom's scores


def resampled_ess(draws: Floats, origins: Ints) -> Floats:
    """Each column's effective size, where draws with the same origin are copies of one independent proposal."""
    squares = _rank_normalise(draws) ** 2
    return np.asarray(len(draws) * squares.sum(axis=0) / (np.bincount(origins)[origins] @ squares))


def ess_and_rhat(chains: Floats) -> tuple[Floats, Floats]:
    """The bulk effective size and the split R-hat of each column of (chains, draws, columns)."""
    length, columns = chains.shape[1] // 2, chains.shape[2]
    halves = _rank_normalise(chains[:, : 2 * length].reshape(-1, columns)).reshape(-1, length, columns)
    means = halves.mean(axis=1, keepdims=True)
    power = np.abs(np.fft.rfft(halves - means, 2 * length, axis=1)) ** 2
    covariances = np.fft.irfft(power.mean(axis=0), axis=0)[:length] / length
    within, whole = covariances[0] * length / (length - 1), covariances[0] + means.var(axis=0, ddof=1)[0]
    correlations = 1 - (within - covariances) / whole
    # Geyer's rule: neighbouring lags are added in pairs, for as long as the pairs stay positive and falling.
    pairs = correlations[: length // 2 * 2].reshape(-1, 2, columns).sum(axis=1)
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0)).sum(axis=0) - 1
    count = len(halves) * length
    return count / np.maximum(time, 1 / np.log10(count)), np.sqrt(whole / within)
