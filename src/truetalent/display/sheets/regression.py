"""A workbook in which talent is a formula: prior + reliability * (observed - prior)."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.display.sheets.book import Book, SheetColumn, cells_of, letter, sheet_columns
from truetalent.results.regression import Regression
from truetalent.results.working import Working

_NEW_ROWS = 20
_WIDENING = "prior's widening"
_WORTH = "worth of a trial"


class _PriorCells(NamedTuple):
    """Where one population's numbers stand on the Prior sheet."""

    centre: str
    ballast: str
    chance: str
    noise: str


def write(book: Book, fitted: Regression) -> list[str]:
    """Write the Talent, New and Prior sheets. Gives the sentences that explain them."""
    working, keys = fitted.working(), fitted.labels.width + len(fitted.names.columns)
    if working is None:
        book.table("Talent", sheet_columns(fitted.estimates), keys)
        amounts = fitted.method == "auto"
        cause, methods = ("for skewed amounts", "") if amounts else (f"under {fitted.method}", "auto, ")
        return [
            f"Every cell is a value: {cause}, no spreadsheet formula gives talent exactly.",
            f"For a workbook in which you can type a new record, use the method {methods}ml, tango or buhlmann.",
        ]
    places = _places(book, working)
    book.table("Talent", _talent(fitted, working, places), keys)
    book.table("New", _new(fitted, working, places))
    parts = working.parts.drop(["population"] if _mixed(working) else ["population", "chance", "noise"])
    book.table("Prior", [cells._replace(typed=cells.heading not in fitted.by) for cells in sheet_columns(parts)], 0)
    record = " and ".join(fitted.columns)
    guide = [
        f"Blue cells are there to be changed. Type a later record over the {record} on the Talent sheet, or a "
        "newcomer's on the New sheet, and talent follows. The prior and the ballast are not fitted again.",
        "talent = prior + reliability * (observed - prior), where reliability = n / (n + ballast).",
        "low and high are values, not formulas. They go blank in a row whose talent has moved.",
    ]
    if len(working.parts) > len(fitted.summary):
        guide.append("The ballast is uncertain, so reliability is averaged over several, each with its chance.")
    if working.widening.any():
        guide.append("The allowance for a record's size is itself in doubt, so 1 / ballast grows by widening / noise.")
    if (working.worth < 1).any():
        guide.append(
            "Whole rows swing about talent, so n is first multiplied by the worth of a trial, which is a value."
        )
    if fitted.centre not in ("mean", "number"):
        guide.append("Each row of Talent has a prior of its own, which is a value. New starts from the Prior sheet's.")
    return guide


def _mixed(working: Working) -> bool:
    """Whether reliability is more than n / (n + ballast): see Working."""
    return bool((working.parts["chance"] < 1).any() or working.widening.any())


def _places(book: Book, working: Working) -> list[_PriorCells]:
    """Where each population's numbers stand. If there is only one, its cells get names."""
    parts = working.parts.drop("population")
    letters = [letter(parts.width - 4 + j) for j in range(4)]
    ends = np.cumsum(np.bincount(working.parts["population"])) + 1
    places = []
    for first, last in zip(np.append(1, ends[:-1]) + 1, ends, strict=True):
        spans = [f"Prior!${x}${first}:${x}${last}" if last > first else f"Prior!${x}${first}" for x in letters]
        places.append(_PriorCells(spans[0].partition(":")[0], *spans[1:]))
    if len(places) > 1:
        return places
    names = _PriorCells("prior", "ballast", "chance", "noise")
    for name, cells in list(zip(names, places[0], strict=True))[: 4 if _mixed(working) else 2]:
        book.name(name, cells)
    return [names]


