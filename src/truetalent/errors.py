"""What bad input raises. Each message names the cause and the remedy."""

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

_LONGEST_NAME = 100  # characters that are shown of a choice: a damaged header may hold a whole file


class Error(ValueError):
    """Anything that the user can put right. `about` is the option to change, where the raiser knows it."""

    def __init__(self, message: str, about: str = "") -> None:
        super().__init__(message)
        self.about = about


class DataError(Error):
    """A column, row or cell cannot be used as asked."""


class ModelError(Error):
    """Model text or an expression is not valid."""


class FitError(Error):
    """The model and the data are each valid, but give no answer together."""


class FileError(Error):
    """A file cannot be read or written."""


@contextmanager
def concerning(option: str) -> Iterator[None]:
    """Any error in the block is about this option, unless it says otherwise."""
    try:
        yield
    except Error as error:
        error.about = error.about or option
        raise


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Any error in the block begins with where it arose, such as a statistic or a population."""
    try:
        yield
    except Error as error:
        if place:
            error.args = (f"{place}: {error}",)
        raise


def listed(items: Iterable[object], last: str = "and", most: int = 8) -> str:
    """Items as they stand in a sentence: 'a, b and c'."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def plural(count: int, noun: str) -> str:
    """'1 row', '1,200 rows'."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> list[str]:
    """The choices that a misspelt name could have meant, likeliest first."""
    from difflib import get_close_matches

    folded = {choice.casefold(): choice for choice in choices}
    return [folded[match] for match in get_close_matches(name.casefold(), folded, cutoff=cutoff)]


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """The sentence for a name that is not among the choices."""
    choices = list(choices)
    if close := nearest(str(name), choices):
        return f"There is no {what} {name!r}. Did you mean {listed(map(repr, close), 'or')}?"
    if not choices:
        return f"There is no {what} {name!r}, nor any other."
    shown = (text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..." for text in map(str, choices))
    return f"There is no {what} {name!r}. Choose from {listed(shown, 'or', most=30)}."


def check_free(names: Iterable[str], reserved: Container[str]) -> None:
    """For the user's columns that will stand beside a result's own."""
    for name in names:
        if name in reserved:
            raise DataError(f"The result has a column of its own called {name}. Rename that column in the data.")


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise Error(f"level is {level}, but an interval's width must lie between 0 and 1. For 95%, give 0.95.")
