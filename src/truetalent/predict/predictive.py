"""The predictive distribution of some rows' outcomes, and the questions that every result puts to it.

A fitted model supplies one (`predict/model_predictive.py`), and so does a conjugate posterior
(`shrinkage/predictive.py`). Whatever is worked out here is thus the same for fits, posteriors, regressions, projections
and `Talent`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from truetalent.arrays import Floats

_ROUNDING = 1e-12  # a difference of two chances that is this share of them is only rounding, and counts as 0
_STRAY = 1e-6  # of the chance on two whole numbers: an outcome with no more than this between them is whole


class Predictive(Protocol):
    """Each row's outcome Y, with all that is uncertain integrated out. Arrays run over the rows."""

    def expectation(self, level: float) -> Sequence[Floats]:
        """The expected outcome, and the two ends of its own interval."""

    def interval(self, level: float) -> Sequence[Floats]:
        """The two ends of the outcome's central interval."""

    def cdf_and_mass(self, y: Floats) -> Sequence[Floats]:
        """P(Y <= y) and P(Y = y). They come together because they share the costly integration."""

    def logpdf(self, *y: Floats) -> Floats:
        """The log density, or for counts the log chance, of each row's observed outcomes."""


@runtime_checkable
class Handicapped(Protocol):
    """A `Predictive` whose outcome may have a line built in, as "margin + handicap" has."""

    def fraction(self) -> Floats:
        """For each row, the fraction that all its outcomes share; otherwise 0."""


def shared_fraction(outcomes: Floats) -> Floats:
    """`Handicapped.fraction`, from (values, rows) that each row's outcome can take. NaN is no value."""
    fractions = outcomes % 1
    least = np.fmin.reduce(fractions, axis=0)
    return np.where(least == np.fmax.reduce(fractions, axis=0), least, 0.0)


class Odds(NamedTuple):
    """The chances of finishing above, below and exactly on a line. They add to one.

    These fields are the columns of every table of odds. They hold arrays there, and numbers for a `Talent`.
    """

    over: Any
    under: Any
    push: Any


class Settlement(NamedTuple):
    """The chances of each way in which a bet on a line can be settled. They add to one."""

    over: Floats
    under: Floats
    push: Floats
    half_over: Floats  # on a quarter line, half of the stake is over and half is pushed
    half_under: Floats

    @property
    def odds(self) -> Odds:
        """The share of the stake that is expected to end each way."""
        half_over, half_under = self.half_over / 2, self.half_under / 2
        return Odds(self.over + half_over, self.under + half_under, self.push + half_over + half_under)


def settlement(predictive: Predictive, line: Floats) -> Settlement:
    """On a whole-number outcome, a line that ends in .25 or .75 is half a stake on each of its two neighbours.

    The outcome's own cdf shows whether it is whole: it then has no chance between the whole numbers about the line.
    """
    built_in = predictive.fraction() if isinstance(predictive, Handicapped) else 0.0
    net = line - built_in
    quarter, none = net % 0.5 == 0.25, np.zeros(len(line))
    if not quarter.any():
        return Settlement(*_exactly(predictive, line), none, none)
    below, above = (_exactly(predictive, np.where(quarter, end(net) + built_in, line)) for end in (np.floor, np.ceil))
    between = below.over - above.over - above.push
    split, lower = quarter & (between <= _STRAY * (below.push + above.push)), net % 1 == 0.25
    halved = (
        np.where(lower, below.over, above.over),
        np.where(lower, below.under, above.under),
        none,
        np.where(lower, 0, above.push),
        np.where(lower, below.push, 0),
    )
    plain = _exactly(predictive, line) if (quarter & ~split).any() else below
    return Settlement(*np.where(split, halved, (*plain, none, none)))


def odds(predictive: Predictive, line: Floats) -> Odds:
    return settlement(predictive, line).odds


def _exactly(predictive: Predictive, line: Floats) -> Odds:
    at_most, push = predictive.cdf_and_mass(line)
    over, under = 1 - at_most, at_most - push
    over = np.where(over < _ROUNDING, 0.0, over)
    under = np.where(under < _ROUNDING * push, 0.0, np.minimum(under, 1))
    return Odds(over, under, push=np.where(over + under == 0, 1.0, np.minimum(push, 1)))


class Question(NamedTuple):
    """Some columns of a table, and how they come from a predictive distribution."""

    columns: Sequence[str]
    answer: Callable[..., Sequence[Floats]]  # of a `Predictive`, and then each row's line or observed outcomes, if any
    of_outcome: bool = True  # whether it needs the outcome's whole distribution, or only its mean


def mean_question(level: float) -> Question:
    return Question(("mean", "low", "high"), lambda predictive: predictive.expectation(level), of_outcome=False)


def interval_question(level: float) -> Question:
    return Question(("outcome_low", "outcome_high"), lambda predictive: predictive.interval(level))


ODDS = Question(Odds._fields, odds)
SETTLEMENT = Question(Settlement._fields, settlement)
LINE = Question(("line",), lambda _, line: [line])
LOG_SCORE = Question(("score",), lambda predictive, *observed: [predictive.logpdf(*observed)])
