"""The method "adjusted": `regress` with `adjust`, whose forecast is for the conditions of the later rows."""

from collections.abc import Sequence

import numpy as np

from truetalent.arrays import Floats
from truetalent.evaluate.scoring import Forecast
from truetalent.io.requests.aggregation import aggregate
from truetalent.io.requests.rows import Rows
from truetalent.shrinkage.case_mix import EntityRows, fit_case_mix
from truetalent.shrinkage.conditions import AskedTerm
from truetalent.shrinkage.methods import fit_population
from truetalent.shrinkage.options import with_levels
from truetalent.shrinkage.records import Toward


def adjusted_forecast(earlier: Rows, later: Rows, terms: Sequence[AskedTerm], toward: Toward, trend: bool) -> Forecast:
    """For each entity of `later`, in order. Entities are numbers, and each of those has earlier rows with trials.

    The later rows count alike, since their trials are not known beforehand. An entity's rows share its talent, so
    their sds add as their means do.
    """
    sums = aggregate(earlier, terms=toward.texts)
    adjusted = fit_case_mix(terms, EntityRows.of(earlier, sums), [np.arange(len(sums.n))], with_levels(toward, sums))
    fitted = fit_population(adjusted.records, trend=trend)
    conditions, (adjustment,) = adjusted.case_mix.conditions, adjusted.case_mix.adjustments
    entity = np.searchsorted(sums.keys.to_series().to_numpy(), later.labels[later.entity[0]].to_numpy())
    values, parts = [condition.values(later) for condition in conditions], []
    for block in fitted.population.blocks(np.unique(entity)):
        rows = np.flatnonzero((block[0] <= entity) & (entity <= block[-1]))
        records, owner = adjusted.records.take(block), np.searchsorted(block, entity[rows])
        assert records.doubt is not None
        talent = fitted.population.posterior(records).take(owner)
        each = Forecast.of(
            adjustment.in_conditions(talent, records.doubt[owner], conditions, [x[rows] for x in values])
        )
        shares = 1 / np.bincount(owner)[owner]
        columns: list[Floats] = [each.mean, np.sqrt(each.variance), each.dispersion]
        mean, sd, dispersion = (np.bincount(owner, shares * x) for x in columns)
        parts.append(Forecast.about(mean, mean, sd**2, dispersion)._replace(tail=each.tail))
    return Forecast.joined(parts)._replace(notes=(*adjusted.notes, *fitted.notes))
