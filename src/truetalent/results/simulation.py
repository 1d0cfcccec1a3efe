"""The result of `simulate`: a league whose talent is known, and how its standings regress."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily
from truetalent.results.base import Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Simulation(Result):
    """A league whose talent is known, and what became of the top of its table."""

    luck: str
    mean: float
    talent_sd: float
    luck_sd: float  # in one trial, or one unit of exposure or weight
    drift: float
    shape: str
    periods: int
    table: pl.DataFrame  # entity, period if there are several, talent, luck (observed - talent), and the record
    again: Floats  # each entity's rate in the second period, which is played even where the table has only one

    @property
    def family(self) -> ConjugateFamily:
        return CONJUGATE_FAMILIES[self.luck]

    @property
    def ballast(self) -> float:
        """The true one: what `regress` tries to find from one period."""
        return self.luck_sd**2 / self.talent_sd**2 if self.talent_sd else math.inf

    @property
    def half_life(self) -> float:
        """The periods after which half of an edge in talent is expected to be left."""
        kept = 1 - self.drift**2 / (2 * self.talent_sd**2) if self.drift else 1
        if kept == 1:
            return math.inf
        return -1 / math.log2(kept) if kept > 0 else 0.0

    @property
    def luck_share(self) -> float:
        """Of the variance between the first period's records."""
        luck = self.luck_sd**2 * float(np.mean(1 / self.standings["trials"].to_numpy()))
        return luck / (luck + self.talent_sd**2)

    @cached_property
    def standings(self) -> pl.DataFrame:
        """The first period, highest record first: entity, trials, observed, talent, luck, again."""
        first = self.table.head(len(self.again))
        y, n = (pl.col(name) for name in self.family.columns)
        observed = (y / n if self.family.counts else y).alias("observed")
        chosen = first.select("entity", n.alias("trials"), observed, "talent", "luck", again=self.again)
        return chosen.sort("observed", descending=True, maintain_order=True)

    @cached_property
    def tiers(self) -> pl.DataFrame:
        """The standings in tenths, top first: tier, entities, observed, talent, luck, again, lucky, fell.

        The last two are the shares that were lucky, and that did worse the next time.
        """
        tier = pl.int_range(pl.len()) * min(10, len(self.again)) // pl.len() + 1
        return self.standings.group_by(tier=tier, maintain_order=True).agg(
            pl.len().alias("entities"),
            pl.col("observed", "talent", "luck", "again").mean(),
            lucky=(pl.col("luck") > 0).mean(),
            fell=(pl.col("again") < pl.col("observed")).mean(),
        )

    @property
    def top(self) -> dict[str, Any]:
        """The first row of `tiers`."""
        return self.tiers.row(0, named=True)
