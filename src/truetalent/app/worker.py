"""The worker process: it does one task at a time, and says how far it has come."""

import gc
import os
import shutil
import signal
import tempfile
import threading
import time
import traceback
from importlib import import_module
from multiprocessing import parent_process
from typing import Any

from truetalent import progress
from truetalent.app.tasks import Failure, Progress, Task

_REPORT_SECONDS = 0.25
_UNFORESEEN = "truetalent went wrong here, and the fault is its own. The window that started it has the details."


def work(connection: Any, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then ends this process
    tempfile.tempdir = folder  # so that a download cut short by Cancel is cleared away with the rest
    sending = threading.Lock()

    def send(message: object) -> None:
        with sending:
            connection.send(message)

    def report() -> None:
        server = parent_process()
        while server and server.is_alive():
            if advance := progress.current():
                send(Progress(advance.label, advance.share))
            time.sleep(_REPORT_SECONDS)
        abandon(folder)

    threading.Thread(target=report, daemon=True).start()
    gc.disable()  # imports leave no garbage
    parts = import_module("truetalent.app.parts")
    gc.freeze()
    gc.enable()
    warming = parts.warm_up()
    try:
        while True:
            while not connection.poll() and next(warming, False):
                pass
            send(_outcome(parts, connection.recv()))
    except (EOFError, OSError):
        abandon(folder)


def abandon(folder: str) -> None:
    """The server was killed, and could not clear up."""
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _outcome(parts: Any, task: Task) -> object:
    try:
        return parts.perform(task)
    except MemoryError:
        return Failure("This computer ran out of memory. Try fewer rows, or a simpler model.")
    except Exception:
        traceback.print_exc()
        return Failure(_UNFORESEEN)
