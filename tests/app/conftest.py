import os
import subprocess
import sys
from contextlib import contextmanager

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
def address(tmp_path_factory):
    with running(tmp_path_factory.mktemp("server")) as (_, printed):
        yield printed
