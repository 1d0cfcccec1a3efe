import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest


@contextmanager
def running(folder):
    """The command, with a temporary folder of its own. Gives the process and its printed address."""
    environment = os.environ | dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(folder))
    program = [sys.executable, "-m", "truetalent", "app", "--no-browser"]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield server, server.stdout.readline().split()[-1]
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def started(tmp_path_factory):
    with running(tmp_path_factory.mktemp("server")) as both:
        yield both


@pytest.fixture
def address(started):
    return started[1]


@pytest.fixture
def busy(started):
    """Within it the server's worker is paused, so that any work is long and costs nothing."""

    @contextmanager
    def paused():
        children = psutil.Process(started[0].pid).children(recursive=True)
        for child in children:
            child.suspend()
        try:
            yield
        finally:
            for child in children:
                with suppress(psutil.NoSuchProcess):  # Cancel kills it
                    child.resume()

    return paused
