"""One summand of the log-likelihood: a decomposed ~ line with its rows, of which identical ones are merged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logit, ndtri

from truetalent.arrays import Floats, Ints
from truetalent.language import functions as f
from truetalent.language.distributions.base import Distribution
from truetalent.language.graph import COLUMN, CONSTANT, LEVEL, PARAMETER, TIMELINE, Node, Primitive, walk
from truetalent.language.program import Program, evaluate
from truetalent.model.decomposition import Decomposition, decompose
from truetalent.model.design import Design
from truetalent.numerics.codes import number_rows, run_starts

_MIN_ROWS_TO_MERGE = 2_000  # with fewer, an evaluation is mostly overhead
_MIN_REPEATS = 0.3  # the share of rows that must be repeats, for merging to pay for its sort
_MIN_HISTORIES = 20  # in a sample, so that it shows how entities differ
_HASHED_ROWS = 20_000  # enough to estimate the share of repeats
_KEYS_TO_A_COUNT = 4  # hashing this many costs about one count, which may show that the rest are not needed
_INVERSE: dict[Primitive, np.ufunc] = {f.exp: np.log, f.logistic: logit, f.normal_cdf: ndtri}


@dataclass(frozen=True, eq=False)
class Term:
    decomposition: Decomposition
    distribution: Distribution
    outcomes: tuple[Node, ...]
    n: int  # rows, after merging
    values: Mapping[Node, Any]  # of the decomposition's data leaves; for its unknowns, their places in the vector
    constant: float  # the sum of the parts of the density that no unknown touches
    source: Mapping[Node, Any]  # the values that it was made from, before merging
    origins: Ints | None = None  # a row of the source for each row here; None where they are the same rows

    @classmethod
    def of(
        cls,
        distribution: Distribution,
        outcomes: tuple[Node, ...],
        source: Mapping[Node, Any],
        n: int,
        weights: Floats | None = None,
    ) -> "Term":
        """`source` is as `Layout.values` gives it. The outcomes may be unknowns, as in a prior or an effect's line."""
        decomposition = decompose(distribution, outcomes)
        pairs = [pair for predictor in decomposition.predictors for pair in predictor.summands]
        roots = [decomposition.density, *decomposition.inners, *(p.offset for p in decomposition.predictors)]
        leaves = [node for node in walk(roots + [node for pair in pairs for node in pair]) if not node.args]
        wanted = {node: node.label for node in leaves if node.op is COLUMN} | dict(decomposition.coefficients)
        constant, *computed = Program([decomposition.constant, *wanted.values()], source)(source)
        values = dict(zip(wanted, computed, strict=True))
        values |= {node: source[node] for node in leaves if node.op in (PARAMETER, LEVEL, TIMELINE)}
        values |= {node: np.float64(node.label) for node in leaves if node.op is CONSTANT}
        constant = np.broadcast_to(constant if weights is None else constant * weights, n).sum()
        term = cls(decomposition, distribution, outcomes, n, values, float(constant), source)
        return term if weights is None else term.weighted(weights)

    def weighted(self, weights: Any) -> "Term":
        """With the varying part of each row's log density multiplied by its weight."""
        scaled = {name: self.values[name] * weights for name, _ in self.decomposition.coefficients}
        return replace(self, values={**self.values, **scaled})

    @cached_property
    def timelines(self) -> list[Any]:
        """Those of each past() that depends on parameters. Such a term's rows cannot be taken one by one."""
        return [value for node, value in self.values.items() if node.op is TIMELINE]

    def take(self, rows: Ints | slice) -> "Term":
        """Some of the rows, without the constant."""
        values = take_values(self.values, rows)
        origins = np.arange(*rows.indices(self.n)) if isinstance(rows, slice) else rows
        origins = origins if self.origins is None else self.origins[rows]
        return replace(self, n=len(origins), values=values, constant=0.0, origins=origins)

    def merged(self) -> "Term":
        """With the rows that the model cannot tell apart added together."""
        if self.n < _MIN_ROWS_TO_MERGE or self.timelines:
            return self
        summed = dict(self.decomposition.coefficients)
        keys = [value for node, value in self.values.items() if np.ndim(value) and node not in summed]
        duplicates = duplicate_rows(keys, self.n, _MIN_REPEATS)
        if not duplicates:
            return self
        codes, rows = duplicates
        few = self.take(rows)
        totals = {name: np.bincount(codes, np.broadcast_to(self.values[name], self.n)) for name in summed}
        return replace(few, values={**few.values, **totals}, constant=self.constant)

    def sample(self, size: int) -> "Term":
        """About `size` rows, the same on every call; whole histories, where there are any."""
        if self.n <= size:
            return self
        rng = np.random.default_rng(0)
        if not self.timelines:
            return self.take(np.sort(rng.choice(self.n, size, replace=False, shuffle=False)))
        groups = self.timelines[0].groups
        counts = np.bincount(groups)
        order = rng.permutation(len(counts))
        chosen = order[: max(_MIN_HISTORIES, int(np.searchsorted(np.cumsum(counts[order]), size)) + 1)]
        return self.take(np.flatnonzero(np.isin(groups, chosen)))

    def blocks(self, size: int) -> list["Term"]:
        """The rows in parts that fit in the processor's cache, never splitting a history."""
        if self.n <= size:
            return [self]
        if not self.timelines:
            size = -(-self.n // -(-self.n // size))
            return [self.take(slice(start, start + size)) for start in range(0, self.n, size)]
        groups = self.timelines[0].groups
        if not all(np.array_equal(groups, other.groups) for other in self.timelines):
            return [self]
        block = (np.cumsum(np.bincount(groups)) // size)[groups]
        return [self.take(np.flatnonzero(block == i)) for i in np.unique(block)]

    def stacked(self, sizes: Ints) -> "Term":
        """Runs of rows of these sizes as separate problems: data get a leading axis of them, and lose the constant.

        Each is padded to the longest, with rows of no weight. The problems must share their designs.
        """
        place, sizes = np.arange(sizes.max()), sizes[:, None]
        rows = sizes.cumsum()[:, None] - sizes + np.minimum(place, sizes - 1)
        return replace(self, n=len(place), values=take_values(self.values, rows), constant=0.0).weighted(place < sizes)

    def designs(self) -> list[Design]:
        """The design matrix of each linear predictor."""
        designs, values = [], self.values
        for _, _, columns, lookups in self.decomposition.predictors:
            dense = np.empty((len(columns), self.n if any(values[x].ndim for _, x in columns) else 1))
            for row, (_, x) in zip(dense, columns, strict=True):
                row[:] = values[x]
            places = np.array([values[parameter] for parameter, _ in columns], np.intp)
            designs.append(Design(self.n, places, dense, [(values[level], values[x]) for level, x in lookups]))
        return designs

    def at(self, unknowns: Floats, designs: list[Design] | None = None) -> dict[Node, Any]:
        """The values for a Program, with each predictor's slot filled from (starts, unknowns)."""
        values = dict(self.values)
        for (slot, offset, _, _), design in zip(self.decomposition.predictors, designs or self.designs(), strict=True):
            values[slot] = design.times(unknowns) if offset.label == 0 else design.times(unknowns) + values[offset]
        return values

    def targets(self) -> list[Floats | None]:
        """For each varying argument, the distribution's rough guess at its inner value in each row."""
        rows = slice(None) if self.origins is None else self.origins
        source = take_values({node: value for node, value in self.source.items() if node.op is not TIMELINE}, rows)

        def value(node: Node) -> Floats:
            if any(part.op is TIMELINE for part in walk([node])):
                return np.broadcast_to(evaluate(node, self.source)[rows], self.n)
            return np.broadcast_to(evaluate(node, source), self.n)

        if any(outcome.unknowns for outcome in self.outcomes):
            return [None] * len(self.decomposition.arguments)
        targets: list[Floats | None] = []
        with np.errstate(all="ignore"):
            guesses = self.distribution.initial_values(value, *map(value, self.outcomes))
            for argument in self.decomposition.arguments:
                guess, inverse = guesses[argument.place], argument.link and _INVERSE[argument.link]
                if guess is not None and inverse:
                    guess = inverse(guess / value(argument.factor))
                targets.append(None if guess is None else np.broadcast_to(guess, self.n))
        return targets


def duplicate_rows(keys: list[Any], n: int, repeats: float) -> tuple[Ints, Ints] | None:
    """Each row's number among the distinct keys, and a row for each; None if under about this share are repeats."""
    # Sorting is the cost, so first count the repeats among a sample's hashes.
    step = max(1, n // _HASHED_ROWS)
    hashes = np.zeros(len(range(0, n, step)), np.uint64)
    keys = [key for key in keys if key.strides[0]]  # one that is broadcast tells no rows apart
    for count, key in enumerate(keys, 1):
        hashes = (hashes ^ hashes >> 29) * 0x9E3779B97F4A7C15 + key[::step].astype(np.float64).view(np.uint64)
        due = count == len(keys) or count % _KEYS_TO_A_COUNT == 0
        if due and len(run_starts(np.sort(hashes))) > len(hashes) * (1 - repeats / step):
            return None
    return number_rows(*keys or [np.zeros(n, np.intp)])


def take_values(values: Mapping[Node, Any], which: Ints | slice) -> dict[Node, Any]:
    """Each leaf's values along their first axis, of rows or of stacked problems. Constants and places stay."""
    return {node: value[which] if node.op is TIMELINE or np.ndim(value) else value for node, value in values.items()}
