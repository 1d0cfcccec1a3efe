"""Notes that code can act on. Any other note is a plain str, whose words no code may read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Self, TypeVar

T = TypeVar("T")

NoteCode = Literal[
    "ballast_lower_bound",  # luck alone could explain the spread
    "first_seen",  # who was new in a projection's latest update
    "kink",  # an estimate lies on a kink, as a knot's usually does
    "near_miss",  # a label that is taken for new is nearly a known one
    "of_method",  # a backtest's method, the subject, failed or left a note; the sentence begins with it
    "possible_typo",  # a parameter, the subject, looks like a misspelt column
    "rough_integral",  # the effects' integral may have biased the estimates
]


class Note(str):
    """A sentence for the user, with a code that stays the same however the sentence is worded."""

    _fields = ("text", "code", "subject")  # what is saved
    text: str
    code: NoteCode
    subject: str  # what it is about, where a code can apply to several things

    def __new__(cls, text: str, code: NoteCode, subject: str = "") -> Self:
        note = super().__new__(cls, text)
        note.text, note.code, note.subject = text, code, subject
        return note

    def __getnewargs__(self) -> tuple[str, NoteCode]:  # type: ignore[override]
        return self.text, self.code


def only(notes: list[str], code: NoteCode) -> list[str]:
    return [note for note in notes if isinstance(note, Note) and note.code == code]


def merged(each: Mapping[T, Sequence[str]], named: Callable[[list[T]], str]) -> list[str]:
    """Several parts' notes, each once. One that only some parts have begins with what they are `named`."""
    owners: dict[str, list[T]] = {}
    for part, notes in each.items():
        for note in dict.fromkeys(notes):
            owners.setdefault(note, []).append(part)
    return [note if len(parts) == len(each) else f"{named(parts)}: {note}" for note, parts in owners.items()]


def without(notes: list[str], code: NoteCode, subject: str = "") -> list[str]:
    """The notes, less those that have this code and subject."""
    return [note for note in notes if not (isinstance(note, Note) and (note.code, note.subject) == (code, subject))]