def _formulas(fitted: Regression, working: Working, headings: list[str], prior: _PriorCells) -> dict[str, str]:
    cell = {heading: f"{letter(j)}{{row}}" for j, heading in enumerate(headings)}
    y, n = (cell[name] for name in fitted.columns)
    ballast = f"1/(1/{prior.ballast}+{cell[_WIDENING]}/{prior.noise})" if _WIDENING in cell else prior.ballast
    share = f"{n}/({n}+{ballast}/{cell[_WORTH]})" if _WORTH in cell else f"{n}/({n}+{ballast})"
    share = f"SUMPRODUCT({prior.chance}*{share})" if _mixed(working) else share
    return {
        "observed": f'=IF({n}>0,{f"{y}/{n}" if fitted.records.family.counts else y},"")',
        "prior": f"={prior.centre}",
        "talent": f"={cell['prior']}+IF({n}>0,{cell['reliability']}*({cell['observed']}-{cell['prior']}),0)",
        "reliability": f"=IF({n}>0,{share},0)",
    }


def _live(
    fitted: Regression, working: Working, table: pl.DataFrame, priors: list[_PriorCells], members: Any
) -> dict[str, SheetColumn]:
    """The table's columns, with each row's formulas from its own population."""
    columns = dict(zip(table.columns, sheet_columns(table), strict=True))
    formulas = [_formulas(fitted, working, table.columns, prior) for prior in priors]
    for name in formulas[0]:
        columns[name] = columns[name]._replace(formulas=[formulas[i][name] for i in members])
    for name in fitted.columns:
        columns[name] = columns[name]._replace(typed=True)
    for name in columns.keys() & {"observed", "prior", "talent", "low", "high"}:
        columns[name] = columns[name]._replace(shown=cells_of(fitted.estimates["talent"]).shown)
    columns["reliability"] = columns["reliability"]._replace(shown="0.00")
    return columns


def _with_working(table: pl.DataFrame, working: Working, widening: Floats, worth: Floats) -> pl.DataFrame:
    """With the columns that the formulas need besides the record."""
    if working.widening.any():
        table = table.with_columns(pl.Series(_WIDENING, widening))
    return table.with_columns(pl.Series(_WORTH, worth)) if (working.worth < 1).any() else table


def _talent(fitted: Regression, working: Working, priors: list[_PriorCells]) -> list[SheetColumn]:
    """The main table. An interval has no formula, so it shows only while talent is as it was."""
    table = _with_working(fitted.estimates, working, working.widening, working.worth)
    columns = _live(fitted, working, table, priors, working.population.tolist())
    if fitted.centre not in ("mean", "number"):
        columns["prior"] = columns["prior"]._replace(formulas=None, typed=True)
    talent = f"{letter(table.columns.index('talent'))}{{row}}"
    for name in ("low", "high"):
        rows = zip(table["talent"], table[name], (table["high"] - table["low"]).fill_nan(0), strict=True)
        stale = [f'=IF(ABS({talent}-{was!r})<={abs(was) * 1e-9 + gap * 1e-6:.1E},{end!r},"")' for was, end, gap in rows]
        columns[name] = columns[name]._replace(formulas=stale)
    return list(columns.values())


def _new(fitted: Regression, working: Working, priors: list[_PriorCells]) -> list[SheetColumn]:
    """Blank records, of entities that the fit has not seen."""
    members = np.repeat(np.arange(len(priors)), _NEW_ROWS if len(priors) == 1 else 1)
    centres = working.parts["prior"].drop_nulls()[members]
    blank = pl.Series([None] * len(members), dtype=pl.Float64)
    numbers = dict.fromkeys([*fitted.columns, "observed"], blank) | {"prior": centres, "talent": centres}
    keys = fitted.summary[members, fitted.by].to_dict() if fitted.by else {}
    table = pl.DataFrame({fitted.entity[-1]: blank} | keys | numbers).with_columns(reliability=0.0)
    table = _with_working(table, working, working.new_widening[members], working.new_worth[members])
    columns = _live(fitted, working, table, priors, members)
    columns[fitted.entity[-1]] = columns[fitted.entity[-1]]._replace(typed=True)
    return list(columns.values())
