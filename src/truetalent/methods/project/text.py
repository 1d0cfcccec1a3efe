"""A fitted recipe as model text on the user's own columns, to read, edit and give to `fit`."""

import re
from collections.abc import Mapping

from truetalent.engine.tracking.sheet import line_of, reached, renamed
from truetalent.inputs.counted import factor
from truetalent.inputs.histories import Reading, size_text
from truetalent.methods.project.formulas import Recipe
from truetalent.tables.dates import as_dates
from truetalent.tables.source import Source


def model_text(
    recipe: Recipe, params: Mapping[str, float], held: Mapping[str, float], reading: Reading, source: Source
) -> str:
    """Talent's own parameters are left free, with their priors. Those of the other stages stand as numbers."""
    stage, columns = recipe.talent, _columns(recipe, reading, source)
    free = {name: prior for name, prior in stage.priors.items() if name not in held}
    used = reached(recipe.formulas, [*stage.lines, "talent"])
    own = [name for name in used if name not in columns]

    def rename(name: str) -> str:
        if name in columns:
            return columns[name]
        while source.find(name) or (name not in used and name in own):
            name += "_"
        return name

    lines = []
    for name, formula in recipe.formulas.items():
        if name in recipe.headings:
            lines += ["", f"# {recipe.headings[name]}"]
        if name in recipe.dummies:
            term, level = recipe.dummies[name]
            quote = "'" if '"' in level else '"'
            lines.append(f"{rename(name)} = {columns[term.column]} == {quote}{level}{quote}")
        elif name == "settled" and recipe.ledger.dated:
            lines.append(f'{rename(name)} = {columns["time"]} >= "{as_dates([params["opening"]])[0]}"')
        elif name in used:
            lines.append(line_of(rename(name), renamed(formula, rename)))
    lines += ["", *(renamed(line, rename) for line in stage.lines), "", "# Weak priors, which steady a short history."]
    lines += [line for name, prior in free.items() for line in prior.lines(rename(name))]
    lines += ["", "# Settings, and what was fitted beforehand. Delete a line to have it fitted."]
    fixed = [name for name in params if name in used and name not in free]
    lines += [f"{rename(name)} = {params[name]:.10g}" for name in fixed if name != "opening" or not recipe.ledger.dated]
    return re.sub(r"by=\[(\w+)\]", r"by=\1", "\n".join(lines)).strip() + "\n"


def _columns(recipe: Recipe, reading: Reading, source: Source) -> dict[str, str]:
    """The user's own words for each of the ledger's columns."""
    counted = reading.counted
    outcome, size = factor(source, next(iter(counted.given.values()))), size_text(source, counted)
    n = factor(source, size) if size else "1"
    n = f"(1/{n}^2)" if counted.se else n
    y = f"({n}*{outcome})" if counted.value else outcome
    if counted.rate:
        y = f"floor({outcome}*{n}{'/100' * bool(counted.percent)} + 0.5)"
    texts = {"time": reading.time, "season": reading.season, "age": reading.age}
    texts |= {term.column: term.text for term in recipe.ledger.terms}
    entity = ", ".join(factor(source, name) for name in reading.entity)
    found = {"y": y, "n": n, "observed": outcome, "played": "1", "entity": entity}
    return found | {column: factor(source, text) for column, text in texts.items() if text}
