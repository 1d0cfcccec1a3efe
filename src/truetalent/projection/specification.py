"""What the methods' models share: the league, the conditions and the prior's centre, ageing, and time away."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.graph import ONE, ZERO, Node, derivative
from truetalent.language.program import Program
from truetalent.projection.amounts import amount_factor
from truetalent.projection.centre import write_centre
from truetalent.projection.conditions import write_conditions
from truetalent.projection.formulas import PLAYED, TIME, N, Y, column, parameter, past
from truetalent.projection.league import write_league, write_mix
from truetalent.projection.panel import Panel
from truetalent.projection.parameters import Parameter, coefficient
from truetalent.projection.writer import LEAGUE, TINY, YEARS, FitStage, ModelWriter, centred

AGE_SHAPE = ("age_slope", "age_bend", "youth_bend")
CAREER_SHAPE = tuple(f"career_{name}" for name in AGE_SHAPE)  # what the prior's terms add to that, in a usual career
MAX_VARIANCE_SHARE = 0.9  # of p(1 - p), at which a beta distribution would have no size left


def estimate_formulas(
    family: ConjugateFamily, rate: Node, size: Node, reliability: Node, prior_unit: Node = ONE
) -> dict[str, Node]:
    """The formulas that end every method: talent, its variance before and after calibration, and its reliability.

    `size` is the trials that would measure talent as well. `modelled` is per unit of `noise`, which is fitted last.
    `prior_unit` multiplies the prior's share of that variance.
    """
    unit = family.variance(column("estimate")) * amount_factor(family, parameter, column("estimate"))
    doubt = parameter("doubt") * (column("reliability") + parameter("prior_doubt") * column("prior_share"))
    least = parameter("least_doubt") + parameter("season_doubt") * column("untried")
    variance = doubt * parameter("noise") * column("modelled") + least * unit
    if not family.additive:
        low, high = family.clip(np.array([family.low, family.high]))
        rate = f.minimum(f.maximum(rate, low), high)
    if family.bounded:
        variance = f.minimum(variance, MAX_VARIANCE_SHARE * unit)
    shares = {"reliability": reliability, "prior_share": prior_unit * (1 - column("reliability"))}
    return {"estimate": rate, "modelled": unit / size, "variance": variance} | shares


def row_dispersion(family: ConjugateFamily, value_of: Callable[[str], Any], n: Any, rate: Any) -> Any:
    """The luck of a trial in a row of n at this rate, over that in a usual row at the league's. Of nodes or arrays."""
    swung = n - family.size_offset
    if family.counts:
        power = f.power if isinstance(rate, Node) else np.power
        swung *= power(family.variance(rate) / family.variance(value_of("league_mean")), value_of("swing_power") - 1)
    return 1 + value_of("swing") * (swung - (value_of("usual_row") - family.size_offset))


def age_curve(x: Node, intercept: Node = ZERO) -> Node:
    """A parabola with its own curvature on the young side."""
    slope, bend, youth_bend = map(parameter, AGE_SHAPE)
    return intercept + slope * x + bend * f.power(x, 2) + youth_bend * f.power(f.minimum(x, 0), 2)


def age_basis(years: Floats) -> Floats:
    """(ages, 3): what each of the curve's parameters multiplies."""
    slopes = Program(derivative(age_curve(YEARS), parameter(name)) for name in AGE_SHAPE)
    return np.array(slopes({YEARS: years})).T


def _latest_time(*by: str) -> Node:
    """About when a group last played, counted from the opening: the mean time of its rows, which fade quickly."""
    memory = parameter("period") / 4
    times = past(PLAYED * (TIME - parameter("opening")), *by, half_life=memory)
    return times / (past(PLAYED, *by, half_life=memory) + TINY)


