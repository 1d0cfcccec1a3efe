"""Leaving work with a lazy engine, for as long as its table proves plain."""

from truetalent.inputs.request import Request
from truetalent.tables.source import Source
from truetalent.tables.table import Table


def narrowed(source: Source, request: Request) -> Table:
    return source.table
