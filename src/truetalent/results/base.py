"""What every result can do."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """A result's fields are all that `save` keeps: plain values, arrays, Polars frames, and dataclasses of those."""

    notes: list[str]  # what was dropped, assumed or found doubtful
    call: dict[str, str | float | bool | list[str] | None]  # "verb", "data" (a path or None) and the options given
    frame_kind: str = "polars"  # the caller's kind of frame, in which tables come back
