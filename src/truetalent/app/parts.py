"""In the worker: each part of a page that needs the data, from a task to what the server shows."""

import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import fastexcel

import truetalent as tt
from truetalent.app import matches
from truetalent.app.curve_words import along, told
from truetalent.app.curves import Shape, attempts
from truetalent.app.fields import given
from truetalent.app.profiles import profile_of
from truetalent.app.questions import ONE, QUESTIONS, READING, question_of
from truetalent.app.rendering import fragment
from truetalent.app.results import curve, file_stem, source_of, view_for, with_odds
from truetalent.app.tables import arranged, comparison_table, entities_table
from truetalent.app.tasks import Answer, Download, Failure, Profile, Task, Values
from truetalent.app.uploads import Upload
from truetalent.app.words import blamed, plain
from truetalent.display import wording as w
from truetalent.display.repeat import in_python
from truetalent.display.views.base import View
from truetalent.errors import listed
from truetalent.io.writing import write_table
from truetalent.notes import without

_WARMING = "name,made,tried\n" + "".join(f"n{i},{10 + i * i % 23},{50 + 3 * i}\n" for i in range(12))
_PICTURES = {  # of their many: a report has them all, and one name's are on its own page
    "talent": ("shrinkage", "funnel"),
    "next": ("ranking", "ranks", "age"),
    "ratings": ("table", "ranks", "styles"),
    "check": ("errors",),
}
_FOLDS = 5  # half the usual number, since a visitor waits for them after every attempt


def perform(task: Task) -> object:
    values = dict(task.values)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # what a visitor needs of them is in the notes
            return _PARTS[task.part](task, values)
    except tt.Error as error:
        question = READING if task.part == "profile" else question_of(task.page, values)
        # The model language has keywords of its own, and its errors quote the visitor's text.
        message = str(error) if error.about == "model" else plain(str(error), values)
        return Failure(message, blamed(error, question, values))


def warm_up() -> Iterator[bool]:
    """Do what a first visit will, a step at a time, so that a real task need not wait for it all."""
    upload = Upload("", "warming.csv", _WARMING.encode())
    values = (("entity", "name"), ("top", "made"), ("bottom", "tried"))
    for part in ("profile", "answer"):
        perform(Task(part, "talent", upload, values))
        yield True
    for module in ("display.plots", "api.project", "api.backtest"):
        import_module(f"truetalent.{module}")
        yield True


def _upload(task: Task) -> Upload:
    if task.upload is None:
        raise tt.Error("This needs a file. Open one first.")
    return task.upload


def _profile(task: Task, _: Values) -> Profile:
    return profile_of(source_of(_upload(task)))


def _sheets(task: Task, _: Values) -> list[str]:
    """Only of a workbook that the reader has let in, since that refuses one which would exhaust memory."""
    upload = replace(_upload(task), sheet=None)
    try:
        source_of(upload)
        return fastexcel.read_excel(upload.content).sheet_names
    except (tt.Error, fastexcel.FastExcelError):
        return []


def _answer(task: Task, values: Values) -> Answer:
    if task.page == "one":
        return _one(task, values)
    view = view_for(task.page, task.upload, values)
    summary = view.summary()
    main, blocks = arranged(task.page, view, summary)
    sentences, notes = [plain(sentence, values) for sentence in summary.answer], list(summary.notes)
    if task.page == "curve":
        blocks = [*sentences, *blocks]
        sentences = told(view.result, Shape.of(values), values["x"])
        notes = without(notes, "kink")  # as a knot usually is; the table says so
        if view.call().get("where") and not values.get("where"):
            notes.append(f"Only rows in which {view.call()['where']} were used.")
    repeats = {heading.replace("To repeat this", "The command"): line for heading, line in view.commands().items()}
    return Answer(
        summary.title,
        sentences,
        fragment("numbers", main, f"row?table={task.id}&row=", blocks),
        [plain(note, values) for note in notes],
        repeats | {"Python": in_python(view.call())},
        model=view.result.written if task.page == "curve" else "",
    )


