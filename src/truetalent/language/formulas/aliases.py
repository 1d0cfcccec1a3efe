"""Join a formula's aliases to its model, so that their columns are read, learnt and bound with the rest."""

from dataclasses import replace

from truetalent.language.formulas.formula import Formula
from truetalent.language.model import Alias, Model
from truetalent.language.statements import ModelReader, NamedColumns
from truetalent.language.syntax import Syntax


def with_aliases(model: Model, formula: Formula | None) -> Model:
    if not (formula and formula.dropped):
        return model
    columns = NamedColumns([name for predictor in formula.predictors for name in predictor.columns])
    texts = {text: Syntax(text) for dropped in formula.dropped for text in dropped.relation}
    nodes = {text: ModelReader(syntax, columns).read(syntax.expression()) for text, syntax in texts.items()}
    aliases = [
        Alias(name, linear_predictor, tuple(weight * nodes[text] for text, weight in relation.items()))
        for name, linear_predictor, relation in formula.dropped
    ]
    return replace(model, aliases=tuple(aliases))
