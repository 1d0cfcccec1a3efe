"""The kinds of file that results are written to."""

import os

from truetalent.errors import FileError, listed
from truetalent.io.writing import as_path

SUFFIXES = {
    "table": (".csv", ".tsv", ".parquet", ".xlsx"),
    "history": (".csv", ".tsv", ".parquet"),
    "workbook": (".xlsx",),
    "report": (".html", ".htm"),
    "plot": (".png", ".svg", ".pdf", ".jpg", ".jpeg"),
    "saved result": (".json",),
}


def check_suffix(path: str | os.PathLike[str], kind: str) -> None:
    if as_path(path).suffix.lower() not in SUFFIXES[kind]:
        raise FileError(f"{path} cannot hold a {kind}. End its name in {listed(SUFFIXES[kind], 'or')}.")