class ProjectionSpec(ModelWriter):
    """A model's formulas, and the stages in which their parameters are fitted. A method adds its model of talent.

    `toward` is "mean" or a number, where it is not terms.
    """

    debut: str  # the formula that, on an entity's first row, is the link of its prior's mean
    # Talent is fitted against each time's own league, or the league's moves would pass for ageing or form.
    in_hindsight: ClassVar[Mapping[str, str]]  # by formula, the one that then stands in its place

    def __init__(self, panel: Panel, scales: Mapping[str, float], toward: str | float | None) -> None:
        super().__init__(panel, scales)
        self.fits_centre = toward is None
        self.league = write_league(self)
        self.conditions = write_conditions(self)
        write_mix(self)
        self.talent_sd *= self.narrowing
        self._time_away()
        self._worth()
        pace = {} if "age" in panel.rows else {"steady_mix": coefficient(self.narrowing)}
        self.talent = self._talent(write_centre(self, toward) | pace)

    def _talent(self, shared: dict[str, Parameter]) -> FitStage:
        """Write the formulas for talent, up to `_conclude`. Their stage fits the `shared` parameters too."""
        raise NotImplementedError

    def _worth(self) -> None:
        """Define `worth`. A swing is in proportion to the rate, so it takes a rough one, which a first row has too."""
        heading = "Where whole rows swing about talent, each trial of a long row, or at a high rate, is worth less."
        made, tried = (x + past(x, "entity", half_life=parameter("period")) for x in (Y, N))
        ballast = parameter("rough_ballast")
        rate = (made + ballast * parameter("league_mean")) / (tried + ballast)
        luck = row_dispersion(self.family, parameter, f.maximum(N, self.family.size_offset), rate)
        self.define("worth", 1 / luck, heading)

    def _time_away(self) -> None:
        """Define `seen`, `last_played` and, with an age, `years` and `known_years`.

        `untried` is 1 at the start of a season, and falls as the entity's games add up.
        """
        heading = "When the entity last played."
        seen = self.define("seen", f.less(0, past(PLAYED, "entity")), heading)
        last = self.define("last_played", _latest_time("entity"))
        games = past(PLAYED, "entity", "season")
        self.define("untried", 1 / (1 + games / parameter("few")) if self.scales["seasonal"] else ZERO)
        if "age" in self.panel.rows:
            self.define("years", centred(column("age"), "age"))
            # Those who still play when old are the best. Growing old while away is no such evidence.
            idle = seen * f.maximum(TIME - parameter("opening") - last - 1.5 * parameter("period"), 0)
            self.define("known_years", centred(column("age") - parameter("age_pace") * idle, "age"))

    def _ageing(self) -> dict[str, Parameter]:
        """The parameters of `age_curve`."""
        sd = self.scales["age_sd"]
        bend = coefficient(0.3 * self.talent_sd / sd**2)
        return dict(zip(AGE_SHAPE, (coefficient(self.talent_sd / sd), bend, bend), strict=True))

    def _conclude(self, rate: Node, size: Node, reliability: Node, prior_unit: Node = ONE) -> None:
        """Write the `estimate_formulas`, in which a record lapses once its entity has been away for too long.

        The rows say nothing of an absence longer than any that they show entities returning from. Beyond that,
        talent is a mixture of the record's estimate, whose weight halves each period, and an average newcomer's.
        """
        away = column("seen") * (_latest_time() - column("last_played"))
        overdue = f.maximum(away - f.maximum(parameter("longest_away"), parameter("half_life")), 0)
        kept = self.define("kept", f.power(0.5, overdue / parameter("period")))
        newcomer = parameter("newcomer_mean") if self.fits_centre else column("centre")
        stranger = self.define("stranger", self.inverse_link(self.link(LEAGUE) + newcomer))
        own, unit = self.define("own", rate), self.family.variance(column("estimate"))
        rate = kept * own + (1 - kept) * stranger
        formulas = estimate_formulas(self.family, rate, size, kept * reliability, prior_unit)
        lapsed = f.power(parameter("spread") * unit, 2) + kept * f.power(own - stranger, 2)
        lapsed = f.minimum(lapsed, MAX_VARIANCE_SHARE * unit) if self.family.bounded else lapsed
        self.formulas |= formulas | {"variance": kept * formulas["variance"] + (1 - kept) * lapsed}
