"""Amounts that are often 0, so that a record holds only a few events: hospital bills, or a small risk's losses.

A record's own rows then say next to nothing of its luck, and no shape fits them well. So luck is pooled over all
entities, and talent is linear in the record, which needs no shape to be right on average (Buhlmann and Straub, 1970).
"""

from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.distributions.conjugate import SPARSE_AMOUNTS
from truetalent.shrinkage.amounts import tweedie_power
from truetalent.shrinkage.league import League
from truetalent.shrinkage.luck import RowLuck, Scatter
from truetalent.shrinkage.moments import buhlmann_straub_ballast
from truetalent.shrinkage.population import Population

_FEW_EVENTS = 20  # rows above 0 in a median record; with more, its own rows can show how luck grows with talent
_LEAST_ZEROS = 0.05  # of the rows; fewer are oddities among amounts that are otherwise positive
_MAX_STEP = 2  # of a centre's log, since Fisher scoring overshoots from a start that is far off
_TURNS = 8  # the centre and its weights depend on each other only weakly


def are_sparse(scatter: Scatter) -> bool:
    events = scatter.rows - scatter.zeros
    return bool(scatter.zeros.sum() > _LEAST_ZEROS * scatter.rows.sum() and np.median(events) < _FEW_EVENTS)


def about_centre(league: League, scatter: Scatter) -> League:
    """A normal league of each record's ratio to its centre, placed about that centre's log, by Fisher scoring."""
    given = not league.design.size
    offset = np.log(league.offset) if given else league.offset
    centre = np.where(given, league.offset, league.pooled)
    # Half an event, where `toward` could set apart a group that has none and whose centre would then be 0.
    half = (league.design.shape[1] > 1) * scatter.rate @ scatter.n / (scatter.rows - scatter.zeros).sum() / 2
    rate = league.rate + half * league.pooled_centre.leverage / league.n
    for _ in range(_TURNS):
        dispersion = float(scatter.within @ centre**-2.0) / league.dispersion_df
        ratios = replace(league, y=np.log(centre) + rate / centre - 1, offset=offset, dispersion=dispersion)
        ballast = buhlmann_straub_ballast(ratios, dispersion)
        fitted_at, step = centre, ratios.centre(ratios.weights(ballast)).rates - np.log(centre)
        centre = centre * np.exp(step / max(1, np.abs(step).max() / _MAX_STEP))
    spread = dispersion / max(ballast, 1e-9 * league.median_trials)
    luck = RowLuck(0.0, scatter.usual_row, power=1.0, tail=_tail(scatter, fitted_at, dispersion, spread))
    return replace(ratios, row_luck=luck, amounts=SPARSE_AMOUNTS)


def _tail(scatter: Scatter, centre: Floats, dispersion: float, spread: float) -> float:
    """The Tweedie power that gives as many zeros, at the variance that each entity's next row is given."""
    doubt = spread / (1 + (1 + spread) * spread * scatter.n / dispersion * np.minimum(scatter.rate / centre, 1))
    size = scatter.n / scatter.rows
    return tweedie_power(scatter, (1 + doubt) * (size + dispersion / (1 + spread)) - size)


def as_sparse_amounts(prior: Population) -> Population:
    """From the prior of the ratios. Their luck is that of an average talent, times 1 + its relative variance."""
    spread = 1 / prior.sizes
    sizes = np.maximum(1 / np.log1p(spread), SPARSE_AMOUNTS.min_size)
    return replace(prior, luck=SPARSE_AMOUNTS.name, sizes=sizes, dispersion=prior.dispersion / (1 + spread))
