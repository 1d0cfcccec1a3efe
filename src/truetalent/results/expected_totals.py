"""The columns that `playing_time` adds to a projection's table, of one statistic or of several."""

from collections.abc import Mapping, Sequence

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError
from truetalent.io.requests.stats import interval_columns
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.panel import PanelRows
from truetalent.projection.playing_time import ComingAmounts, PlayingTime, per_amount
from truetalent.projection.usage import Usage

PLAYING_TIME = (*interval_columns("playing_time"), "chance_of_playing")


def fit_playing_time(run: FilterRun, records: Sequence[PanelRows]) -> tuple[PlayingTime, list[str]]:
    """The model and its notes. The run's panel has the amounts, and `records` are each statistic's played rows."""
    if not run.known.rows["amount"].any():
        raise DataError("playing_time is 0 in every row. Give a column such as minutes or plate appearances.")
    model = PlayingTime.fit(Usage(run.known, records, run.params))
    if model.hurdles[0].cases:
        return model, []
    return model, ["No full season follows another in these rows, so playing time is forecast by a rule of thumb."]


def playing_time_columns(amounts: ComingAmounts, level: float) -> dict[str, Floats]:
    return dict(zip(PLAYING_TIME, (amounts.mean, *amounts.interval(level), amounts.chance), strict=True))


def expected_totals(
    model: PlayingTime, run: FilterRun, entity: Ints, totals: Mapping[str, tuple[Floats, PanelRows]], level: float
) -> dict[str, Floats]:
    """`totals` has, by the name of its column, each statistic's projected rates and played rows, in the fit's order."""
    usage = Usage(run.known, [rows for _, rows in totals.values()], run.params)
    amounts = model.forecast(usage, entity, run.at)
    return playing_time_columns(amounts, level) | {
        name: amounts.mean * per_amount(usage, rows, entity) * rates for name, (rates, rows) in totals.items()
    }
