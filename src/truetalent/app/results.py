"""In the worker: open an upload and call the public verbs, keeping the latest results for their pictures and files."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

import truetalent as tt
from truetalent.app.curves import Shape, model_text
from truetalent.app.fields import all_of, given, keywords_of
from truetalent.app.questions import QUESTIONS, RECORD, kind_of
from truetalent.app.tasks import Values
from truetalent.app.uploads import Upload
from truetalent.app.words import METHODS, with_plain_method
from truetalent.display.views import view_of
from truetalent.display.views.base import View
from truetalent.display.views.talent import TalentView
from truetalent.errors import Error, concerning
from truetalent.io.readers.files import open_bytes
from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import as_operand
from truetalent.results.backtest import Backtest
from truetalent.results.fit import Fit
from truetalent.results.talent import Talent


@lru_cache(maxsize=2)
def source_of(upload: Upload) -> Source:
    return Source(open_bytes(upload.content, upload.name, upload.sheet, upload.encoding), path=upload.name)


def view_for(page: str, upload: Upload | None, values: Values) -> View[Any]:
    if upload is None:
        return _record(values)
    if page == "curve":
        return view_of(curve(upload, values, Shape.of(values)))
    question = QUESTIONS[page]
    return view_of(_result(question.verb, upload, keywords_of(question, values, source_of(upload))))


def _result(verb: str, upload: Upload, keywords: dict[str, Any]) -> Any:
    reading = {"sheet": upload.sheet, "encoding": upload.encoding}  # for the command that repeats it
    return _remembered(verb, source_of(upload), tuple((keywords | reading).items()))


@lru_cache(maxsize=10)
def _remembered(verb: str, source: Source, keywords: tuple[tuple[str, Any], ...]) -> Any:
    result = getattr(tt, verb)(data=source, **dict(keywords))
    if isinstance(result, Backtest):
        labels = {method: METHODS.get(method, method) for method in result.labels}
        return replace(result, labels=labels, notes=[with_plain_method(note) for note in result.notes])
    return result


def curve(upload: Upload, values: Values, shape: Shape) -> Fit:
    source = source_of(upload)
    keywords = keywords_of(QUESTIONS["curve"], values, source)
    kind = kind_of(values)
    if kind.bottom not in ("trials", "exposure", "weight") or kind.top == "rate":
        raise Error("Choose one of these.", about="kind")
    y, size, x = (
        as_operand(source, keywords[name]) if name in keywords else "" for name in (kind.top, kind.bottom, "x")
    )
    y = y if kind.top == "value" else _whole(y)
    size = _whole(size) if kind.bottom == "trials" else size
    conditions = [keywords["where"]] if "where" in keywords else []
    conditions += [f"{size} > 0"] if size and kind.top == "value" else []  # a value of no weight says nothing
    with concerning("group"):
        group = shape.group and as_operand(source, source.column(shape.group))
    taken = {"_".join(name.casefold().split()) for name in source.names}

    def free(name: str) -> str:
        return free(f"{name}_") if name in taken else name

    model = shape.model or model_text(shape, values.get("kind", "trials"), y, size, x, group, free)
    options = {"model": model} | ({"where": all_of(conditions)} if conditions else {})
    with concerning("model" if shape.model else ""):
        fit: Fit = _result("fit", upload, options)
    return fit


def _whole(operand: str) -> str:
    """A product, such as a per-game average times games, is rounded, as the other verbs round it."""
    return f"floor({operand} + 0.5)" if operand.startswith("(") and "*" in operand else operand


def _record(values: Values) -> TalentView:
    typed = given(RECORD.fields, values)
    y, n, mean = typed["top"], typed["bottom"], typed["mean"]
    luck = "poisson" if values.get("kind") == "count" else "binomial"
    if ("ballast" in typed) == ("observed_sd" in typed):
        raise Error("Fill in this or the spread of records below, but not both.", about="ballast")
    if n <= 0:
        raise Error("This must be above 0.", about="bottom")
    with concerning("mean"):
        tt.Talent(mean=mean, ballast=1, luck=luck)
    if "ballast" in typed:
        league = {"ballast": typed["ballast"]}
        with concerning("ballast"):
            talent = tt.Talent(mean=mean, ballast=typed["ballast"], luck=luck)
    else:
        league = {"observed_sd": typed["observed_sd"], "trials": n}
        with concerning("observed_sd"):
            talent = tt.Talent.from_spread(typed["observed_sd"], n, mean=mean, luck=luck)
    with concerning("top"):
        talent = talent.update(y, n)
    call = {"verb": "estimate", "record": f"{y}/{n}", "mean": mean} | league
    call |= {"luck": luck} if luck != "binomial" else {}
    call |= {name: typed[name] for name in ("above", "next", "line") if name in typed}
    return with_odds(replace(talent, call=call), typed)


def with_odds(talent: Talent, typed: dict[str, Any]) -> TalentView:
    above, coming, line = (typed.get(name) for name in ("above", "next", "line"))
    if line is not None and coming is None:
        raise Error("Say how large the next sample is, such as 162.", about="next")
    if coming is not None and coming <= 0:
        raise Error("This must be above 0.", about="next")
    if above is not None:
        with concerning("above"):
            talent.chance_above(above)
    if coming is not None:
        with concerning("next"):
            talent.outcome_interval(coming)
    return TalentView(talent, above=above, coming=coming, line=line)


def file_stem(upload: Upload | None, page: str) -> str:
    """For downloads: batting-true-talent."""
    words = f"{upload.name.rpartition('.')[0] or upload.name} {QUESTIONS[page].tab}" if upload else RECORD.tab
    return "-".join(re.findall(r"\w+", words.lower()))
