"""The tables that read a model: marginal means, their differences and ratios, average slopes, and contrasts."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import Error, listed
from truetalent.fitting.spreads import spread_parameters
from truetalent.language import functions as f
from truetalent.language.graph import POSITIVE, REAL, SLOT, leaf
from truetalent.model.dataset import level_name
from truetalent.predict.averages import Average, between
from truetalent.predict.summaries import Summariser, Summary
from truetalent.results.contrasts import parse_contrast
from truetalent.results.marginal_mean import Cells, MarginalMean, on_working_scale
from truetalent.results.predicting import warn
from truetalent.results.variables import MAX_CELLS, Fitted

At = Mapping[str, Any] | None

_ONE, _OTHER = leaf(SLOT, ("side", 0)), leaf(SLOT, ("side", 1))


def means(mean: MarginalMean, names: Sequence[str], at: At) -> pl.DataFrame:
    cells = _fitted_cells(mean, mean.cells(names, at))
    summary = mean.summariser.summary(mean.balanced(cells), mean.legal)
    tests = {name: column for name, column in summary.tests.items() if name == "df"}
    columns = {"mean": summary.estimate, "se": summary.se, **tests, "low": summary.low, "high": summary.high}
    return _table(mean, cells, cells.keys, columns, summary)


def differences(mean: MarginalMean, name: str, by: Sequence[str], at: At) -> pl.DataFrame:
    """Of each pair of a variable's means, the later less the earlier, with Holm's p for each set of pairs."""
    cells = mean.cells([name, *by], at)
    count = _count(cells)
    if count * (count - 1) // 2 * (cells.data.n // count) > MAX_CELLS:
        raise Error(f"{name} has too many pairs of levels; the limit is {MAX_CELLS:,}. Choose some levels, with `at`.")
    earlier, later = np.transpose(list(combinations(range(count), 2)))
    keys, summary = _compared(mean, mean.balanced(cells), cells, later, earlier)
    columns = _tested(summary)
    if "p" in columns:
        columns["p_holm"] = np.concatenate([_holm(p) for p in columns["p"].reshape(-1, len(later))])
    return _table(mean, cells, keys, columns, summary)


def slopes(mean: MarginalMean, names: Sequence[str], by: Sequence[str], at: At) -> pl.DataFrame:
    """A factor's are the average differences from its reference level."""
    variables, tables = mean.variables, []
    for variable in map(variables.named, names) if names else mean.terms(by):
        if variable.levels:
            cells = mean.cells([variable.name, *by], at)
            later = np.arange(1, _count(cells))
            keys, summary = _compared(mean, mean.over_rows(cells), cells, later, 0 * later)
        else:
            cells = _fitted_cells(mean, mean.cells(by, at))
            summary = mean.summariser.summary(mean.over_rows(cells, variable), REAL, is_slope=True)
            keys = pl.DataFrame([pl.Series("term", [variable.name] * cells.data.n), *_beside(cells.keys, "term")])
        tables.append(_table(mean, cells, keys.rename({keys.columns[0]: "term"}), _tested(summary), summary))
    if not tables:
        raise Error("This mean depends on no column, so it has no slopes.")
    return pl.concat(tables, how="diagonal_relaxed")


def relativities(mean: MarginalMean, name: str, by: Sequence[str], at: At) -> pl.DataFrame:
    """A group's base is the centre of its population, unless the column has coefficients of its own too."""
    cells = mean.cells([name, *by], at)
    column = cells.settings[0].name
    groups = [level for level in mean.groups_in(cells.data) if column in level.label[1]]
    if groups and all(term.name != column for term in mean.terms()):
        cells = _fitted_cells(mean, cells)
        own = np.arange(cells.data.n)
        top, base = mean.balanced(cells), (mean.balanced(cells, typical=column), own)
    else:
        own, groups, top = np.arange(cells.data.n), [], mean.balanced(cells)
        base = top, own - own % len(cells.settings[0].shown)
    above, below = (mean.summariser.summary(side, mean.legal).estimate[rows] for side, rows in ((top, own), base))
    if (above <= 0).any() or (below <= 0).any():
        raise Error(f"Some means of {column} are not above 0, so they have no ratios. Use contrast({name!r}).")
    summary = mean.summariser.summary(between(_ONE / _OTHER, {_ONE: (top, own), _OTHER: base}), POSITIVE)
    # A group's mean is averaged over what its rows leave unknown, which the ratio's own log scale would distort.
    ratio = np.where(summary.estimable & bool(groups) & ~np.isnan(above / below), above / below, summary.estimate)
    columns = {"relativity": ratio, "se": summary.se, "low": summary.low, "high": summary.high}
    if groups:
        columns["credibility"] = mean.credibility(max(groups, key=lambda level: len(level.label[1])), cells)
    return _table(mean, cells, cells.keys, columns, summary)


