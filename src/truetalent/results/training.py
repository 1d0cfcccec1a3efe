"""Bind a model to a table as a problem, and record what a result keeps of them: layout, ranges and checksums."""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError, plural
from truetalent.io.readers.model_file import model_text
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.expressions import parse
from truetalent.io.requests.formulas import FormulaOptions, lower
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.rows import Rows
from truetalent.language.formulas.aliases import with_aliases
from truetalent.language.formulas.formula import Formula
from truetalent.language.formulas.tokens import is_formula
from truetalent.language.graph import COLUMN, LEVEL, Node
from truetalent.language.model import Model, numbers_in
from truetalent.language.program import evaluate
from truetalent.language.smooths import basis_column
from truetalent.language.statements import parse_model
from truetalent.model.problem import Problem
from truetalent.notes import Note
from truetalent.predict.history import History
from truetalent.results.variables import averages_of


def read_problem(
    model: str | os.PathLike[str],
    data: Any,
    where: str | None,
    sheet: str | int | None,
    weights: Any,
    options: FormulaOptions,
    encoding: str | None = None,
) -> tuple[Problem, dict[str, Any]]:
    """The problem, and the fields of a `ModelResult` that describe it: no `level`, and of `call` only the file."""
    text, source = model_text(model), open_source(data, sheet, encoding)
    if not is_formula(text):
        options.check_none_given()
        return bind(parse_model(text, source), None, source, where, weights)
    lowered = lower(text, source, where, weights, options)
    problem, fields = bind(parse_model(lowered.text, source), lowered.formula, source, where, weights)
    return problem, fields | {"notes": lowered.notes + fields["notes"]}


def bind(
    parsed: Model, formula: Formula | None, source: Source, where: str | None, weights: Any
) -> tuple[Problem, dict[str, Any]]:
    """The same for a parsed model. If it came from a formula, that says how rows are counted."""
    parsed, weights = with_aliases(parsed, formula), formula.counts if formula else weights
    weight = parse(source, weights) if isinstance(weights, str) else None
    numbers = parsed.numbers + numbers_in([weight] if weight else [])
    rows = read(
        source, Request(numbers=numbers, labels=parsed.labels + (formula.labels if formula else []), where=where)
    )
    counts = evaluate(weight, rows.numbers) + np.zeros(len(rows.rows)) if weight else _listed(weights, source, rows)
    # A frame's columns may be views of the caller's arrays, and much is worked out only when it is asked for.
    problem = Problem(parsed, rows.dataset if source.path else rows.dataset.copied(), counts)
    data, notes = problem.data, rows.notes + _misspelt(parsed)
    if left_out := len(rows.rows) - data.n:
        notes.append(f"Left out {plural(left_out, 'row')} with a weight of 0.")
    n = data.n if problem.weights is None else float(problem.weights.sum())
    weighted = [] if problem.weights is None or (problem.weights == 1).all() else [problem.weights]
    outcomes = [evaluate(node, problem.values) for line in problem.model.likelihoods for node in line.outcomes]
    inputs = [
        problem.values[node]
        for node in problem.model.nodes
        if node.rowwise and node in problem.values and not _of_smooth(node)
    ]
    columns = {node.label: data.numbers[node] for node in parsed.numbers if node.op is COLUMN}
    checksums = _checksums(outcomes + weighted, [x for x in inputs if isinstance(x, np.ndarray)])
    return problem, {
        "model": parsed.text,
        "formula": formula,
        "columns": dict(parsed.columns),
        "layout": problem.layout,
        "n": int(n) if n % 1 == 0 else n,
        "ranges": {name: (float(values.min()), float(values.max())) for name, values in columns.items()},
        "averages": averages_of(problem, formula is not None),
        "dates": sorted(rows.dated_columns),
        "checksums": checksums,
        "history": History.of(problem.model, data),
        "notes": notes,
        "call": {"data": source.path},
        "frame_kind": source.frame_kind,
        "_index": source.index_of(data.rows),
        "_problem": problem,
    }


def _of_smooth(node: Node) -> bool:
    """Its basis, and the coefficients that every row shares, say nothing more of the rows."""
    return node.op is basis_column or (node.op is LEVEL and not node.label[1])


def _listed(weights: Any, source: Source, kept: Rows) -> Floats | None:
    """Weights that were given one for each row of the table, for the rows that were kept."""
    if weights is None:
        return None
    rows = source.table.rows
    with suppress(TypeError, ValueError):
        if (numbers := np.asarray(weights, np.float64)).shape == rows.shape:
            return np.asarray(numbers[np.searchsorted(rows, kept.rows)])
    raise DataError(f"weights must be a column, an expression, or {len(rows):,} numbers: one for each row.")


def _misspelt(model: Model) -> list[str]:
    return [
        Note(
            f"{name} is fitted as a parameter, but looks like the column {column}. "
            f"If it is a parameter, add: param {name}",
            "possible_typo",
            name,
        )
        for name, column in model.lookalikes.items()
    ]


def _checksums(*groups: Sequence[Floats]) -> tuple[int, ...]:
    """Each is the same in any order of columns. Single precision lets it outlast a change of format or of machine."""
    columns = {id(column): column for group in groups for column in group}  # an outcome is among the inputs too
    with np.errstate(over="ignore"):
        sums = {key: zlib.crc32(np.add(column, 0.0, dtype=np.float32).data) for key, column in columns.items()}
    return tuple(sum(sums[id(column)] for column in group) for group in groups)
