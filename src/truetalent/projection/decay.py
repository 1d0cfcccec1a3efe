"""The decay method: conjugate shrinkage of an exponentially weighted record. Its formulas give the whole estimate."""

from truetalent.language.distributions.rates import Beta
from truetalent.language.graph import Node, constant
from truetalent.projection.formulas import N, Y, column, parameter, past
from truetalent.projection.parameters import Domain, Parameter, half_life, positive
from truetalent.projection.specification import LEAGUE, YEARS, FitStage, ProjectionSpec, age_curve, estimate_formulas


class DecaySpec(ProjectionSpec):
    latent = False

    def _talent(self, centre: dict[str, Parameter]) -> FitStage:
        parameters = {
            "ballast": positive(self.scales["rough_ballast"], self.narrowing),
            "half_life": half_life(2 * self.scales["period"], 1.2 * self.narrowing),
        }
        if self.scales["seasonal"]:
            parameters["carry"] = Parameter(Beta(constant(5), constant(1.5)), 0.85, Domain.SHARE)
        ballast = parameter("ballast")
        heading = "The fading record, and the rate that an average entity would have had in its place."
        made, tried = self._define("made", self._faded(Y), heading), self._define("tried", self._faded(N))
        size = tried + ballast
        faced = self._define("faced", (self._faded(N * column("par")) + ballast * LEAGUE) / size)
        prior = self.inverse_link(self.link(faced) + column("centre"))
        regressed = self._define("regressed", (made + ballast * prior) / size)
        score = self.link(LEAGUE) + self.link(regressed) - self.link(faced)
        if "age" in self.panel.rows:
            parameters |= self._ageing()
            heading = (
                "Ageing, from the record's mean age to now. Each is compared with itself, not with other survivors."
            )
            then = self._define("then", (self._faded(N * YEARS) + ballast * YEARS) / size, heading)
            score += self._define("ageing", age_curve(YEARS) - age_curve(then))
        score = self._define("score", score)
        talent = self._define("talent", self.inverse_link(score))
        expected = self._define("expected", self.inverse_link(score + column("context") + column("cold")))
        self.formulas |= estimate_formulas(self.family, talent, size + self.family.size_offset, tried / size)
        return self._stage(expected, parameters | centre)

    def _faded(self, x: Node) -> Node:
        """The entity's fading sum, in which earlier seasons keep only the share `carry`."""
        memory, carry = parameter("half_life"), parameter("carry")
        whole = past(x, "entity", half_life=memory)
        if not self.scales["seasonal"]:
            return whole
        return carry * whole + (1 - carry) * past(x, "entity", "season", half_life=memory)
