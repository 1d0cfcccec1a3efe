"""The terms of `adjust` (numbers, factors and smooths), and the design matrix that they make of any rows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, Error
from truetalent.io.cells.labels import label_text, match_labels, sorted_codes
from truetalent.io.readers.source import Source
from truetalent.io.requests.rows import Rows
from truetalent.language.graph import COLUMN, leaf
from truetalent.language.program import evaluate
from truetalent.language.smooths import DEFAULT_K, MAX_SMOOTH_K, MIN_K, basis_at, knots_by_trials, learn_basis
from truetalent.model.design import Design

MAX_CONDITIONS = 1_000  # coefficients of `adjust`, counting each level of a factor and each function of a smooth
_MANY_LEVELS = 10  # from which a factor's levels can show their own spread, and are regressed by it
_SMOOTH = re.compile(r"\s*(?:smooth|s)\s*\((.+?)(?:,\s*k\s*=\s*(\d+)\s*)?\)\s*")
_OTHER_OPTION = re.compile(r",\s*\w+\s*=[^=]")
_X = leaf(COLUMN, "x")


class AskedTerm(NamedTuple):
    """As it was asked for."""

    text: str
    column: str  # the column or expression that is read for it
    k: int  # a smooth's dimension, or 0


def read_terms(source: Source, texts: Sequence[str]) -> list[AskedTerm]:
    terms = []
    for text in texts:
        found = None if source.find(text) is not None else _SMOOTH.fullmatch(text)
        k = int(found[2] or DEFAULT_K) if found else 0
        if found and (_OTHER_OPTION.search(found[1]) or not MIN_K <= k <= MAX_SMOOTH_K):
            raise Error(
                f"In `adjust`, {text} cannot be read. Write smooth(age), or smooth(age, k=20) with k from {MIN_K} to "
                f"{MAX_SMOOTH_K}."
            )
        terms.append(AskedTerm(text, found[1].strip() if found else text, k))
    return terms


class Condition(NamedTuple):
    """A term, with what the fitted rows showed of it."""

    text: str
    column: str
    k: int
    levels: list[str]  # of a factor
    basis: list[float]  # of a smooth: see `learn_basis`
    low: float  # the range of a number
    high: float

    @property
    def width(self) -> int:
        """How many coefficients it has."""
        return len(self.levels) or max(self.k - 1, 1)

    @property
    def has_many_levels(self) -> bool:
        return len(self.levels) >= _MANY_LEVELS

    def values(self, rows: Rows) -> Floats:
        """Its number in each row, or its level's place: NaN for a blank, and -1 for a level that was not fitted."""
        if not self.levels:
            return rows.numbers[self.column]
        codes, distinct = sorted_codes(rows.labels[self.column])
        return np.append(match_labels(label_text(distinct), self.levels), np.nan)[codes]

    def columns(self, x: Floats) -> Floats:
        """(coefficients, rows) of a number or a smooth. The first is a straight line, and is 0 within the range."""
        if self.k:
            return np.asarray(evaluate(basis_at(_X, self.basis, self.k), {_X: x}))
        return (x - (self.low + self.high) / 2)[None]


def learn_conditions(terms: Sequence[AskedTerm], rows: Rows) -> list[Condition]:
    conditions = [_learn(term, rows) for term in terms]
    if (width := sum(condition.width for condition in conditions)) > MAX_CONDITIONS:
        widest = max(conditions, key=lambda condition: condition.width)
        raise DataError(
            f"`adjust` has {width:,} coefficients, {widest.width:,} of them for {widest.text}; the limit is "
            f"{MAX_CONDITIONS:,}. Merge its rarer levels, or use a group effect in fit."
        )
    return conditions


def _learn(term: AskedTerm, rows: Rows) -> Condition:
    if term.column not in rows.numbers:
        if term.k:
            raise DataError(f"{term.text} needs numbers, but {term.column} holds text. Give it without smooth().")
        levels: pl.Series = label_text(sorted_codes(rows.labels[term.column])[1])
        return Condition(*term, levels.to_list(), [], 0.0, 0.0)
    x = rows.numbers[term.column]
    knots = x[:0]
    if term.k:
        values, place = np.unique(x, return_inverse=True)
        knots = knots_by_trials(values, np.asarray(np.bincount(place, rows.n), np.float64), term.k)
    basis = learn_basis(knots, np.ones(len(knots)), len(knots), term.text) if term.k else []
    return Condition(term.text, term.column, len(knots), [], basis, float(x.min()), float(x.max()))


def spans_of(conditions: Sequence[Condition]) -> list[Ints]:
    """The places of each one's coefficients."""
    ends = np.cumsum([condition.width for condition in conditions])
    return np.split(np.arange(ends[-1]), ends[:-1])


def design_of(conditions: Sequence[Condition], values: Sequence[Floats], rows: Ints | Bools | slice) -> Design:
    """Of some of the rows. A level that was not fitted has no entry."""
    n, spans = len(values[0][rows]), spans_of(conditions)
    places = [place for own, span in zip(conditions, spans, strict=True) if not own.levels for place in span]
    design, filled = Design(n, np.array(places, np.intp), np.empty((len(places), n)), []), 0
    for condition, span, x in zip(conditions, spans, values, strict=True):
        if condition.levels:
            codes = x[rows].astype(np.intp)
            design.lookups.append((span[codes], 1.0 if (codes >= 0).all() else 1.0 * (codes >= 0)))
        else:
            design.dense[filled : filled + len(span)] = condition.columns(x[rows])
            filled += len(span)
    return design


def sums_by(design: Design, weights: Floats, group: Ints, groups: int, width: int) -> Floats:
    """(groups, coefficients): the weighted sum of each column over each group's rows."""
    sums = np.zeros((groups, width))
    for place, column in zip(design.places, design.dense, strict=True):
        sums[:, place] = np.bincount(group, weights * column, groups)
    for places, entries in design.lookups:
        sums += np.bincount(group * width + places, weights * entries, groups * width).reshape(groups, width)
    return sums
