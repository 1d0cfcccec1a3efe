"""Multistart global search: maximise on a subsample of rows, then race the best optima on ever larger ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.errors import FitError
from truetalent.language import graph as g
from truetalent.model.objective import Objective, TermSum
from truetalent.model.term import Term
from truetalent.numerics.symmetric import diagonal
from truetalent.optimize import knots as kn
from truetalent.optimize.exchange import KnotExchange
from truetalent.optimize.newton import Optima, concatenate_optima, local_derivatives, maximise
from truetalent.optimize.references import FreeEffect, hold_references
from truetalent.optimize.selection import OptimumSelector
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.starts import StartGenerator
from truetalent.optimize.structure import analyse_structure

_SAMPLE, _ROWS_PER_PARAMETER = 2_000, 100  # the first sample has at least as many rows as either asks
_GROWTH = 8  # from one sample to the next, so that all the samples together cost little beside the whole
_LOOSE, _ROUGH = 1e-4, 1e-2  # gains at which to stop: enough to rank optima; enough where more rows will follow
_SAME = 0.05  # optima this near in log density count as one, while searching
_AGREED = 0.4  # the share of independent starts that must reach the best, for no more to be drawn
_MAX_SAMPLE_DEFICIT = 15.0  # log-likelihood units behind, on a sample, from which an optimum could still win
_MAX_EXCHANGES, _EXCHANGE_GAIN = 10, 0.5  # rounds of the search for many knots; a gain that calls for another
MAX_RIVALS = 5


class Multistart:
    def __init__(
        self,
        terms: Sequence[Term],
        priors: Sequence[Term],
        space: ParameterSpace,
        effects: Sequence[FreeEffect],
        hint: Mapping[int, float],
    ) -> None:
        self.terms, self.priors, self.hint = terms, priors, hint
        self.structure = analyse_structure(terms, len(space.low))
        self.size = max(_SAMPLE, _ROWS_PER_PARAMETER * len(space.low))
        if max(term.n for term in terms) < 2 * self.size:
            self.size *= 2
        self.starts = StartGenerator([term.sample(self.size) for term in terms], priors, space, self.structure)
        self.exhausted = False  # whether every gap of the one knot has been maximised, on all the rows
        self._poorly_determined = False
        self.selector = OptimumSelector(self.starts, hint)
        self.references = self._hold_references(effects)
        self.knots = kn.within_bounds(self.structure.knots, self.space)
        floor, ceiling = self.space.floor.copy(), self.space.ceiling.copy()
        for place, values in self.knots.items():
            floor[place], ceiling[place] = values[0], values[-1]
        self.starts.space = replace(self.space, floor=floor, ceiling=ceiling)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    @property
    def space(self) -> ParameterSpace:
        return self.starts.space

    def _hold_references(self, effects: Sequence[FreeEffect]) -> list[int]:
        if not effects:
            return []
        space, theta = self.space, self._feasible_starts(self.starts.default()).theta[:1]
        theta = space.move(theta, 0.01 * self.rng.normal(size=theta.shape))
        with np.errstate(all="ignore"):
            real, aims = TermSum(self.starts.terms).derivatives(theta), self.starts.least_squares.derivatives(theta)
            # Any matrix will do that is flat just where the arguments are. A LogDensity has only its curvature.
            matrix = real.gauss_newton[0] + aims.gauss_newton[0]
            matrix = matrix if matrix.any() else real.curvature[0] @ real.curvature[0]
        self.starts.space, held = hold_references(effects, np.nan_to_num(matrix, posinf=0, neginf=0), theta[0], space)
        return held

    def _feasible_starts(self, theta: Floats, kept: Bools | None = None) -> Optima:
        """The starts completed, best first, with more drawn if none is legal."""
        theta, value = self.starts.solve_linear(theta, kept)
        for attempt in range(6):
            if value.max() > -np.inf:
                return Optima(theta, value, np.zeros(len(value), bool)).take(np.argsort(-value, kind="stable"))
            theta, value = self.starts.solve_linear(self.starts.draw(self._affordable(128), self.rng))
            if attempt or value.max() == -np.inf:
                theta, value = self.starts.perturbed(theta, self.rng)
        raise FitError(
            "No values of the parameters could be found under which every row is possible. Check that each argument "
            "can stay in its range (exp() keeps it positive, logistic() between 0 and 1), or suggest some with `start`."
        )

    def _affordable(self, count: int) -> int:
        """As many of `count` starts as the Hessians and the rows allow, but never under 8."""
        size = len(self.space.low)
        return int(np.clip(min(4e6 / (1 + size**2), 2e6 / self.starts.objective.rows), min(8, count), count))

    def hinted(self) -> Optima:
        """One start that keeps every hint that it can."""
        theta, kept = self.starts.default(), np.zeros(len(self.space.low), bool)
        floor, ceiling = self.space.box
        for place, value in self.hint.items():
            kept[place], theta[0, place] = True, np.clip(value, floor[place], ceiling[place])
        kept &= ~self.space.fixed_sign | (theta[0] != 0)
        return self._feasible_starts(theta, kept).take(slice(1))

    def run(self, everywhere: bool = True) -> Optima:
        """Candidates for the whole data, best first. Unless asked to look `everywhere`, there is only one."""
        objective, largest = self.starts.objective, max(term.n for term in self.terms)
        everywhere &= self.structure.extra_starts > 0 or not self.structure.linear.all()
        sampled = largest > self.size and (everywhere or len(self.hint) < len(self.space.low))
        if self.hint or sampled or not everywhere:
            optima = self._seeds = self.hinted()
        else:
            optima = self._seeds = Optima(self.starts.default(), np.array([-np.inf]), np.zeros(1, bool))
        if everywhere:
            optima = self._explore(optima, sampled)
        elif sampled:
            optima = maximise(objective, self.space, optima.theta, tolerance=_ROUGH, max_steps=12)
        size, most = self.size * _GROWTH, 8
        while sampled:
            optima = self.selector.distinct(optima, most if size * 3 <= largest else 3, _MAX_SAMPLE_DEFICIT, _SAME)
            self._poorly_determined = self._is_poorly_determined(objective, optima.theta[:1])
            if size * 3 > largest:
                break
            objective = TermSum([*(term.sample(size) for term in self.terms), *self.priors])
            starts = self.feasible_on(objective, optima)
            optima = maximise(objective, self.space, starts, tolerance=_ROUGH, max_steps=20, race=True)
            size, most = size * _GROWTH, 4
        return self.selector.canonical(self.selector.distinct(optima, 1 + MAX_RIVALS))

    def _is_poorly_determined(self, objective: Objective, theta: Floats) -> bool:
        """Whether these rows leave some parameter free to have wandered to where more rows could not call it back."""
        gauss_newton = local_derivatives(objective, self.space, theta).gauss_newton[0]
        felt = (self.space.floor < self.space.ceiling) & ((diagonal(gauss_newton) > 0) | ~self.structure.linear)
        ridged = np.nan_to_num(gauss_newton[np.ix_(felt, felt)]) + 0.01 * np.eye(felt.sum())
        variances = diagonal(np.linalg.pinv(ridged, hermitian=True))
        return bool((variances > np.where(self.structure.linear & ~self.space.transformed, 25, 1)[felt]).any())

    def feasible_on(self, objective: Objective, optima: Optima) -> Floats:
        """Starts that are legal on more rows than they were found on; with the first ones again, if need be."""
        theta = (concatenate_optima([optima, self._seeds]) if self._poorly_determined else optima).theta
        arguments = [argument for term in self.terms for argument in term.decomposition.arguments]
        if all(argument.range == g.REAL or not argument.inner.args for argument in arguments):
            return theta
        solved = self.space.linear & (self.space.floor < self.space.ceiling)
        return self.starts.made_legal(objective, theta, objective.value(theta), (0.97, 0.8, 0.3, 0.0), solved, theta)

    def _explore(self, first: Optima, sampled: bool) -> Optima:
        """Local optima on the sample: from random starts, and from each segment of each knot."""
        if exchanged := self._exchange_knots(first):
            return exchanged
        nonlinear = np.unique(self.starts.families[~self.structure.linear])
        only_a_knot = len(nonlinear) == len(self.knots) == 1 and not self.structure.extra_starts
        if only_a_knot:
            self.exhausted = not sampled and len(next(iter(self.knots.values()))) <= self._affordable(40) + 1
            optima = first._replace(value=np.array([-np.inf]))
        else:
            optima = self._round(None, first if self.hint else None)
        # Unless most independent starts agree, redraw a parameter or two of the leaders until that stops helping.
        agreed = (optima.value > optima.value.max() - (1.5 if sampled else _SAME)).mean() > _AGREED
        patience = 0 if agreed else min(len(nonlinear) - 1 - len(self.knots) // 2, 2 if sampled else 4)
        failures, scanned = 0, np.nan
        for _ in range(3 + 3 * len(nonlinear)):
            leaders = self.selector.distinct(optima, 2, np.inf)
            more = [self._round(leaders.theta[-(failures % 2)], None)] if failures < patience else []
            if not leaders.value[0] < scanned + _SAME:
                more += [self._scan(place, leaders.theta[0], sampled) for place in self.knots]
                scanned = np.inf if only_a_knot else leaders.value[0]
            if not more:
                break
            optima = concatenate_optima([optima, *more])
            failures = 0 if optima.value.max() > leaders.value[0] + _SAME else failures + 1
            if len(self.knots) == 1:
                scanned = max(scanned, more[-1].value.max(initial=-np.inf))
        if optima.value.max() == -np.inf:  # no stretch of the knot was legal from the plain start
            self.exhausted = False
            return self._round(None, None)
        return optima

    def _exchange_knots(self, first: Optima) -> Optima | None:
        """Optima of many knots, if they suit an exchange. Its approximation is made again at each better optimum."""
        if not self.knots or len(self.terms) > 1 or self.priors or self.structure.extra_starts:
            return None
        theta, objective = self.starts.default(), self.starts.objective
        for i, (place, values) in enumerate(self.knots.items()):
            theta[0, place] = np.quantile(values, (i + 0.5) / len(self.knots))
        exchange = KnotExchange.of(self.starts.terms[0], self.structure, self.space, self.knots, theta[0])
        if not exchange or (solved := self.starts.solve_linear(theta))[1][0] == -np.inf:
            return None
        starts = np.concatenate([solved[0], first.theta[: len(self.hint)]])
        optima = self._seeds = maximise(objective, self.space, starts, None, _ROUGH, 30)
        kicking = False
        for _ in range(_MAX_EXCHANGES):
            best = optima.value.argmax()
            starts = exchange.proposals(optima.theta[best], self.rng if kicking else None, 1 + MAX_RIVALS)
            optima = concatenate_optima([optima, maximise(objective, self.space, starts, None, _LOOSE, 30)])
            settled = optima.value.max() < optima.value[best] + _EXCHANGE_GAIN
            if kicking and settled:
                break
            kicking = settled
        return optima

    def _round(self, around: Floats | None, hinted: Optima | None) -> Optima:
        """Draw many starts, and maximise from the most promising and from some of the rest."""
        starts, nonlinear = self.starts, len(np.unique(self.starts.families[~self.structure.linear]))
        draws = self._affordable(400 if self.structure.periodic else min(24 * 2**nonlinear, 768))
        candidates = self._feasible_starts(starts.draw(draws, self.rng, around) if nonlinear else starts.default())
        candidates = candidates.take(candidates.value > -np.inf)
        if around is None:
            self._seeds = candidates.take(slice(2))
        dear = starts.objective.rows > _SAMPLE / 2
        count = self._affordable(8 if nonlinear < 2 else 12 if dear else 20)
        rest = self.rng.permutation(np.arange(count, len(candidates.value)))[: count // 2]
        theta = [candidates.theta[:count], candidates.theta[rest]]
        if self.structure.extra_starts:
            picked = self.rng.integers(len(candidates.value), size=self.structure.extra_starts)
            shaken, value = starts.perturbed(candidates.theta[picked], self.rng)
            theta = [candidates.theta[:count], shaken[value > -np.inf]]
        if hinted:
            theta = [hinted.theta, starts.solve_linear(hinted.theta)[0], *theta]
        tolerance, most = (_ROUGH, 30) if dear else (_LOOSE, 80)
        return maximise(starts.objective, self.space, np.concatenate(theta), None, tolerance, most, race=True)

    def _scan(self, place: int, theta: Floats, sampled: bool) -> Optima:
        """The optima along a knot; on all the rows, only those that are peaks."""
        edges = kn.segment_edges(self.knots[place], self._affordable(12 if sampled else max(10, 40 // len(self.knots))))
        tolerance = 1e-6 if self.exhausted else _ROUGH if sampled else _LOOSE
        objective, complete = self.starts.objective, self.starts.solve_linear
        optima, peaks = kn.scan_segments(objective, self.space, self.knots, place, theta, edges, tolerance, complete)
        return optima if sampled else optima.take(peaks)
