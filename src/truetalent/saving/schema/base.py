"""What every kind of saved result is made of."""

from typing import Any, Literal

import msgspec

Luck = Literal["binomial", "poisson", "normal", "gamma", "tweedie"]
Label = str | int | float


class Saved(msgspec.Struct, forbid_unknown_fields=True):
    """Any part of a file."""


class Envelope(Saved):
    format: int
    truetalent: str  # the version that wrote it
    kind: str  # a key of KINDS
    checksum: int
    result: Any  # checked against the struct of its kind, once it has been migrated


class Array(Saved):
    dtype: str
    shape: list[int]
    values: list[Any]  # in row order


class Column(Saved):
    name: str
    dtype: str
    options: list[Any]  # a unit and a time zone, a precision and a scale, or the choices
    values: list[Any]


class Frame(Saved):
    columns: list[Column]


class Note(Saved):
    text: str
    code: str
    subject: str


class Result(Saved):
    notes: list[str | Note]
    call: dict[str, Any]
    frame_kind: str
    literal_cells: bool


class EntityNames(Saved):
    label: str | None
    table: Frame
