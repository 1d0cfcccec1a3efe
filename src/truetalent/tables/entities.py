"""Which rows are entities, and what they are called."""

from typing import Any

import polars as pl

from truetalent.arrays import Bools
from truetalent.tables.table import Table


class Entities:
    def __init__(self, table: Table, labels: list[str], used: list[str]) -> None:
        self.table = table
        self.notes: list[str] = []
        self.names = table.labels(labels[0]) if labels else None

    def counted_once(self, kept: Bools, notes: list[str]) -> Bools:
        return kept

    def apart(self, name: str, kept: Bools, known: Any, notes: list[str]) -> pl.Series:
        return self.table.labels(name)
