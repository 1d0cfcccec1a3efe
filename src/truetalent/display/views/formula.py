"""A formula's fit as lme4's users expect it: the formula, its coefficients' tests, and its variance components."""

from dataclasses import replace

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Code, TableBlock
from truetalent.display.views.model_result import estimates
from truetalent.language.formulas.formula import Formula
from truetalent.language.processes import Correlated
from truetalent.results.fit import Fit

_MANY = 99_999  # degrees of freedom, past which their number says nothing


def formula_blocks(fit: Fit, formula: Formula, table: pl.DataFrame) -> list[Block]:
    """`table` is the fit's own, less what is shown elsewhere."""
    parts = [f"{name}: {fit.call[name].strip()}" for name in ("dispersion", "zero", "weights") if fit.call.get(name)]
    title = f"Formula ({formula.family}, {formula.link} link)"
    blocks: list[Block] = [Code(title, "\n".join([formula.text.strip(), *parts]))]
    lines = [line.distribution for line in fit.bound.effects if isinstance(line.distribution, Correlated)]
    shown = {node.label for line in lines for node in line.args} | {part.parameter for part in formula.components}
    is_coefficient = pl.col("name").is_in(list(fit.coefficients))
    if len(coefficients := table.filter(is_coefficient)):
        blocks.append(_tested(coefficients, "Coefficients"))
        if not fit.reml and coefficients["df"].is_finite().any():
            blocks.append("t, p and the intervals allow for the error in the spreads; se does not.")
    if fit.variance_components:
        blocks.append(_components(fit, table))
    # Of three or more correlated effects, the correlations as written are definitions.
    in_components = pl.col("name").is_in(list(shown)) | ("partial(" + pl.col("name") + ")").is_in(list(shown))
    if len(others := table.filter(~is_coefficient & ~in_components)):
        blocks.append(_tested(others, "Other parameters"))
    return blocks


def _filled(table: pl.DataFrame) -> pl.DataFrame:
    return table.drop(column.name for column in table if column.is_null().all() and column.name != "se")


def _tested(table: pl.DataFrame, title: str) -> TableBlock:
    letter = "t" if table["df"].is_finite().any() else "z"
    table = _filled(table.drop(["df"] if letter == "z" else []).rename({"statistic": letter}))
    formats = {"df": _degrees, letter: w.fixed(2), "p": w.p_value}
    values = [name for name in ("estimate", "low", "high") if name in table]
    return replace(estimates(table, "se", *values, **formats), title=title)


def _degrees(df: float) -> str:
    return f">{_MANY:,}" if df > _MANY else f"{df:,.0f}" if df >= 100 else f"{df:.3g}"


def _components(fit: Fit, table: pl.DataFrame) -> TableBlock:
    by_name, rows = {row["name"]: row for row in table.iter_rows(named=True)}, []
    for group, term, sd, parameter, correlations in fit.variance_components:
        own = by_name.get(parameter, {})
        written = " ".join(f"{correlation:z.2f}" for correlation in correlations) if sd else ""
        rows.append((group, term or "", sd, own.get("low"), own.get("high"), written or None, own.get("doubt")))
    schema = dict.fromkeys(["group", "term", "sd", "low", "high", "correlation", "doubt"], pl.String)
    numbers = ["sd", "low", "high"]
    frame = pl.DataFrame(rows, schema | dict.fromkeys(numbers, pl.Float64), orient="row")
    return TableBlock(_filled(frame), "Spreads", formats=dict.fromkeys(numbers, lambda x: w.figure(x, 4)))
