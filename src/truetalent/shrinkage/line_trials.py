"""The trials of several statistics in the same coming rows, where a table gives only some of them.

Those that it lacks are the outcome of another statistic, as attempts may be, or else keep the entity's usual proportion
to some that it has. So at-bats follow plate appearances, and nobody makes more shots than he takes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.shrinkage.joint_draws import draw_together
from truetalent.shrinkage.joint_rates import JointRates
from truetalent.shrinkage.parts import Quantity, Rule, mend, shots_within
from truetalent.shrinkage.shares import Shares
from truetalent.shrinkage.trials import ComingTrials

_TINY = 1e-12
_DRAWS_A_STRATUM, _FEWEST_STRATA = 16, 32
_NEARLY_ALL = 0.75  # of an exposure: so large a share of it hardly varies, as at-bats of plate appearances
_MANY = 50  # units of playing time, from which a fraction of one is nothing


class Amounts(Protocol):
    """Each row's playing time, as a distribution."""

    @property
    def mean(self) -> Floats: ...

    def take(self, rows: Ints) -> "Amounts": ...

    def quantile(self, chances: Floats) -> Floats: ...


class OutcomeOf(NamedTuple):
    """Trials that are another statistic's outcome."""

    stat: str


class InProportion(NamedTuple):
    size: str
    ratio: Floats
    nesting: Literal["inside", "around", "neither"] | None  # how they stand to the trials of `size`; None for exposure
    apart: Sequence[str] = ()  # statistics whose successes in `size` are never among these trials


Source = ComingTrials | Amounts | OutcomeOf | InProportion


@dataclass(frozen=True, eq=False)
class LineTrials:
    """A size is known by its text, so that statistics with the same trials share one draw of them."""

    sizes: Mapping[str, str]  # by statistic
    sources: Mapping[str, Source]  # by size
    whole: frozenset[str]  # the sizes that are trials, and not exposure
    couplings: Mapping[str, float]  # by statistic, the power of its uncertain trials that its rate follows

    def take(self, rows: Ints) -> "LineTrials":
        sources = dict(self.sources)
        for size, source in self.sources.items():
            if isinstance(source, InProportion):
                sources[size] = source._replace(ratio=source.ratio[rows])
            elif not isinstance(source, OutcomeOf):
                sources[size] = source.take(rows)
        return LineTrials(self.sizes, sources, self.whole, self.couplings)

    def is_direct(self, stat: str) -> bool:
        return isinstance(self.sources[self.sizes[stat]], ComingTrials)

    def is_drawn(self, size: str) -> bool:
        source = self.sources[size]
        return not isinstance(source, ComingTrials) or bool(source.variance.any())

    def expected(self, size: str, joint: JointRates) -> Floats:
        source = self.sources[size]
        if isinstance(source, OutcomeOf):
            return joint.rates[source.stat].mean * self.expected(self.sizes[source.stat], joint)
        return source.ratio * self.expected(source.size, joint) if isinstance(source, InProportion) else source.mean

    def signs(self, kind: str, stat: str) -> dict[Quantity, int]:
        """A quantity in terms of those that are drawn: statistics' counts, and sizes that are no one's outcome."""
        source = self.sources[self.sizes[stat]]
        size = ("count", source.stat) if isinstance(source, OutcomeOf) else ("trials", self.sizes[stat])
        return {"count": {("count", stat): 1}, "trials": {size: 1}, "failures": {size: 1, ("count", stat): -1}}[kind]

    def needed(self, stats: Sequence[str]) -> list[str]:
        """These statistics, each after any whose outcomes make its trials."""
        order: list[str] = []
        for stat in stats:
            source = self.sources[self.sizes[stat]]
            if isinstance(source, OutcomeOf | InProportion):
                order += self.needed([source.stat] if isinstance(source, OutcomeOf) else source.apart)
            order.append(stat)
        return list(dict.fromkeys(order))


def in_proportion(size: str, base: str, ratio: Floats, sizes: Mapping[str, str], shares: Shares) -> InProportion:
    """One size by another, with what the rows have shown of how the two fit together. `sizes` are by statistic."""
    for inner, outer, *apart in shares.nested:
        if (sizes[inner], sizes[outer]) == (size, base):
            return InProportion(base, ratio, "inside", [stat for stat in apart if sizes[stat] == base])
        if (sizes[outer], sizes[inner]) == (size, base):
            return InProportion(base, ratio, "around")
    return InProportion(base, ratio, "neither" if base in map(sizes.__getitem__, shares.bounded) else None)


