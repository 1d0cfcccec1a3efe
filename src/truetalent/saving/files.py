"""Any result to a JSON file, and back. Nothing in a file is ever run."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from polars.exceptions import PolarsError

from truetalent.errors import FileError
from truetalent.io.writing import atomically
from truetalent.results.base import Result
from truetalent.saving.converters import from_saved, to_saved
from truetalent.saving.migrations import migrate
from truetalent.saving.schema import FORMAT, KINDS
from truetalent.saving.schema.base import Envelope, Saved
from truetalent.version import __version__

MAX_BYTES = 2_000_000_000
_KINDS = {struct: kind for kind, struct in KINDS.items()}
# What a file of the wrong shape raises. Migrations meet it before the schema has checked it.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, PolarsError)


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write the file whole or not at all, and never over the result's own input."""
    with atomically(path, [result.call.get("data")]) as temporary, temporary.open("wb") as file:
        saved = to_saved(result.for_saving())
        kind = _KINDS[type(saved)]
        envelope = Envelope(FORMAT, __version__, kind, _checksum(kind, saved), saved)
        file.writelines([*_written(envelope, b"\n"), b"\n"])
        if file.tell() > MAX_BYTES:
            raise FileError(
                f"This result would take more than {MAX_BYTES:,} bytes. Write its table as Parquet instead."
            )


def _checksum(kind: str, fields: Any) -> int:
    """Of the content and not the text, so that a change of spacing or line ends does no harm."""
    return zlib.crc32(msgspec.msgpack.encode([kind, fields]))


def _written(tree: Any, indent: bytes) -> Iterator[bytes]:
    """Objects have a line for each key, and lists of plain values stay on one."""
    if isinstance(tree, Saved):
        tree = dict(zip(tree.__struct_encode_fields__, msgspec.structs.astuple(tree), strict=True))
    named = isinstance(tree, dict)
    if not (tree and (named or (isinstance(tree, list) and isinstance(tree[0], dict | Saved)))):
        yield msgspec.json.encode(tree)
        return
    for i, item in enumerate(tree):
        opening = b"{" if named else b"["
        key = msgspec.json.encode(item) + b": " if named else b""
        yield (b"," if i else opening) + indent + b"  " + key
        yield from _written(tree[item] if named else item, indent + b"  ")
    yield indent + (b"}" if named else b"]")


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that `save` wrote. It predicts as the original did, with no need of the data.

    The file is checked first: one that is damaged, edited or from a newer version raises `FileError`.
    """
    tree = _read(path)
    if not isinstance(tree, dict) or not isinstance(tree.get("format"), int) or "kind" not in tree:
        raise FileError(f"{path} is not a saved result. Give a file that save() or --save wrote.")
    if tree["format"] > FORMAT:
        raise FileError(
            f"{path} has format {tree['format']}, from a newer truetalent; this one ({__version__}) reads format "
            f"{FORMAT}. Upgrade it: pip install --upgrade truetalent."
        )
    try:
        return from_saved(_checked(msgspec.convert(tree, Envelope)))
    except _MALFORMED as error:
        raise FileError(_damaged(path, error)) from None


def _checked(file: Envelope) -> Saved:
    """The result in the newest format, with every field's presence and type checked."""
    if file.format < 1 or file.checksum != _checksum(file.kind, file.result):
        raise ValueError("its content does not match its checksum")
    if file.kind not in KINDS:
        raise ValueError(f"this version knows no result of the kind {file.kind[:40]!r}")
    migrate(file.format, file.kind, file.result)
    return msgspec.convert(file.result, KINDS[file.kind], strict=False)  # not strict, so that "inf" is a number


def _read(path: Any) -> Any:
    try:
        file = Path(path).expanduser()
        if file.exists() and not file.is_file():
            raise OSError("it is not a file")
        if file.stat().st_size > MAX_BYTES:
            raise OSError(f"it has more than {MAX_BYTES:,} bytes")
        content = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot read {str(path)[:200]}: {reason}. Give a file that save() or --save wrote.") from None
    try:
        return msgspec.json.decode(content)
    except (ValueError, RecursionError) as error:
        if b'"format"' not in content[:200]:
            return None
        raise FileError(_damaged(path, error)) from None


def _damaged(path: Any, error: Exception) -> str:
    return f"{path} is damaged or was edited: {str(error)[:200]}. Restore it from a copy, or make the result again."
