"""Writing files: whole or not at all, and never over an input."""

import glob
import os
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from truetalent.errors import FileError
from truetalent.io.cells.numbers import is_text_column

PathLike = str | os.PathLike[str]

_inputs: set[str] = set()
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]

# A spreadsheet runs a cell that starts with one of these. A signed number, however it is written, is harmless.
FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-]([0-9.,]*([eE][+-]?[0-9]+)? ?%?)$"


def protect(path: PathLike) -> None:
    """Mark a file as an input, which nothing in this process may then replace."""
    _inputs.add(os.path.realpath(path))


def matches(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207


def as_path(path: object) -> Path:
    """Of a file to write. An open file will not do, since it cannot be left as it was if the writing fails."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"The place to write is of type {type(path).__name__}. Give a file's name, as text or a Path.")
    return Path(os.fsdecode(path))


def check_writable(path: PathLike, inputs: Iterable[object] = ()) -> Path:
    """The file that a path leads to. Call it before long work, so that a bad path fails at once."""
    try:
        target = as_path(path).expanduser().resolve()
        if target.is_dir():
            raise FileError(f"{path} is a folder. Give the name of a file to write.")
        if not target.parent.is_dir():
            raise FileError(f"Cannot write {path}: there is no folder {Path(path).parent}. Make it first.")
        if not target.exists():
            return target
    except FileError:
        raise
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise FileError(f"Cannot write {path!r}: {error}. Give the name of a file.") from None
    if not target.is_file():
        raise FileError(f"{path} is not an ordinary file. Give the name of a file to write.")
    named = [os.path.expanduser(other) for other in inputs if isinstance(other, str | Path)]  # noqa: PTH111
    for other in map(Path, {*_inputs, *named, *(match for name in named for match in matches(name))}):
        if other.exists() and target.samefile(other):
            raise FileError(f"{path} is an input, and writing there would destroy it. Choose another name.")
    return target


@contextmanager
def atomically(path: PathLike, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """A path with the same extension in a temporary folder. It takes the place of `path` if the block ends well."""
    target = check_writable(path, inputs)
    try:
        with _temporary_folder(target.parent) as folder:
            temporary = folder / f"new{as_path(path).suffix}"
            temporary.touch()
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            yield temporary
            temporary.replace(target)
    except OSError as error:
        cause = error.strerror or str(error).partition(" (os error")[0]
        remedy = "Close it if it is open" if isinstance(error, PermissionError) else "Check the space on its disk"
        raise FileError(f"Cannot write {path}: {cause}. {remedy}, or choose another place.") from None


@contextmanager
def _temporary_folder(parent: Path) -> Iterator[Path]:
    """It is removed even if the process is told to end, which by default runs no `finally`."""
    folder = parent / f".truetalent-{os.urandom(6).hex()}"

    def remove_and_end(number: int, _: object) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    unhandled = [number for number in _ENDING_SIGNALS if main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in unhandled:
            signal.signal(number, remove_and_end)
        folder.mkdir()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def write_table(frame: pl.DataFrame, path: PathLike, inputs: Iterable[object] = ()) -> None:
    """Write CSV, TSV or Parquet, by the extension."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise FileError(f"Cannot tell which format {path} should have. End its name in .csv, .tsv, .parquet or .xlsx.")
    with atomically(path, inputs) as temporary:
        if suffix == ".parquet":
            _write_parquet(frame, temporary)
            return
        names = _inert(pl.Series(frame.columns, dtype=pl.String))
        safe = pl.DataFrame({name: _inert(column) for name, column in zip(names, frame, strict=True)})
        # Without a byte-order mark, Excel garbles every name with an accent.
        words = [names, *(column for column in safe if column.dtype == pl.String)]
        accents = any(column.str.contains(r"[^\x00-\x7f]").any() for column in words)
        safe.write_csv(temporary, separator="\t" if suffix == ".tsv" else ",", include_bom=accents)


def _write_parquet(frame: pl.DataFrame, path: Path) -> None:
    try:
        frame.write_parquet(path)
    except pl.exceptions.PolarsError as error:  # which is how Polars reports a full disk for this format
        raise OSError(str(error).rpartition(": ")[2]) from None


def _inert(column: pl.Series) -> pl.Series:
    """Text with an apostrophe before whatever a spreadsheet would run. The reader takes it off again."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):  # for which CSV has no form
        column = pl.Series([None if value is None else str(value) for value in column.to_list()], dtype=pl.String)
    if not is_text_column(column):
        return column
    text = column.cast(pl.String)
    return ("'" + text).zip_with(text.str.contains(FORMULA) & ~text.str.contains(_SIGNED_NUMBER), text)
