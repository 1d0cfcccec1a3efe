"""The decay method: conjugate shrinkage of an exponentially weighted record. Its formulas give the whole estimate."""

from truetalent.language import functions as f
from truetalent.language.distributions.rates import Beta
from truetalent.language.graph import ONE, Node, constant
from truetalent.projection.formulas import N, Y, column, parameter, past
from truetalent.projection.league import net_mix
from truetalent.projection.outside import HAS_OUTSIDE
from truetalent.projection.parameters import Domain, Parameter, half_life, positive
from truetalent.projection.specification import ProjectionSpec, age_curve
from truetalent.projection.writer import LEAGUE, YEARS, FitStage

_TRACE = 0.02  # of the ballast: a record that has faded to this hardly says when its entity played
_MOST_CAUTION = 4.0  # for the half-life: any more comes of the misses of first rows, which have no record to fade


class DecaySpec(ProjectionSpec):
    latent = False
    debut = "score"
    in_hindsight = {"league": "warm_level", "mix": "mix_level", "clock": "clock_level", "context": "context_level"}

    def _talent(self, shared: dict[str, Parameter]) -> FitStage:
        steadiness = self.scales["steadiness"]
        usual = 2 * self.scales["period"] * steadiness
        least = (_MOST_CAUTION * (self.scales["noise"] if self.family.counts else 1)) ** -0.5
        parameters = {
            "ballast": positive(self.scales["rough_ballast"], self.narrowing),
            "half_life": half_life(usual, 1.2 * max(self.narrowing, least) * self.scales["vagueness"]),
        }
        if self.scales["seasonal"]:
            usually_kept = Beta(constant(round(5 * steadiness, 1)), constant(1.5))
            parameters["carry"] = Parameter(usually_kept, 1 - 0.15 / steadiness, Domain.SHARE)
        ballast = parameter("ballast")
        if "outside" in self.panel.rows:  # one who has no outside prior is less well known beforehand
            parameters["prior_lack"] = positive(self.scales["prior_spread"], self.narrowing)
            ballast = self.define("own_ballast", 1 / (1 / ballast + (1 - HAS_OUTSIDE) * parameter("prior_lack")))
        heading = "The fading record, and the rate that an average entity would have had in its place."
        made, tried = self.define("made", self._faded(Y), heading), self.define("tried", self._faded(N))
        size = tried + ballast
        due = self.define("due", self._faded(N * column("par")))
        faced = self.define("faced", (due + ballast * LEAGUE) / size)
        prior = self.inverse_link(self.link(LEAGUE) + column("centre"))
        regressed = self.define("regressed", (made + ballast * prior) / size)
        score = self.link(LEAGUE) + self.link(regressed) - self.link(faced)
        score -= self._mixed(due, tried)
        if "age" in self.panel.rows:
            parameters |= self._ageing()
            heading = (
                "Ageing, from the record's mean age to now. Each is compared with itself, not with other survivors."
            )
            then = self.define("then", (self._faded(N * YEARS) + ballast * column("known_years")) / size, heading)
            score += self.define("ageing", age_curve(YEARS) - age_curve(then))
        score = self.define("score", score)
        talent = self.define("talent", self.inverse_link(score))
        expected = self.define("expected", self.inverse_link(score + column("context") + column("cold")))
        # Where the prior makes up most of a small amount, its error is of its own size, and not of that amount's.
        unit = f.power(f.maximum(prior / regressed, 1), 2 * parameter("amount_power")) if self.family.amounts else ONE
        self._conclude(talent, size + self.family.size_offset, tried / size, unit)
        return self.stage(expected, parameters | shared)

    def _mixed(self, due: Node, tried: Node) -> Node:
        """Define the change in the league's `mix` since the record was made. As in `faced`, it is rates that add up."""
        mix_now, mix_then = (net_mix(self, "", when) for when in ("", "_level"))
        trace = _TRACE * parameter("ballast")
        unmixed = self._faded(N * self.inverse_link(self.link(column("par")) - mix_then))
        unmixed += trace * self.inverse_link(self.link(LEAGUE) - mix_now)
        with_mix, without = (self.link(total / (tried + trace)) for total in (due + trace * LEAGUE, unmixed))
        heading = "An entity is one of those who played when it did. A change in who plays since then is not its own."
        return self.define("mixed", mix_now - (with_mix - without), heading)

    def _faded(self, x: Node) -> Node:
        """The entity's fading sum, each row by its worth. Earlier seasons keep only the share `carry`."""
        x = x * column("worth")
        memory, carry = parameter("half_life"), parameter("carry")
        whole = past(x, "entity", half_life=memory)
        if not self.scales["seasonal"]:
            return whole
        return carry * whole + (1 - carry) * past(x, "entity", "season", half_life=memory)