def contrasts(fitted: Fitted, texts: Mapping[str, str], level: float) -> pl.DataFrame:
    """Each expression, by its name. As in a fit's table, what has limits or holds a spread is not tested."""
    predictor, tables = fitted.predictor, []
    summariser = Summariser(predictor.unknowns, fitted.integrated, [], level)
    spreads = spread_parameters(predictor.model, predictor.layout)
    for name, text in texts.items():
        node, row = parse_contrast(text, predictor.model, predictor.layout, fitted.formula is not None)
        if not node.unknowns:
            raise Error(f"{text!r} depends on no parameter. Write an expression of them, such as 'b - a'.")
        legal, is_ratio = predictor.range_of(node) if not row.labels else node.op.range, node.op is f.exp
        average = Average(on_working_scale(predictor, node), predictor.layout, row)
        summary = summariser.summary(average, legal, null=float(is_ratio))
        columns = _tested(summary)
        if (legal.meet(node.op.range) != REAL and not is_ratio) or (predictor.layout.mask([node]) & spreads).any():
            columns |= {test: np.full(1, np.nan) for test in summary.tests if test != "chance_above" or legal != REAL}
        if summary.estimable[0] and not row.labels and (ends := fitted.profiled(node, level)):
            columns["low"], columns["high"] = np.reshape(ends, (2, 1))
        tables.append(_table(None, None, pl.DataFrame({"contrast": [name]}), columns, summary))
    return pl.concat(tables)


def _count(cells: Cells) -> int:
    """Of the first variable's values."""
    first = cells.settings[0]
    if len(first.shown) < 2:
        raise Error(f"{first.name} has one value here, so there is nothing to compare. Give two or more in `at`.")
    return len(first.shown)


def _compared(
    mean: MarginalMean, average: Average, cells: Cells, one: Ints, other: Ints
) -> tuple[pl.DataFrame, Summary]:
    """Differences between these values of the first variable, at each combination of the rest."""
    first = cells.settings[0]
    starts, names = np.arange(0, cells.data.n, len(first.shown)), [level_name([value]) for value in first.shown]
    sides = {slot: (average, (starts[:, None] + side).ravel()) for slot, side in ((_ONE, one), (_OTHER, other))}
    labels = [f"{first.name} {names[i]} - {names[j]}" for i, j in zip(one, other, strict=True)]
    rest = [column.gather(sides[_ONE][1]) for column in _beside(cells.keys.drop(first.name), "contrast", "term")]
    keys = pl.DataFrame([pl.Series("contrast", labels * len(starts)), *rest])
    return keys, mean.summariser.summary(between(_ONE - _OTHER, sides), REAL)


def _fitted_cells(mean: MarginalMean, cells: Cells) -> Cells:
    """Without the combinations of groups that never occur, such as a pupil in another school."""
    levels = [level for level in mean.groups_in(cells.data) if len(level.label[1]) > 1]
    if not levels:
        return cells
    places = mean.layout.values(levels, cells.data)
    kept = np.flatnonzero(np.all([places[level] >= 0 for level in levels], axis=0))
    if not len(kept):
        raise Error(f"No such combination of {listed(cells.keys.columns)} was fitted. Choose others in `at`.")
    return cells._replace(keys=cells.keys[kept], data=cells.data.take(kept))


def _tested(summary: Summary) -> dict[str, Floats]:
    return {"estimate": summary.estimate, "se": summary.se, **summary.tests, "low": summary.low, "high": summary.high}


def _holm(p: Floats) -> Floats:
    """Holm's (1979) step-down adjustment, among those that are not NaN."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    remaining = np.count_nonzero(~np.isnan(p)) - np.arange(len(p))
    adjusted[order] = np.minimum(np.maximum.accumulate(remaining * p[order]), 1)
    return adjusted


def _beside(keys: pl.DataFrame, *taken: str) -> list[pl.Series]:
    return [key.alias(f"{key.name}_level") if key.name in taken else key for key in keys]


def _named(keys: pl.DataFrame, chosen: Bools) -> str:
    """Some rows of a table, as they stand in a sentence."""
    if not keys.width:
        return "the mean"
    headings = ["" if name in ("term", "contrast") else f"{name} " for name in keys.columns]
    rows = keys.filter(chosen).iter_rows()
    return listed(
        f"({', '.join(name + level_name([x]) for name, x in zip(headings, row, strict=True))})" for row in rows
    )


def _table(
    mean: MarginalMean | None, cells: Cells | None, keys: pl.DataFrame, columns: Mapping[str, Floats], summary: Summary
) -> pl.DataFrame:
    cautions = mean.extrapolations(cells) if mean and cells else []
    if not summary.estimable.all():
        cautions.append(
            f"Not estimable, and left blank: {_named(keys, ~summary.estimable)}. The data do not determine that, as "
            "when it rests on an empty cell or a dropped coefficient. Keep to fitted combinations, with `at`."
        )
    if (doubtful := summary.estimable & np.isnan(columns["low"])).any():
        cautions.append(
            f"There is no interval for {_named(keys, doubtful)}: the fit has doubts about what it rests on."
        )
    warn(cautions)
    numbers = [pl.Series(name, column, nan_to_null=True) for name, column in columns.items()]
    return pl.DataFrame([*_beside(keys, *columns), *numbers])
