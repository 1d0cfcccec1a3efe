"""`regress` with `stats`: regress each statistic alone, and then learn what each says of the others."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from truetalent.api.options import call_of
from truetalent.arrays import Bools, Ints
from truetalent.errors import Error, check_free, check_level, listed, prefixed, unknown
from truetalent.io.cells.labels import match_rows
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.stat_rows import read_stats
from truetalent.io.requests.stats import check_distinct, interval_columns, parse_derived, stats_among
from truetalent.io.requests.translate import columns_of
from truetalent.notes import merged
from truetalent.progress import task
from truetalent.results.aligned import aligned_records
from truetalent.results.names import EntityNames
from truetalent.results.regressed_lines import RegressedLines
from truetalent.results.regression import Regression
from truetalent.shrinkage.multivariate import Alone, JointPrior
from truetalent.shrinkage.population import Records
from truetalent.shrinkage.shares import Shares

_SHARED = ("entity", "by", "method", "where", "level")
_OF_ONE = {  # the options that make no sense for several statistics, and what to do instead
    "nest": "Give the groups in `toward`",
    "adjust": "Use `toward`, or regress one statistic at a time",
    "min_trials": "Short records do no harm here; to leave them out, use `where`",
}
_MOST_ENTITIES = 8_000  # of a population, on which its correlations are fitted; more would move none that matters
_MOST_ROWS = 1_000_000  # that are read one by one; past this, rules come from the totals that an engine can add up
_IN_STEP = 0.98  # the correlation of two statistics' trials, above which they may be the same trials


def regress_lines(regress: Callable[..., Any], given: dict[str, Any]) -> RegressedLines:
    """`given` are the arguments of `regress`, which fits each statistic alone."""
    check_level(given["level"])
    stats = stats_among(given)
    figures = parse_derived(given["derived"], stats)
    own = _own_options(given, list(stats))
    source, where = open_source(given["data"], given["sheet"], given["encoding"]), given["where"]
    parts: dict[str, Regression] = {}
    with task("Regressing each statistic", len(stats)) as advance:
        for name, counted in stats.items():
            with prefixed(f"stats: {name}"):
                parts[name] = regress(source, **counted.given, **own[name], **{key: given[key] for key in _SHARED})
            advance()
    found = {name: (part.labels, part.records) for name, part in parts.items()}
    labels, records = aligned_records(parts, found, source, where)
    for name, part in parts.items():
        with prefixed(f"stats: {name}"):
            part._members(labels)
    parts = {name: _aligned(part, labels, records[name]) for name, part in parts.items()}
    lead, columns = next(iter(parts.values())), [x for name in (*stats, *figures) for x in interval_columns(name)]
    check_distinct([*labels.columns, *columns])
    check_free(lead.by, ["stat", "other", "luck"])
    related = _related(source, parts)
    return RegressedLines(
        notes=merged({name: part.notes for name, part in parts.items()}, listed),
        call=call_of(regress, given, source.path),
        frame_kind=source.frame_kind,
        level=float(given["level"]),
        lower_is_better=bool(given["lower_is_better"]),
        derived=dict(given["derived"] or {}),
        names=EntityNames.read(source, given["label"], labels, where, reserved=columns, numbered=not given["entity"]),
        parts=parts,
        priors=[_joined(parts, i, rows, related) for i, rows in sorted(lead._members(labels).items())],
        shares=_shares(source, where, parts),
    )


def _aligned(part: Regression, labels: pl.DataFrame, records: Records) -> Regression:
    workload = part.workload and part.workload.take(np.append(match_rows(labels, part.labels), -1))
    return replace(part, labels=labels, records=records, workload=workload)


def _shares(source: Source, where: str | None, parts: Mapping[str, Regression]) -> Shares:
    """From the rows if they are not too many, since totals hide both which rules are clear and which are broken."""
    lead, found = next(iter(parts.values())), {name: (part.records.y, part.records.n) for name, part in parts.items()}
    rows = [(part.records.n / part.workload.usual[:-1]).sum() for part in parts.values() if part.workload]
    if rows and max(rows) <= _MOST_ROWS:
        each = read_stats(source, lead._request(where), {name: part.counted for name, part in parts.items()}, {})[1]
        found = {name: (np.nan_to_num(own.y), np.nan_to_num(own.n)) for name, own in each.items()}
    return Shares.learn({name: (part.family, *found[name]) for name, part in parts.items()})


def _joined(parts: Mapping[str, Regression], population: int, rows: Ints, related: Bools) -> JointPrior:
    if len(rows) > _MOST_ENTITIES:
        rows = np.random.default_rng(0).choice(rows, _MOST_ENTITIES, replace=False)
    alone = [Alone.of(part.priors[population], part.records.take(rows)) for part in parts.values()]
    return JointPrior.fit(alone, related)


def _own_options(given: dict[str, Any], stats: list[str]) -> dict[str, dict[str, Any]]:
    """Each statistic's `toward`, `prior` and `ballast`. One that has a prior takes no shared `toward`."""
    for option, remedy in _OF_ONE.items():
        if given[option]:
            raise Error(f"`{option}` cannot be given with `stats`. {remedy}.")
    own: dict[str, dict[str, Any]] = {name: {} for name in stats}
    for option in ("prior", "ballast", "toward"):
        value = given[option]
        if isinstance(value, Mapping):
            for name in value:
                if name not in own:
                    raise Error(f"{option}: {unknown('statistic', name, stats)}")
                own[name][option] = value[name]
        elif value is not None:
            if len(stats) > 1 and (option != "toward" or isinstance(value, int | float)):
                raise Error(f"With `stats`, say which one the {option} is for: {option}={{{stats[0]!r}: {value!r}}}.")
            for options in own.values():
                options |= {option: value} if "prior" not in options else {}
    return own


def _related(source: Source, parts: Mapping[str, Regression]) -> Bools:
    """Which pairs may be made in the same trials: those that share a column, or whose trials go in step."""
    columns = [set(columns_of(part.counted.nodes(source))) for part in parts.values()]
    n = np.array([part.records.n for part in parts.values()])
    n -= n.mean(axis=1, keepdims=True)
    products = n @ n.T
    in_step = products > _IN_STEP * np.sqrt(np.outer(np.diag(products), np.diag(products)))
    return np.asarray(in_step | np.array([[bool(one & other) for one in columns] for other in columns]))
