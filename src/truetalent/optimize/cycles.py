"""Starting values for a fitted period or frequency, from the periodogram of the rows' scores.

Its optimum is one narrow peak among as many as there are rows, which random starts find only for slow cycles. The
score is the slope of a row's log density by the argument that holds the cycle, so an sd is treated as a mean is.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.language import functions as f
from truetalent.language.graph import Node, derivative, walk
from truetalent.language.program import evaluate
from truetalent.model.objective import Objective
from truetalent.model.term import Term
from truetalent.optimize.space import ParameterSpace

_PEAKS = 6
_SAME = 1e-6  # log densities this close are of one curve, written in two ways
_CYCLES_PER_ROW = 4  # the fastest that is sought, where times are uneven and so have no Nyquist limit
_OVERSAMPLING = 8  # cells to the fastest cycle, and frequencies to the width of a peak


class Cycle(NamedTuple):
    """An angle whose spread over the rows is in proportion to a power of one parameter."""

    term: Term
    slot: Node  # of the argument that it stands in
    place: int
    value: float  # of the parameter, at which the angles are these
    power: float
    angles: Floats


def cycles_in(terms: Sequence[Term], theta: Floats) -> Iterator[Cycle]:
    """Each parameter is doubled in turn, to see whether it stretches the angle of a sine or a cosine."""
    for term in terms:
        for argument in term.decomposition.arguments:
            for angle in dict.fromkeys(node.args[0] for node in walk([argument.inner]) if node.op in (f.sin, f.cos)):
                inside = [predictor for predictor in term.decomposition.predictors if predictor.slot in angle.unknowns]
                places = [term.values[parameter] for predictor in inside for parameter, _ in predictor.columns]
                points = np.tile(theta, (len(places) + 1, 1))
                points[np.arange(len(places)), places] *= 2
                *doubled, angles = np.broadcast_to(evaluate(angle, term.at(points)), (len(points), term.n))
                for place, stretched in zip(places, doubled, strict=True):
                    power = float(np.log2(np.ptp(stretched) / np.ptp(angles)))
                    if 0.1 < abs(power) < np.inf:
                        yield Cycle(term, argument.slot, place, theta[place], power, angles)


def likely_values(cycle: Cycle, theta: Floats, floor: float, ceiling: float) -> Floats:
    """The parameter's values, within its bounds, at the highest peaks of what the model at `theta` leaves over."""
    term, span = cycle.term, np.ptp(cycle.angles)
    values = term.at(theta[None])
    values |= {argument.slot: evaluate(argument.inner, values) for argument in term.decomposition.arguments}
    scores = np.broadcast_to(evaluate(derivative(term.decomposition.density, cycle.slot), values), (1, term.n))[0]
    times = (cycle.angles - cycle.angles.min()) / span
    fastest = min(0.5 / np.diff(np.unique(times)).min(), _CYCLES_PER_ROW * term.n)
    cells = 2 ** int(np.ceil(np.log2(_OVERSAMPLING * fastest)))
    series = np.bincount(np.rint(times * cells).astype(np.intp), np.nan_to_num(scores - scores.mean()))
    heights = np.abs(np.fft.rfft(series, _OVERSAMPLING * cells))[: int(_OVERSAMPLING * fastest) + 2]
    peaks = 1 + np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    turns = peaks[np.argsort(-heights[peaks])] / _OVERSAMPLING
    turns = np.minimum(turns, fastest - 0.25)  # at the Nyquist limit itself, a sine can be 0 in every row
    likely = cycle.value * (2 * np.pi * turns / span) ** (1 / cycle.power)
    return np.asarray(likely[(floor < likely) & (likely < ceiling)][:_PEAKS])


def in_phase(objective: Objective, space: ParameterSpace, rival: Floats, best: Floats, angles: Bools) -> Floats:
    """The same rival, with each phase among the `angles` turned to lie nearest the best optimum's.

    A whole turn changes nothing, and nor does a half with the amplitude's sign. The objective shows which are such.
    """
    signs = np.vstack([np.ones(len(rival)), 1 - 2 * np.eye(len(rival))[space.linear]])
    for place in np.flatnonzero(angles & (np.abs(rival - best) > np.pi / 2)):
        turned = signs * rival
        turned[:, place] = rival[place] - np.pi * np.rint((rival[place] - best[place]) / np.pi)
        turned = turned[((turned >= space.box[0]) & (turned <= space.box[1])).all(axis=1)]
        own, *others = objective.value(np.vstack([rival, turned]))
        if (same := np.abs(np.array(others) - own) < _SAME).any():
            rival = turned[same.argmax()]
    return rival
