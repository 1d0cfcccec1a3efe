"""`ranks` and `flag`, written once on draws of the joint posterior, for any result that can make them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import Error, check_level
from truetalent.io.readers.frames import as_kind
from truetalent.results.arguments import CheckedMethods
from truetalent.results.predicting import check_draws
from truetalent.shrinkage.nulls import chances_of_null

MAX_RANKED_DRAWS = 100_000
FDR = 0.05
_DRAWS = (400, 10_000)  # the fewest and the most, unless the user says
_WORK = 10_000_000  # draws times entities, between those
_AT_ONCE = 500_000  # draws times entities in memory
_MOST_DOUBT = 0.25  # that one verdict is wrong: the certainty of others is no reason to flag a toss-up

Draw = Callable[[np.random.Generator, int, int], Floats]  # (generator, draws so far, how many) to (draws, entities)


@dataclass(frozen=True, kw_only=True, eq=False)
class Field:
    """Those that are to be compared, and their joint posterior."""

    keys: pl.DataFrame
    estimates: Floats
    draw: Draw
    lower_is_better: bool = False
    population: Ints | None = None  # numbered from 0; each is ranked apart
    centres: Floats | None = None  # of each population, if not the mean of its estimates
    centre_is_known: bool = False  # otherwise it moves, from draw to draw, as the mean of its population does
    most_draws: int | None = None  # where they are already made
    width: int = 0  # how many numbers one draw takes to make, if more than the entities
    measure: str = "talent"
    limits: tuple[float, float] = (-math.inf, math.inf)  # of what is estimated

    @cached_property
    def groups(self) -> Ints:
        return np.zeros(len(self.estimates), np.intp) if self.population is None else self.population

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.groups)

    @cached_property
    def _means(self) -> Floats:
        return np.bincount(self.groups, self.estimates) / self.sizes

    @property
    def centre(self) -> Floats:
        """Of each population."""
        return self._means if self.centres is None else self.centres

    def count(self, draws: int | None) -> int:
        usual = int(np.clip(_WORK // len(self.estimates), *_DRAWS))
        return min(draws or usual, self.most_draws or MAX_RANKED_DRAWS)

    def batches(self, draws: int, seed: int) -> Iterator[Floats]:
        rng, step = np.random.default_rng(seed), max(1, _AT_ONCE // max(len(self.estimates), self.width))
        return (self.draw(rng, start, min(step, draws - start)) for start in range(0, draws, step))

    def places(self, values: Floats) -> Ints:
        """Each entity's place in its population, from 1, in each row of values."""
        order = np.argsort(values if self.lower_is_better else -values, axis=1)
        if len(self.sizes) > 1:
            groups = self.groups.astype(np.min_scalar_type(len(self.sizes)))  # which sorts by radix
            order = np.take_along_axis(order, np.argsort(groups[order], axis=1, kind="stable"), axis=1)
        places = np.empty(values.shape, np.min_scalar_type(len(self.estimates)))
        np.put_along_axis(places, order, self._sorted_places[None], axis=1)
        return places

    @cached_property
    def _sorted_places(self) -> Ints:
        return np.arange(1, len(self.estimates) + 1) - np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)

    @cached_property
    def rank(self) -> Ints:
        """By the estimates. Equals share the best of their places."""
        frame = pl.DataFrame({"estimate": self.estimates, "group": self.groups})
        ranked = pl.col("estimate").rank("min", descending=not self.lower_is_better).over("group")
        return frame.select(ranked).to_series().to_numpy().astype(np.intp)

    def centres_in(self, values: Floats) -> Floats:
        """(draws, entities): the centre that each is compared with."""
        if self.centre_is_known:
            return self.centre[self.groups]
        means = np.array([np.bincount(self.groups, row) for row in values]) / self.sizes
        return np.asarray((self.centre + means - self._means)[:, self.groups])

    def table(self, columns: dict[str, Any]) -> pl.DataFrame:
        """Best first, within each population."""
        keys = self.keys.rename({name: f"{name}_entity" for name in columns if name in self.keys})
        return keys.with_columns(**columns)[np.lexsort((self.rank, self.groups))]


def ranks_of(field: Field, level: float, draws: int | None = None, seed: int = 0) -> dict[str, Any]:
    """Only each entity's most extreme places are kept, so memory does not grow with the draws that lie between."""
    count = field.count(draws)
    tail = int(count * (1 - level) / 2 + 1e-9) + 1  # the ends are this far from the best and the worst
    kept, wins = list[Ints](), np.zeros(len(field.estimates))
    for values in field.batches(count, seed):
        kept.append(places := field.places(values))
        wins += np.count_nonzero(places == 1, axis=0)
        if sum(map(len, kept)) > 4 * tail:
            kept = _extremes(kept, tail)
    best, worst = _extremes(kept, tail)
    low, high = np.minimum(best.max(axis=0), field.rank), np.maximum(worst.min(axis=0), field.rank)
    return {"rank": field.rank, "rank_low": low, "rank_high": high, "chance_best": wins / count}


