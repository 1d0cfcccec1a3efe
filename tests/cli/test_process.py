"""What only a whole process shows: pipes, signals, terminals and imports."""

import io
import os
import signal
import subprocess
import sys
import time

import pytest

from truetalent import progress

COMMAND = [sys.executable, "-m", "truetalent"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


def test_standard_input_with_no_needless_imports_and_an_old_encoding():
    line = [sys.executable, "-X", "importtime", *COMMAND[1:], "regress", "-", "--entity", "name", "--successes", "y"]
    rows = "name,y\n" + "Jokić,1\nJokić,1\nJokić,0\nAl,0\nAl,1\nBo,0\nBo,0\n"
    run = subprocess.run(line, input=rows.encode(), capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert run.returncode == 0
    assert b"Joki\\u0107" in run.stdout and b"\x1b" not in run.stdout
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.decode().splitlines()}
    assert imported & {"matplotlib", "jinja2", "xlsxwriter", "pandas", "scipy.stats", "rich.console"} == set()


@posix
def test_a_closed_pipe_ends_quietly():
    with subprocess.Popen([*COMMAND, "simulate"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.close()
        assert run.stderr.read() == b""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")  # noqa: PTH110
@pytest.mark.parametrize("words", [["estimate", "--mean", "0.5", "--ballast", "9"], ["--help"]])
def test_output_to_a_full_disk(words):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        run = subprocess.run([*COMMAND, *words], stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 2
    assert run.stderr == "Cannot write the output: No space left on device. Send it to another place.\n"


@posix
def test_files_that_run_out_of_room_and_sigterm_leave_nothing_behind(tmp_path):
    program = """
import os, resource, signal, truetalent as tt
from truetalent.display.plots import write_plot
from truetalent.display.sheets.book import Book
from truetalent.io.writing import write_table
league = tt.simulate(entities=2000)
room = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, room[1]))
table = lambda path: write_table(league.table, path)
plot = lambda path: write_plot(league, path, None, None)
writers = {"t.csv": table, "t.parquet": table, "t.json": league.save, "t.xlsx": league.to_excel, "t.pdf": plot}
for path, write in writers.items():
    try:
        write(path)
    except tt.FileError as error:
        print(error, flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, room)
Book.words = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
league.to_excel("t.xlsx")
"""
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (-signal.SIGTERM, "")
    assert run.stdout.count("File too large. Check the space on its disk") == 5, run.stdout
    assert list(tmp_path.iterdir()) == []


@posix
def test_a_slow_verb_shows_life_on_a_terminal_and_ctrl_c_is_clean(tmp_path):
    screen, terminal = os.openpty()
    line = [*COMMAND, "regress", "-", "--successes", "y", "--out", tmp_path / "t.csv"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=terminal) as run, open(screen, "rb", 0) as shown:  # noqa: PTH123
        text = shown.read(1000)  # it waits for input that never comes
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
        os.write(terminal, b"end")
        while not text.endswith(b"end"):
            text += shown.read(1000)
    os.close(terminal)
    assert text.startswith(b"\rWorking ") and text.endswith(b" \rend") and b"\n" not in text
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_counts_the_outermost_steps_and_only_on_a_terminal(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    with progress.task("Quick", 1):
        pass
    assert screen.getvalue() == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    with progress.task("Working"), progress.task("Splits", 4) as advance, progress.task("Draws", 9):
        advance(3)
        for _ in range(1000 if terminal else 5):
            if "75%" not in screen.getvalue():
                time.sleep(0.01)
    assert ("Splits [###############-----] 75%" in screen.getvalue()) == terminal
    assert bool(screen.getvalue()) == terminal
