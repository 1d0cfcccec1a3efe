"""How a benchmark job is written, and how one is timed."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

JOBS = {}
BUDGET = 0.5  # seconds for which a quick call is repeated
LONG, PEER_LONG = 6, 60  # seconds past which one call is enough. A peer gets longer, since it may be compiling
COMMAND = (sys.executable, "-m", "truetalent")
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")


@dataclass
class Timed:
    """What a contestant returns when the harness's own clock or count would be wrong for it."""

    answer: Any = None
    seconds: float | None = None  # as measured inside another process
    yields: float = 1.0  # what its time is divided by in the ratio, such as effective draws
    megabytes: float | None = None
    warmed: bool = False  # it has done its own warm-up, so one call is enough
    stopped: bool = False  # before it had an answer, so its time is a lower bound


@dataclass
class Contest:
    """Peers import their packages inside their own functions; one that is not installed is reported as such."""

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    agree: Callable[[Any, Any], bool] | None = None  # (our answer, a peer's); required unless the peer is a yardstick
    command: Sequence[Any] | None = None  # the arguments of the same job as a whole `truetalent` process


@dataclass
class Job:
    make: Callable[[Any, Path | None, Path], Contest | None]
    title: str
    sizes: Mapping[str, Any]
    target: float | None
    raced: Sequence[str]


def job(sizes=None, target=2.0, raced=("usual",)):
    """Register `make(size, data folder or None, scratch folder)`, whose docstring is the job's title.

    `sizes` maps "small", "usual" and "ten times" to whatever `make` takes. Peers run at the sizes in `raced`.
    `target` is the least ratio of the fastest correct peer's time to ours: 1/1.5 for "within 1.5 times".
    `make` returns None where it needs a data folder and has none.
    """

    def register(make):
        name = f"{make.__module__.rpartition('.')[2]}.{make.__name__}"
        JOBS[name] = Job(make, make.__doc__.strip().splitlines()[0], sizes or {"usual": None}, target, raced)
        return make

    return register


def process(*args):
    """Run a whole process. The answer is its standard output."""
    # A child's peak memory starts from its parent's, so a small go-between starts it and takes the measurements.
    between = (
        "import resource, subprocess, sys, time; began = time.perf_counter(); code = subprocess.call(sys.argv[2:]);"
        "print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss,"
        "file=open(sys.argv[1], 'w')); sys.exit(code)"
    )
    with tempfile.NamedTemporaryFile("r") as figures:
        done = subprocess.run([sys.executable, "-c", between, figures.name, *map(str, args)], capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode()[-2000:])
        seconds, kilobytes = map(float, figures.read().split())
    return Timed(done.stdout.decode(), seconds, megabytes=kilobytes / 1024)


def rscript(code, *args, limit=None):
    """Run R code that defines `fit()` and `answer(model)`, with `args` as text. The fastest of its fits counts.

    A first fit that takes over `limit` seconds is stopped.
    """
    script = f"""
    args <- commandArgs(TRUE)
    suppressMessages({{ {code} }})
    times <- c(); cat("ready\\n"); flush(stdout())
    while (length(times) < 3 || sum(times[-1]) < {BUDGET}) {{
      began <- Sys.time(); model <- suppressWarnings(suppressMessages(fit()))
      times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
      if (min(times) > 3) break
    }}
    cat(sprintf("%.15g", c(min(times), answer(model))), "\\n")
    """
    with tempfile.NamedTemporaryFile("w", suffix=".R") as file:
        file.write(script)
        file.flush()
        with subprocess.Popen([RSCRIPT, file.name, *map(str, args)], stdout=subprocess.PIPE, text=True) as running:
            next(line for line in running.stdout if line == "ready\n")
            try:
                running.wait(limit)
            except subprocess.TimeoutExpired:
                running.kill()
                return Timed(None, limit, warmed=True, stopped=True)
            seconds, *answer = map(float, running.stdout.read().splitlines()[-1].split())
    return Timed(answer, seconds, warmed=True)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def best_of(call, budget=BUDGET, long=LONG):
    """The fastest warm call. The first call is the warm-up, unless it takes so long that one is enough."""
    runs, began, warm = [], time.perf_counter(), 0.0
    while True:
        start = time.perf_counter()
        found = call()
        seconds = time.perf_counter() - start
        found = found if isinstance(found, Timed) else Timed(found)
        found.seconds = seconds if found.seconds is None else found.seconds
        runs = [min([*runs, found], key=lambda run: run.seconds / run.yields)] * (len(runs) + 1)
        spent = time.perf_counter() - began
        warm += seconds if len(runs) > 1 else 0  # the warm-up's imports would use up a quick call's whole budget
        enough = warm > 2 * budget or (len(runs) > 2 and warm > budget)
        if found.warmed or spent > long or enough:
            return runs[0]


def measure(name, size, folder, peers=True, command=True, budget=BUDGET):
    """One job at one size. Call it in a fresh process, so that the peak memory is its own."""
    task = JOBS[name]
    with tempfile.TemporaryDirectory() as scratch:
        contest = task.make(task.sizes[size], folder, Path(scratch))
        if contest is None:
            return None
        ours = best_of(contest.ours, budget)
        peak = ours.megabytes or peak_megabytes()
        row = {"seconds": ours.seconds, "yields": ours.yields, "megabytes": peak, "peers": {}}
        if command and contest.command:
            whole = best_of(lambda: process(*COMMAND, *contest.command), budget)
            row |= {"command_seconds": whole.seconds, "command_megabytes": whole.megabytes}
        for peer, call in contest.peers.items() if peers and size in task.raced else ():
            try:
                theirs = best_of(call, long=PEER_LONG)
            except (ModuleNotFoundError, FileNotFoundError):
                row["peers"][peer] = {"verdict": "not installed"}
                continue
            agrees = contest.agree is None or theirs.stopped or contest.agree(ours.answer, theirs.answer)
            row["peers"][peer] = {
                "verdict": "agrees" if agrees else "another answer",
                "seconds": theirs.seconds,
                "stopped": theirs.stopped,
                "ratio": (theirs.seconds / theirs.yields) / (ours.seconds / ours.yields),
            }
    return row


def measure_apart(name, size, folder, source=None, **options):
    """`measure` in a fresh process, which imports truetalent from the folder `source` if one is given."""
    request = json.dumps({"name": name, "size": size, **options})
    words = [sys.executable, Path(__file__).with_name("run.py"), "--one", request]
    words += ["--data", folder] if folder else []
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    last = (done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]
    return {"error": last} if done.returncode else json.loads(last)


def duration(seconds):
    if seconds is None:
        return ""
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
