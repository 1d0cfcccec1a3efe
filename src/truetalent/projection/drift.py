"""The drift filter: a Kalman filter on lasting skill plus Ornstein-Uhlenbeck form, with Laplace updates for counts."""

from dataclasses import dataclass, field, replace

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.codes import run_starts
from truetalent.projection.decay import DecayFilter
from truetalent.projection.evaluator import FormulaEvaluator
from truetalent.projection.filtering import TalentEstimates

_MAX_STEPS = 40
_NODES, _WEIGHTS = np.array([-np.sqrt(3), 0, np.sqrt(3)]), np.array([1, 4, 1]) / 6  # Gauss-Hermite


@dataclass(frozen=True, eq=False)
class DriftFilter(DecayFilter):
    # By entity: the means of skill and form, the variance of skill, their covariance, the variance of form, the time.
    states: Floats = field(default_factory=lambda: np.zeros((6, 0)))

    def filter_rows(self, evaluator: FormulaEvaluator) -> tuple[TalentEstimates, "DriftFilter"]:
        family, entity, time = self.family, evaluator.rows["entity"], evaluator.rows["time"]
        skill, form = self.params["skill_sd"] ** 2, self.params["form_sd"] ** 2
        unseen = np.repeat([[0], [0], [skill], [0], [form], [-np.inf]], max(entity.max() + 1, 0), axis=1)
        states = np.hstack([self.states, unseen[:, self.states.shape[1] :]])

        # Entities move together: step j takes the j-th time of each.
        firsts = run_starts(entity, time)
        moment = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(time)))
        debuts = run_starts(entity[firsts])
        steps = np.arange(len(firsts)) - np.repeat(debuts, np.diff(debuts, append=len(firsts)))
        order, row_order = np.argsort(steps, kind="stable"), np.argsort(steps[moment], kind="stable")
        ends, row_ends = np.cumsum(np.bincount(steps)), np.cumsum(np.bincount(steps[moment]))
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        who, when, owner = entity[firsts][order], time[firsts][order], place[moment][row_order]
        shock = family.link(evaluator["level"]) - family.link(
            evaluator["league"]
        )  # the league's own move is nobody's form
        offset = (evaluator["offset"] + evaluator["context"] + shock)[row_order]
        y, n = (evaluator[name][row_order] / self.params["noise"] for name in ("y", "n"))

        mean, variance = np.empty((2, len(order)))
        for start, end, first, last in zip([0, *ends], ends, [0, *row_ends], row_ends, strict=False):
            now, rows = slice(start, end), slice(first, last)
            a, b, aa, ab, bb, then = states[:, who[now]]
            kept = np.exp2((then - when[now]) / self.params["half_life"])
            b, ab, bb = b * kept, ab * kept, form + (bb - form) * kept * kept
            with_a, with_b = aa + ab, ab + bb
            mean[now], variance[now] = a + b, with_a + with_b
            pull, gain = self._measurement_update(
                mean[now], variance[now], owner[rows] - start, offset[rows], y[rows], n[rows]
            )
            covariance_factors = aa - gain * with_a**2, ab - gain * with_a * with_b, bb - gain * with_b**2
            states[:, who[now]] = a + pull * with_a, b + pull * with_b, *covariance_factors, when[now]

        mean, variance = mean[place][moment], variance[place][moment]
        rates = family.inverse_link(evaluator["offset"] + mean + _NODES[:, None] * np.sqrt(variance))
        talent = family.clip(sum(weight * rate for weight, rate in zip(_WEIGHTS, rates, strict=True)))
        reliability = np.maximum(1 - variance / (skill + form), 0)
        found = TalentEstimates(
            talent, variance * family.variance(talent) ** 2, reliability, evaluator["context"], evaluator["league"]
        )
        return found, replace(self, states=states)

    def _measurement_update(
        self, mean: Floats, variance: Floats, owner: Ints, offset: Floats, y: Floats, n: Floats
    ) -> tuple[Floats, Floats]:
        """Laplace's update of Normal(mean, variance): the mean gains pull * variance, which loses gain * variance^2."""
        family, move, going = self.family, np.zeros(len(mean)), np.ones(len(mean), np.bool_)
        for _ in range(_MAX_STEPS):
            rate = family.inverse_link(offset + (mean + move)[owner])
            slope = n * family.variance(rate)
            information = np.bincount(owner, slope)
            step = (variance * np.bincount(owner, y - n * rate) - move) / (1 + variance * information)
            if family.name == "normal":
                return step / variance, information / (1 + variance * information)
            # Each stops by itself, so that no entity's answer depends on who shares its step.
            going &= np.abs(step) > 1e-2
            if not going.any():
                break
            move += going * np.clip(step, -1, 1)
        shrink = 1 / (1 + variance * information)
        skew = np.bincount(owner, slope * (1 - 2 * family.size_offset * rate))  # takes the mode to the mean
        sd = np.sqrt(variance * shrink)
        return (move + step - sd * np.clip(skew * sd**3 / 2, -0.3, 0.3)) / variance, information * shrink
