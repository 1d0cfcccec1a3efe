"""The predictive distribution of some rows' outcomes, and the questions that every result puts to it.

A fitted model supplies one (`predict/model_predictive.py`), and so does a conjugate posterior
(`shrinkage/predictive.py`). Whatever is worked out here is thus the same for fits, posteriors, regressions, projections
and `Talent`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from truetalent.arrays import Floats

_ROUNDING = 1e-12  # a difference of two chances that is this share of them is only rounding, and counts as 0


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


class Odds(NamedTuple):
    """The chances of finishing above, below and exactly on a line. They add to one.

    These fields are the columns of every table of odds. They hold arrays there, and numbers for a `Talent`.
    """

    over: Any
    under: Any
    push: Any


def odds(predictive: Predictive, line: Floats) -> Odds:
    at_most, push = predictive.cdf_and_mass(line)
    over, under = 1 - at_most, at_most - push
    return Odds(
        over=np.where(over < _ROUNDING, 0.0, over),
        under=np.where(under < _ROUNDING * push, 0.0, np.minimum(under, 1)),
        push=np.minimum(push, 1),
    )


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
LOG_SCORE = Question(("score",), lambda predictive, *observed: [predictive.logpdf(*observed)])
