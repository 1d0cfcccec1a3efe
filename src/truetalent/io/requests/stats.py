"""Several statistics of one table, as `stats=` names them, and the figures that `derived=` makes of them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from truetalent.errors import DataError, Error, ModelError, listed, unknown
from truetalent.io.header import Header
from truetalent.io.requests.counted import KEYWORDS, Counted, Side
from truetalent.io.requests.expressions import as_text
from truetalent.language.expression import parse_expression
from truetalent.language.graph import COLUMN, TEXT, Node, leaf, substitute, walk

MAX_STATS = 40  # each informs every other, so the work grows as their square
_WORDS = {"of": ("successes", "trials"), "per": ("count", "exposure"), "weighted by": ("value", "weight")}
_WORD = re.compile(r"`[^`]*`|\"[^\"]*\"|'[^']*'|\s+(of|per|weighted by)\s+")  # skipping what is quoted
_EXAMPLE = '{"avg": "h of ab", "sb": "sb per pa"}'

Stats = Mapping[str, str | Mapping[str, str]]


def parse_stats(stats: Stats) -> dict[str, Counted]:
    """From "h of ab" (binomial luck), "sb per pa" (Poisson), "woba weighted by pa" (normal) or a dict of keywords."""
    if not isinstance(stats, Mapping) or not stats:
        raise Error(f"stats is {str(stats)[:60]}, but it must be a dict of statistics, such as {_EXAMPLE}.")
    if len(stats) > MAX_STATS:
        raise Error(f"There are {len(stats)} statistics; the limit is {MAX_STATS}. Give fewer.")
    return {_name(name): _counted(name, given) for name, given in stats.items()}


def stats_among(options: Mapping[str, Any]) -> dict[str, Counted]:
    """From the keywords of a verb that was given `stats`."""
    if both := [keyword for keyword in KEYWORDS if options[keyword] is not None]:
        raise Error(f"`stats` says what was counted, and so does `{both[0]}`. Give that statistic among the others.")
    return parse_stats(options["stats"])


def _name(name: object) -> str:
    if not isinstance(name, str) or not name.strip():
        raise Error(f"A statistic is called {name!r}. Give each a name, as text.")
    return name


def _counted(name: str, given: object) -> Counted:
    if isinstance(given, Mapping):
        for keyword in given.keys() - set(KEYWORDS):
            raise Error(f"stats: {name}: {unknown('keyword', keyword, KEYWORDS)}")
        keywords: dict[str, Any] = dict(given)
    else:
        words = [found for found in _WORD.finditer(given) if found[1]] if isinstance(given, str) else []
        if len(words) != 1:
            raise Error(
                f'stats: {name} is {str(given)[:60]!r}. Write "h of ab" for successes of trials, "sb per pa" for a '
                'count, or "woba weighted by pa" for an average. Put backticks around a name with such a word in it.'
            )
        text, word = words[0].string, words[0]
        keywords = dict(zip(_WORDS[word[1]], (text[: word.start()].strip(), text[word.end() :].strip()), strict=True))
    try:
        return Counted(**keywords)
    except DataError as error:
        raise DataError(f"stats: {name}: {error}") from None


def parse_derived(derived: Mapping[str, str] | None, stats: Iterable[str]) -> dict[str, Node]:
    """Each figure as a node whose columns are the statistics. Its text may use the figures before it."""
    if not isinstance(derived, Mapping | None):
        raise Error(f'derived is {str(derived)[:60]}, but it must be a dict, such as {{"power": "hr / avg"}}.')
    names, figures = list(stats), dict[str, Node]()
    for name, text in (derived or {}).items():
        if _name(name) in names or not isinstance(text, str):
            raise Error(f"derived: {name} must have a name of its own, and be an expression of {listed(names)}.")
        try:
            node = parse_expression(text, Header([*names, *figures]))
        except ModelError as error:
            raise ModelError(
                f"derived: {name} may use only {listed([*names, *figures], most=MAX_STATS)}. {error}"
            ) from None
        if not node.rowwise or any(part.op is TEXT for part in walk([node])):
            raise Error(f"derived: {name} must be arithmetic on the statistics, such as hr / avg.")
        (figures[name],) = substitute([node], {leaf(COLUMN, known): figure for known, figure in figures.items()})
    return figures


def size_text(counted: Counted) -> str:
    """What a statistic's trials, exposure or weight are called. Statistics with the same text have the same ones."""
    outcome, size = (counted.stated(side)[1] for side in Side)
    if counted.failures:
        return f"{outcome} + {size}"
    if len(counted.given) == 1:
        return f"trials of {outcome}" if counted.paired else "1"
    return size


def parse_outcome(text: str, stats: Mapping[str, Counted], figures: Mapping[str, Node]) -> Node:
    """An expression of what will happen, whose columns are ("count", name), ("trials", name) and ("rate", name).

    A statistic's name is its count, and so is the column that it counts. A derived figure is that of the rates.
    """
    meanings = {name: leaf(COLUMN, ("count", name)) for name in stats}
    rates = {leaf(COLUMN, name): leaf(COLUMN, ("rate", name)) for name in stats}
    meanings |= {name: substitute([node], rates)[0] for name, node in figures.items()}
    for name, counted in stats.items():
        if not counted.rate:
            meanings.setdefault(counted.stated(Side.OUTCOME)[1].strip("`"), meanings[name])
    for name, counted in stats.items():
        if counted.luck != "normal" and size_text(counted) != "1":
            meanings.setdefault(size_text(counted).strip("`"), leaf(COLUMN, ("trials", name)))
    try:
        node = parse_expression(as_text(text), Header(list(meanings)))
    except ModelError as error:
        raise ModelError(f"outcome may use {listed(meanings, most=MAX_STATS)}. {error}") from None
    if not node.rowwise or any(part.op is TEXT for part in walk([node])):
        raise Error(f"outcome must be a statistic, or arithmetic on them, such as {' + '.join(list(stats)[:2])}.")
    return substitute([node], {leaf(COLUMN, name): meaning for name, meaning in meanings.items()})[0]


def interval_columns(name: str) -> tuple[str, str, str]:
    """What a statistic's estimate and the ends of its interval are called in a table of several."""
    return name, f"{name}_low", f"{name}_high"


def check_distinct(columns: Iterable[str]) -> None:
    """Of all the columns that a table of several statistics will have."""
    seen = set()
    for name in columns:
        if name in seen:
            raise DataError(f"The result would have two columns called {name}. Give the statistic another name.")
        seen.add(name)
