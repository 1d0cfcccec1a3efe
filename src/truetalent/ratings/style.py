"""Follow a league's style from its results: how often matches are drawn, and how widely margins in points vary.

Each is a hidden Markov chain on a grid of logs. It drifts a little, and now and then jumps, as when a rule changes.
Time is counted in results, so the noise that following adds is the same in any league.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit, xlogy

from truetalent.arrays import Floats, Ints
from truetalent.numerics.codes import run_starts
from truetalent.ratings.evidence import score_moments
from truetalent.ratings.matches import Kind, Matches

MARGIN_DF = 15  # of Student's t for a margin in points; a normal leaves 6% of basketball's outside its 95% interval
_BLOCK = 100  # results between two moves of a chain
_JUMP = 0.002  # the chance that a move is to anywhere
_FIRST_JUMP = 0.02  # likewise that the first matches are unlike those that the parameters describe
_DRAW_LOGS, _DRAW_DRIFT = np.arange(-80, 31) / 10, 0.02  # of the weight on a draw; and the sd of a move
_WIDTH_LOGS, _WIDTH_DRIFT = np.arange(-20, 21) / 20, 0.025  # likewise for the variance of a margin
_NO_DRAWS = np.exp(-5)  # a weight below which a league that has had no draws still has none; one slip leaves it so
_DRAW_ODDS_SD = 0.3  # of the log of `draw_odds` about that of `margin_0`
_NEW_RULE = 15.0  # the log-likelihood that a break in the share of draws must gain, over all its possible places

LogLikelihood = Callable[[slice, Floats], Floats]  # (some results, the grid's values) -> (results, grid)


class Style(NamedTuple):
    """For each match."""

    draws: Floats  # the weight on a draw; with winners alone, exp(its width in log-odds) - 1
    width: Floats  # multiplies `margin_noise`


class Results(NamedTuple):
    """Played matches in order of time, and their linear predictors from earlier times."""

    matches: Matches
    mean: Floats
    variance: Floats


def follow_style(kind: Kind, params: Mapping[str, float], results: Results, times: Floats) -> Style:
    """At each of `times`, from strictly earlier results."""
    known = np.searchsorted(results.matches.time, times)
    return Style(_draw_weights(kind, params, results, known), follow_width(kind, params, results, known))


def follow_width(kind: Kind, params: Mapping[str, float], results: Results, known: Ints) -> Floats:
    """After each number of results."""
    if kind != "points":
        return np.ones(len(known))
    margin, _, variance, _ = score_moments(results.mean, results.variance, params)
    squares = (results.matches.margin[:, None] - margin) ** 2 / variance / (MARGIN_DF - 2)

    def loglik(rows: slice, width: Floats) -> Floats:
        return np.asarray(-((MARGIN_DF + 1) * np.log1p(squares[rows] / width) + np.log(width)) / 2)

    return _followed(loglik, results.matches.time, _WIDTH_LOGS, 1.0, _WIDTH_DRIFT)[known]


def _draw_weights(kind: Kind, params: Mapping[str, float], results: Results, known: Ints) -> Floats:
    fitted = np.expm1(params["draw_margin"]) if kind == "winners" else params["margin_0"]
    usual = fitted if kind == "winners" else params["draw_odds"]
    if not (usual or (results.matches.margin == 0).any()):
        return np.full(len(known), fitted)
    loglik = _draw_loglik(kind, params, results)
    weights = _followed(loglik, results.matches.time, _DRAW_LOGS, usual or np.exp(_DRAW_LOGS[0]), _DRAW_DRIFT)[known]
    return np.asarray(weights * fitted / usual if usual else np.where(weights > _NO_DRAWS, weights, fitted))


def _draw_loglik(kind: Kind, params: Mapping[str, float], results: Results) -> LogLikelihood:
    """For scores, a draw's plain odds come from a normal margin. `draw_odds` takes up what that misses."""
    drawn = results.matches.margin[:, None] == 0
    if kind == "winners":
        flatten = 1 / np.sqrt(1 + np.pi / 8 * results.variance)
    else:
        margin, _, variance, _ = score_moments(results.mean, results.variance, params)
        odds = np.exp(-(margin**2) / variance / 2) / np.sqrt(2 * np.pi * variance)
        odds /= 1 - np.minimum(odds, 1 / 2)

    def loglik(rows: slice, weight: Floats) -> Floats:
        if kind != "winners":
            return np.asarray(drawn[rows] * np.log(weight) - np.log1p(odds[rows] * weight))
        edge, half = flatten[rows] * np.abs(results.mean[rows]), flatten[rows] * np.log1p(weight)
        chance = expit(half - edge) - expit(-half - edge)
        return np.log(np.where(drawn[rows], chance, 1 - chance) + np.finfo(float).tiny)

    return loglik


