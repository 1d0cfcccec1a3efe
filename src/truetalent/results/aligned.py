"""Give several regressions of one table the same entities, since a blank may have left one out of some."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from truetalent.io.cells.labels import match_rows
from truetalent.io.readers.source import Source
from truetalent.results.regression import _EACH_ROW, Regression
from truetalent.shrinkage.population import Records

Found = tuple[pl.DataFrame, Records]  # labels, and a record for each


def aligned_records(
    parts: Mapping[str, Regression], found: Mapping[str, Found], source: Source, where: str | None
) -> tuple[pl.DataFrame, dict[str, Records]]:
    """Everyone who has a record of any statistic, with an empty one for each that it lacks."""
    return _filled(parts, found, [labels for labels, _ in found.values()], source, where)


def unplayed_records(
    parts: Mapping[str, Regression], source: Source, where: str | None
) -> tuple[pl.DataFrame, dict[str, Records]]:
    """The fitted entities, and then with empty records those that are new in this table."""
    lead = next(iter(parts.values()))
    fitted = {name: (part.labels, part.records) for name, part in parts.items()}
    return _filled(parts, fitted, [lead.labels, lead._read_records(source, where, _EACH_ROW)[0]], source, where)


def _filled(
    parts: Mapping[str, Regression],
    found: Mapping[str, Found],
    wanted: list[pl.DataFrame],
    source: Source,
    where: str | None,
) -> tuple[pl.DataFrame, dict[str, Records]]:
    """An empty record still needs its centre from the table. One whose `prior` is blank has none, and is left out."""
    labels = wanted[0]
    for others in wanted[1:]:
        if not others.equals(labels):
            labels = pl.concat([labels, others.filter(match_rows(others, labels) < 0)], how="vertical_relaxed")
    filled, kept = {}, np.ones(len(labels), bool)
    for name, (own, records) in found.items():
        if own.equals(labels):
            filled[name] = records
            continue
        places = match_rows(labels, own)
        lacking, filled[name] = places < 0, records.take(places)
        arrays = {field: x for field, x in vars(filled[name]).items() if isinstance(x, np.ndarray)}
        for x in arrays.values():
            x[lacking] = 0
        if lacking.any() and (centres := arrays.keys() & {"terms", "centre"}):
            everyone, empty, _ = parts[name]._read_records(source, where, _EACH_ROW)
            at = match_rows(labels.filter(lacking), everyone)
            kept[lacking] &= at >= 0
            for field in centres:
                arrays[field][lacking] = getattr(empty, field)[at]
    return labels.filter(kept), {name: records.take(np.flatnonzero(kept)) for name, records in filled.items()}
