"""The result of `compare`: information criteria and cross-validated log scores, with the ties among them."""

from dataclasses import dataclass
from typing import Any

import polars as pl
from scipy.special import chdtrc

from truetalent.io.readers.frames import as_kind
from truetalent.results.base import Result

_TIED_ERRORS = 2  # standard errors of a gap in score
_TIED_AIC = 2  # what one idle parameter can cost
_SIGNIFICANT = 0.05  # a p under which a nested model is rejected
_ROUNDING = 1e-6  # between the scores of two ways to write one model


def likelihood_ratio_p(gain: float, parameters: int) -> float:
    """Of a gain in log-likelihood from so many more parameters, by chi-squared."""
    return float(chdtrc(parameters, 2 * max(gain, 0)))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    """Fits of the same rows, best first: by held-out score, or by AIC where there are no folds.

    Posteriors are scored with each row left out in turn, so they have as many folds as rows.
    """

    scores: pl.DataFrame
    n: int | float  # the rows that were fitted
    folds: int
    forward: bool  # whether each fold was predicted from earlier times only

    @property
    def of_posteriors(self) -> bool:
        return "aic" not in self.scores.columns

    @property
    def table(self) -> Any:
        """model, parameters, loglik, aic, bic, score, score_se, gap, gap_se, p, against.

        `score` is the log of the density predicted for the held-out rows, added up: higher is better. `gap` is its
        distance from the best, and `gap_se` the error of that, paired row by row. Posteriors have no loglik, aic or
        bic; their `parameters` are the effective number, and `unreliable` counts the rows whose Pareto k is too high.
        `p` is the likelihood-ratio test against the next smaller fit that is nested in this one.
        """
        return as_kind(self.scores, self.frame_kind)

    @property
    def best(self) -> str:
        return str(self.scores["model"][0])

    @property
    def rejected(self) -> dict[str, float]:
        """The models nested in the best that its likelihood ratio rejects, each with its p."""
        rows, found = {row["model"]: row for row in self.scores.iter_rows(named=True)}, {}
        best = row = rows[self.best]
        while row.get("against"):
            row = rows[row["against"]]
            found[row["model"]] = likelihood_ratio_p(
                best["loglik"] - row["loglik"], best["parameters"] - row["parameters"]
            )
        return {name: p for name, p in found.items() if p < _SIGNIFICANT}

    @property
    def tied(self) -> list[str]:
        """Those not `rejected` that are near the best: within two standard errors, or without folds, 2 of AIC."""
        if self.folds:
            near = -pl.col("gap") <= _TIED_ERRORS * pl.col("gap_se") + _ROUNDING
        else:
            near = pl.col("aic") <= pl.col("aic").min() + _TIED_AIC
        return [name for name in self.scores.filter(near)["model"] if name not in (self.best, *self.rejected)]
