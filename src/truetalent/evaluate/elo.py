"""Elo ratings, tuned on the matches before each cut, as the baseline that ratings must beat.

A grid of them runs at once. The one with the least squared error is turned into chances by an ordered logit, as in
Hvattum and Arntzen (2010).
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from scipy import optimize
from scipy.special import expit

from truetalent.arrays import Floats, Ints
from truetalent.ratings.matches import Matches
from truetalent.ratings.schedule import Latest, Schedule, schedule

# Ratings are log-odds, so a K of 0.1 is 17 of Elo's points.
_K = 0.02 * 1.45 ** np.arange(9)
_MARGIN_POWERS = (0.0, 0.5, 1.0)  # of the winning margin, by which K is multiplied
_CARRIES = (0.7, 0.85, 1.0)  # of a rating, into the next season
_NEWCOMERS = (0.0, -0.3, -0.6)  # the rating of a team that enters, beside those that it joins
_GRID = np.array(list(product(_K, _MARGIN_POWERS, _CARRIES, _NEWCOMERS))).T
_HOME_MATCHES = 30, 1500  # the home edge is a running mean: its ballast, and its longest memory
_EVEN_SLOPE = 0.25  # of the chance, in the log-odds of an even match


def elo_chances(played: Matches, dated: bool, cuts: Sequence[float]) -> Floats:
    """(home win, draw, away win; matches), from the first cut on. The matches are in order of time."""
    blocks = int(max(played.home.max(), played.away.max())) + 2
    plan, chances = schedule(played, Latest.before_any(blocks), dated, merge=False), np.zeros((3, len(played.time)))
    starts = np.searchsorted(played.time, cuts)
    # The earlier half of the matches only warms the ratings up.
    losses, result = np.zeros((len(cuts), _GRID.shape[1])), np.sign(plan.matches.margin)
    for rows, gaps in _gaps(plan, _GRID, blocks):
        if rows.start >= starts[-1]:
            break
        losses[(starts // 2 < rows.stop) & (rows.stop <= starts)] += np.square(_surprise(result[rows], gaps)).sum(
            axis=0
        )
    gaps = np.vstack([gaps for _, gaps in _gaps(plan, _GRID[:, losses.argmin(axis=1)], blocks)])
    for gap, start, end in zip(gaps.T, starts, [*starts[1:], len(result)], strict=True):
        terms = np.column_stack([gap, plan.matches.venue])
        tuned = _ordered_logit(terms[start // 2 : start], result[start // 2 : start], (result[:start] == 0).any())
        chances[:, plan.order[start:end]] = _chances(terms[start:end], tuned)
    return chances


def _surprise(result: Floats, gaps: Floats) -> Floats:
    return np.asarray((1 + result[:, None]) / 2 - expit(gaps))


def _gaps(plan: Schedule, grid: Floats, blocks: int) -> Iterator[tuple[slice, Floats]]:
    """For each time's matches, the home side's advantage under each setting, from earlier results alone."""
    (k, power, carry, newcomer), matches, moves = grid, plan.matches, plan.moves
    ratings, home_edge, field = np.zeros((blocks, len(k))), np.zeros(len(k)), np.zeros(len(k))
    result, margin = np.sign(matches.margin), np.abs(matches.margin)
    size = (1 + margin) / (1 + margin.cumsum() / np.arange(1, len(margin) + 1))
    last_season, season = np.full(blocks, -1), -1
    for step in plan.steps:
        rows = step.matches
        home, away, venue = matches.home[rows] + 1, matches.away[rows] + 1, matches.venue[rows, None]
        if (now := matches.season[rows].max()) > season >= 0:
            field = ratings[last_season == season].mean(axis=0)
        season = max(season, now)
        last_season[home] = last_season[away] = season
        if len(resting := step.blocks[moves.new_season[step.moves]]):
            ratings[resting] = field + carry * (ratings[resting] - field)
        if len(entering := step.blocks[moves.entering[step.moves]]):
            ratings[entering] = field + newcomer
        gaps = ratings[home] - ratings[away] + venue * home_edge
        yield rows, gaps
        surprise = _surprise(result[rows], gaps)
        change = k * size[rows, None] ** power * surprise
        np.add.at(ratings, np.append(home, away), np.vstack([change, -change]))
        memory = max(min(_HOME_MATCHES[0] + rows.stop, _HOME_MATCHES[1]), len(home))
        home_edge += (venue * surprise).sum(axis=0) / (_EVEN_SLOPE * memory)


def _chances(terms: Floats, tuned: Floats) -> Floats:
    score, band = terms @ tuned[:2], np.exp(tuned[2])
    home, away = expit(score - band), expit(-score - band)
    return np.array([home, np.maximum(1 - home - away, 0), away])


def _ordered_logit(terms: Floats, result: Floats, draws: bool) -> Floats:
    """The two slopes and the log of the band of draws, with a unit normal prior about plain Elo."""
    plain = np.array([1.0, 0.0, -1.0 if draws else -np.inf])
    outcome: tuple[Ints, Ints] = (1 - result).astype(np.intp), np.arange(len(result))

    def loss(change: Floats) -> float:
        return float(change @ change / 2 - np.log(_chances(terms, plain + change)[outcome] + 1e-300).sum())

    return np.asarray(plain + optimize.minimize(loss, np.zeros(3), method="L-BFGS-B").x)
