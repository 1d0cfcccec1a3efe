"""A sign of life during long work: one line on standard error, wiped when the work ends."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.25
_BAR = 20


@dataclass
class Advance:
    """Call it to count steps as done."""

    label: str
    total: int | None
    done: int = 0

    def __call__(self, n: int = 1) -> None:
        self.done += n

    @property
    def share(self) -> float | None:
        return min(self.done / self.total, 1) if self.total else None

    def __str__(self) -> str:
        if (share := self.share) is None:
            return self.label
        return f"{self.label} [{'#' * int(share * _BAR):-<{_BAR}}] {int(share * 100)}%"


_open: list[Advance] = []


@contextmanager
def task(label: str, total: int | None = None) -> Iterator[Advance]:
    """Report work of `total` steps, or of unknown length."""
    advance = Advance(label, total)
    if threading.current_thread() is not threading.main_thread():
        yield advance
        return
    finished = threading.Event()
    painter = None if _open or not _watched() else threading.Thread(target=_paint, args=(finished,), daemon=True)
    _open.append(advance)
    try:
        if painter:
            painter.start()
        yield advance
    finally:
        _open.pop()
        finished.set()
        if painter and painter.is_alive():
            painter.join()


def current() -> Advance | None:
    """Of the main thread's nested tasks, the outermost with a total, or else the innermost."""
    tasks = _open.copy()
    return next((one for one in tasks if one.total), tasks[-1] if tasks else None)


def _watched() -> bool:
    """Whether a person sees standard error. Workers share it with the process that speaks for them."""
    processes = sys.modules.get("multiprocessing")
    if processes and processes.parent_process():
        return False
    return sys.stderr is not None and (type(sys.stderr).__module__.startswith("ipykernel") or sys.stderr.isatty())


def _paint(finished: threading.Event) -> None:
    started, width = time.monotonic(), 0
    while not finished.wait(_REDRAW_SECONDS if width else QUIET_SECONDS):
        if advance := current():
            line = f"{advance} {time.monotonic() - started:.0f} s"
            width = max(width, len(line))
            print(f"\r{line:<{width}}", end="", file=sys.stderr, flush=True)
    if width:
        print(f"\r{'':<{width}}\r", end="", file=sys.stderr, flush=True)
