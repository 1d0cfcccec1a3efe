"""The second stage's regression for each statistic: products of standardised signals, and their coefficients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Floats, Ints
from truetalent.projection.lines.signals import RECORD, STANDING, SURPRISE, THINNESS, USAGE, Signal
from truetalent.projection.steps import AGE

Values = NDArray[np.floating[Any]]  # (signals or terms, rows); single precision where there are many
_REACH = 4.0  # sds, beyond which a signal is not followed
_CONSTANT = 1e-9  # a signal whose sd is under this share of its size is only rounding
ONE = -1  # among standardised signals, the place of a row of ones


@dataclass(frozen=True, eq=False)
class Scaling:
    """Every statistic's signals, and how each is standardised and kept within the range that it was fitted on."""

    stats: list[str]  # whose filter has each signal
    formulas: list[str]
    means: Floats
    sds: Floats
    lows: Floats  # in sds
    highs: Floats

    @classmethod
    def learn(cls, stats: list[str], formulas: list[str], values: Sequence[Floats], weights: Floats) -> "Scaling":
        if not len(weights):
            return cls(stats, formulas, *np.outer([0, 1, 0, 0], np.ones(len(values))))
        weights = weights / weights.sum()
        means = np.array([x @ weights for x in values])
        sds = np.sqrt([np.square(x - mean) @ weights for x, mean in zip(values, means, strict=True)])
        sds = np.where(sds > _CONSTANT * np.abs(means), sds, np.inf)
        # Thinness is the weight that a prior has, so it multiplies other terms as it is.
        thin = np.array(formulas) == THINNESS
        means, sds = np.where(thin, 0, means), np.where(thin, 1, sds)
        ends = np.array([(x.min(), x.max()) for x in values]).T
        lows, highs = (np.clip((end - means) / sds, -_REACH, _REACH) for end in ends)
        return cls(stats, formulas, means, sds, lows, highs)

    def standardised(self, values: Sequence[Any], dtype: Any = np.float64) -> Values:
        """With a last row of ones."""
        scores = np.ones((len(values) + 1, len(values[0])), dtype)
        for i, x in enumerate(values):
            np.clip((x - self.means[i]) / self.sds[i], self.lows[i], self.highs[i], out=scores[i], casting="same_kind")
        return scores

    def of(self, stat: str) -> list[str]:
        return [formula for owner, formula in zip(self.stats, self.formulas, strict=True) if owner == stat]


class Term(NamedTuple):
    factors: tuple[int, int]  # places among the signals
    group: str  # those of one group share a prior variance
    cause: str


def terms_for(stat: str, signals: Sequence[tuple[str, Signal]]) -> list[Term]:
    """Which signals, alone and in pairs, may say something of one statistic.

    What is known of an entity from elsewhere should count for more as its own record is thinner, so each such signal
    also comes multiplied by that thinness. A cause that begins with = is another statistic.
    """
    place = {(owner, signal.formula): i for i, (owner, signal) in enumerate(signals)}
    shared = {signal.formula: i for i, (_, signal) in enumerate(signals)}
    standing, surprise, thinness = (place[stat, name] for name in (STANDING, SURPRISE, THINNESS))
    age, usage = shared.get("line_age"), shared["line_usage"]
    terms = [Term((standing, other), "own", RECORD) for other in (standing, surprise)]
    terms.append(Term((standing, usage), "own", USAGE))
    if age is not None:
        terms.append(Term((age, standing), "own", AGE))
        terms += [Term((age, other), "age", AGE) for other in (thinness, usage, shared["line_volume"])]
    for i, (owner, (formula, group, cause)) in enumerate(signals):
        if group in ("usage", "age", "number", "label"):
            terms.append(Term((i, ONE), group, cause))
            if group != "age":
                terms.append(Term((i, thinness), "thin usage" if group == "usage" else "thin toward", cause))
            if group in ("usage", "age"):
                terms.append(Term((i, surprise), "telling surprises", RECORD))
            if group == "number" and age is not None:
                terms.append(Term((i, age), "ageing toward", cause))
        elif owner == stat:
            terms += [Term((i, other), group, cause) for other in ((ONE, thinness) if group == "own" else (ONE,))]
        elif formula == STANDING:
            pairs = {"others": ONE, "thin others": thinness, "bent others": i, "crossed others": standing}
            terms += [Term((i, other), group, f"={owner}") for group, other in pairs.items()]
        elif formula == SURPRISE:
            terms.append(Term((i, ONE), "others' surprises", f"={owner}"))
    return terms


def design(scores: Values, factors: Ints) -> Values:
    """(terms, rows), from standardised signals."""
    terms = np.empty((len(factors), scores.shape[1]), scores.dtype)
    for row, (first, second) in zip(terms, factors, strict=True):
        np.multiply(scores[first], scores[second], out=row)
    return terms


@dataclass(frozen=True, eq=False)
class Correction:
    """What the second stage adds to the link of one statistic's first-stage estimate, and how sure it then is."""

    factors: Ints  # (terms, 2)
    causes: list[str]
    coefficients: Floats
    means: Floats  # of the terms, in recent rows
    intercept: float  # where each term is at its mean
    low: float  # the range that it had on the fitted rows, which it never leaves
    high: float
    luck: float = 1.0  # this and the next two multiply the first stage's variances; see `widths`
    record_doubt: float = 1.0
    prior_doubt: float = 1.0

    @classmethod
    def none(cls) -> "Correction":
        return cls(np.zeros((0, 2), np.intp), [], np.zeros(0), np.zeros(0), 0.0, 0.0, 0.0)

    def shift(self, scores: Values) -> Floats:
        shift = np.full(scores.shape[1], self.intercept - self.coefficients @ self.means)
        for coefficient, (first, second) in zip(self.coefficients, self.factors, strict=True):
            shift += coefficient * scores[first] * scores[second]
        return np.asarray(np.clip(shift, self.low, self.high))

    def by_cause(self, scores: Values) -> Mapping[str, float]:
        """The parts of one row's shift. The intercept, and whatever the range cut off, go with the own record."""
        parts = dict.fromkeys([RECORD, *self.causes], 0.0)
        effects = self.coefficients * (design(scores, self.factors)[:, 0] - self.means)
        for cause, effect in zip(self.causes, effects, strict=True):
            parts[cause] += float(effect)
        parts[RECORD] += float(self.shift(scores)[0]) - sum(parts.values())
        return parts
