"""Cases, and how their answers are written down."""

import contextlib
import importlib
import pkgutil
import re
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

from pinned.values import plain

CASES = {}


def case(name, run, /, *args, **options):
    """Register `run(log, *args, **options)`. It runs in an empty folder, and its name is its key in a recording."""
    if name in CASES:
        raise ValueError(f"Two cases are called {name}.")
    CASES[name] = lambda log: run(log, *args, **options)


def named(name):
    """`case` as a decorator."""
    return partial(case, name)


class Log:
    """One case's answers, by question. An error or a warning is an answer like any other."""

    def __init__(self, seed, answers=None, prefix=""):
        self.seed, self.prefix = seed, prefix
        self.answers = {} if answers is None else answers

    def under(self, heading):
        return Log(self.seed, self.answers, f"{self.prefix}{heading} ")

    def note(self, question, answer):
        key, repeats = self.prefix + question, 1
        while key in self.answers:
            repeats += 1
            key = f"{self.prefix}{question} #{repeats}"
        self.answers[key] = plain(answer)

    @contextlib.contextmanager
    def watching(self, question):
        """Note the warnings of a block, and the error that ends it."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                yield
            except Exception as error:
                self.note(f"{question} raises", f"{type(error).__name__}: {error}")
        passing = (DeprecationWarning, ResourceWarning)
        lines = {f"{one.category.__name__}: {one.message}" for one in caught if not issubclass(one.category, passing)}
        if lines:
            self.note(f"{question} warns", "\n".join(sorted(lines)))

    def ask(self, question, function, /, *args, **options):
        with self.watching(question):
            self.note(question, function(*args, **options))

    def read(self, result, names, then=None):
        """Note attributes, named in one string. `then` turns each into what is kept."""
        for name in names.split():
            with self.watching(name):
                value = getattr(result, name)
                self.note(name, then(value) if then else value)

    def call(self, result, method, /, *args, then=None, **options):
        """Note what a method returns. The question is the call, less its tables and its seed."""
        words = [repr(value) for value in args if isinstance(value, str | int | float)]
        words += [f"{name}={value!r}" for name, value in options.items() if name != "seed"]
        question = f"{method}({', '.join(words)})"
        with self.watching(question):
            value = getattr(result, method)(*args, **options)
            self.note(question, then(value) if then else value)


def record(only, seed):
    """The answers of every case whose name matches a pattern."""
    import truetalent

    for module in pkgutil.iter_modules([str(Path(__file__).with_name("cases"))]):
        importlib.import_module(f"pinned.cases.{module.name}")
    recording, began = {}, time.perf_counter()
    for name, run in CASES.items():
        if re.search(only, name):
            log = Log(seed)
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), log.watching("the case"):
                run(log)
            recording[name] = log.answers
    count, seconds = sum(map(len, recording.values())), time.perf_counter() - began
    source = Path(truetalent.__file__).parent
    print(f"{count:,} answers in {len(recording)} cases from {source}, in {seconds:.0f} s.", file=sys.stderr)
    return recording