class DrawnLines(NamedTuple):
    outcomes: dict[str, Floats]  # (draws, rows), by statistic
    trials: dict[str, Floats]  # by size; (rows,) where they are known


class _Possible:
    """Settles a line's counts and trials one by one, each within the room that those before it have left."""

    def __init__(self, shares: Shares, trials: LineTrials, joint: JointRates, rng: np.random.Generator) -> None:
        self.shares, self.trials, self.joint, self.rng = shares, trials, joint, rng
        self.settled: dict[Quantity, Floats] = {}
        self.rules = list(self._rules())

    def _rule(self, whole: Quantity, kind: str, stats: Iterable[str]) -> dict[Quantity, int]:
        signs = Counter(self.trials.signs(*whole))
        for stat in stats:
            signs.subtract(self.trials.signs(kind, stat))
        return {quantity: sign for quantity, sign in signs.items() if sign}

    def _rules(self) -> Iterator[Rule]:
        trials = self.trials
        for group in (*self.shares.groups, *([stat] for stat in self.shares.bounded)):
            yield Rule(self._rule(("trials", group[0]), "count", group))
        expected = {stat: trials.expected(size, self.joint) for stat, size in trials.sizes.items()}
        for part in self.shares.parts:
            rows = expected[part.whole] >= part.least
            if part.kind == "failures":  # trials that the user gives may contradict it
                rows &= expected[part.stats[0]] <= expected[part.whole]
            yield Rule(self._rule((part.whole_kind, part.whole), part.kind, part.stats), rows)

    def settle(self, quantity: Quantity, drawn: Floats, free: bool = True) -> Floats:
        if quantity not in self.settled:
            if free:
                mend(quantity, drawn, self.rules, self.settled, self.rng)
            self.settled[quantity] = drawn
        return self.settled[quantity]

    def settle_counts(self, drawn: Mapping[str, Floats]) -> None:
        """Shares that fill their trials come first, and the largest is what the others leave. Then the largest.

        But threes made come before shots made, and under the same ceilings, so that the larger count bears any cut.
        """
        for group, whole in zip(self.shares.groups, self.shares.whole, strict=True):
            free = [stat for stat in group if ("count", stat) not in self.settled]
            if whole and free and set(group) <= drawn.keys():
                (size,) = self.trials.signs("trials", group[0])
                others = sum(self.settle(("count", stat), drawn[stat]) for stat in group if stat != free[0])
                drawn[free[0]][:] = self.settled[size] - others
                self.settle(("count", free[0]), drawn[free[0]], free=False)
        totals = {stat: float(np.nansum(x)) for stat, x in drawn.items()}
        for inner, outer in sorted(pair for pair in shots_within(self.shares.parts) if set(pair) <= totals.keys()):
            totals[inner] = max(totals[inner], totals[outer] + 0.5)
            self.rules += [
                rule.handed_down(("count", outer), ("count", inner))
                for rule in self.rules
                if rule.signs.get(("count", outer), 0) < 0
            ]
        for stat in sorted(drawn, key=lambda stat: -totals[stat]):
            self.settle(("count", stat), drawn[stat], free=self.joint.rates[stat].family.counts)


