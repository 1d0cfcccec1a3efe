"""From a verb's flags to the library's calls."""

import gc
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import truetalent as tt
from truetalent.cli import values
from truetalent.cli.output import Output
from truetalent.cli.spelling import as_flags
from truetalent.cli.streams import printing
from truetalent.cli.suggesting import offer_commands
from truetalent.cli.verbs import RANKING, RANKING_MODELS, READERS, READING, Verb
from truetalent.display.views import view_of
from truetalent.display.views.base import View
from truetalent.display.wording import printable
from truetalent.errors import ModelError
from truetalent.progress import task

_OF_LINES = {"project": "ProjectedLines", "regress": "RegressedLines", "backtest": "LineBacktest"}  # what --stat gives


def run(name: str, verb: Verb, given: dict[str, Any]) -> None:
    """Do one verb's work. A mistake of the user's is printed in the command's own words, and exits with 2."""
    try:
        _answer(name, verb, given)
    except tt.Error as error:
        # The model language has keywords and backticks of its own.
        message = str(error) if isinstance(error, ModelError) else as_flags(str(error), verb)
        print(printable(message, keep="\n"), file=sys.stderr)
        sys.exit(2)


def _answer(name: str, verb: Verb, given: dict[str, Any]) -> None:
    output = Output(**{field.name: given.pop(field.name) for field in fields(Output) if field.name in given})
    matches = name == "backtest" and given.keys() & {"home", "winner"}
    of_lines = _OF_LINES[name] if "stat" in given else None
    output.check("MatchBacktest" if matches else of_lines or verb.result, _inputs(given))
    explained = given.pop("explain", None)
    if asked := {flag: given.pop(flag) for flag in READING.split() if flag in given and name in READERS}:
        from truetalent.cli import reading

        reading.check(asked)
    ranking_flags = (RANKING_MODELS if name in READERS else RANKING).split()
    if ranked := {flag: given.pop(flag) for flag in ranking_flags if flag in given}:
        from truetalent.cli import ranking

        ranking.check(ranked, asked)
    values.read_flags(name, given)
    if os.name == "posix":
        signal.siginterrupt(signal.SIGINT, True)  # Polars has just told reads, such as of standard input, to ignore it
    with task("Working"), warnings.catch_warnings(record=True) as caught:
        work: Any = getattr(tt, name, None)
        gc.freeze()  # the imports are done: see `main`
        gc.enable()
        if name in ("regress", "project"):
            offer_commands(name, given)
        view = _SPECIAL[name](**given) if name in _SPECIAL else view_of(work(**given))
        call = {"verb": name} | given if name == "show" else view.call()
        if asked:
            view = reading.read(view, asked, call)
        elif ranked:
            view = ranking.rank(view, ranked, call)
        elif explained:
            from truetalent.display.views.explanation import ExplanationView

            key = tuple(explained) if len(explained) > 1 else explained[0]
            view = ExplanationView(view.result, key, call | {"explain": explained})
            if output.plot and not (output.kind or output.name):
                output = replace(output, kind="explain", name=explained)
        text = output.text(view, verb)
        if name == "update" and not (output.save or output.json):
            text += "\n\nThis was not saved. To keep it, give --save with a new name."
        output.write(view)
    with printing():
        if output.json:
            sys.stdout.buffer.write(f"{text}\n".encode())  # JSON is UTF-8, whatever the terminal's encoding
        else:
            print(text)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"Warning: {printable(message)}", file=sys.stderr)


def _inputs(given: dict[str, Any]) -> list[str]:
    """Standard input may be a file too."""
    named = [given.get(flag, []) for flag in ("data", "saved", "model_file", "preseason")]
    paths = [path for one in named for path in ([one] if isinstance(one, str) else one)]
    return ["/dev/stdin" if path == "-" else path for path in paths]


def _estimate(
    record: str | None = None, ballast: float | None = None, observed_sd: float | None = None, **given: Any
) -> View[Any]:
    from truetalent.display.views.talent import TalentView

    call = {"verb": "estimate", "record": record, "ballast": ballast, "observed_sd": observed_sd} | given
    asked = {name: given.pop(name) for name in ("level", "above", "next", "line") if name in given}
    market: dict[str, Any] = {name: given.pop(name) for name in ("over", "under", "format", "kelly") if name in given}
    if market and "line" not in asked:
        raise tt.Error(f"--{next(iter(market))} is for a bet on a line. Give that too, such as --line 104.5.")
    if "line" in asked and "next" not in asked:
        raise tt.Error("--line is a mark for the next sample. Say how large that is, such as --next 162.")
    if ballast is not None and observed_sd is None and "trials" not in given:
        talent = tt.Talent(ballast=ballast, **given)
    elif ballast is None and observed_sd is not None and "trials" in given:
        talent = tt.Talent.from_spread(observed_sd, **given)
    else:
        raise tt.Error("Give either --ballast, or --observed-sd with the --trials behind it.")
    if record is not None:
        parts = [values.number_or_text(part) for part in re.sub(r",(?=\d{3}\b)", "", record).split("/")]
        if len(parts) != 2 or str in map(type, parts):
            raise tt.Error(f"The record is {record!r}. Write it as successes/trials, such as 100/162.")
        talent = talent.update(*parts)
    return TalentView(replace(talent, call=call), coming=asked.pop("next", None), market=market, **asked)


