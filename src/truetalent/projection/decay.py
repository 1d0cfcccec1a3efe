"""The decay filter: conjugate shrinkage of an exponentially weighted record. Its formulas give the whole estimate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from truetalent.projection.evaluator import FormulaEvaluator, PastState
from truetalent.projection.filtering import PanelRows, TalentEstimates
from truetalent.shrinkage.conjugate import ConjugateFamily


@dataclass(frozen=True, eq=False)
class DecayFilter:
    family: ConjugateFamily
    formulas: Mapping[str, str]
    params: Mapping[str, float]
    past_state: PastState | None = None

    def evaluator(self, rows: PanelRows) -> FormulaEvaluator:
        return FormulaEvaluator(self.formulas, self.params, rows, self.past_state)

    def read(self, rows: PanelRows) -> TalentEstimates:
        return self.filter_rows(self.evaluator(rows))[0].calibrated(self.family, self.params)

    def absorb(self, rows: PanelRows) -> tuple[TalentEstimates, "DecayFilter"]:
        evaluator = self.evaluator(rows)
        estimates, after = self.filter_rows(evaluator)
        return estimates.calibrated(self.family, self.params), replace(after, past_state=evaluator.final_state())

    def filter_rows(self, evaluator: FormulaEvaluator) -> tuple[TalentEstimates, "DecayFilter"]:
        """With the model's own variances, and whatever is to be kept beside the evaluator's memory."""
        talent, tried = self.family.clip(evaluator["talent"]), evaluator["tried"]
        known = tried + self.params["ballast"]
        variance = self.params["noise"] * self.family.variance(talent) / (known + self.family.size_offset)
        return TalentEstimates(talent, variance, tried / known, evaluator["context"], evaluator["league"]), self