def _followed(loglik: LogLikelihood, times: Floats, logs: Floats, start: float, drift: float) -> Floats:
    """The geometric mean of the chain after 0, 1, 2 ... results. It moves only between two times."""
    step, first = logs[1] - logs[0], int(np.abs(logs - np.log(start)).argmin())
    logs = logs + np.log(start) - logs[first]
    neighbours = (drift / step) ** 2 / 2 * (np.eye(len(logs), k=1) + np.eye(len(logs), k=-1))
    move = (1 - _JUMP) * (neighbours + np.diag(1 - neighbours.sum(axis=1))) + _JUMP / len(logs)
    chances = (1 - _FIRST_JUMP) * (np.arange(len(logs)) == first) + _FIRST_JUMP / len(logs)
    found = np.full(len(times) + 1, np.log(start))
    for begin, end in pairwise([*run_starts(np.searchsorted(times, times) // _BLOCK).tolist(), len(times)]):
        posterior = np.log(chances) + loglik(slice(begin, end), np.exp(logs)).cumsum(axis=0)
        posterior = np.exp(posterior - posterior.max(axis=1, keepdims=True))
        found[begin + 1 : end + 1] = posterior @ logs / posterior.sum(axis=1)
        chances = posterior[-1] @ move / posterior[-1].sum()
    return np.asarray(np.exp(found))


def usual_draw_odds(kind: Kind, params: Mapping[str, float], results: Results) -> float:
    """The weight on the plain odds of a draw that goes with the fitted scorelines; 0 if draws do not happen."""
    if not (params["margin_0"] or (results.matches.margin == 0).any()):
        return 0.0
    posterior = _draw_loglik(kind, params, results)(slice(None), np.exp(_DRAW_LOGS)).sum(axis=0)
    if params["margin_0"]:
        posterior -= ((_DRAW_LOGS - np.log(params["margin_0"])) / _DRAW_ODDS_SD) ** 2 / 2
    best = int(np.clip(posterior.argmax(), 1, len(posterior) - 2))
    below, top, above = posterior[best - 1 : best + 2]
    vertex = np.clip((above - below) / (2 * top - below - above) / 2, -1, 1)
    return float(np.exp(_DRAW_LOGS[best] + vertex * (_DRAW_LOGS[1] - _DRAW_LOGS[0])))


def since_new_rule(played: Matches) -> int:
    """Of matches in order of time, the first after the last clear break in the share of draws."""

    def loglik(draws: Floats, count: Floats) -> Floats:
        return np.asarray(xlogy(draws, draws / count) + xlogy(count - draws, 1 - draws / count))

    draws, count = np.cumsum(played.margin == 0, dtype=np.float64), np.arange(1.0, len(played.time) + 1)
    gains = loglik(draws[:-1], count[:-1]) + loglik(draws[-1] - draws[:-1], count[-1] - count[:-1])
    gains = np.where(np.diff(played.time) > 0, gains, -np.inf)[:-_BLOCK] - loglik(draws[-1], count[-1])
    if gains.max(initial=0) < _NEW_RULE:
        return 0
    first = int(gains.argmax()) + 1
    return first + since_new_rule(played.take(slice(first, None)))
