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
from truetalent.projection.filtering import FormulaEvaluator
from truetalent.projection.formulas import PLAYED, column, parameter, past
from truetalent.projection.parameters import Parameter, coefficient, half_life, positive
from truetalent.projection.specification import (
    LEAGUE,
    LEVEL,
    YEARS,
    FitStage,
    ProjectionSpec,
    age_curve,
    estimate_formulas,
)
from truetalent.projection.state_space import Measurements, Observations, State, filter_forward


class DriftSpec(ProjectionSpec):
    latent = True

    def _talent(self, centre: dict[str, Parameter]) -> FitStage:
        sd = positive(0.7 * self.talent_sd, 0.8)
        parameters = {"skill_sd": sd, "form_sd": sd, "half_life": half_life(2 * self.scales["period"], 1.2)}
        offset = self.link(LEAGUE) + column("centre")
        if "age" in self.panel.rows:
            parameters |= self._ageing()
            parameters["centre_debut"] = coefficient(0.5 * self.talent_sd / self.scales["age_sd"])
            heading = "The age at debut has its own slope, so that ageing is measured within careers."
            first = self._define("first", f.equal(past(PLAYED, "entity"), 0), heading)
            debut = (past(PLAYED * first * YEARS, "entity") + first * YEARS) / (past(PLAYED * first, "entity") + first)
            offset = age_curve(YEARS, offset + parameter("centre_debut") * self._define("debut", debut))
        in_context = self._define("offset", offset) + column("context")
        self._define("row_offset", in_context + (self.link(LEVEL) - self.link(LEAGUE)))  # its moves are nobody's form
        self._estimates()
        skill = Effect(("skill",), ("entity",), Normal(ZERO, parameter("skill_sd")))
        form = Effect(("form",), ("entity", "time"), Drift(parameter("form_sd"), parameter("half_life")))
        score = in_context + leaf(EFFECT, ("skill", skill.index)) + leaf(EFFECT, ("form", form.index))
        return self._stage(self.inverse_link(score), parameters | centre, skill, form)

    def _estimates(self) -> None:
        """The rate's mean by three-point Gauss-Hermite quadrature, and its variance by the delta method."""
        mean, variance = map(column, LatentTalent.columns)
        score, reach = column("offset") + mean, f.sqrt(3 * variance)
        rate = (self.inverse_link(score - reach) + 4 * self.inverse_link(score) + self.inverse_link(score + reach)) / 6
        size = parameter("noise") / (variance * self.family.variance(column("estimate")))
        at_debut = f.power(parameter("skill_sd"), 2) + f.power(parameter("form_sd"), 2)
        self.formulas |= estimate_formulas(self.family, rate, size, f.maximum(1 - variance / at_debut, 0))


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
        entity, time, noise = evaluator.rows["entity"], evaluator["time"], evaluator.params["noise"]
        firsts = run_starts(entity, time)
        moment = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(time)))
        mean, variance, state = filter_forward(
            self.state,
            [_Lasting(skill_sd), Drift(form_sd, memory)],
            Observations(entity[firsts], time[firsts], np.broadcast_to(1.0, (2, len(firsts)))),
            Measurements(moment, evaluator["row_offset"], evaluator["y"] / noise, evaluator["n"] / noise),
            evaluator.family,
        )
        return (mean[moment], variance[moment]), LatentTalent(state)
