"""From a path to a table. A file's first bytes decide its format, because extensions lie."""

import codecs
import glob
import io
import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.errors import DataError, FileError, listed, nearest
from truetalent.io.header import Header
from truetalent.io.readers import delimited
from truetalent.io.readers.frames import open_lazy
from truetalent.io.readers.grid import MAX_UNPACKED_BYTES
from truetalent.io.table import Lazy, Table, collect
from truetalent.io.writing import matches, protect

SCANNED_BYTES = 1 << 18  # a larger file stays with Polars, which reads only what is used
SCANNED_JSON_BYTES = 1 << 24

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MARKUP = re.compile(r"\s*<(!doctype|!--|\?xml|html|head|meta|body|table|div|style)\b", re.IGNORECASE)
_CELL_END = re.compile(rb'[,;\t\r\n"<>]')  # none of which can be the second byte of a Japanese letter
# Turkish differs little from Western, and is here because Cyrillic otherwise wins on short tables of Western names.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1254", "cp1251", "cp932"),
]


class _Options(NamedTuple):
    sheet: str | int | None = None
    encoding: str | None = None

    @property
    def allow_scan(self) -> bool:
        return self.sheet is None and _codec(self.encoding or "utf-8").startswith("utf-8")


def open_path(path: str, sheet: str | int | None, encoding: str | None = None) -> Table | Lazy:
    """A file, several that match a pattern, or - for standard input."""
    options = _Options(sheet, encoding)
    try:
        if path == "-":
            return _from_bytes(_standard_input(), "standard input", options)
        files = _files(path)
        for file in files:
            protect(file)
        return _open(files[0], options) if len(files) == 1 else _stacked(files, options)
    except OSError as error:
        raise FileError(f"Cannot read {path[:200]}: {error.strerror or error}. Check the path.") from None


def open_bytes(raw: bytes, name: str, sheet: str | int | None, encoding: str | None) -> Table:
    """A file that is already in memory. Its name is only for messages."""
    options = _Options(sheet, encoding)
    carefully = partial(_from_bytes, raw, name, options)
    if options.allow_scan and len(raw) > SCANNED_BYTES and _format(raw) == "delimited":
        lazy = delimited.scan(raw, name, raw[: SCANNED_BYTES + 1], raw[-SCANNED_BYTES:], carefully)
        return lazy.load() if lazy else carefully()
    return carefully()


def _standard_input() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise FileError("- reads a table from standard input, but nothing is piped in. Give a file's name instead.")
    protect("/dev/stdin")  # which leads to the file, where one is redirected
    return sys.stdin.buffer.read()


def _files(path: str) -> list[Path]:
    if not path or "\0" in path or "\n" in path or "://" in path:
        raise FileError(f"{path[:80]!r} is not a path. Save the table as a file on this computer, and give its name.")
    file = Path(path).expanduser() if path.startswith("~/") else Path(path)
    if file.is_dir():
        raise FileError(f"{path} is a folder. Give one file, or a pattern such as '{file / '*.parquet'}'.")
    if file.exists():
        return [file]
    if files := [match for match in map(Path, matches(str(file))) if match.is_file()]:
        return files
    close = nearest(file.name, (other.name for other in file.parent.iterdir())) if file.parent.is_dir() else []
    remedy = f"Did you mean {listed([file.with_name(name) for name in close], 'or')}?" if close else "Check the path."
    raise FileError(f"There is no file {path}. {remedy}")


def _open(file: Path, options: _Options) -> Table | Lazy:
    """Lazily if the file is large and Polars can scan it as it stands, and otherwise in memory."""

    def in_memory() -> Table:
        return _from_bytes(file.read_bytes(), str(file), options)

    if options.allow_scan and file.is_file():
        with file.open("rb") as stream:
            start = stream.read(SCANNED_BYTES + 1)
            stream.seek(max(0, file.stat().st_size - SCANNED_BYTES))
            end = stream.read()
        if len(start) > SCANNED_BYTES:
            if start.startswith(b"PAR1"):
                return _parquet(file)
            if _format(start) == "json" and file.stat().st_size > SCANNED_JSON_BYTES and (lazy := _json(file)):
                return replace(lazy, load=in_memory)
            if _format(start) == "delimited" and (lazy := delimited.scan(file, str(file), start, end, in_memory)):
                return lazy
    return in_memory()


def _parquet(file: Path | bytes) -> Lazy:
    frame = pl.scan_parquet(file, glob=False)
    lazy = open_lazy(frame, pl)

    def load() -> Table:
        rows = np.arange(1, collect(frame.select(pl.len())).item() + 1)
        return Table(
            lazy.header, lambda name: collect(frame.select(pl.nth(lazy.header.names.index(name)))).to_series(), rows
        )

    return replace(lazy, load=load)


def _json(file: Path) -> Lazy | None:
    """Types are inferred from every line, since one guessed from the first few could cut 2.5 down to 2."""
    with suppress(DataError):
        lazy = open_lazy(frame := pl.scan_ndjson(glob.escape(str(file)), infer_schema_length=None), pl)
        if pl.Struct not in frame.collect_schema().dtypes():
            return lazy
    return None


