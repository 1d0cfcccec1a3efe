"""What the methods' models share, as named formulas: the league, the conditions, the prior's centre and ageing.

The widths of the weak priors stand beside their parameters, in units of talent's rough sd or of the period.
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from truetalent.language import functions as f
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.graph import ONE, TEXT, ZERO, Node, leaf, total
from truetalent.language.model import Effect, Likelihood
from truetalent.projection.formulas import PLAYED, TIME, N, Y, column, parameter, past, present
from truetalent.projection.panel import Covariate, Panel
from truetalent.projection.parameters import Parameter, coefficient, half_life, positive

LEAGUE, LEVEL, YEARS = map(column, ("league", "level", "years"))
AGE_SHAPE = ("age_slope", "age_bend", "youth_bend")
_MAX_VARIANCE_SHARE = 0.9  # of p(1 - p), at which a beta distribution would have no size left
_TINY = 1e-200  # makes 0/0 into 0

Terms = dict[str, tuple[Node, float]]  # by coefficient: what it multiplies, and its prior's sd in talent sds


class FitStage(NamedTuple):
    """Parameters that are fitted together, with all earlier ones held."""

    likelihood: Likelihood
    parameters: dict[str, Parameter]
    effects: tuple[Effect, ...] = ()
    weight: float = 1.0  # of each row

    @property
    def roots(self) -> list[Node]:
        lines: list[Likelihood | Effect] = [self.likelihood, *self.effects]
        return [*self.likelihood.outcomes, *(node for line in lines for node in line.distribution.args)]


def estimate_formulas(family: ConjugateFamily, rate: Node, size: Node, reliability: Node) -> dict[str, Node]:
    """The formulas that end every method: talent, its variance before and after calibration, and its reliability.

    `size` is the trials that would measure talent as well. `modelled` is per unit of `noise`, which is fitted last.
    """
    unit = family.variance(column("estimate"))
    variance = parameter("doubt") * parameter("noise") * column("modelled") + parameter("least_doubt") * unit
    if family.counts:
        low, high = family.clip(np.array([family.low, family.high]))
        rate = f.minimum(f.maximum(rate, low), high)
    if family.bounded:
        variance = f.minimum(variance, _MAX_VARIANCE_SHARE * unit)
    return {"estimate": rate, "modelled": unit / size, "variance": variance, "reliability": reliability}


def age_curve(x: Node, intercept: Node = ZERO) -> Node:
    """A parabola with its own curvature on the young side."""
    slope, bend, youth_bend = map(parameter, AGE_SHAPE)
    return intercept + slope * x + bend * f.power(x, 2) + youth_bend * f.power(f.minimum(x, 0), 2)


def _centred(x: str, name: str) -> Node:
    """A column less its mean, and never carried beyond the range that was fitted."""
    low, high, mean = (parameter(f"{name}_{part}") for part in ("low", "high", "mean"))
    return f.minimum(f.maximum(column(x), low), high) - mean


class ProjectionSpec:
    """A model's formulas, and the stages in which their parameters are fitted. A method adds its model of talent.

    `panel` holds the rows to fit on. `toward` is "mean" or a number, where it is not terms.
    """

    latent: bool  # whether the likelihood allows for talent's uncertainty

    def __init__(self, panel: Panel, scales: Mapping[str, float], toward: str | float | None) -> None:
        self.panel, self.scales, self.family = panel, scales, panel.family
        self.link, self.inverse_link = self.family.link_node, self.family.inverse_link_node
        self.formulas: dict[str, Node] = {}
        self.headings: dict[str, str] = {}  # in model text, the comment above a formula
        self.on_labels: dict[str, Node] = {}  # there, the formulas that compare a label in place of its code
        self._has_ties = self.family.bounded and bool((panel.rows["y"] % 1).any())
        self.talent_sd = scales["spread"]  # on the link scale
        self.league = self._league()
        self.conditions = self._conditions()
        # A likelihood that is too sure of each row has its priors narrowed to match.
        self.narrowing = 1.0 if self.latent else scales["caution"] ** -0.5
        self.talent_sd *= self.narrowing
        self.talent = self._talent(self._centre(toward))

    def _talent(self, centre: dict[str, Parameter]) -> FitStage:
        """Write the formulas for talent, up to `estimate_formulas`. Their stage fits the centre's parameters too."""
        raise NotImplementedError

    def _define(self, name: str, formula: Node, heading: str = "") -> Node:
        self.formulas[name] = formula
        if heading:
            self.headings[name] = heading
        return column(name)

    def _stage(self, rate: Node, parameters: dict[str, Parameter], *effects: Effect) -> FitStage:
        """A tie is half a success, so with ties each row is doubled and given half the weight."""
        times = 2 if self._has_ties else 1
        outcome = times * Y if self.family.counts else column("observed")
        distribution = self.family.likelihood(times * N, rate, parameter("noise"))
        return FitStage(Likelihood(("y",), (outcome,), distribution), parameters, effects, 1 / times)

    def _league(self) -> FitStage:
        """The ballasted, fading rate of everyone's rows."""
        period, memory, ballast = self.scales["period"], parameter("league_half_life"), parameter("league_ballast")
        heading = (
            "The league's rate, as known before each time; `level` adds that time's own rows, for looking back on it."
        )
        made = self._define("league_total", past(Y, half_life=memory) + ballast * parameter("league_mean"), heading)
        tried = self._define("league_trials", past(N, half_life=memory) + ballast)
        league, level = made / tried, (made + present(Y)) / (tried + present(N))
        # It is fitted on twelfths of a period, which cannot tell a very short memory from none.
        parameters = {"league_half_life": half_life(0.8 * period, 0.6, least=period / 4)}
        if not self.scales["seasonal"]:
            self.formulas |= {"league": league, "level": level, "cold": ZERO}
            return self._stage(LEAGUE, parameters)
        heading = (
            "A season's first weeks may run cold. That is no loss of talent, so `league` is the rate in mid-season."
        )
        early = self._define("early", 1 / (1 + 10 * past(PLAYED, "season") / parameter("season_rows")) - 1 / 6, heading)
        cold = self._define("cold", parameter("cold_start") * early)
        chill = self._define("chill", parameter("cold_start") * past(N * early, half_life=memory) / tried)
        self._define("league", self.inverse_link(self.link(league) - chill))
        self._define("level", self.inverse_link(self.link(level) - chill + cold))
        parameters["cold_start"] = coefficient(0.3 * self.talent_sd)
        return self._stage(self.inverse_link(self.link(LEAGUE) + cold), parameters)

    def _excess(self, expected: Node, by: str, prefix: str) -> Node:
        """How far a group's fading record lies above what was expected of it, after ballast, on the link scale."""
        memory, ballast = parameter(f"{prefix}_half_life"), parameter(f"{prefix}_ballast")
        tried = past(N, by, half_life=memory) + ballast
        made, due = (past(x, by, half_life=memory) + ballast * LEAGUE for x in (Y, N * expected))
        return self.link(made / tried) - self.link(due / tried)

    def _conditions(self) -> list[FitStage]:
        """The `adjust` terms: slopes for the numbers together, and then an effect for each level of each label."""
        terms = self.panel.terms("adjust")
        if not terms:
            self.formulas |= {"context": ZERO, "par": LEVEL}
            return []
        numeric = [term for term in terms if term.column not in self.panel.levels]
        wide = 2 if self.family.counts else 3 * math.sqrt(self.scales["noise"] + self.talent_sd**2)
        parameters, slopes = {"lift": coefficient(self.talent_sd)}, ZERO
        for term in numeric:
            # From the conditions in which the league's rate was made, or a drift in them would count twice.
            x = _centred(term.column, term.name)
            usual = past(N * x, half_life=parameter("league_half_life")) / column("league_trials")
            slopes += parameter(term.name) * self._define(term.regressor, x - usual)
            parameters[term.name] = coefficient(wide / self.scales[f"{term.name}_sd"])
        heading = (
            "Conditions. Each level, such as an opponent, is judged against a rough estimate of those whom it met."
        )
        context = [self._define("setting", slopes, heading)]
        plain = self._define("plain", self.inverse_link(self.link(LEVEL) + context[0]))
        lean = self._define("lean", self._excess(plain, "entity", "rough"))

        def expected(league: Node) -> Node:
            return self.inverse_link(total([self.link(league), lean, parameter("lift"), *context]))

        stages = [self._stage(expected(LEAGUE), parameters)]
        # Each term is judged after those before it, so that two which overlap are not both credited.
        for term in terms:
            if term not in numeric or self.scales[f"{term.name}_levels"]:
                due = self._define(f"{term.name}_due", expected(LEVEL))
                context.append(self._define(term.effect, self._excess(due, term.column, term.name)))
                parameters = {
                    f"{term.name}_half_life": half_life(self.scales["period"], 1.0),
                    f"{term.name}_ballast": positive(5 * self.scales["rough_ballast"], 2.0),
                }
                stages.append(self._stage(expected(LEAGUE), parameters))
        if numeric and self.family.counts:
            # The rate at the mean distance is not the mean rate. Neutral is where an average entity has the league's.
            context.append(parameter("neutral"))
            rate = self.inverse_link(total([self.link(LEVEL), *context]))
            stages.append(self._stage(rate, {"neutral": coefficient(wide)}))
        self._define("par", self.inverse_link(self.link(LEVEL) + self._define("context", total(context))))
        return stages

    def _centre(self, toward: str | float | None) -> dict[str, Parameter]:
        """The prior's distance from the league, on the link scale: a regression on what was known beforehand."""
        if toward is not None:
            self._define("centre", ZERO if isinstance(toward, str) else self.link(toward * ONE) - self.link(LEAGUE))
            return {}
        terms = self._playing_time()
        if not self.latent and "age" in self.panel.rows:
            sd = self.scales["age_sd"]
            terms |= {"centre_age": (YEARS, 0.3 / sd), "centre_age_bend": (YEARS * YEARS, 0.1 / sd**2)}
        elif not self.latent:  # beside age, experience would bend the age curve
            periods = past(N, "entity") / (4 * parameter("few") * column("typical"))
            terms["centre_experience"] = (self._define("experience", column("settled") * f.log1p(periods)), 0.3)
        for term in self.panel.terms("toward"):
            terms |= self._toward_levels(term) if term.column in self.panel.levels else self._toward_number(term)
        self._define("centre", total(parameter(name) * x for name, (x, _) in terms.items()))
        return {name: coefficient(self.talent_sd * sd) for name, (_, sd) in terms.items()}

    def _playing_time(self) -> Terms:
        period, few = parameter("period"), parameter("few")
        games, trials = past(PLAYED, "entity", half_life=period), past(N, "entity", half_life=period)
        heading = "What earlier playing time says. Those who were there at the opening are not newcomers."
        per_row = (past(N, half_life=period) + parameter("row_trials")) / (past(PLAYED, half_life=period) + 1)
        typical = self._define("typical", per_row, heading)
        usage = self._define("usage", f.log((trials / typical + few / 5) / (games + few / 5)))
        settled = self._define("settled", f.at_most(0, TIME - parameter("opening")))
        return {
            "centre_settled": (settled, 1.0),
            "centre_founding": (self._define("founding", 1 - settled), 2.0),
            "newcomer": (self._define("newness", settled / (1 + past(PLAYED, "entity") / few)), 1.0),
            "centre_usage": (usage, 0.5),
            "centre_usage_bend": (usage * usage, 0.2),
            "centre_rust": (self._define("rust", settled / (1 + games / few)), 0.3),
        }

    def _toward_number(self, term: Covariate) -> Terms:
        x = _centred(term.column, term.name)
        if self.scales[f"{term.name}_varies"]:  # a row's own value, such as its minutes, is not known beforehand
            month = parameter("period") / 12
            x = past(PLAYED * x, "entity", half_life=month) / (past(PLAYED, "entity", half_life=month) + _TINY)
        return {term.name: (self._define(term.regressor, x), 3 / self.scales[f"{term.name}_sd"])}

    def _toward_levels(self, term: Covariate) -> Terms:
        terms: Terms = {}
        for code in np.unique(self.panel.rows[term.column]):
            level = self.panel.levels[term.column][code]
            name = f"{term.name}_{re.sub(r'[^A-Za-z0-9]+', '_', level)}"  # as model text can spell it
            while name in terms:
                name += "_"
            terms[name] = (self._define(f"is_{name}", f.equal(column(term.column), code)), 2.0)
            self.on_labels[f"is_{name}"] = f.equal(column(term.column), leaf(TEXT, level))
        return terms

    def _ageing(self) -> dict[str, Parameter]:
        """Define `years`, and give the parameters of `age_curve`."""
        self._define("years", _centred("age", "age"))
        sd = self.scales["age_sd"]
        bend = coefficient(0.3 * self.talent_sd / sd**2)
        return dict(zip(AGE_SHAPE, (coefficient(self.talent_sd / sd), bend, bend), strict=True))
