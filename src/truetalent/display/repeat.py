"""The command, and the Python, that repeat a result."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from inspect import signature
from typing import Any

from truetalent.api import VERBS, verb_named
from truetalent.display.shells import LOCAL_SHELL, shell_line
from truetalent.errors import ModelError
from truetalent.language.syntax import Syntax

_NOT_EXPRESSIONS = ("sheet", "encoding", "model_file", "preseason")
_SIZES = ("trials", "exposure", "weight")  # of `simulate`, whose flags take only one number


def repeating(call: Mapping[str, Any], shell: str = LOCAL_SHELL) -> str:
    """A shell command where flags can say all that went in, and otherwise the call in Python."""
    if "verb" not in call:
        return ""
    verb, data = call["verb"], call.get("data")
    options = _options(call)
    arguments = [str(options.pop(name)) for name in ("saved", "data", "record") if name in options]
    table = [repr(data) if data else "data"] if "data" in call else []
    if verb == "update" and "saved" not in call:
        return _python("projection.update", table, options)
    if verb == "season" and "saved" not in call:
        return _python("ratings.season", table, options)
    if verb == "compare" and "model" not in call:
        return _python("tt.compare", ["fits"], options)
    if options.pop("listed_weights", False) or isinstance(options.get("weights"), list):
        options.pop("weights", None)
        return _python(f"tt.{verb}", [repr(options.pop("model")), *table, "weights=weights"], options)
    nested = any(isinstance(item, Mapping) for x in options.values() if isinstance(x, Mapping) for item in x.values())
    nested |= any(isinstance(options.get(name), Mapping) for name in ("toward", "ballast"))  # no flag takes these
    if table == ["data"] or nested or any(isinstance(options.get(name), list) for name in _SIZES):
        model = [repr(options.pop("model"))] if "model" in options else []
        return _python(f"tt.{verb}", [*model, *table], options)
    flags = [word for name, value in options.items() for word in flag_words(name, value)]
    if any(word.startswith("-") and word != "-" for word in arguments):  # which would be taken for a flag
        return shell_line(["truetalent", verb, *flags, "--", *arguments], shell)
    return shell_line(["truetalent", verb, *arguments, *flags], shell)


def in_python(call: Mapping[str, Any]) -> str:
    """A whole program that prints the result, of a verb that read a file or of `estimate`."""
    options = _options(call)
    if call["verb"] == "estimate":
        lines = _one_record(options)
    else:
        arguments = [repr(options.pop(name)) for name in ("model", "data") if name in options]
        lines = [f"result = {_python('tt.' + call['verb'], arguments, options)}", "print(result)"]
    return "\n".join(["import truetalent as tt", "", *lines])


def _one_record(options: dict[str, Any]) -> list[str]:
    above, coming, line, record = (options.pop(name, None) for name in ("above", "next", "line", "record"))
    league = _python("tt.Talent" if "ballast" in options else "tt.Talent.from_spread", [], options)
    lines = [f"result = {league}.update({record.replace('/', ', ')})", "print(result)"]
    if above is not None:
        lines.append(f"print(result.chance_above({above}))")
    if coming is not None:
        lines.append(f"print(result.outcome_interval({coming}))")
    if line is not None:
        lines.append(f"print(result.odds({coming}, line={line}))")
    return lines


def _options(call: Mapping[str, Any]) -> dict[str, Any]:
    """Those that differ from the verb's defaults."""
    function = verb_named(call["verb"]) if call["verb"] in VERBS else None
    defaults = {name: one.default for name, one in signature(function).parameters.items()} if function else {}
    options = {name: value for name, value in call.items() if name != "verb" and value != defaults.get(name)}
    return options | {name: bool(options[name]) for name in options if isinstance(defaults.get(name), bool)}


def _python(function: str, arguments: list[str], options: Mapping[str, Any]) -> str:
    return f"{function}({', '.join([*arguments, *(f'{name}={value!r}' for name, value in options.items())])})"


def flag_words(name: str, value: Any) -> list[str]:
    flag = "--" + ("stat" if name == "stats" else name.replace("_", "-"))
    if isinstance(value, bool):
        return [flag if value else f"--no-{flag[2:]}"]  # only a switch with no default is ever given as False
    if isinstance(value, Mapping):
        value = [item if name == "methods" else f"{key}={_word(item)}" for key, item in value.items()]
    words = map(_word, value if isinstance(value, list | tuple) else [value])
    return [word for item in words for word in (flag, item if name in _NOT_EXPRESSIONS else _portable(item))]


def _word(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _portable(text: str) -> str:
    """A model or an expression without line breaks and double quotes, which Windows' shells cannot pass on."""
    if "\n" not in text and '"' not in text:
        return text
    with suppress(ModelError):
        syntax = Syntax(text)
        if "~" in text or not isinstance(syntax.expression(), ast.Constant):
            return syntax.one_line()
    return " ".join(text.splitlines())  # a column's name, which is matched whatever its spacing
