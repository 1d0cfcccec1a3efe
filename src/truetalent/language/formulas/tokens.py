"""A formula's tokens, and the two ways in which a run of them is written out: as R prints it, and as model text."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from truetalent.errors import ModelError, unknown
from truetalent.language.expression import Columns
from truetalent.language.functions import FUNCTIONS
from truetalent.language.smooth_calls import holds_text
from truetalent.language.syntax import MAX_BRACKETS, MAX_TOKENS, Syntax, Token, quoted

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\#[^\n]*|(?:base|stats|splines|mgcv)::)
      | (?P<text>"[^"\n]*"|'[^'\n]*'|“[^”\n]*”|‘[^’\n]*’)
      | (?P<quoted>`[^`\n]+`)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
      | (?P<name>\.?[^\W\d][\w.]*)
      | (?P<sign>%in%|%%|%/%|\*\*|\|\||&&|[<>=!]=|[-−+*/^<>=~,():|&!.])
      | (?P<other>\w+%?|.)""",
    re.VERBOSE,
)
_SAME_SIGNS = {"**": "^", "−": "-"}
# Calls that make terms of their own, and so cannot stand inside an expression.
FACTORS = ("factor", "as.factor", "C", "ordered", "as.ordered")
GROUP_CALLS = ("ar1", "ou", "us", "diag", "interaction")
SPECIALS = (*FACTORS, *GROUP_CALLS, "relevel", "cut", "poly", "ns", "bs", "offset", "cbind", "s", "smooth")
# R's terms that have no twin here, and what to write in their place.
_INSTEAD = {
    **dict.fromkeys(["te", "ti", "t2"], "A smooth is of one column. Write s(x) + s(z), or ns(x, 3)*ns(z, 3)."),
    **dict.fromkeys(["cs", "homcs"], "For one correlation among a group's levels of f, write (1 | g) + (1 | g:f)."),
    "Error": "Write each stratum as a group term: Error(subject/f) is (1 | subject/f).",
    "Surv": "Write a survival time in model text, as in time ~ Censored(Weibull(...), right=event == 0).",
}
_R_FUNCTIONS = {
    "I": "",
    "pmin": "min",
    "pmax": "max",
    "plogis": "logistic",
    "qlogis": "logit",
    "pnorm": "normal_cdf",
    "qnorm": "probit",
    "is.na": "missing",
}
_R_WORDS = {
    **dict.fromkeys(["&", "&&", "and"], " and "),
    **dict.fromkeys(["|", "||", "or"], " or "),
    "!": "not ",
    "%in%": " in ",
    "%%": " % ",
    "%/%": " // ",
    "TRUE": "1",
    "FALSE": "0",
}
_CALLS = {*FUNCTIONS, *_R_FUNCTIONS, *SPECIALS, "mean", "sd", "scale", "ifelse", "log2", "as.numeric"}
_UNSPACED = {"^", "/", ":", "(", ")", "!", "%%", "%/%"}


class Call(NamedTuple):
    name: str
    arguments: list[Sequence[Token]]
    keywords: dict[str, Sequence[Token]]


def _scan(syntax: Syntax) -> list[Token]:
    text = syntax.text.rstrip().removesuffix(";")
    matches = (match for match in _TOKEN.finditer(text) if match.lastgroup != "skip")
    return [Token(m.lastgroup or "", _SAME_SIGNS.get(m.group(), m.group()), *m.span()) for m in matches]


@lru_cache(maxsize=64)
def is_formula(text: str) -> bool:
    """Whether the text is one statement with a ~, whose right side does not open with a distribution."""
    tokens = _scan(Syntax(text))
    sides = split(tokens, "~")
    if len(sides) != 2 or len(split(tokens, "=")) > 1 or any(token.text == ";" for token in tokens):
        return False
    right = sides[1]
    if len(right) < 2 or right[0].kind != "name" or right[1].text != "(" or right[0].text in (*_CALLS, *_INSTEAD):
        return True
    # Any other call is a distribution, perhaps misspelt, if it has a capital or is the whole right side.
    return not right[0].text[0].isupper() and closing(right, 1) < len(right) - 1


def tokenise(syntax: Syntax) -> list[Token]:
    """The tokens of a formula whose brackets match."""
    tokens, opened = _scan(syntax), []
    if len(tokens) > MAX_TOKENS:
        raise ModelError(f"The formula has more than {MAX_TOKENS:,} parts. Shorten it.")
    for token in tokens:
        if token.kind == "other":
            raise error(syntax, [token], "This cannot be read. Put an awkward column name in backticks, as in `3P%`.")
        if token.text == "(":
            opened.append(token)
            if len(opened) > MAX_BRACKETS:
                raise error(syntax, [token], f"Brackets nest more than {MAX_BRACKETS} deep. Write it more simply.")
        elif token.text == ")":
            if not opened:
                raise error(syntax, [token], "This bracket closes nothing.")
            opened.pop()
    if opened:
        raise error(syntax, opened[-1:], "This bracket is never closed.")
    return tokens


def error(syntax: Syntax, tokens: Sequence[Token], message: str) -> ModelError:
    return syntax.error_at(tokens[0].start, tokens[-1].end, message)


def closing(tokens: Sequence[Token], opening: int) -> int:
    """The place of the bracket that closes the one at `opening`; the length if none does."""
    depth = 0
    for place in range(opening, len(tokens)):
        depth += (tokens[place].text == "(") - (tokens[place].text == ")")
        if depth == 0:
            return place
    return len(tokens)


