"""The drift method: a latent talent, which is a lasting skill plus an Ornstein-Uhlenbeck form, in a Kalman filter."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import LEVEL as EFFECT
from truetalent.language.graph import ONE, ZERO, Node, constant, leaf
from truetalent.language.model import Effect
from truetalent.language.processes import Drift, Process
from truetalent.numerics.codes import run_starts
from truetalent.projection.amounts import amount_factor, tweedie_power
from truetalent.projection.filtering import FormulaEvaluator
from truetalent.projection.formulas import PLAYED, column, parameter, past
from truetalent.projection.league import net_mix
from truetalent.projection.outside import HAS_OUTSIDE
from truetalent.projection.parameters import Parameter, coefficient, half_life, positive
from truetalent.projection.specification import ProjectionSpec, age_curve
from truetalent.projection.state_space import Measurements, Observations, State, filter_forward
from truetalent.projection.writer import LEAGUE, TINY, YEARS, FitStage


class DriftSpec(ProjectionSpec):
    latent = True
    debut = "offset"
    in_hindsight = {"league": "level"} | {name: f"{name}_level" for name in ("own_mix", "own_clock", "context")}

    def _talent(self, shared: dict[str, Parameter]) -> FitStage:
        sd = positive(0.7 * self.talent_sd, 0.8)
        form_sd = positive(sd.start / self.scales["steadiness"] ** 0.5, 0.8)
        parameters = {"skill_sd": sd, "form_sd": form_sd, "half_life": half_life(2 * self.scales["period"], 1.2)}
        seen = column("seen")
        for name in ("mix", "clock"):
            then = self.define(f"debut_{name}", _at_debut(column(f"{name}_level")))
            self.formulas |= {f"own_{name}{when}": seen * column(name + when) - then for when in ("", "_level")}
        mixed, mixed_level = (net_mix(self, "own_", when) for when in ("", "_level"))
        offset = self.link(LEAGUE) - mixed + column("centre")
        if "age" in self.panel.rows:
            parameters |= self._ageing()
            parameters["centre_debut"] = coefficient(0.5 * self.talent_sd / self.scales["age_sd"])
            heading = "The age at debut has its own slope, so that ageing is measured within careers."
            debut = self.define("debut", _at_debut(YEARS) + (1 - seen) * YEARS, heading)
            offset = age_curve(YEARS, offset + parameter("centre_debut") * debut)
        in_context = self.define("offset", offset) + column("context")
        move = self.link(column("par")) - self.link(LEAGUE) - (mixed_level - mixed)
        self.define("row_offset", column("offset") + move)  # the league's moves are nobody's form
        self._estimates()
        skill = Effect(("skill",), ("entity",), Normal(ZERO, parameter("skill_sd")))
        form = Effect(("form",), ("entity", "time"), Drift(parameter("form_sd"), parameter("half_life")))
        score = in_context + leaf(EFFECT, ("skill", skill.index)) + leaf(EFFECT, ("form", form.index))
        return self.stage(self.inverse_link(score), parameters | shared, skill, form)

    def _estimates(self) -> None:
        """The rate's mean by three-point Gauss-Hermite quadrature, and its variance by the delta method."""
        mean, variance = map(column, LatentTalent.columns)
        score, reach = column("offset") + mean, f.sqrt(3 * variance)
        rate = (self.inverse_link(score - reach) + 4 * self.inverse_link(score) + self.inverse_link(score + reach)) / 6
        luck = parameter("noise") * amount_factor(self.family, parameter, column("estimate"))
        size = luck / (variance * self.family.variance(column("estimate")))
        at_debut = f.power(parameter("skill_sd"), 2) + f.power(parameter("form_sd"), 2)
        if "outside" in self.panel.rows:  # one who has no outside prior is less well known, until its record says
            lack = (1 - HAS_OUTSIDE) * parameter("prior_spread") * f.power(variance / at_debut, 2)
            size = 1 / (1 / size + lack)
        self._conclude(rate, size, f.maximum(1 - variance / at_debut, 0))


def _at_debut(x: Node) -> Node:
    """Its value at the entity's first time, and 0 until after that."""
    first = PLAYED * (1 - column("seen"))
    return past(first * x, "entity") / (past(first, "entity") + TINY)


class _Lasting(Process):
    """A level that never moves."""

    def transition(self, gap: Node) -> tuple[Node, Node]:
        return ONE, ZERO


@dataclass(frozen=True, eq=False)
class LatentTalent:
    """The recursion for skill + form. Each entity is a block, and its rows at one time are one observation."""

    columns: ClassVar[tuple[str, ...]] = ("latent_mean", "latent_variance")
    state: State | None = None

    def advance(self, evaluator: FormulaEvaluator) -> tuple[tuple[Floats, ...], "LatentTalent"]:
        skill_sd, form_sd, memory = (constant(evaluator.params[name]) for name in ("skill_sd", "form_sd", "half_life"))
        entity, time = evaluator.rows["entity"], evaluator["time"]
        worth = evaluator["worth"] / evaluator.params["noise"]
        growth = 0.0
        if evaluator.family.amounts:
            growth = tweedie_power(evaluator.params) - 1
            worth *= evaluator.params["amount_scale"] ** growth
        firsts = run_starts(entity, time)
        moment = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(time)))
        mean, variance, state = filter_forward(
            self.state,
            [_Lasting(skill_sd), Drift(form_sd, memory)],
            Observations(entity[firsts], time[firsts], np.broadcast_to(1.0, (2, len(firsts)))),
            Measurements(moment, evaluator["row_offset"], evaluator["y"] * worth, evaluator["n"] * worth),
            evaluator.family,
            growth,
        )
        return (mean[moment], variance[moment]), LatentTalent(state)
