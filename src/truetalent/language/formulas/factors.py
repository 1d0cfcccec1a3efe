"""R's calls that make a factor and order its levels: factor(), ordered(), relevel() and cut()."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from truetalent.language.formulas.tokens import Call, as_call, error, label
from truetalent.language.syntax import Syntax, Token

_TRUE = ("TRUE", "T")
_USAGE = {
    "factor": 'Write factor(x), or factor(x, levels = c("low", "high")) with labels if you like.',
    "relevel": 'Write relevel(x, ref = "low").',
    "cut": "Write cut(x, c(0, 25, 30, Inf)), with rising breaks. It takes labels, right and include.lowest.",
}


class Levels(NamedTuple):
    """What a formula says of a factor's levels. Each part may be left to the data."""

    values: tuple[str, ...] = ()  # in their order
    names: tuple[str, ...] = ()
    reference: str | None = None


def factor_levels(syntax: Syntax, tokens: Sequence[Token], call: Call) -> Levels:
    options = _options(syntax, tokens, call, "factor", ["levels", "labels", "ordered"])
    values, names = (_vector(syntax, options.get(name, [])) for name in ("levels", "labels"))
    if len(set(values)) < len(values) or len(set(names)) < len(names):
        raise error(syntax, tokens, "A level is listed twice. List each once.")
    return Levels(values, names)


def reference_level(syntax: Syntax, tokens: Sequence[Token], call: Call) -> str:
    reference = _options(syntax, tokens, call, "relevel", ["ref"]).get("ref", [])
    if len(reference) != 1:
        raise error(syntax, tokens, _USAGE["relevel"])
    return _vector(syntax, reference)[0]


def bands(syntax: Syntax, tokens: Sequence[Token], call: Call, x: str) -> tuple[str, Levels]:
    """Model text for the number of the band that x lies in, counted from 1, and the bands under R's names."""
    options = _options(syntax, tokens, call, "cut", ["breaks", "labels", "include.lowest", "right"])
    try:
        breaks = [float(cell) for cell in _vector(syntax, options.get("breaks", []))]
    except ValueError:
        breaks = []
    if len(breaks) < 3 or not all(low < high for low, high in pairwise(breaks)):
        raise error(syntax, tokens, _USAGE["cut"])
    # Whether each break belongs to the band above it.
    goes_up = [label(options.get("right", [])) not in ("", *_TRUE)] * len(breaks)
    if label(options.get("include.lowest", [])) in _TRUE:
        goes_up[0], goes_up[-1] = True, False
    passed = [
        f"1*(({x}) {'>=' if up else '>'} {point!r})" if math.isfinite(point) else str(int(point < 0))
        for point, up in zip(breaks, goes_up, strict=True)
    ]
    digits = next(d for d in range(3, 18) if len({f"{point:.{d}g}" for point in breaks}) == len(breaks))
    ends = [f"{point:.{digits}g}".replace("inf", "Inf") for point in breaks]
    names = _vector(syntax, options.get("labels", [])) or tuple(
        f"{'[' if goes_up[i] else '('}{ends[i]},{ends[i + 1]}{')' if goes_up[i + 1] else ']'}"
        for i in range(len(breaks) - 1)
    )
    if len(set(names)) != len(breaks) - 1:
        raise error(syntax, tokens, f"These breaks make {len(breaks) - 1} bands. Give each a label of its own.")
    return " + ".join(passed), Levels(tuple(map(str, range(1, len(breaks)))), names)


def _options(
    syntax: Syntax, tokens: Sequence[Token], call: Call, kind: str, names: list[str]
) -> dict[str, Sequence[Token]]:
    """The arguments after the first, by name."""
    unnamed = [name for name in names if name not in call.keywords]
    if len(call.arguments) - 1 > len(unnamed) or not call.keywords.keys() <= set(names):
        raise error(syntax, tokens, _USAGE[kind])
    return dict(zip(unnamed, call.arguments[1:], strict=False)) | call.keywords


def _vector(syntax: Syntax, tokens: Sequence[Token]) -> tuple[str, ...]:
    """The texts or numbers in c(), or one alone."""
    call = as_call(syntax, tokens)
    cells = call.arguments if call and call.name == "c" and not call.keywords else [tokens] if tokens else []
    return tuple(_literal(syntax, cell) for cell in cells)


def _literal(syntax: Syntax, tokens: Sequence[Token]) -> str:
    if len(tokens) == 1 and tokens[0].kind == "text":
        return tokens[0].text[1:-1]
    if label(tokens) in ("TRUE", "FALSE"):
        return label(tokens)
    try:
        return f"{float(label(tokens)):.15g}"
    except ValueError:
        raise error(syntax, tokens, 'List the values one by one, as in c(1, 2, 3) or c("low", "high").') from None


def numbers_in(syntax: Syntax, tokens: Sequence[Token]) -> tuple[float, ...]:
    """The finite numbers in c(), sorted."""
    try:
        numbers = sorted(map(float, _vector(syntax, tokens)))
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise error(syntax, tokens, "Give finite numbers, as in c(25, 30).")
    return tuple(numbers)
