"""What `regress` returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from truetalent.arrays import Floats
from truetalent.engine.population import Population
from truetalent.results.base import Result
from truetalent.results.talent import Talent


class Funnel(NamedTuple):
    """Where observed rates should fall, at each number of trials."""

    trials: Floats
    centre: Floats
    luck_low: Floats  # if all had the centre's talent
    luck_high: Floats
    low: Floats  # with the fitted spread of talent as well
    high: Floats


class Shape(NamedTuple):
    """The assumed shape of talent against the data."""

    rate: Floats
    talent: Floats  # the density of talent over `rate`
    edges: Floats  # of bins of observed rates
    observed: Floats  # entities in each bin
    expected: Floats  # what that talent and each entity's luck would put there


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Regression(Result):
    """Each entity's talent, and the population's."""

    method: str
    luck: str
    level: float
    lower_is_better: bool
    entity: list[str]
    by: list[str]
    records: pl.DataFrame
    summary: pl.DataFrame
    priors: list[Population]

    def __getitem__(self, key: Any) -> Talent:
        raise NotImplementedError
