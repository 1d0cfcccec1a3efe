"""Parse the options that choose the entities (`min_trials`) and the prior's centre (`toward`, `prior`)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from truetalent.errors import DataError, Error
from truetalent.io.requests.aggregation import Sums
from truetalent.io.requests.expressions import names_of
from truetalent.shrinkage.records import Toward
from truetalent.shrinkage.term_scales import TermScale

MAX_TERMS = 500  # of `toward`, counting each level of a text term
ColumnNames = str | Sequence[str] | None


def read_toward(toward: float | ColumnNames, prior: str | None) -> Toward:
    """`toward` is the mean, one number (which the command gives as text), or terms."""
    if prior is not None and toward is not None:
        raise Error("`toward` and `prior` each set the prior's centre. Give only one of them.")
    if prior is not None and not isinstance(prior, str):
        raise Error(f"prior is {prior!r}, but it must be a column or an expression. For one number, use `toward`.")
    terms = [toward] if isinstance(toward, Real) else names_of(toward)  # type: ignore[arg-type]
    terms = [term for term in terms if term != "mean"]
    if not terms:
        return Toward(prior=prior)
    try:
        (number,) = map(float, terms)
    except ValueError:
        return Toward(terms=dict.fromkeys(map(str, terms)))
    if not math.isfinite(number):
        raise Error(f"`toward` is {number}, but it must be a finite rate.")
    return Toward(number=number)


def allows_trend(toward: float | ColumnNames) -> bool:
    """The word "mean", alone or among terms, asks for no allowance for playing time."""
    return isinstance(toward, Real) or "mean" not in names_of(toward)  # type: ignore[arg-type]


def with_levels(toward: Toward, sums: Sums) -> Toward:
    """The levels of each text term that the entities in the fit have, and the scale of each number."""
    terms = dict(toward.terms or {})
    for text in terms.keys() & sums.shares.keys():
        levels, shares = sums.shares[text]
        terms[text] = [levels[i] for i in np.flatnonzero(shares.any(axis=0))]
    numbers = [text for text in terms if text in sums.means]
    scales = {text: TermScale.of(sums.means[text], sums.n, sums.samples.get(text)) for text in numbers}
    if sums.counted.se:  # a meta-regression takes its terms as they are, however few studies lie near one
        scales = {
            text: TermScale(float(sums.means[text].min()), float(sums.means[text].max()), None) for text in scales
        }
    toward = replace(toward, terms=terms or None, scales=scales)
    if len(toward.names) > MAX_TERMS:
        raise DataError(
            f"`toward` has {len(toward.names):,} coefficients; the limit is {MAX_TERMS}. For a column with many "
            'levels, use method="buhlmann" with `nest`, or a group effect in `fit`.'
        )
    return toward


def with_min_trials(sums: Sums, min_trials: float) -> tuple[Sums, list[str]]:
    """The entities that have enough trials, and the notes so far."""
    kept, unit = sums.n >= min_trials, sums.counted.columns[1]
    if kept.all():
        return sums, list(sums.notes)
    if not kept.any():
        message = f"No entity reaches `min_trials` of {min_trials:g}: the most {unit} is {sums.n.max():g}."
        raise DataError(message, about="min_trials")
    left = np.count_nonzero(~kept)
    note = f"Left out {left:,} {'entity' if left == 1 else 'entities'} with {unit} below {min_trials:g}."
    return sums.take(kept), [*sums.notes, note]
