"""The columns in which a model's effects and smooths are shown, with their labels as the data gave them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from truetalent.errors import Error, listed, unknown
from truetalent.io.cells.dates import as_dates
from truetalent.language.graph import COLUMN
from truetalent.language.model import Model
from truetalent.model.layout import Layout
from truetalent.predict.predictor import Predictor
from truetalent.predict.smooths import smooth_curve

EFFECT_COLUMNS = ("mean", "sd", "low", "high")


def effect_meant(name: str | None, indexed: Sequence[str], groups: Mapping[str, int]) -> str:
    """Without a name, it is the only group effect, or else the only indexed parameter."""
    if name is None and len(groups or indexed) == 1:
        (name,) = groups or indexed
    if not indexed:
        raise Error("This model has no effects. One is written with an index, such as skill[player].")
    if name is None:
        raise Error(f"Name an effect: {listed(indexed, 'or')}.")
    if name not in indexed:
        raise Error(unknown("effect", name, indexed))
    return name


def index_columns(name: str, model: Model, layout: Layout, dates: Collection[str]) -> dict[str, pl.Series]:
    """The labels of an effect's levels."""
    levels = layout.levels[name]
    parts = zip(model.indexes[name][0], levels.values, levels.codes, strict=True)
    return {_heading(column): _as_given(column, values, dates).gather(codes) for column, values, codes in parts}


def smooth_columns(
    name: str | None, at: ArrayLike | None, level: float, model: Model, predictor: Predictor, dates: Collection[str]
) -> list[tuple[str, Any]]:
    """A smooth's factor if it has one, x, mean, low and high."""
    known = {smooth.name: smooth for smooth in model.smooths}
    if not known:
        raise Error("This model has no smooths. One is written smooth(age), or s(age) in a formula.")
    if name is None and len(known) > 1:
        raise Error(f"Name a smooth: {listed(known, 'or')}.")
    as_in_r = {own.replace("`", ""): smooth for own, smooth in known.items()}  # Solar.R is quoted only in model text
    if (smooth := (as_in_r | known).get(next(iter(known)) if name is None else name)) is None:
        raise Error(unknown("smooth", name, known))
    grid = None if at is None else np.ravel(np.asarray(at, np.float64))
    if grid is not None and not (len(grid) and np.isfinite(grid).all()):
        raise Error("at must be one or more finite numbers. Leave it out for the whole fitted range.")
    rows, (x, *numbers) = smooth_curve(predictor, smooth, level, grid)
    columns = {_heading(by): _as_given(by, values, dates).gather(codes) for by, (codes, values) in rows.labels.items()}
    along = smooth.basis.args[0]
    heading = along.label if along.op is COLUMN and along.label not in columns else "x"
    columns[_heading(heading)] = _as_given(heading, x, dates)
    return [*columns.items(), *zip(("mean", "low", "high"), numbers, strict=True)]


def _as_given(column: str, values: Any, dates: Collection[str]) -> pl.Series:
    return as_dates(np.array(values)) if column in dates else pl.Series(values, strict=False)


def _heading(column: str) -> str:
    return f"{column}_level" if column in EFFECT_COLUMNS else column