def _format(raw: bytes) -> str:
    if raw.startswith((b"PAR1", b"\x1f\x8b", *_WORKBOOK)):
        return {b"PA": "parquet", b"\x1f\x8b": "gzip"}.get(raw[:2], "workbook")
    start = raw[:2000].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").decode("latin-1")
    return "html" if _MARKUP.match(start) else "json" if re.match(r'\s*(\[\s*)?\{\s*["}]', start) else "delimited"


def _from_bytes(raw: bytes, name: str, options: _Options) -> Table:
    if _format(raw) == "gzip":
        raw = _unpacked(raw, name)
    kind, sheet = _format(raw), options.sheet
    if kind == "delimited" and name.lower().endswith((".jsonl", ".ndjson", ".json")):
        kind = "json"
    if kind == "workbook":
        from truetalent.io.readers.workbooks import read_workbook

        return read_workbook(raw, name, sheet)
    if sheet is not None and kind in ("parquet", "json"):
        raise FileError(f"`sheet` chooses among a file's tables, but {name} can hold only one. Leave it out.")
    if kind == "parquet":
        return _parquet(raw).load()
    text, notes = _decoded(raw, name, options.encoding)
    if kind == "html":
        from truetalent.io.readers.html import read_page

        table = read_page(text, name, sheet)
    elif kind == "json":
        from truetalent.io.readers.json_lines import read_json

        table = read_json(text, name)
    else:
        table = delimited.read(text, name, sheet)
    table.notes[:0] = notes
    return table


def _decoded(raw: bytes, name: str, given: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its code page had to be guessed."""
    import chardet

    encoding = (
        given
        or chardet.detect(_accented(raw), max_bytes=len(raw) + 1, include_encodings=_ENCODINGS, compat_names=False)[
            "encoding"
        ]
    )
    if encoding is None:
        raise FileError(f"{name} is not text, a workbook or Parquet. Save it as UTF-8 CSV, or give `encoding`.")
    try:
        text = raw.decode(_codec(encoding)).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise FileError(f"{name} is not {encoding} text. Save it as UTF-8, or give its true encoding.") from None
    note = f"The file is not UTF-8, and was read as {encoding}. If its names look wrong, give `encoding`."
    return text, [note] if not given and encoding.startswith("cp") else []


def _accented(raw: bytes) -> bytes:
    """The cells that are not ASCII: the rest are alike in every code page, and would drown them. UTF-16 stays whole."""
    lines = filterfalse(bytes.isascii, io.BytesIO(raw))
    cells = (cell for line in lines for cell in filterfalse(bytes.isascii, _CELL_END.split(line)))
    return raw if b"\0" in raw else b" ".join(dict.fromkeys(cells))


def _codec(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except (LookupError, TypeError, ValueError):
        raise FileError(f"There is no encoding {encoding!r}. Give one such as 'utf-8', 'cp1252' or 'cp1250'.") from None


def _unpacked(raw: bytes, name: str) -> bytes:
    import gzip
    import zlib

    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(raw)) as stream:
            while block := stream.read(1 << 20):
                if unpacked.write(block) + unpacked.tell() > MAX_UNPACKED_BYTES:
                    raise FileError(f"{name} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB. Unpack it first.")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise FileError(f"{name} is a damaged gzip file. Fetch or pack it again.") from None
    return unpacked.getvalue()


def _stacked(files: list[Path], options: _Options) -> Table | Lazy:
    """Several files as one table, their columns matched by name."""
    parts = [_open(file, options) for file in files]
    named = listed((file.name for file in files), most=4)
    notes = [f"{len(files):,} files were read as one table: {named}. Rows are numbered straight through them."]

    def load() -> Table:
        return _joined([part.load() if isinstance(part, Lazy) else part for part in parts], notes)

    lazy = next((part for part in parts if isinstance(part, Lazy)), None)
    shapes = {(frozenset(part.header.names), part.untyped, part.separator) for part in parts}
    if lazy is None or len(shapes) > 1:
        return load()
    names = lazy.header.names

    def scan(numbers: object) -> pl.LazyFrame:
        frames = [
            part.scan(()) if isinstance(part, Lazy) else pl.LazyFrame([part.column(name) for name in names])
            for part in parts
        ]
        return pl.concat(frames, how="diagonal_relaxed")

    notes_so_far = list(dict.fromkeys([*notes, *(note for part in parts for note in part.notes)]))
    return Lazy(lazy.header, pl, scan, load, 1, lazy.untyped, lazy.separator, notes_so_far, lazy.spare)


def _joined(tables: list[Table], notes: list[str]) -> Table:
    header = tables[0].header
    for table in tables:
        if new := [name for name in table.names if header.find(name) is None]:
            header = Header([*header.names, *new])

    def get(name: str) -> pl.Series:
        pieces = [
            table.column(spelt) if (spelt := table.header.find(name)) else pl.Series([None] * len(table.rows))
            for table in tables
        ]
        return collect(pl.concat([pl.LazyFrame({"x": piece}) for piece in pieces], how="vertical_relaxed"))["x"]

    rows = np.arange(1, sum(len(table.rows) for table in tables) + 1)
    notes = list(dict.fromkeys([*notes, *(note for table in tables for note in table.notes)]))
    return Table(header, get, rows, any(table.untyped for table in tables), tables[0].separator, notes)