def split(tokens: Sequence[Token], sign: str) -> list[Sequence[Token]]:
    """The parts between those of the signs that stand in no bracket."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0 and token.text == sign:
            parts.append([])
        else:
            parts[-1].append(token)
    return list(parts)


def as_call(syntax: Syntax, tokens: Sequence[Token]) -> Call | None:
    """The function and its arguments, if the tokens are one call."""
    if len(tokens) < 3 or tokens[0].kind != "name" or tokens[1].text != "(" or closing(tokens, 1) != len(tokens) - 1:
        return None
    call = Call(tokens[0].text, [], {})
    for part in split(tokens[2:-1], ","):
        is_keyword = len(part) > 1 and part[0].kind == "name" and part[1].text == "="
        if len(part) == 2 * is_keyword:
            raise error(syntax, tokens, f"An argument of {call.name} is missing.")
        if is_keyword:
            call.keywords[part[0].text] = part[2:]
        else:
            call.arguments.append(part)
    return call


def label(tokens: Sequence[Token]) -> str:
    """Spaced as R prints it, so that coefficients have R's names however the formula was typed."""
    return "".join(_spaced(tokens, place) for place in range(len(tokens)))


def _spaced(tokens: Sequence[Token], place: int) -> str:
    token = tokens[place]
    if token.kind == "text":
        return f'"{token.text[1:-1]}"' if '"' not in token.text[1:-1] else token.text
    is_unary = place == 0 or (tokens[place - 1].kind == "sign" and tokens[place - 1].text != ")")
    if token.kind != "sign" or token.text in _UNSPACED or (token.text in "+-" and is_unary):
        return f" {token.text} " if token.text in ("and", "or") else token.text
    return ", " if token.text == "," else f" {token.text} "


def expression(syntax: Syntax, tokens: Sequence[Token], columns: Columns) -> str:
    """R's arithmetic on columns, as model text."""
    words, place = [], 0
    while place < len(tokens):
        token, last = tokens[place], place
        if token.text in _R_WORDS:
            words.append(_R_WORDS[token.text])
        elif token.kind == "name" and place + 1 < len(tokens) and tokens[place + 1].text == "(":
            last = closing(tokens, place + 1)
            words.append(_called(syntax, tokens[place : last + 1], columns))
        elif token.kind in ("name", "quoted"):
            words.append(_column(syntax, token, columns))
        elif token.text in (":", "~", "=", "."):
            raise error(syntax, [token], f"{token.text} has no meaning inside an expression.")
        else:
            words.append(_spaced(tokens, place))
        place = last + 1
    return "".join(words)


def _column(syntax: Syntax, token: Token, columns: Columns) -> str:
    name = token.text.strip("`")
    if (column := columns.find(name)) is not None:
        return quoted(column)
    if name == "pi":
        return name
    remedy = "A formula names only columns; to name parameters, write a line such as y ~ Normal(a + b*x, s)."
    raise error(syntax, [token], f"{unknown('column', name, columns.names)} {remedy}")


def _called(syntax: Syntax, tokens: Sequence[Token], columns: Columns) -> str:
    call = as_call(syntax, tokens)
    assert call
    if call.name in SPECIALS:
        raise error(syntax, tokens, f"{call.name}() must be a term of its own, not part of an expression.")
    if call.name in _INSTEAD:
        raise error(syntax, tokens, f"There is no {call.name}(). {_INSTEAD[call.name]}")
    if call.name not in (*_CALLS, "c"):
        raise error(syntax, tokens[:1], unknown("function", call.name, sorted(_CALLS)))
    if call.name == "scale":
        return _scaled(syntax, tokens, call, columns)
    if call.keywords:
        raise error(syntax, tokens, f"{call.name} takes no keywords.")
    arguments = [expression(syntax, part, columns) for part in call.arguments]
    match call.name, arguments:
        case "c", _:
            return f"[{', '.join(arguments)}]"
        case "ifelse", [test, yes, no]:
            return f"(({yes}) if ({test}) else ({no}))"
        case "as.numeric", [x]:
            if any(x == quoted(name) and holds_text(columns, name) for name in columns.names):
                raise error(syntax, tokens, f"{x} holds labels. Give their scores in a column, or leave it a factor.")
            return f"({x})"
        case "log2", [x]:
            return f"(log({x})/log(2))"
        case "log", [x, base]:
            return f"(log({x})/log({base}))"
    return f"{_R_FUNCTIONS.get(call.name, call.name)}({', '.join(arguments)})"


def _scaled(syntax: Syntax, tokens: Sequence[Token], call: Call, columns: Columns) -> str:
    options = {name: label(value) for name, value in call.keywords.items()}
    is_plain = options.keys() <= {"center", "scale"} and set(options.values()) <= {"TRUE", "T", "FALSE", "F"}
    if len(call.arguments) != 1 or not is_plain or options.get("center", "T")[0] == "F":
        raise error(syntax, tokens, "Write scale(x), or scale(x, scale = FALSE) to centre it only.")
    x = expression(syntax, call.arguments[0], columns)
    centred = f"({x} - mean({x}))"
    return centred if options.get("scale", "T")[0] == "F" else f"({centred}/sd({x}))"