def draw_lines(
    joint: JointRates,
    luck_correlation: Floats,
    shares: Shares,
    trials: LineTrials,
    stats: Sequence[str],
    entity: Ints,
    draws: int,
    seed: int,
) -> DrawnLines:
    """Possible lines, of these statistics and of any that they need. Other entities may be drawn in another call."""
    stats, sizes, rng = trials.needed(stats), dict[str, Floats](), np.random.default_rng([seed, 1 + entity[0]])
    possible = _Possible(shares, trials, joint, rng)

    def size_of(size: str, drawn: Mapping[str, Floats]) -> Floats:
        if size not in sizes:
            source, whole = trials.sources[size], size in trials.whole
            if isinstance(source, OutcomeOf):
                sizes[size] = possible.settle(("count", source.stat), drawn[source.stat])
            elif isinstance(source, InProportion):
                base = size_of(source.size, drawn)
                if source.apart:
                    apart = [possible.settle(("count", stat), drawn[stat]) for stat in source.apart]
                    rest = np.maximum(1 - sum(joint.rates[stat].mean for stat in source.apart), _TINY)
                    base, source = np.maximum(base - sum(apart), 0), source._replace(ratio=source.ratio / rest)
                sizes[size] = _in_proportion(base, source, draws, rng) if whole else base * source.ratio
            elif isinstance(source, ComingTrials):
                sizes[size] = _drawn_trials(source, whole, draws, rng)
            else:
                amounts = source.quantile(_few_percentiles(draws, len(entity), rng))
                sizes[size] = np.rint(amounts) if whole or source.mean.max() > _MANY else amounts
            possible.settle(("trials", size), sizes[size], free=sizes[size].ndim > 1)
        return sizes[size]

    given = [trials.sizes[stat] for stat in stats if trials.is_direct(stat)]
    for size in sorted(given, key=lambda size: (trials.is_drawn(size), -np.nansum(trials.expected(size, joint)))):
        size_of(size, {})

    def trials_of(stat: str, drawn: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        n = size_of(trials.sizes[stat], drawn)
        if n.ndim == 1 or not trials.couplings.get(stat):
            return n, np.ones(n.shape)
        lift = (n + _TINY) ** trials.couplings[stat]
        return n, lift * (n + _TINY).sum(axis=0) / ((n + _TINY) * lift).sum(axis=0)

    at = np.array([list(joint.rates).index(stat) for stat in stats])
    expected = {stat: trials.expected(trials.sizes[stat], joint) for stat in stats}
    drawn = draw_together(
        joint.only(stats), luck_correlation[np.ix_(at, at)], entity, expected, trials_of, draws, rng, seed
    )
    possible.settle_counts(drawn)
    return DrawnLines(drawn, sizes)


def _few_percentiles(draws: int, rows: int, rng: np.random.Generator) -> Floats:
    """(draws, rows) of uniforms that take one value in each of some equal strata, so that draws can share a sample."""
    strata = max(draws // _DRAWS_A_STRATUM, min(draws, _FEWEST_STRATA))
    values = (np.arange(strata)[:, None] + rng.random((strata, rows))) / strata
    return np.take_along_axis(values, rng.integers(strata, size=(draws, rows)), axis=0)


def _drawn_trials(trials: ComingTrials, whole: bool, draws: int, rng: np.random.Generator) -> Floats:
    """From the nodes of their rule. Whole trials that are given with a fraction are rounded at random."""
    n = trials.mean
    if trials.variance.any():
        nodes, weights, _ = trials.rule(whole)
        node, percentile = np.zeros((draws, len(n)), np.intp), rng.random((draws, len(n)))
        for cumulative in weights.cumsum(axis=0)[:-1]:
            node += cumulative < percentile
        n = np.take_along_axis(nodes, node, axis=0)
    return np.floor(n + rng.random((draws, n.shape[-1]))) if whole and (n % 1 > 0).any() else n


def _in_proportion(base: Floats, source: InProportion, draws: int, rng: np.random.Generator) -> Floats:
    """Whole trials with a mean of base * ratio: binomial inside the base, and otherwise Poisson beyond what is sure."""
    known = ~np.isnan(base * source.ratio)
    ratio, whole = np.nan_to_num(source.ratio), np.broadcast_to(np.nan_to_num(base), (draws, len(source.ratio)))
    if source.nesting == "inside":
        trials = rng.binomial(np.floor(whole + rng.random(whole.shape)).astype(np.int64), np.minimum(ratio, 1))
    elif source.nesting == "around":
        trials = np.floor(whole + rng.random(whole.shape)) + rng.poisson(whole * np.maximum(ratio - 1, 0))
    else:
        nearly_all = (ratio >= _NEARLY_ALL) & (ratio <= 1) & (source.nesting is None)
        trials = np.where(nearly_all, np.floor(whole * ratio + rng.random(whole.shape)), rng.poisson(whole * ratio))
    return np.where(known, trials, np.nan)
