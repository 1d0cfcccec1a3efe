"""The summary of a posterior: its means, sds and intervals."""

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Summary
from truetalent.display.views.model_result import ModelResultView, estimates
from truetalent.errors import listed
from truetalent.results.posterior import Posterior


class PosteriorView(ModelResultView[Posterior]):
    attributes = "model columns n level route pareto_k priors params se ess table"

    def other_tables(self) -> dict[str, pl.DataFrame]:
        return {f"Effect {name}": table for name, table in self._effects().items()}

    def summary(self) -> Summary:
        result = self.result
        draws = max(map(len, result.draws.values()))
        answer = [f"{w.counted(draws, 'draw')} by {result.route}, from {self._size()}."]
        if sizes := {name: size for name, size in result.ess.items() if size == size}:
            worst = min(sizes, key=sizes.__getitem__)
            answer.append(f"They are worth at least {sizes[worst]:,.0f} independent ones (the fewest are for {worst}).")
        table = estimates(result.estimates, "sd", "mean", "low", "high", ess=w.fixed(0))
        blocks = [table, *self._effect_tables(), *self._model()]
        return Summary(f"The posterior of a model of {listed(result.outcomes)}", answer, blocks, result.notes)
