"""A workbook in which a model's mean and log-likelihood are formulas of its parameters."""

import math
import re
from typing import Any

import numpy as np
import polars as pl

from truetalent.display.sheets.book import FIRST_DATE, Book, SheetColumn, cells_of, check_size, letter
from truetalent.display.sheets.formulas import Formulas
from truetalent.display.wording import label
from truetalent.errors import listed
from truetalent.io.cells.dates import SPREADSHEET_1970, as_dates
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.graph import COLUMN, LEVEL, PARAMETER, TEXT, Node, constant, leaf, total, walk
from truetalent.language.model import Model
from truetalent.language.program import evaluate
from truetalent.results.fit import Fit

_RESERVED = re.compile(r"[a-z]{1,3}\d+|(r\d*)?(c\d*)?|true|false|loglik", re.IGNORECASE)
_STARTS_AS_R1C1 = re.compile(r"(r|c|rc)\d", re.IGNORECASE)
_SIGNS = {"equal": "==", "unequal": "!=", "less": "<", "at_most": "<="}


def write(book: Book, fit: Fit) -> list[str]:
    """Write the rows, the parameters and each effect's levels. Gives the sentences that explain them."""
    model, data, weights = fit.problem.model, fit.problem.data, fit.problem.weights
    check_size(data.n, len(data.numbers) + len(data.labels) + 3)
    values = {node: fit.vector[x] if node.unknowns else x for node, x in fit.problem.values.items()}
    rows = Formulas(data.n, lambda node: values.setdefault(node, evaluate(node, values)))
    rows.add(SheetColumn("row", data.rows.tolist()))
    labels = _inputs(fit, rows)
    names = _cell_names(fit)
    rows.texts |= {leaf(PARAMETER, name): cell for name, cell in names.items()}
    effects = {name: _EffectSheet(book, fit, name) for name in fit.indexed}
    means = _means(model)
    loglik = None if model.effects else total(line.distribution.logpdf(*line.outcomes) for line in model.likelihoods)
    definitions = {name: node for name, node in model.definitions.items() if node.rowwise}
    for smooth in model.smooths:
        rows.column(f"{smooth.name}, as a value", smooth.curve(smooth.basis), None)
    for node in walk([*definitions.values(), *means.values(), *filter(None, [loglik])], rows.texts.__contains__):
        if node.op is LEVEL:
            name, index = node.label
            keys = [labels[column] for column in index]
            rows.column(f"{name}[{', '.join(index)}]", node, effects[name].lookup(keys))
    for name, node in definitions.items():
        rows.work_out(name, node)
    for outcome, mean in means.items():
        rows.work_out("mean" if len(means) == 1 else f"mean of {outcome}", mean)
    summed: list[SheetColumn] = []
    if loglik:
        if weights is not None:
            weight = leaf(COLUMN, ("weight",))
            values[weight] = weights
            rows.column("weight", weight, None)
            loglik = weight * loglik
        rows.work_out("loglik", loglik)
        formula = "=SUM(Rows!{0}:{0})".format(letter(len(rows.columns) - 1))
        summed = [
            SheetColumn("", []),
            SheetColumn("loglik", [float(np.sum(rows.columns[-1].values))], formula, "0.000000"),
        ]
    book.table("Rows", rows.columns)
    _parameters(book, fit, names, summed)
    for effect in effects.values():
        book.table(effect.sheet, effect.columns)
    return _guide(fit, rows)


def _means(model: Model) -> dict[str, Node]:
    """Of each outcome that has one."""
    lines = [line for line in model.likelihoods if not isinstance(line.distribution, DensityOnly)]
    pairs = (zip(line.names, line.distribution.predictive().mean(), strict=True) for line in lines)
    return {name: mean for pair in pairs for name, mean in pair if mean is not constant(math.nan)}


def _guide(fit: Fit, rows: Formulas) -> list[str]:
    guide = ["Blue cells are there to be changed. To predict a new case, copy a row of Rows and type its inputs."]
    if fit.groups:
        guide.append(
            "Group effects are looked up at their estimates, where predict averages over their errors, so under a "
            "curved link its means differ a little. The log-likelihood integrates over the effects, "
            "so it has no formula, and changing their sd changes nothing here."
        )
    elif not fit.smooths:
        guide.append("The cell named loglik, on the Parameters sheet, adds up the log-likelihood of the rows.")
    if fit.smooths:
        guide.append("Each smooth is a column of values for these rows. It does not follow a change in their inputs.")
    if rows.fixed:
        kinds = listed(dict.fromkeys(node.op.name for node in rows.fixed))
        guide.append(
            f"A spreadsheet has no exact form of {kinds}. Those steps are values, at the fitted parameters and these "
            "rows, so what depends on them is right only until something is changed. Do not rerun Solver."
        )
    elif not fit.bound.effects:
        priors = " It leaves out the priors, so its optimum will differ." if fit.problem.model.priors else ""
        guide.append(f"To fit again with Solver, maximise loglik by changing the estimates.{priors}")
    return [*guide, f"The model:\n{fit.model.strip()}"]


