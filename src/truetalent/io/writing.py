"""Writing files: whole or not at all, and never over an input."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from truetalent.errors import FileError
from truetalent.io.cells.numbers import is_text_column

PathLike = str | os.PathLike[str]

_inputs: set[str] = set()

# A spreadsheet runs a cell that starts with one of these. Text that is a signed number is harmless.
FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?$"


def protect(path: PathLike) -> None:
    """Mark a file as an input, which nothing in this process may then replace."""
    _inputs.add(os.path.realpath(path))


def matches(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207


def check_writable(path: PathLike, inputs: Iterable[object] = ()) -> Path:
    """The file that a path leads to. Call it before long work, so that a bad path fails at once."""
    try:
        target = Path(path).expanduser().resolve()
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
    """A temporary path with the same extension, which takes the place of `path` if the block ends well."""
    target = check_writable(path, inputs)
    temporary = target.with_name(f".{os.urandom(6).hex()}{Path(path).suffix}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        yield temporary
        temporary.replace(target)
    except OSError as error:
        reason = error.strerror or error
        raise FileError(f"Cannot write {path}: {reason}. Close it if it is open, or choose another place.") from None
    finally:
        temporary.unlink(missing_ok=True)


def write_table(frame: pl.DataFrame, path: PathLike, inputs: Iterable[object] = ()) -> None:
    """Write CSV, TSV or Parquet, by the extension."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise FileError(f"Cannot tell which format {path} should have. End its name in .csv, .tsv, .parquet or .xlsx.")
    with atomically(path, inputs) as temporary:
        if suffix == ".parquet":
            frame.write_parquet(temporary)
            return
        names = _inert(pl.Series(frame.columns, dtype=pl.String))
        safe = pl.DataFrame({name: _inert(column) for name, column in zip(names, frame, strict=True)})
        # Without a byte-order mark, Excel garbles every name with an accent.
        words = [names, *(column for column in safe if column.dtype == pl.String)]
        accents = any(column.str.contains(r"[^\x00-\x7f]").any() for column in words)
        safe.write_csv(temporary, separator="\t" if suffix == ".tsv" else ",", include_bom=accents)


def _inert(column: pl.Series) -> pl.Series:
    """Text with an apostrophe before whatever a spreadsheet would run. The reader takes it off again."""
    if not is_text_column(column):
        return column
    text = column.cast(pl.String)
    return ("'" + text).zip_with(text.str.contains(FORMULA) & ~text.str.contains(_SIGNED_NUMBER), text)