def _extremes(parts: list[Ints], tail: int) -> list[Ints]:
    places = np.concatenate(parts)
    parts.clear()
    places.partition([tail - 1, len(places) - tail], axis=0)
    return [places[:tail].copy(), places[-tail:].copy()]


def flags_of(
    field: Field, fdr: float, threshold: float | None = None, draws: int | None = None, seed: int = 0
) -> dict[str, Any]:
    low, high = field.limits
    if threshold is not None and not low < threshold < high:
        wanted = "between 0 and 1. For 20%, give 0.2" if high == 1 else f"above {low:g}"
        raise Error(f"threshold is {threshold:g}, but it is a rate, and must lie {wanted}.")
    count, above, below, sums, squares = field.count(draws), *np.zeros((4, len(field.estimates)))
    for values in field.batches(count, seed):
        gaps = values - (field.centres_in(values) if threshold is None else threshold)
        above += np.count_nonzero(gaps > 0, axis=0)
        below += np.count_nonzero(gaps < 0, axis=0)
        sums += gaps.sum(axis=0)
        squares += np.square(gaps).sum(axis=0)
    null = chances_of_null(sums / count, squares / count - (sums / count) ** 2, field.groups)
    # Half a draw to each side, since no number of draws shows certainty.
    wrong_side = (count - np.maximum(above, below) + 0.5) / (count + 1)
    flagged = _discoveries(null + (1 - null) * wrong_side, fdr)
    verdict = pl.Series([None, "below", "above"]).gather(flagged * np.where(above > below, 2, 1))
    return {"chance_above": above / count, "verdict": verdict}


def _discoveries(doubts: Floats, fdr: float) -> Bools:
    """The most verdicts whose chances of being wrong average no more than `fdr`. Equal doubts go together."""
    levels, counts = np.unique(doubts, return_counts=True)
    allowed = (np.cumsum(levels * counts) <= fdr * np.cumsum(counts)) & (levels <= max(fdr, _MOST_DOUBT))
    return np.asarray(doubts <= levels[allowed].max(initial=-1))


class Ranked(CheckedMethods):
    """A result supplies `_field`, with draws of the joint posterior of whatever it estimates for each entity."""

    level: float
    frame_kind: str

    def _field(self, name: str | None) -> Field:
        raise NotImplementedError

    def ranks(
        self,
        name: str | None = None,
        *,
        lower_is_better: bool | None = None,
        level: float | None = None,
        draws: int | None = None,
        seed: int = 0,
    ) -> Any:
        """How sure each place is: entity, rank, rank_low, rank_high, chance_best. 1 is best.

        name             which effect of a model, or which statistic, where there are several
        lower_is_better  if not as in this result
        level            the intervals' width, if not that of this result
        draws            of the joint posterior; by default from 10,000 down to 400, as the entities grow many
        """
        level = self.level if level is None else level
        check_level(level)
        field = field_of(self, name, lower_is_better, draws, seed)
        return as_kind(field.table(ranks_of(field, level, draws, seed)), self.frame_kind)

    def flag(
        self,
        name: str | None = None,
        *,
        fdr: float = FDR,
        threshold: float | None = None,
        draws: int | None = None,
        seed: int = 0,
    ) -> Any:
        """Who really differs: entity, chance_above, and a verdict of "above", "below" or null.

        name       as in `ranks`
        fdr        the false discovery rate: the share of the verdicts that are expected to be wrong is at most this
        threshold  what to compare each with, in place of the league's centre
        """
        check_flags(fdr, threshold)
        field = field_of(self, name, None, draws, seed)
        return as_kind(field.table(flags_of(field, fdr, threshold, draws, seed)), self.frame_kind)


def check_flags(fdr: object, threshold: object) -> None:
    if not isinstance(fdr, Real) or not 0 < float(fdr) < 0.5:
        raise Error(f"fdr is {fdr!r}, but it must lie between 0 and 0.5. For 5%, give 0.05.")
    if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise Error(f"threshold is {threshold!r}, but it must be a number on the scale of the estimates.")


def field_of(
    result: Ranked, name: str | None, lower_is_better: bool | None = None, draws: int | None = None, seed: int = 0
) -> Field:
    check_draws(1 if draws is None else draws, seed)
    if draws is not None and draws > MAX_RANKED_DRAWS:
        raise Error(f"draws is {draws:,}; the limit is {MAX_RANKED_DRAWS:,}. Ask for fewer.")
    if not isinstance(name, str | None):
        raise Error(f"name is {name!r}, but it must be text. Give other options by name, as in flag(fdr=0.1).")
    if not isinstance(lower_is_better, int | np.generic | None) or lower_is_better not in (None, True, False):
        raise Error(f"lower_is_better is {lower_is_better!r}, but it must be True or False.")
    field = result._field(name)
    return field if lower_is_better is None else replace(field, lower_is_better=bool(lower_is_better))


def check_unnamed(name: str | None) -> None:
    """For a result that has one estimate for each entity."""
    if name is not None:
        raise Error(f"There is only one thing to compare here, so {name!r} names nothing. Leave it out.")
