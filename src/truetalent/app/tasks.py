"""What the server and its worker say to each other. Neither needs the other's imports to read it."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from truetalent.app.uploads import Upload

Values = dict[str, str]  # a page's fields, as its address has them


class Task(NamedTuple):
    part: str  # a function of `parts`
    page: str
    upload: Upload | None
    values: tuple[tuple[str, str], ...] = ()

    @property
    def id(self) -> str:
        """Short enough for a link in every row of a table."""
        return hashlib.sha256(ascii(self).encode()).hexdigest()[:12]


class Progress(NamedTuple):
    label: str
    share: float | None = None


class Failure(NamedTuple):
    message: str
    field: str = ""  # beside which it stands; without one, it stands in the answer's place


class Profile(NamedTuple):
    """What was read from a file, and what it seems to hold."""

    rows: int
    columns: list[str]
    blanks: dict[str, int]
    numbers: list[str]  # the columns that hold them
    first_rows: list[list[str]]
    notes: list[str]
    guesses: dict[str, list[Values]]  # by page, the likeliest first
    times: list[str]


@dataclass(frozen=True)
class Answer:
    title: str
    sentences: list[str]
    numbers: str  # HTML
    notes: list[str]
    repeats: dict[str, str] = field(default_factory=dict)  # commands and Python, by heading
    model: str = ""
    opponents: list[str] = field(default_factory=list)
    filled: Values = field(default_factory=dict)  # fields that were left out, and what was taken for them


class Download(NamedTuple):
    name: str
    content: bytes
