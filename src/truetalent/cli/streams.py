"""Standard output, which may be closed, or a file on a full disk."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def prepare() -> None:
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name must not fail for want of a letter


@contextmanager
def printing() -> Iterator[None]:
    """For a block that does nothing but print. A closed pipe is left to Click, which ends quietly."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        print(f"Cannot write the output: {error.strerror}. Send it to another place.", file=sys.stderr)
        sys.exit(2)
