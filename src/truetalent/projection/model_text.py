"""A fitted projection as model text on the user's own columns, to read, edit and give to `fit`."""

from collections.abc import Collection, Mapping

from truetalent.io.cells.dates import as_dates
from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import as_operand
from truetalent.io.requests.ratios import ratio_of
from truetalent.language.functions import at_most
from truetalent.language.graph import LEVEL, ONE, TEXT, leaf, substitute
from truetalent.language.printing import Printer
from truetalent.projection.formulas import PLAYED, TIME, column, dependencies, parameter
from truetalent.projection.outside import STAND_IN
from truetalent.projection.reader import PanelReader
from truetalent.projection.specification import ProjectionSpec


def editable_model_text(
    spec: ProjectionSpec, params: Mapping[str, float], free_names: Collection[str], reader: PanelReader, source: Source
) -> str:
    """Talent's own parameters are left free, with their priors. Those of the other stages stand as numbers."""
    stage, formulas = spec.talent, spec.formulas | spec.on_labels
    if spec.panel.dated and "settled" in formulas:
        formulas["settled"] = at_most(leaf(TEXT, str(as_dates([params["opening"]])[0])), TIME)
    free = {name: fitted for name, fitted in stage.parameters.items() if name in free_names}
    used = dependencies(formulas, [*stage.roots, column("talent")])
    names = _columns(spec, reader, source)
    for name in [*used, *(effect.names[0] for effect in stage.effects)]:
        if name not in names:
            names[name] = name
            while source.find(names[name]) or (names[name] != name and names[name] in used):
                names[name] += "_"
    printer, lines = Printer(names), []

    for name, formula in zip(formulas, substitute(formulas.values(), {PLAYED: ONE}), strict=True):
        if name in spec.headings:
            lines += ["", f"# {spec.headings[name]}"]
        if name in used:
            lines.append(printer.definition(name, formula))
    lines += ["", printer.statement(stage.likelihood.outcomes[0], stage.likelihood.distribution)]
    lines += [printer.statement(leaf(LEVEL, (own[0], index)), prior) for own, index, prior in stage.effects]
    lines += ["", "# Weak priors, which steady a short history."]
    lines += [printer.statement(parameter(name), fitted.prior) for name, fitted in free.items()]
    lines += ["", "# Settings, and what was fitted beforehand. Delete a line to have it fitted."]
    lines += [f"{names[name]} = {value:.10g}" for name, value in params.items() if name in used and name not in free]
    return "\n".join(lines).strip() + "\n"


def _columns(spec: ProjectionSpec, reader: PanelReader, source: Source) -> dict[str, str]:
    """The user's own words for each of the panel's columns."""
    counted = reader.counted
    outcome = as_operand(source, next(iter(counted.given.values())))
    y, n = counted.formulas(source)
    y = f"({n}*{y})" if counted.value else y
    texts = {"time": reader.time, "season": reader.season, "age": reader.age}
    texts |= {term.column: term.text for term in spec.panel.covariates}
    entity = ", ".join(as_operand(source, name) for name in reader.entity)
    names = {"y": y, "n": n, "observed": outcome, "entity": entity}
    names |= {column: as_operand(source, text) for column, text in texts.items() if text}
    if reader.prior:
        prior = as_operand(source, reader.prior)
        names |= {"outside": f"fill({prior}, {STAND_IN})", "has_outside": f"(fill({prior}, 0) == fill({prior}, 1))"}
    for term in spec.panel.covariates:
        if term.sample in spec.panel.rows and (ratio := ratio_of(source, term.text)):
            names[term.column], names[term.sample] = ratio
    return names