def _entity(task: Task, values: Values) -> tuple[View[Any], tuple[Any, ...]]:
    """The view of a table, and the key of the row that was chosen from it."""
    page, row = values.get("of", ""), values.get("row", "")
    view = view_for(page if page in QUESTIONS else "talent", _upload(task), values)
    table = entities_table(page, view, view.summary())
    if table is None or not (row.isdecimal() and int(row[:20]) < len(table.frame)):
        raise tt.Error("That row is not in the table. Go back to it, and choose a name.")
    if page == "ratings":
        return view, table.frame[:, :1].row(int(row))
    names = view.result.labels.columns if page == "talent" else view.result.entity
    return view, table.frame.select(names).row(int(row))


def _one(task: Task, values: Values) -> Answer:
    view, key = _entity(task, values)
    if values["of"] == "ratings":
        return matches.team(view.result, key[0], values)
    talent, filled = view.result[key], {}
    if "next" not in values and talent.family.counts:  # a sample like the last one, and a line near its middle
        size = talent.record[1] if talent.record else view.result.career(key)["trials"][:-1].last()
        if size and size >= 1:
            filled = {"next": str(round(size)), "line": str(math.floor(talent.mean * round(size)) + 0.5)}
    odds = with_odds(talent, given(ONE.fields, values | filled))
    odds.says_no_record = False  # a projection has used the record up
    summary = odds.summary()
    sentences, notes = ([plain(text, values) for text in texts] for texts in (summary.answer, summary.notes))
    return Answer(w.label(summary.title), sentences, "", notes, filled=filled)


def _pictures(task: Task, values: Values) -> str:
    from truetalent.display.plots import gallery, picture

    if task.page == "one":
        view, key = _entity(task, values)
        kind = {"talent": "entity", "next": "career", "ratings": "team"}[values["of"]]
        pictures = [picture(view.result, kind, key if len(key) > 1 else key[0])]
    elif task.page == "curve":
        fit = view_for(task.page, task.upload, values).result
        pictures = [picture(fit, "curve", along(fit, values["x"]))]
    else:
        result = view_for(task.page, task.upload, values).result
        pictures = gallery(result, _PICTURES.get(task.page, ()))
    return fragment("pictures", [one._replace(caption=plain(one.caption, values)) for one in pictures])


def _attempts(task: Task, values: Values) -> str:
    fits, notes, present = {}, [], curve(_upload(task), values, Shape.of(values))
    for number, shape in enumerate(attempts(values), 1):
        try:
            fit = curve(_upload(task), values, shape)
            tt.compare({"It": fit, "the one shown": present}, folds=0)  # which refuses other rows or another outcome
            fits[f"{number}. {shape.words}"] = fit
        except tt.Error as error:
            notes.append(f"Attempt {number} is left out. {str(error).splitlines()[0]}")
    if len(fits) < 2:
        return fragment("comparison", "", None, [plain(note, values) for note in notes])
    result = tt.compare(fits, folds=_FOLDS)
    best, *tied = (name.partition(".")[0] for name in (result.best, *result.tied))
    verdict = f"Attempt {best} best predicts rows that it has not seen"
    verdict += f", but its lead over {listed(tied)} could be chance." if tied else "."
    notes = [plain(note, values) for note in notes + result.notes]
    return fragment("comparison", verdict, comparison_table(result.scores), notes)


def _download(task: Task, values: Values) -> Download:
    from truetalent.display.report import write_report
    from truetalent.display.sheets import write_workbook

    writers: dict[str, Callable[[View[Any], Path], None]] = {
        "xlsx": write_workbook,
        "csv": lambda view, path: write_table(view.table_as_text(), path),
        "html": write_report,
        "json": lambda view, path: view.result.save(path),
    }
    if (suffix := values.get("as", "")) not in writers:
        raise tt.Error("There is no such download. Choose one from the page.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"result.{suffix}")
        writers[suffix](view_for(task.page, task.upload, values), path)
        return Download(f"{file_stem(task.upload, task.page)}.{suffix}", path.read_bytes())


_PARTS: dict[str, Callable[[Task, Values], object]] = {
    "profile": _profile,
    "sheets": _sheets,
    "answer": _answer,
    "pictures": _pictures,
    "attempts": _attempts,
    "download": _download,
}
