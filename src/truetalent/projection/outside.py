"""An outside prior, such as a scout's grade or a market's line: which value holds for each row, and its formulas.

A panel with one has the columns `outside` and `has_outside`. A value is taken as known before its own row, and holds
until the entity's next.
"""

from dataclasses import replace

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError
from truetalent.io.requests.rows import Rows
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import ONE, Node, constant
from truetalent.projection.formulas import PLAYED, column, parameter, past
from truetalent.projection.panel import Panel, PanelRows, join_rows, take_rows
from truetalent.projection.parameters import Domain, Parameter, coefficient
from truetalent.projection.writer import LEAGUE, ModelWriter

HAS_OUTSIDE = column("has_outside")
STAND_IN = 0.5  # for a blank: any rate that every link can take, since it is then multiplied by 0
_OTHER_UNITS = 5  # a prior that expects this many times too much or too little in all is not of the same rate
_CLEAR_COUNT = 50  # events, expected or seen, from which that is no accident
_STALE_PERIODS = 2  # of an entity's own rows, after which `prior_stale` has half its effect
_LEAST_SPREAD = 0.01  # of talent's variance


def outside_columns(records: Rows, prior: str, luck: str) -> dict[str, Floats]:
    """The panel's two columns for these rows, which need not have the prior at all."""
    values, family = records.numbers.get(prior, np.full(len(records.rows), np.nan)), CONJUGATE_FAMILIES[luck]
    if len(bad := np.flatnonzero((values <= family.low) | (values >= family.high))):
        wanted = "lie between 0 and 1 (for 36%, give 0.36)" if family.bounded else family.range_rule
        raise DataError(
            f"{records.place(bad[0])}: {prior} is {values[bad[0]]:g}, but the prior's centre is a rate and must "
            f"{wanted}. Where there is none, leave the cell blank."
        )
    return {"outside": np.nan_to_num(values, nan=STAND_IN), "has_outside": np.isfinite(values) * 1.0}


def check_units(panel: Panel, prior: str) -> None:
    """Refuse a prior that is plainly a total, or a rate for some other exposure."""
    rows = take_rows(panel.rows, panel.rows["has_outside"] > 0)
    expected, seen = float(rows["outside"] @ rows["n"]), float(rows["y"].sum())
    if panel.family.counts and max(expected, seen) > max(_OTHER_UNITS * min(expected, seen), _CLEAR_COUNT):
        count, size = panel.family.columns
        raise DataError(
            f"{prior} expects {expected:,.0f} in all, where the rows have {seen:,.0f}. A prior is a rate, of {count} "
            f"to {size}: divide a total by the {size} that it is for."
        )


def latest_row(known: PanelRows, entity: Ints, time: Floats) -> Ints:
    """For each entity and time, the last of the known rows up to then that has a prior; or -1."""
    having = np.flatnonzero(known["has_outside"])
    if not len(having):
        return np.full(len(entity), -1)
    entities, times = np.append(known["entity"][having], entity), np.append(known["time"][having], time)
    order = np.lexsort((times, entities))  # stable, so the known come first at a tie
    last = np.maximum.accumulate(np.where(order < len(having), np.arange(len(order)), -1))
    found = np.empty(len(order), np.intp)
    same = (last >= 0) & (entities[order[last]] == entities[order])
    found[order] = np.where(same, having[np.minimum(order[last], len(having) - 1)], -1)
    return found[len(having) :]


def carried(rows: PanelRows, known: PanelRows) -> dict[str, Floats]:
    """These rows, with each blank prior filled by the entity's latest among the known rows."""
    source = latest_row(known, rows["entity"], rows["time"])
    filled = (rows["has_outside"] == 0) & (source >= 0)
    return {**rows, **{name: np.where(filled, known[name][source], rows[name]) for name in ("outside", "has_outside")}}


def with_carried(panel: Panel, earlier: Panel | None) -> Panel:
    return replace(panel, rows=carried(panel.rows, join_rows(earlier.rows, panel.rows) if earlier else panel.rows))


def known_at(panel: Panel, at: float) -> dict[str, Floats]:
    """The rows whose priors are known at `at`. Each entity's next row still to be played speaks for `at` itself."""
    rows = panel.rows
    coming: Bools = (rows["played"] == 0) & (rows["time"] >= at)
    rows = take_rows(rows, (rows["has_outside"] > 0) & (coming | (rows["time"] <= at)))
    later = np.flatnonzero((rows["played"] == 0) & (rows["time"] >= at))
    later = later[np.argsort(rows["time"][later], kind="stable")]
    time = rows["time"].copy()
    time[later[np.unique(rows["entity"][later], return_index=True)[1]]] = at
    return rows | {"time": time}


def outside_spread(rows: PanelRows, ballast: float, luck: float) -> float:
    """The variance of talent that the prior may account for, as 1 / trials. `luck` is that of one trial."""
    weights, variance = rows["n"] * rows["has_outside"], 0.0
    if weights.any():
        variance = float(np.cov(rows["outside"], aweights=weights, ddof=0))
    return float(np.clip(variance / luck, _LEAST_SPREAD / ballast, 1 / ballast))


def blend(model: ModelWriter, centre: Node) -> tuple[Node, dict[str, Parameter]]:
    """The centre, moved toward the outside prior as far as that has proved right; and the parameters of that.

    With nothing to judge it by, the prior is taken as it stands. Its weight may change as the entity's own rows add up,
    since a grade that was given once grows stale.
    """
    if "outside" not in model.panel.rows:
        return centre, {}
    periods = past(PLAYED, "entity") / (4 * parameter("few"))
    heading = "The outside prior's weight, for a newcomer and as its own rows add up."
    staleness = model.define("staleness", periods / (periods + _STALE_PERIODS), heading)
    weight = parameter("prior_weight") - parameter("prior_stale") * staleness
    gap = model.link(column("outside")) - model.link(LEAGUE) - centre
    sd = round(0.5 * model.narrowing, 3) or 0.001
    parameters = {
        "prior_weight": Parameter(Normal(ONE, constant(sd)), 1.0, Domain.REAL, sd=sd),
        "prior_stale": coefficient(sd),
        "prior_bias": coefficient(model.talent_sd),
    }
    return centre + HAS_OUTSIDE * weight * (gap - parameter("prior_bias")), parameters
