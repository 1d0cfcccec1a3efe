"""A fitted projection as model text on the user's own columns, to read, edit and give to `fit`."""

import re
from collections.abc import Mapping

from truetalent.io.cells.dates import as_dates
from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import as_operand
from truetalent.projection.evaluator import dependencies, line_of, renamed
from truetalent.projection.reader import PanelReader
from truetalent.projection.specification import ProjectionSpec


def editable_model_text(
    spec: ProjectionSpec, params: Mapping[str, float], held: Mapping[str, float], reader: PanelReader, source: Source
) -> str:
    """Talent's own parameters are left free, with their priors. Those of the other stages stand as numbers."""
    stage, columns = spec.talent, _columns(spec, reader, source)
    free = {name: prior for name, prior in stage.priors.items() if name not in held}
    used = dependencies(spec.formulas, [*stage.lines, "talent"])
    own = [name for name in used if name not in columns]

    def rename(name: str) -> str:
        if name in columns:
            return columns[name]
        while source.find(name) or (name not in used and name in own):
            name += "_"
        return name

    lines = []
    for name, formula in spec.formulas.items():
        if name in spec.headings:
            lines += ["", f"# {spec.headings[name]}"]
        if name in spec.dummies:
            term, level = spec.dummies[name]
            quote = "'" if '"' in level else '"'
            lines.append(f"{rename(name)} = {columns[term.column]} == {quote}{level}{quote}")
        elif name == "settled" and spec.panel.dated:
            lines.append(f'{rename(name)} = {columns["time"]} >= "{as_dates([params["opening"]])[0]}"')
        elif name in used:
            lines.append(line_of(rename(name), renamed(formula, rename)))
    lines += ["", *(renamed(line, rename) for line in stage.lines), "", "# Weak priors, which steady a short history."]
    lines += [line for name, prior in free.items() for line in prior.lines(rename(name))]
    lines += ["", "# Settings, and what was fitted beforehand. Delete a line to have it fitted."]
    fixed = [name for name in params if name in used and name not in free]
    lines += [f"{rename(name)} = {params[name]:.10g}" for name in fixed if name != "opening" or not spec.panel.dated]
    return re.sub(r"by=\[(\w+)\]", r"by=\1", "\n".join(lines)).strip() + "\n"


def _columns(spec: ProjectionSpec, reader: PanelReader, source: Source) -> dict[str, str]:
    """The user's own words for each of the panel's columns."""
    counted = reader.counted
    outcome = as_operand(source, next(iter(counted.given.values())))
    y, n = counted.formulas(source)
    y = f"({n}*{y})" if counted.value else y
    texts = {"time": reader.time, "season": reader.season, "age": reader.age}
    texts |= {term.column: term.text for term in spec.panel.covariates}
    entity = ", ".join(as_operand(source, name) for name in reader.entity)
    found = {"y": y, "n": n, "observed": outcome, "played": "1", "entity": entity}
    return found | {column: as_operand(source, text) for column, text in texts.items() if text}