def _one_model(model: str | None, model_file: str | None) -> str | Path:
    if (model is None) == (model_file is None):
        raise tt.Error('Give the model once: as --model "y ~ Normal(a + b*x, s)", or as --model-file FILE.')
    return model if model is not None else Path(model_file or "")


def _fit(model: str | None = None, model_file: str | None = None, interval: Any = (), **given: Any) -> View[Any]:
    from truetalent.display.views.fit import FitView

    return FitView(tt.fit(_one_model(model, model_file), **given), interval)


def _sample(model: str | None = None, model_file: str | None = None, loo: bool = False, **given: Any) -> View[Any]:
    from truetalent.display.views.posterior import PosteriorView

    return PosteriorView(tt.sample(_one_model(model, model_file), **given), loo)


def _compare(
    data: str,
    model: Any = (),
    model_file: Any = (),
    sheet: str | None = None,
    encoding: str | None = None,
    **given: Any,
) -> View[Any]:
    from truetalent.io.readers.source import open_source

    call = {"verb": "compare", "data": data, "model": model, "model_file": model_file}
    call |= {"sheet": sheet, "encoding": encoding} | given
    verb: Callable[..., Any] = tt.sample if "draws" in given else tt.fit
    if "draws" in given and (unused := [f"--{name}" for name in ("folds", "integrate", "reml") if name in given]):
        raise tt.Error(f"With --draws, posteriors are compared by leaving each row out. Leave out {unused[0]}.")
    scoring = {name: given.pop(name) for name in ("folds", "seed") if name in given and "draws" not in given}
    stems = [Path(path).stem for path in model_file]
    names = [f"model {i}" for i in range(1, len(model) + 1)] + (stems if len({*stems}) == len(stems) else model_file)
    models = dict(zip(names, [*model, *map(Path, model_file)], strict=True))
    if len(models) < 2:
        raise tt.Error("Give two models or more, each with --model or --model-file.")
    source = open_source(data, sheet, encoding)
    comparison = tt.compare({name: verb(text, source, **given) for name, text in models.items()}, **scoring)
    return view_of(replace(comparison, call=call))


def _backtest(jobs: int = 1, **given: Any) -> View[Any]:
    if jobs == 1:
        return view_of(tt.backtest(**given))
    from concurrent.futures import InvalidStateError, ProcessPoolExecutor
    from multiprocessing import active_children, get_context

    def end_with_the_workers(number: int, _: object) -> None:
        for worker in active_children():  # which would otherwise wait for more work for ever
            worker.terminate()
        sys.exit(128 + number)

    # Ctrl-C ends the workers at once, and the pool's own thread then trips over the jobs that were cancelled.
    report = threading.excepthook
    threading.excepthook = lambda failure: failure.exc_type is InvalidStateError or report(failure)
    # Polars' threads do not survive a fork.
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_DFL))
    usual = signal.signal(signal.SIGTERM, end_with_the_workers)
    try:
        with pool:
            return view_of(tt.backtest(**given, executor=pool))
    finally:
        signal.signal(signal.SIGTERM, usual)


def _predict(**given: Any) -> View[Any]:
    from truetalent.cli.predicting import predict

    return predict(**given)


def _update(saved: str, **given: Any) -> View[Any]:
    result = tt.load(saved)
    if not hasattr(type(result), "history"):
        kind = type(result).__name__
        raise tt.Error(f"{saved} holds a {kind}, but only what `project` or `rate` saved can be updated.")
    return view_of(replace(result.update(**given), call={"verb": "update", "saved": saved} | given))


def _season(saved: str, **given: Any) -> View[Any]:
    from truetalent.results.ratings import Ratings

    ratings = tt.load(saved)
    if not isinstance(ratings, Ratings):
        raise tt.Error(f"{saved} holds a {type(ratings).__name__}, but a season needs what `rate` saved.")
    return view_of(replace(ratings.season(**given), call={"verb": "season", "saved": saved} | given))


def _show(saved: str, data: str | None = None, sheet: str | None = None, encoding: str | None = None) -> View[Any]:
    result = tt.load(saved)
    if data is None:
        return view_of(result)
    if not hasattr(result, "with_data"):
        raise tt.Error(f"{saved} holds a {type(result).__name__}, which needs no data. Leave out {data}.")
    return view_of(result.with_data(data, sheet=sheet, encoding=encoding))


def _demo(fantasy: bool = False) -> View[Any]:
    if fantasy:
        from truetalent.display.views.demo_sheet import DemoSheetView

        return DemoSheetView()
    from truetalent.display.views.demo import DemoView

    return DemoView()


# The verbs that are more than one call of the function that has their name.
_SPECIAL: dict[str, Callable[..., View[Any]]] = {
    "estimate": _estimate,
    "fit": _fit,
    "sample": _sample,
    "compare": _compare,
    "backtest": _backtest,
    "predict": _predict,
    "price": partial(_predict, verb="price"),
    "update": _update,
    "season": _season,
    "show": _show,
    "demo": _demo,
}
