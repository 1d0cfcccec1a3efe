"""A short way to ask a table for a few columns."""

from types import SimpleNamespace

import polars as pl

from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request


def fetch(source, numbers, labels=(), **options):
    """The labels and the numbers in one frame, each number under its key and with null for a blank."""
    rows = read(source, Request(numbers=list(numbers.values()), labels=labels, **options))
    columns = [pl.Series(key, rows.numbers[text], nan_to_null=True) for key, text in numbers.items()]
    return SimpleNamespace(frame=pl.DataFrame([*rows.labels, *columns]), rows=rows.rows, notes=rows.notes)
