"""`project` with `stats`: check what is asked, read a panel for each statistic, and fit the line."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from truetalent.errors import DataError, Error, unknown
from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.expressions import as_text
from truetalent.io.requests.stats import check_distinct, interval_columns, parse_derived
from truetalent.projection.fitting import ShortHistoryError
from truetalent.projection.lines.fitting import fit_lines
from truetalent.projection.lines.reader import LineReader
from truetalent.projection.outside import check_units
from truetalent.projection.reader import PanelReader, checked_time
from truetalent.results.expected_totals import PLAYING_TIME, fit_playing_time
from truetalent.results.lines import ProjectedLines
from truetalent.results.names import EntityNames


def project_lines(
    source: Source,
    shared: PanelReader,
    stats: dict[str, Counted],
    centre: str | float | None,
    given: Mapping[str, Any],
    call: dict[str, Any],
) -> ProjectedLines:
    """`given` are the keywords of `project`."""
    derived, where = given["derived"], given["where"]
    figures = parse_derived(derived, stats)
    if not isinstance(centre, str | None):
        raise Error('toward is a number, which cannot be the centre of every statistic. Give terms, or "mean".')
    _check(given)
    columns = [column for name in (*stats, *figures) for column in interval_columns(name)]
    columns += [f"{name}_total" for name in stats] + ["last_seen", *(PLAYING_TIME if shared.playing_time else ())]
    check_distinct([*shared.entity, shared.time, "step", *columns])
    priors = {name: as_text(text) for name, text in _by_stat("prior", given["prior"], stats, '"steamer_hr"').items()}
    reader, panels, records = LineReader(shared, stats, priors).read(source, where)
    names = EntityNames.read(source, given["label"], reader.shared.entities, where, time=shared.time, reserved=columns)
    at = checked_time(records, next(iter(panels.values())), given["at"])
    for name, text in priors.items():
        check_units(panels[name], text)
    params = _by_stat("params", given["params"], stats, '{"half_life": 2}')
    if not all(isinstance(own, Mapping) for own in params.values()):
        raise Error(f'With stats, params has a dict for each, such as {{"{next(iter(stats))}": {{"half_life": 2}}}}.')
    fixed = {} if given["half_life"] is None else {"half_life": given["half_life"]}
    held = {name: {**params.get(name, {}), **fixed} for name in stats}
    try:
        run, notes = fit_lines(panels, "decay" if given["method"] == "auto" else given["method"], at, held, centre)
    except ShortHistoryError as error:
        remedy = error.remedy.replace(", or give `ballast`", "")
        cause = error.cause.format("now" if given["at"] is None else "`at`")
        raise DataError(f"{cause} {remedy}", about="time") from None
    hurdle, cautions = None, list[str]()
    if shared.playing_time:
        hurdle, cautions = fit_playing_time(run.leader, [part.known.rows for part in run.parts.values()])
    if shared.age and not run.leader.params["age_pace"]:
        notes.append(f"{shared.age} never rises within an entity, so nobody was aged beyond the last row.")
    return ProjectedLines(
        notes=[*records.notes, *notes, *cautions],
        call=call,
        frame_kind=source.frame_kind,
        level=float(given["level"]),
        lower_is_better=bool(given["lower_is_better"]),
        derived=dict(derived or {}),
        line_reader=reader,
        names=names,
        run=run,
        skipped=reader.shared.skipped(records),
        playing_time_model=hurdle,
        _index=source.index_of(np.union1d(records.rows, records.left_out)),
    )


def _check(given: Mapping[str, Any]) -> None:
    if given["method"] == "marcel":
        raise Error("Marcel is a fixed recipe for one statistic. Leave out `method`, or project each by itself.")
    if given["ballast"] is not None:
        raise Error('Each statistic has a ballast of its own. To hold one, give params={"NAME": {"ballast": 200}}.')


def _by_stat(option: str, given: object, stats: Mapping[str, Counted], example: str) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise Error(f'With stats, {option} is a dict by statistic, such as {{"{next(iter(stats))}": {example}}}.')
    for name in (given or {}).keys() - stats.keys():
        raise Error(f"With stats, {option} is a dict by statistic. {unknown('statistic', name, stats)}")
    return dict(given or {})
