"""A partial-dependence curve of the fitted mean against one column, with binned partial residuals."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, Error, unknown
from truetalent.io.cells.dates import as_dates
from truetalent.language.distributions.rates import Trials
from truetalent.language.distributions.real import LocationScale
from truetalent.language.functions import equal
from truetalent.language.graph import COLUMN, LEVEL, ONE, Node, leaf, walk
from truetalent.language.model import Likelihood, from_table, labels_in
from truetalent.language.processes import Process
from truetalent.language.program import evaluate
from truetalent.model.dataset import Dataset, Labels, level_name
from truetalent.model.decomposition import linear_combinations
from truetalent.model.problem import Problem
from truetalent.predict.history import pasts_in
from truetalent.predict.marginal import centres, replaced
from truetalent.predict.predictor import Predictor
from truetalent.predict.queries import in_row
from truetalent.results.new_rows import shaping

_POINTS, _BINS = 161, 30
_MAX_LEVELS = 40  # up to so many distinct values each get a place of their own
_MAX_TRIED = 3  # columns, before the data are set against the fitted mean instead
_MANY_VALUES, _FACTOR, _TIME, _LABEL, _FLAG = range(5)  # kinds of column, the most telling first


class FittedModel(NamedTuple):
    """What a curve needs of a fit or a posterior."""

    problem: Problem
    predictor: Predictor
    level: float
    dates: list[str]  # the columns that held dates


class Curve(NamedTuple):
    x: str | None  # none where the data are set against the fitted mean itself
    y: str
    line: pl.DataFrame  # x, mean, low, high
    bins: pl.DataFrame  # x, y, se, rows
    adjusted: bool  # whether the bins are partial residuals: the data, moved to typical values of the other columns
    held: str = ""  # the level at which each other factor is drawn, such as "Diet 1"


def _arguments(line: Likelihood) -> list[Node]:
    return [argument.node for argument in line.distribution.predictive().arguments()]


def choices(result: FittedModel, line: Likelihood) -> list[str]:
    """The columns that a curve can be drawn against, best first."""
    data, roots = result.problem.data, _arguments(line)
    if pasts_in(roots):
        return []
    ranks = {}
    for name in labels_in(roots):
        levels = data.labels[name].levels
        if 1 < len(levels) <= _MAX_LEVELS or (not isinstance(levels[0], str) and name in _times(result)):
            ranks[name] = _LABEL if isinstance(levels[0], str) else _TIME
    read = set(in_row(roots))
    for node in (node for node in data.numbers if node in read and (node.op is not COLUMN or _only_tested(node, read))):
        if (factor := _label_read(node, data)) and len(data.labels[factor].levels) <= _MAX_LEVELS:
            ranks[factor] = _FACTOR
    for node in shaping(*line.distribution.predictive().arguments()):
        count = 0 if node.label in data.labels else len(np.unique(data.numbers[node][:10_000]))
        if count > 1:
            ranks[node.label] = _MANY_VALUES if count > 2 else _FLAG
    return sorted(ranks, key=ranks.__getitem__)


def _only_tested(column: Node, nodes: set[Node]) -> bool:
    return all(node.op is equal for node in nodes if column in node.args)


def _label_read(node: Node, data: Dataset) -> str | None:
    """The column of labels that a number from the table depends on alone, as a factor's conditions do."""
    name, *others = {part.label for part in walk([node]) if part.op is COLUMN}
    return name if name in data.labels and not others else None


def _times(result: FittedModel) -> list[str]:
    return [line.index[-1] for line in result.predictor.model.effects if isinstance(line.distribution, Process)]


def curve(result: FittedModel, x: str | None, line: Likelihood, place: int) -> Curve:
    """The mean per trial or unit of exposure against `x`, or against the best column that gives possible rows."""
    problem, predictor, options = result.problem, result.predictor, choices(result, line)
    data, name = problem.data, line.names[place]
    if x is not None and x not in options:
        raise Error(unknown("column to draw against called", x, options))
    size, target = _per_unit(line, place)
    observed, fitted, variance, *_ = predictor.percentiles(data, line, place, fitted=True).columns
    sizes, weights = evaluate(size, problem.values) + np.zeros(data.n), problem.weights
    used = np.flatnonzero((sizes > 0) & np.isfinite(fitted))
    if not len(used):
        raise Error(f"{name} has no mean under this model, so there is no curve to draw. Plot its residuals instead.")
    weights = np.ones(len(used)) if weights is None else weights[used]
    sizes, observed, fitted, variance = sizes[used], observed[used], fitted[used], variance[used]
    # Where a row has its own sd, as in s / sqrt(minutes), a bin counts it as the fit does: by its precision.
    precise = isinstance(line.distribution, LocationScale) and (np.isfinite(variance) & (variance > 0)).all()
    counts_as = variance.min() / variance if precise else np.ones(len(used))
    unit = f"per {size.label}" if size.op is COLUMN else "as a rate"
    words = name if size is ONE else f"{name} {unit}"

    def bins(places: Floats, means: Floats) -> pl.DataFrame:
        groups = _bin_numbers(places)
        columns = (sizes, sizes * places, sizes * means + observed - fitted, counts_as * variance)
        size, x_total, y_total, y_variance = (np.bincount(groups, weights * counts_as * column) for column in columns)
        binned = {"x": x_total / size, "y": y_total / size, "se": np.sqrt(y_variance) / size}
        return pl.DataFrame(binned | {"rows": np.bincount(groups)})

    for column in options[:_MAX_TRIED] if x is None else [x]:
        places, grid, rows = _across(data, column)
        try:
            typical, asked = _typical(predictor, target, column)
            mean, low, high = typical.mean(rows, asked, result.level).columns
        except DataError:  # typical values of the other columns need not go together
            if x is None:
                continue
            raise
        drawn = pl.DataFrame({"x": grid, "mean": mean, "low": low, "high": high})
        binned = bins(places[used], np.interp(places[used], grid, mean))
        adjusted = any(
            node.rowwise
            and (not node.args or from_table(node))
            and not _reads_column(node, column)
            and node is not size
            for node in in_row(_arguments(line))
        )
        drawn, binned = (_with_labels(frame, result, column) for frame in (drawn, binned))
        return Curve(column, words, drawn, binned, adjusted, _held_levels(predictor, line, rows, column))
    rates = fitted / sizes
    ends = np.array([rates.min(), rates.max()])
    return Curve(
        None, words, pl.DataFrame(dict.fromkeys(["x", "mean", "low", "high"], ends)), bins(rates, rates), False
    )


