"""Parse the right side of a ~ line into a distribution, checking its arguments' names, number and ranges."""

import ast
import math

from truetalent.errors import listed, plural, unknown
from truetalent.language.distributions.base import FAMILIES, Argument, Distribution
from truetalent.language.distributions.real import Normal
from truetalent.language.distributions.roles import Role
from truetalent.language.distributions.wrapper import Wrapper
from truetalent.language.expression import Reader
from truetalent.language.graph import CONSTANT, REAL, ZERO, Node, Range

_ELSEWHERE = {  # what other tools call them
    "gaussian": "Normal",
    "t": "StudentT",
    "nb": "NegBinomial",
    "negativebinomial": "NegBinomial",
    "zip": "ZeroInflated",
    "orderedlogistic": "Ordered",
    "cumulative": "Ordered",
}


def read_distribution(reader: Reader, tree: ast.expr, of_outcome: bool = False) -> Distribution:
    """Of a name with several forms, the one whose keywords the call uses."""
    error = reader.syntax.error
    match tree:
        case ast.Call(func=ast.Name(id=name)):
            if name not in FAMILIES:
                meant = _ELSEWHERE.get(name.casefold().replace("_", ""))
                hint = f"There is no distribution {name!r}. Here it is {_usage(meant)}." if meant else None
                raise error(tree.func, hint or unknown("distribution", name, sorted(FAMILIES)))
        case ast.Name(id=name) if name in FAMILIES:
            raise error(tree, f"{name} needs brackets and its arguments: {_usage(name)}.")
        case _:
            raise error(tree, "Expected a distribution here, such as Normal(mean, sd).")
    named = {keyword.arg for keyword in tree.keywords}
    family = max(FAMILIES[name], key=lambda form: len(named & set(form.takes)))
    if family.variadic:
        if tree.keywords:
            raise error(tree.keywords[0].value, f"{name} takes its arguments in order, without keywords.")
        distribution = family(*map(reader.read, tree.args))
        places = dict(zip(distribution.args, tree.args, strict=True))
    else:
        distribution, places = _with_arguments(reader, family, tree)
    if problem := distribution.argument_error():
        raise error(tree, problem)
    if of_outcome and type(distribution) is Normal and distribution.args[1] is ZERO and distribution.args[0].unknowns:
        return distribution  # an effect in time may be its residual, which only the whole model can tell
    for argument in distribution.arguments():
        if argument.node in places and (complaint := _out_of_range(argument, distribution)):
            raise error(places[argument.node], complaint)
    return distribution


def _usage(name: str) -> str:
    forms = []
    for form in FAMILIES[name]:
        words = [f"{word}=" if word in form.keywords else word for word in _signature(form)]
        forms.append(f"{name}({'...' if form.variadic else ', '.join(words)})")
    return " or ".join(forms)


def _signature(family: type[Distribution]) -> tuple[str, ...]:
    return family.signature if issubclass(family, Wrapper) else tuple(family.takes)


def _with_arguments(
    reader: Reader, family: type[Distribution], tree: ast.Call
) -> tuple[Distribution, dict[Node, ast.expr]]:
    """The distribution, and the place in the text of each of its own arguments."""
    error, name, names = reader.syntax.error, family.called or family.__name__, _signature(family)
    remedy = f"Write {_usage(name)}."
    if len(tree.args) > len(names):
        raise error(tree, f"{name} takes {plural(len(names), 'argument')}, not {len(tree.args)}. {remedy}")
    trees = dict(zip(names, tree.args, strict=False))
    if unnamed := [word for word in trees if word in family.keywords]:
        raise error(trees[unnamed[0]], f"{name} needs keywords, since books differ on its arguments. {remedy}")
    for keyword in tree.keywords:
        if keyword.arg not in names:
            raise error(keyword.value, f"{name} has no argument {keyword.arg!r} in this form. {remedy}")
        if keyword.arg in trees:
            raise error(keyword.value, f"{keyword.arg} is given twice. {remedy}")
        trees[keyword.arg] = keyword.value
    defaults = family.defaults if issubclass(family, Wrapper) else {}
    if absent := [word for word in names if word not in trees and word not in defaults]:
        raise error(tree, f"{name} lacks {listed(absent)}. {remedy}")
    nodes, inner, places = dict(defaults), [], {}
    for word in sorted(trees, key=lambda word: trees[word].col_offset):
        if word in family.takes:
            nodes[word] = reader.read(trees[word])
            places[nodes[word]] = trees[word]
            if word in family.data_only and nodes[word].unknowns:
                message = f"{word} of {name} must come from the data, but this has a parameter. Is a column misspelt?"
                raise error(trees[word], message)
        else:
            inner.append((word, read_distribution(reader, trees[word])))
    arguments = [nodes[word] for word in family.takes]
    if issubclass(family, Wrapper):
        return family(*arguments, inner=[part for _, part in sorted(inner, key=lambda pair: pair[0])]), places
    return family(*arguments), places


def _out_of_range(argument: Argument, distribution: Distribution) -> str | None:
    name, node, legal, role = argument
    if node.op is not CONSTANT or legal == REAL:
        return None
    # A probability, a mean count or a number of trials may sit on its limit; a spread or a shape may not.
    closed = role in (Role.PROBABILITY, Role.TRIALS)
    closed |= distribution.discrete and role in (Role.LOCATION, Role.CORRELATION)
    if legal.low < node.label < legal.high or (closed and node.label in legal):
        return None
    return f"The {name} must be {_range_in_words(legal, closed)}, but this is {node.label:g}."


def _range_in_words(legal: Range, closed: bool) -> str:
    if legal.high < math.inf:
        return f"between {legal.low:g} and {legal.high:g}"
    return f"at least {legal.low:g}" if closed else f"above {legal.low:g}"
