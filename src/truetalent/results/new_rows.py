"""A user's new rows, read for a fitted model, and the cautions that go with their predictions."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from truetalent.arrays import Bools, Ints
from truetalent.errors import DataError, listed
from truetalent.io.cells.dates import as_dates
from truetalent.io.readers.source import Source
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.translate import columns_of
from truetalent.language.distributions.base import Argument
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import COLUMN, POSITIVE, REAL, Node, leaf
from truetalent.language.model import ALIAS_ROUNDING, Alias, Model, numbers_in
from truetalent.language.processes import Process
from truetalent.language.program import Program
from truetalent.language.syntax import quoted
from truetalent.model.dataset import Dataset, Labels, level_name
from truetalent.model.decomposition import linear_combinations
from truetalent.notes import only
from truetalent.numerics.threads import parallel_map
from truetalent.predict.blocks import Predictions
from truetalent.predict.predictor import Predictor
from truetalent.predict.queries import in_row, needed_inputs, query_for


def read_new(
    predictor: Predictor, dates: Sequence[str], source: Source, roots: Sequence[Node], where: str | None
) -> tuple[Dataset, list[str]]:
    """Every row, in those of the columns that the table has; and the cautions about labels that nearly match."""
    numbers, labels = needed_inputs(predictor.model, *roots)
    numbers = [node for node in numbers if all(map(source.find, columns_of([node])))]
    labels = [name for name in labels if source.find(name)]
    known: dict[str, list[str | int | float]] = {}
    for name, levels in _levels(predictor):
        if name not in dates and known.setdefault(name, levels) != levels:
            known[name] = known[name] + levels
    rows = read(source, Request(numbers=numbers, labels=labels, where=where, every_row=True, known=known))
    data = rows.dataset
    columns = {node.label: node for node in numbers if node.op is COLUMN}
    for name in [*labels, *columns]:
        if (name in dates) == (name in rows.dated_columns):
            continue
        if data.labels[name].levels if name in labels else np.isfinite(data.numbers[columns[name]]).any():
            kind = "dates, such as 2019-01-15" if name in dates else "numbers, not dates"
            raise DataError(f"{quoted(name)} must hold {kind}, as it did when the model was fitted.")
    coded = {name: Labels(codes, levels or [0]) for name, (codes, levels) in data.labels.items()}
    return data._replace(labels=coded), only(rows.notes, "near_miss")


def with_defaults(rows: Dataset, defaults: Mapping[str, float]) -> Dataset:
    """With these columns at these values, if the rows have none of them."""
    numbers = {leaf(COLUMN, name): np.full(rows.n, value) for name, value in defaults.items()}
    return rows._replace(numbers=rows.numbers | numbers) if numbers.keys().isdisjoint(rows.numbers) else rows


def _levels(predictor: Predictor) -> Iterator[tuple[str, list[str | int | float]]]:
    """Each column of labels, with its fitted levels."""
    if predictor.history:
        yield from predictor.history.levels.items()
    for name, indexes in predictor.model.indexes.items():
        for index in indexes:
            yield from zip(index, predictor.layout.levels[name].values, strict=True)


@lru_cache(maxsize=64)
def shaping(*arguments: Argument) -> list[Node]:
    """The columns whose influence was fitted: not trials, nor an exposure that only multiplies a rate."""
    parts = []
    for _, node, legal, _ in arguments:
        (part, _), *others = linear_combinations([node])[node].items()
        parts.append(node if others or (node.unknowns and legal != POSITIVE) else part)
    return [node for node in in_row(parts) if node.op is COLUMN]


def extrapolations(
    predictor: Predictor,
    ranges: Mapping[str, tuple[float, float]],
    dates: Sequence[str],
    data: Dataset,
    roots: Sequence[Node],
) -> list[str]:
    """A note for each column whose new values lie outside the range that was fitted."""
    query = query_for(predictor.model, *roots)
    arguments = [argument for line in query.lines for argument in line.distribution.arguments()]
    arguments += [Argument("prediction", target, REAL, Role.PREDICTION) for target in query.targets]
    nodes = [node for node in shaping(*arguments) if node in data.numbers and node.label in ranges]

    def note(node: Node) -> str | None:
        values, (low, high) = data.numbers[node], ranges[node.label]
        if not len(beyond := np.flatnonzero((values < low) | (values > high))):
            return None
        outside = values[beyond]
        far = outside[np.argmax(np.maximum(low - outside, outside - high))]
        shown = as_dates([far, low, high]) if node.label in dates else [f"{x:.6g}" for x in (far, low, high)]
        return (
            f"{node.label} lies outside the fitted {shown[1]} to {shown[2]} in {_rows(data, beyond)}, reaching "
            f"{shown[0]}. The intervals there hold only if the model's shape does."
        )

    return list(filter(None, parallel_map(note, nodes, data.n // 4)))


def newcomers(predictor: Predictor, data: Dataset) -> tuple[Bools, list[str]]:
    """The rows that name a group that was not fitted, and a note for each such column. New times are no surprise."""
    unseen, notes = np.zeros(data.n, bool), {}
    for name, line in {name: effect for effect in predictor.model.effects for name in effect.names}.items():
        count = len(line.index) - isinstance(line.distribution, Process)
        for index in predictor.model.indexes[name]:
            for column, values in zip(index[:count], predictor.layout.levels[name].values, strict=False):
                codes, levels = data.labels.get(column, (np.zeros(0, np.intp), []))
                fitted = {level_name([value]) for value in values}
                given = {code: level_name([levels[code]]) for code in np.unique(codes[codes >= 0])}
                if new := {code: label for code, label in given.items() if label not in fitted}:
                    unseen |= np.isin(codes, list(new))
                    notes[column] = (
                        f"With no record, these values of {column} are taken for new: {listed(new.values())}."
                    )
    return unseen, list(notes.values())


def diagnosis_notes(answer: Predictions, data: Dataset, named: Mapping[str, str]) -> list[str]:
    """`named` has the diagnosis of each parameter that has one."""

    def names(diagnosis: str) -> str:
        return listed(name for name, given in named.items() if given == diagnosis)

    notes = []
    if answer.undetermined.any():
        notes.append(
            f"The fit does not determine {_rows(data, answer.undetermined)}, since it leaves {names('unidentified')} "
            "unidentified. What depends on that is left blank."
        )
    if answer.unbounded.any():
        notes.append(
            f"With {names('unbounded')} unbounded, the estimates for {_rows(data, answer.unbounded)} are only a limit: "
            "the mean has no interval there, and odds are too sure. Add a prior."
        )
    return notes


def aliases_in(model: Model, roots: Sequence[Node]) -> list[Alias]:
    """Those of the linear predictors under these nodes."""
    unknowns = {unknown for root in roots for unknown in root.unknowns} if model.aliases else set()
    return [alias for alias in model.aliases if model.definitions[alias.linear_predictor].unknowns <= unknowns]


def inestimable(aliases: Sequence[Alias], data: Dataset) -> tuple[Bools, list[str]]:
    """The rows that break a relation which every fitted row kept, and a note. A column that is not given keeps it."""
    blank, names = np.zeros(data.n, bool), []
    for alias in (alias for alias in aliases if data.numbers.keys() >= set(numbers_in(alias.terms))):
        terms = Program(alias.terms, data.numbers)(data.numbers)
        broken = np.abs(sum(terms)) > ALIAS_ROUNDING * sum(map(np.abs, terms))
        blank |= broken
        names += [alias.name] if np.any(broken) else []
    if not names:
        return blank, []
    return blank, [
        f"Not estimable, and left blank: {_rows(data, blank)}. The fitted rows had no such combination, so "
        f"{listed(names)} could not be estimated. To predict it, take that term out of the formula."
    ]


def _rows(data: Dataset, chosen: Bools | Ints) -> str:
    rows = data.rows[chosen]
    named = listed(rows) if len(rows) < 6 else f"{rows[0]} and {len(rows) - 1:,} more"
    return f"rows {named}" if len(rows) > 1 else f"row {named}"