def _inputs(fit: Fit, rows: Formulas) -> dict[str, str]:
    """Gives the references to the columns of labels."""
    data = fit.problem.data
    labels = {name: rows.add(_labels(fit, name, levels, codes)) for name, (codes, levels) in data.labels.items()}
    for node, numbers in data.numbers.items():
        dated = node.op is COLUMN and node.label in fit.dates and as_dates(numbers).cast(pl.Date).ge(FIRST_DATE).all()
        column = as_dates(numbers) if dated else pl.Series(numbers)
        cell = rows.add(cells_of(column)._replace(heading=_written(node), typed=True))
        rows.texts[node] = f"({cell}-{SPREADSHEET_1970})" if dated else cell
    return labels


def _labels(fit: Fit, name: str, levels: list[Any], codes: Any) -> SheetColumn:
    """As text, so that the same spelling is looked up whatever the spreadsheet's language."""
    values = as_dates(levels) if name in fit.dates else levels
    texts = [value if isinstance(value, str) else label(value) for value in values]
    return SheetColumn(name, [texts[code] for code in codes], shown="@", typed=True)


def _written(node: Node) -> str:
    """The heading of a column that the table worked out."""
    if not node.args:
        return f'"{node.label}"' if node.op is TEXT else label(node.label)
    parts = list(map(_written, node.args))
    return f" {_SIGNS[node.op.name]} ".join(parts) if node.op.name in _SIGNS else f"{node.op}({', '.join(parts)})"


def _cell_names(fit: Fit) -> dict[str, str]:
    """Excel ignores case. It refuses a name such as b1 that could be a cell, and any that starts as c1 or r2 does."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    for parameter in (name for name in fit.layout.names if fit.layout.owner(name) not in fit.layout.levels):
        name = re.sub(r"^(?=\d)|[^A-Za-z0-9_]+", "_", parameter.removesuffix("]"))[:200]
        name = f"_{name}" if _STARTS_AS_R1C1.match(name) else name
        while _RESERVED.fullmatch(name) or name.lower() in taken:
            name += "_"
        names[parameter] = name
        taken.add(name.lower())
    return names


def _parameters(book: Book, fit: Fit, names: dict[str, str], summed: list[SheetColumn]) -> None:
    columns = [
        SheetColumn("parameter", list(names)),
        SheetColumn("estimate", [float(fit.vector[fit.layout.places[name]]) for name in names], typed=True),
        SheetColumn("se", [fit.se[name] for name in names]),
        SheetColumn("cell name", list(names.values())),
    ]
    book.table("Parameters", columns + summed, 0)
    for row, name in enumerate(names.values(), 2):
        book.name(name, f"Parameters!$B${row}")
    if summed:
        book.name("loglik", "Parameters!$F$2")


class _EffectSheet:
    """The sheet of one effect's levels."""

    def __init__(self, book: Book, fit: Fit, name: str) -> None:
        levels, index = fit.layout.levels[name], fit.problem.model.indexes[name][0]
        parts = [_labels(fit, *part).values for part in zip(index, levels.values, levels.codes, strict=True)]
        keys = [" | ".join(level) for level in zip(*parts, strict=True)]
        self.sheet = book.free_title(f"Effect {name}")
        self.columns = [
            SheetColumn(" | ".join(index), keys, shown="@"),
            cells_of(pl.Series(name, fit.vector[fit.layout.span(name)]))._replace(typed=True),
            *map(cells_of, fit.effects(name).select("sd", "low", "high")),
        ]
        # MATCH ignores case, reads * ? ~ as wildcards, and gives up on long text.
        self._plain = len({key.casefold() for key in keys}) == len(keys) and all(
            len(key) < 255 and not re.search(r"[*?~]", key) for key in keys
        )

    def lookup(self, cells: list[str]) -> str:
        """The formula that finds the effect of the level that these cells name."""
        last = len(self.columns[0].values) + 1
        keys, values = (f"'{self.sheet}'!${column}$2:${column}${last}" for column in "AB")
        key = '&" | "&'.join(cells)
        if self._plain:
            return f"INDEX({values},MATCH({key},{keys},0))"
        return f"SUMPRODUCT(EXACT({keys},{key})*{values})/SUMPRODUCT(EXACT({keys},{key})*1)"
