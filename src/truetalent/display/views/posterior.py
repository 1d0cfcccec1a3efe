"""The summary of a posterior: its means, sds and intervals."""

from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Summary
from truetalent.display.views.model_result import ModelResultView, estimates
from truetalent.errors import listed
from truetalent.results.posterior import Posterior


class PosteriorView(ModelResultView[Posterior]):
    attributes = "model columns n level route pareto_k chains divergences priors params se ess table"

    def __init__(self, result: Posterior, loo: bool = False) -> None:
        """`loo` says whether the leave-one-out score is wanted."""
        super().__init__(result)
        self.loo = self.result.loo() if loo else None

    def call(self) -> dict[str, Any]:
        return super().call() | ({"loo": True} if self.loo else {})

    def facts(self) -> dict[str, Any]:
        names = ("elpd", "se", "parameters", "unreliable", "table", "notes")
        return super().facts() | ({"loo": {name: getattr(self.loo, name) for name in names}} if self.loo else {})

    def other_tables(self) -> dict[str, pl.DataFrame]:
        return {f"Effect {name}": table for name, table in self._effects().items()}

    def summary(self) -> Summary:
        result = self.result
        draws = len(result.parameter_draws)
        answer = [f"{w.counted(draws, 'draw')} by {result.route}, from {self._size()}."]
        if sizes := {name: size for name, size in result.ess.items() if size == size}:
            worst = min(sizes, key=sizes.__getitem__)
            answer.append(f"They are worth at least {sizes[worst]:,.0f} independent ones (the fewest are for {worst}).")
        if result.route == "HMC":
            answer.append(f"{result.chains} chains had {w.counted(result.divergences, 'divergence')}.")
        answer += [str(self.loo)] if self.loo else []
        notes = [*result.notes, *(self.loo.notes if self.loo else [])]
        table = estimates(result.estimates, "sd", "mean", "low", "high", ess=w.fixed(0))
        blocks = [table, *self._effect_tables(), *self._model()]
        return Summary(f"The posterior of a model of {listed(result.outcomes)}", answer, blocks, notes)
