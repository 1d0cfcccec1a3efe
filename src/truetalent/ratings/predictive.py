"""The `Predictive` of any expression of a match's two scores."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from truetalent.arrays import Floats, Ints
from truetalent.errors import Error
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.expressions import parse
from truetalent.language.graph import COLUMN, Node, leaf, substitute, walk
from truetalent.language.program import evaluate
from truetalent.numerics.codes import run_starts
from truetalent.predict.outcomes import DiscreteOutcome
from truetalent.predict.predictive import shared_fraction
from truetalent.ratings.scorelines import Predictors, Scorelines

_HOME, _AWAY = leaf(COLUMN, "home_score"), leaf(COLUMN, "away_score")
_WORDS = {"home_score": _HOME, "away_score": _AWAY, "margin": _HOME - _AWAY, "total": _HOME + _AWAY}


class Outcome(NamedTuple):
    text: str
    node: Node  # of the two scores, and of the fixtures' own `columns`
    columns: list[str]


def read_outcome(text: str, source: Source, scores: Sequence[str]) -> Outcome:
    """The scores go by their own names, or by `_WORDS`, whatever else a table of fixtures calls so."""
    words = _WORDS | dict(zip(scores, (_HOME, _AWAY), strict=True))
    node = parse(open_source({name: [0.0] for name in [*words, *source.names]}), text)
    names = [part.label for part in walk([node]) if part.op is COLUMN]
    if not words.keys() & names:
        raise Error(f'outcome is {text!r}, which does not depend on the scores. Give one such as "total" or "margin".')
    node = substitute([node], {leaf(COLUMN, name): meaning for name, meaning in words.items()})[0]
    return Outcome(text, node, [name for name in names if name not in words])


class MatchPredictive:
    def __init__(
        self, scorelines: Scorelines, predictors: Predictors, outcome: Outcome, columns: Mapping[str, Floats]
    ) -> None:
        self.scorelines, self.predictors, self.outcome, self.columns = scorelines, predictors, outcome, columns

    def _at(self, predictors: Predictors) -> DiscreteOutcome:
        home, away, chances = self.scorelines.table(predictors)
        given = {leaf(COLUMN, name): column for name, column in self.columns.items()}
        with np.errstate(all="ignore"):
            values = evaluate(self.outcome.node, given | {_HOME: home, _AWAY: away}) + 0.0 * home
        if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1))):
            score = f"{home[bad[0], 0]:g}-{away[bad[0], 0]:g}"
            raise Error(f"The outcome {self.outcome.text} has no value at {score}. Give one that every score has.")
        if values.shape[1] == 1:  # the same in every row, so equal values can be merged
            order: Ints = np.argsort(values[:, 0])
            starts = run_starts(values[order, 0])
            values, chances = values[order[starts]], np.add.reduceat(chances[order], starts)
        return DiscreteOutcome(np.broadcast_to(values, chances.shape), chances)

    @cached_property
    def _distribution(self) -> DiscreteOutcome:
        return self._at(self.predictors)

    def expectation(self, level: float) -> Sequence[Floats]:
        """Its interval adds in quadrature what moving each predictor to the ends of its own interval does."""
        mean, variance, *_ = self.predictors
        centre, reach = self._distribution.mean(), ndtri((1 + level) / 2) * np.sqrt(variance)
        moved = [
            self._at(self.predictors._replace(mean=mean + side * reach * one, variance=variance * (1 - one))).mean()
            - centre
            for one in np.eye(mean.shape[1])
            for side in (-1, 1)
        ]
        below, above = (np.linalg.norm(clip(moved, 0), axis=0) for clip in (np.minimum, np.maximum))
        return centre, centre - below, centre + above

    def fraction(self) -> Floats:
        return shared_fraction(self._distribution.outcomes)

    def interval(self, level: float) -> Sequence[Floats]:
        return self._distribution.interval(level)

    def cdf_and_mass(self, y: Floats) -> Sequence[Floats]:
        return self._distribution.cdf_and_mass(y)

    def logpdf(self, *y: Floats) -> Floats:
        home, away, chances = self.scorelines.table(self.predictors)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log((chances * ((home == y[0]) & (away == y[1]))).sum(axis=0)))
