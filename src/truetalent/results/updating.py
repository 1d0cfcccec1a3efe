"""What an update of a projection and one of ratings both record."""

from typing import Any

import polars as pl

from truetalent.notes import Note, only, without
from truetalent.results.entity_predictions import named
from truetalent.results.predicting import warn


def update_call(path: str | None, replace: bool, at: Any, **options: Any) -> dict[str, Any]:
    given = {"replace": replace, "at": None if at is None else str(at)} | options
    return {"verb": "update", "data": path} | {name: value for name, value in given.items() if value}


def updated_notes(old: list[str], new: list[str], joined: pl.DataFrame) -> list[str]:
    """Those that were only of the last update give way. A near miss in the new rows is a warning too."""
    warn(only(new, "near_miss"))
    notes = without(without(old, "first_seen"), "near_miss") + new
    if len(joined):
        notes.append(Note(f"First seen in the latest update: {named(joined)}.", "first_seen"))
    return list(dict.fromkeys(notes))