def _held_levels(predictor: Predictor, line: Likelihood, rows: Dataset, column: str) -> str:
    """The factors that the curve depends on, besides its own column."""
    roots = [_typical(predictor, node, column)[1] for node in _arguments(line)]
    read = set(in_row(roots))
    factors = {*labels_in(roots), *(_label_read(node, rows) for node in rows.numbers if node in read)}
    return ", ".join(
        f"{name} {level_name([levels[codes[0]]])}"
        for name, (codes, levels) in rows.labels.items()
        if name in factors and name != column and len(levels) > 1
    )


def _reads_column(node: Node, column: str) -> bool:
    if node.op is LEVEL:
        return bool(node.label[1] == (column,))
    return all(part.label == column for part in walk([node]) if part.rowwise and not part.args)


def _per_unit(line: Likelihood, place: int) -> tuple[Node, Node]:
    """A row's trials or exposure, and what to predict for one unit of it."""
    distribution = line.distribution.predictive()
    if isinstance(distribution, Trials):
        return distribution.args[0], distribution.args[1]
    mean = distribution.mean()[place]
    (part, factor), *others = linear_combinations([mean])[mean].items()
    exposure = factor.rowwise and set(in_row([factor])).isdisjoint(shaping(*distribution.arguments()))
    if distribution.discrete and exposure and not others:
        return factor, part
    return ONE, line.outcomes[place]


def _across(data: Dataset, column: str) -> tuple[Floats, Floats, Dataset]:
    """Each row's place on the axis, a grid of places, and rows for those with all other columns at their middles."""
    if column in data.labels:
        codes, levels = data.labels[column]
        axis = np.arange(float(len(levels))) if isinstance(levels[0], str) else np.array(levels, np.float64)
        places, grid = axis[codes], axis
    else:
        places = data.numbers[leaf(COLUMN, column)]
        few = np.unique(places[:100_000])
        grid = np.linspace(places.min(), places.max(), _POINTS if len(few) > 2 else 2)
        grid = np.union1d(grid, few) if len(few) <= _MAX_LEVELS else grid
    numbers = {node: np.full(len(grid), np.quantile(x, 0.5, method="lower")) for node, x in data.numbers.items()}
    labels = {
        name: Labels(np.full(len(grid), np.bincount(codes).argmax()), levels)
        for name, (codes, levels) in data.labels.items()
    }
    if column in labels:
        labels[column] = Labels(np.arange(len(grid)), labels[column].levels)
    numbers[leaf(COLUMN, column)] = grid
    for node, values in data.numbers.items():
        if name := _label_read(node, data):
            by_level = np.zeros(len(data.labels[name].levels))
            by_level[data.labels[name].codes] = values
            numbers[node] = by_level[labels[name].codes]
    return places, grid, Dataset(numbers, labels, np.arange(1, len(grid) + 1))


def _typical(predictor: Predictor, target: Node, column: str) -> tuple[Predictor, Node]:
    """With each group effect that the column does not index at its population's centre."""
    typical = centres(predictor.model, lambda index: column in index)
    return replace(predictor, model=predictor.model.substituted(typical)), replaced(target, typical)


def _bin_numbers(places: Floats) -> Ints:
    """A bin for each value where they are few; otherwise bins of equal counts."""
    values = np.unique(places)
    edges = values if len(values) <= _MAX_LEVELS else np.quantile(places, np.arange(_BINS) / _BINS, method="lower")
    return np.searchsorted(np.unique(edges), places, "right") - 1


def _with_labels(frame: pl.DataFrame, result: FittedModel, column: str) -> pl.DataFrame:
    places: Any = frame["x"].to_numpy()
    labels = result.problem.data.labels.get(column)
    if labels and isinstance(labels.levels[0], str):
        return frame.with_columns(x=pl.Series([level_name([labels.levels[round(place)]]) for place in places]))
    return frame.with_columns(x=as_dates(np.rint(places))) if column in result.dates else frame
