"""Checks of a posterior against its own rows: leave-one-out scores, and replicated outcomes in bins."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.errors import listed, plural
from truetalent.language import functions as f
from truetalent.sampling.leave_one_out import log_mean_exp, pareto_limit, psis
from truetalent.sampling.pointwise import Pointwise

_BINS = 35  # at most
_TAIL = 0.005  # the share of outcomes, on each side, that the outer bins gather


@dataclass(frozen=True, repr=False, eq=False)
class LeaveOneOut:
    """How well a posterior predicts each of its rows from the others."""

    elpd: float  # the log densities, added up: higher is better
    se: float
    parameters: float  # their effective number: how much better the rows score when they are left in
    pointwise: Floats
    pareto_k: Floats  # for each row
    unreliable: int  # the rows whose Pareto k is too high for their score to be trusted
    table: Any  # row, elpd, pareto_k
    notes: list[str]

    def __str__(self) -> str:
        return (
            f"Leaving each row out: elpd {self.elpd:z,.2f} (se {self.se:,.2f}), with {self.parameters:z,.1f} effective "
            f"parameters. The largest Pareto k is {self.pareto_k.max():z.2f}."
        )

    def __repr__(self) -> str:
        return "\n".join([str(self), *self.notes])


def leave_one_out(draws: Pointwise, efficiency: float) -> LeaveOneOut:
    """A row of weight w stands for w rows, of which one is left out. The table is in Polars."""
    problem = draws.problem
    weights = np.ones(problem.data.n) if problem.weights is None else problem.weights
    elpd, shapes, kept_in = np.empty((3, problem.data.n))
    for rows, loglik in draws.log_densities():
        elpd[rows], shapes[rows] = psis(loglik, np.minimum(weights[rows], 1), efficiency)
        kept_in[rows] = log_mean_exp(loglik)
    limit, notes = pareto_limit(len(draws.vectors)), []
    if len(unreliable := problem.data.rows[shapes > limit]):
        notes.append(
            f"Pareto k is over {limit:.2g} in {plural(len(unreliable), 'row')} ({listed(unreliable)}): the posterior "
            "leans on each so much that its score may be too high. Check them for slips, or refit without them, as "
            "tt.compare does for results of tt.fit."
        )
    if any(node.op is f.past for node in problem.model.nodes):
        notes.append("A row that is left out stays in the past() of later rows. To score forecasts, compare fits.")
    total = float(weights @ elpd)
    se = float(np.sqrt(weights @ np.square(elpd - total / weights.sum())))
    table = pl.DataFrame({"row": problem.data.rows, "elpd": elpd, "pareto_k": shapes})
    return LeaveOneOut(total, se, float(weights @ kept_in) - total, elpd, shapes, len(unreliable), table, notes)


def binned_replicates(observed: Floats, replicates: Floats, weights: Floats | None, level: float) -> dict[str, Floats]:
    """For each bin's middle value, the rows observed there, and their mean and interval over (draws, rows)."""
    ends = np.array([np.nanquantile(x, [_TAIL, 1 - _TAIL], method="nearest") for x in (observed, replicates)])
    low, high = ends.min(), ends.max()
    # Bins hold whole steps of the grid on which outcomes were recorded, so that rounding does not pass for misfit.
    step = 1.0 if (observed % 1 == 0).all() else np.diff(np.unique(observed)).min(initial=(high - low) or 1.0)
    low = observed.min() + step * (np.round((low - observed.min()) / step) - 0.5)
    width = step * np.ceil((high - low) / step / _BINS)
    count = int((high - low) // width) + 1

    def counts(outcomes: Floats) -> Floats:
        places = np.clip((np.nan_to_num(outcomes) - low) // width, 0, count - 1).astype(np.intp)
        return np.asarray(np.bincount(places, weights, count), np.float64)

    drawn = np.array([counts(outcomes) for outcomes in replicates])
    lower, upper = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0)
    middles = low + width * (np.arange(count) + 0.5)
    return {"value": middles, "observed": counts(observed), "mean": drawn.mean(axis=0), "low": lower, "high": upper}
