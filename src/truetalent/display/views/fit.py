"""The summary of a fit: its estimates, errors and intervals."""

from collections.abc import Sequence
from functools import cached_property
from math import isnan
from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.views.formula import formula_blocks
from truetalent.display.views.model_result import ModelResultView, estimates
from truetalent.errors import listed
from truetalent.notes import only
from truetalent.results.fit import Fit

_NEARLY_ALL = 0.9  # of a smooth's degrees of freedom, past which its basis may be what limits it
_DOUBTS = {
    "reference": "held at 0",
    "limit": "at its limit",
    "bound": "at a bound",
    "kink": "on a kink or step",
    "edge": "at the edge of what is legal",
    "moving": "still moving",
    "unidentified": "not identified",
}
_VERDICTS = {  # by whether it converged, and whether its integral is rough
    (True, False): "Converged",
    (True, True): "Converged, but with the effects integrated out only roughly",
    (False, False): "The search did not converge, so this may not be the best fit",
    (False, True): "The effects could not be integrated out closely enough, so this may not be the best fit",
}
_INTEGRATION = {
    "exact": "exactly",
    "laplace": "by Laplace's approximation",
    "corrected laplace": "by Laplace's approximation, corrected by its measured error",
    "quadrature": "by adaptive quadrature",
    "partial quadrature": "by adaptive quadrature over the largest factor, and Laplace's approximation for the rest",
    "grid": "on a fine grid",
    "straightened": "by Laplace's approximation, with corners straightened",
}


class FitView(ModelResultView[Fit]):
    attributes = (
        "model columns n reml converged loglik aic bic df edf params se doubts rivals integration table components"
    )
    formulas = "fit"

    def __init__(self, result: Fit, profiled: Sequence[str] = ()) -> None:
        """`profiled` are the parameters whose intervals are wanted."""
        super().__init__(result)
        self.profiled = profiled

    def call(self) -> dict[str, Any]:
        return super().call() | ({"interval": list(self.profiled)} if self.profiled else {})

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return {name: self.result.interval(name) for name in self.profiled}

    def facts(self) -> dict[str, Any]:
        return super().facts() | ({"intervals": self.intervals} if self.profiled else {})

    def summary(self) -> Summary:
        fit = self.result
        verdict = _VERDICTS[fit.converged, bool(only(fit.notes, "rough_integral"))]
        likelihood = "Restricted log-likelihood (REML)" if fit.reml and fit.integration else "Log-likelihood"
        answer = [
            f"{verdict}: {w.counted(fit.df, 'parameter')} from {self._size()}.",
            f"{likelihood} {fit.loglik:z,.2f}, AIC {fit.aic:z,.2f}, BIC {fit.bic:z,.2f}.",
        ]
        owners = {name for smooth in fit.bound.smooths for name in smooth.parameters}
        of_smooths = {name for name in fit.layout.names if fit.layout.owner(name) in owners}
        # A smooth's sd at its limit only says that it is straight, as its own table does.
        doubts = {name: doubt for name, doubt in fit.doubts.items() if doubt != "limit" or name not in of_smooths}
        if doubtful := [name for name, doubt in doubts.items() if doubt != "reference" and isnan(fit.se[name])]:
            answer.append(f"No standard error can be trusted for {listed(doubtful)}.")
        if fit.rivals:
            rivals = w.counted(len(fit.rivals), "rival optimum", "rival optima")
            answer.append(f"The search found {rivals}, reaching a log-likelihood of {fit.rivals[0].loglik:z,.2f}.")
        for name, ends in self.intervals.items():
            value, low, high = (w.measured(x, (ends[1] - ends[0]) / 4) for x in (fit.params[name], *ends))
            answer.append(f"{name} is {value} ({w.width(fit.level)}: {low} to {high}).")
        table = fit.table.filter(~pl.col("name").is_in(list(of_smooths))).with_columns(pl.col("doubt").replace(_DOUBTS))
        bounds = ["low", "high"] if table["low"].is_not_null().any() else []
        columns = ["name", "estimate", "se", *bounds, *(["doubt"] if doubts else [])]
        blocks: list[Block] = [estimates(table[columns], "se", "estimate", *bounds)]
        if fit.formula:
            blocks = formula_blocks(fit, fit.formula, table)
        blocks += [*self._smooths(), *self._rivals(), *self._effect_tables(), *self._model()]
        if fit.integration:
            what = "Group effects" if fit.groups else "The smooths' coefficients"
            blocks.append(f"{what} were integrated out {_INTEGRATION.get(fit.integration, f'by {fit.integration}')}.")
        return Summary(f"A model of {listed(fit.outcomes)}", answer, blocks, fit.notes)

    def _smooths(self) -> list[Block]:
        """A row for each curve: how much it bends, and the straight line through it."""
        fit = self.result
        if not fit.smooths:
            return []
        curves = [
            (smooth.k - 2 + len(smooth.unpenalised), slope)
            for smooth in fit.bound.smooths
            for slope in fit.layout.names[fit.layout.span(smooth.parameters[0])]
        ]
        rows = [
            (name, edf, most, fit.params[slope], fit.se[slope])
            for (name, edf), (most, slope) in zip(fit.edf.items(), curves, strict=True)
        ]
        frame = pl.DataFrame(rows, ["smooth", "edf", "most", "slope", "se"], orient="row").fill_nan(None)
        key = "edf is a curve's effective degrees of freedom: 1 is a straight line. slope is its trend."
        if cramped := frame.filter(pl.col("edf") > _NEARLY_ALL * pl.col("most"))["smooth"].to_list():
            key += f" A larger k may find more detail in {listed(cramped)}."
        return [estimates(frame, "se", "slope", edf=w.fixed(2)), key]

    def _rivals(self) -> list[Block]:
        fit = self.result
        if not fit.rivals:
            return []
        optima = {"best": fit} | {f"rival {i}": rival for i, rival in enumerate(fit.rivals[:4], 1)}
        names = list(fit.rivals[0].params)
        columns = {
            heading: [f"{one.loglik:z,.2f}", *(w.measured(one.params[name], fit.se[name]) for name in names)]
            for heading, one in optima.items()
        }
        frame = pl.DataFrame({"name": ["log-likelihood", *names]} | columns)
        exact = {heading: pl.Series([one.loglik, *map(one.params.get, names)]) for heading, one in optima.items()}
        return [TableBlock(frame, "Local optima", (), dict.fromkeys(optima, str), "rivals", unrounded=exact)]
