"""The result of `stability`: split-half reliability by sample size, beside n / (n + ballast)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.errors import Error
from truetalent.io.readers.frames import as_kind
from truetalent.results.base import Result

STABLE = 0.7  # the reliability at which a "stabilization point" is usually published


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Stability(Result):
    """How well one sample of an entity's trials agrees with another, at each size."""

    luck: str
    level: float
    halves: str  # made of "attempts", whole "rows", rows in order of "time", or dealt from "totals"
    entities: int
    ballast: float  # about the league's mean, from all the records
    ballast_interval: tuple[float, float]
    points: pl.DataFrame

    @property
    def table(self) -> Any:
        """A row for each size: trials (in each half), entities, measured, low, high, and implied by the ballast."""
        return as_kind(self.points, self.frame_kind)

    @property
    def stabilization_point(self) -> float:
        """The trials at which reliability reaches 0.7, as often published. It is 7/3 of the ballast."""
        return self.trials_for(STABLE)

    def trials_for(self, reliability: float) -> float:
        """The n at which n / (n + ballast) reaches this reliability."""
        if not 0 < reliability < 1:
            raise Error(f"reliability is {reliability}, but it must lie between 0 and 1.")
        return self.ballast * reliability / (1 - reliability)

    def curve(self, trials: Sequence[float] | Floats) -> tuple[Floats, Floats, Floats]:
        """n / (n + ballast), and the lower and upper edges that the ballast's interval gives it."""
        least, most = self.ballast_interval
        n = np.asarray(trials, np.float64)
        return n / (n + self.ballast), n / (n + most), n / (n + least)
