"""A model and a table made into a problem, and what a result remembers of them."""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.data import Data
from truetalent.engine.prediction.history import History
from truetalent.engine.problem import Problem
from truetalent.errors import DataError, FileError, ModelError
from truetalent.inputs.request import parse
from truetalent.inputs.rows import model_data
from truetalent.language.graph import COLUMN
from truetalent.language.model import Model, numbers_in
from truetalent.language.program import evaluate
from truetalent.language.statements import parse_model
from truetalent.tables.source import Source, open_source
from truetalent.tables.writing import protect

MOST_MODEL_BYTES = 1_000_000


def model_text(model: str | os.PathLike[str]) -> str:
    if isinstance(model, str):
        return model
    if not isinstance(model, os.PathLike):
        raise ModelError(
            f"The model is of type {type(model).__name__}. Give its text, or a Path to it, before the data."
        )
    try:
        with Path(model).expanduser().open("rb") as file:
            content = file.read(MOST_MODEL_BYTES + 1)
        if len(content) > MOST_MODEL_BYTES:
            raise FileError(f"{model} is too large to be a model. Give a file of model text.")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise FileError(f"Cannot read the model file {model}: {error.strerror}. Check its name.") from None
    except UnicodeDecodeError:
        raise FileError(f"The model file {model} is not UTF-8 text. Save it as UTF-8.") from None
    protect(model)
    return text


def read(
    model: str | os.PathLike[str],
    data: Any,
    where: str | None = None,
    sheet: str | int | None = None,
    weights: Any = None,
) -> tuple[Problem, dict[str, Any]]:
    """The problem, and the fields of a `Modelled` result that describe it: all but `level`, with a plain `call`."""
    text, source = model_text(model), open_source(data, sheet)
    parsed = parse_model(text, source)
    weight = parse(source, weights) if isinstance(weights, str) else None
    numbers = list(dict.fromkeys(parsed.numbers + numbers_in([weight] if weight else [])))
    table, rows = model_data(source, numbers, parsed.labels, where)
    counts = evaluate(weight, table.numbers) + np.zeros(table.n) if weight else _listed(weights, source, table)
    problem = Problem(parsed, table, counts)
    table, notes = problem.data, rows.notes + _misspelt(parsed)
    if left_out := len(rows.rows) - table.n:
        notes.append(f"Left out {left_out:,} row{'s' * (left_out > 1)} with a weight of 0.")
    n = table.n if problem.weights is None else float(problem.weights.sum())
    weighted = [] if problem.weights is None or (problem.weights == 1).all() else [problem.weights]
    outcomes = [evaluate(node, problem.values) for line in problem.model.likelihoods for node in line.outcomes]
    inputs = [problem.values[node] for node in problem.model.nodes if node.rowwise and node in problem.values]
    options = {"where": where, "sheet": sheet, "weights": weights if weight else None}
    return problem, {
        "model": text,
        "columns": dict(parsed.columns),
        "layout": problem.layout,
        "n": int(n) if n % 1 == 0 else n,
        "ranges": {
            node.label: (float(table.numbers[node].min()), float(table.numbers[node].max()))
            for node in parsed.numbers
            if node.op is COLUMN
        },
        "dates": sorted(rows.dates),
        "checksums": (_checksum(outcomes + weighted), _checksum([x for x in inputs if isinstance(x, np.ndarray)])),
        "history": History.of(problem.model, table),
        "notes": notes,
        "call": {"data": source.path} | {key: value for key, value in options.items() if value is not None},
        "frame_kind": source.frame_kind,
        "_problem": problem,
    }


def _listed(weights: Any, source: Source, kept: Data) -> Floats | None:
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
        f"{name} is fitted as a parameter, but looks like the column {column}. If it is a parameter, add: param {name}"
        for name, column in model.lookalikes.items()
    ]


def _checksum(columns: Sequence[Floats]) -> int:
    """The same in any order of columns. Single precision lets it outlast a change of file format or of machine."""
    with np.errstate(over="ignore"):
        return sum(zlib.crc32(np.add(column, 0.0, dtype=np.float32).data) for column in columns)
