"""Multistart global search: maximise on a subsample of rows, then race the best optima on ever larger ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.errors import FitError
from truetalent.language import graph as g
from truetalent.model.objective import Objective, TermSum
from truetalent.model.term import Term
from truetalent.numerics.symmetric import diagonal
from truetalent.optimize import knots as kn
from truetalent.optimize.newton import Optima, concatenate_optima, local_derivatives, maximise
from truetalent.optimize.selection import OptimumSelector
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.starts import StartGenerator
from truetalent.optimize.structure import analyse_structure

_SAMPLE = 2_000  # rows, at the least
_GROWTH = 8
_LOOSE = 1e-4
_MAX_SAMPLE_DEFICIT = 15.0  # log-likelihood units behind, on a sample, from which an optimum could still win
MAX_RIVALS = 5


class Multistart:
    def __init__(
        self,
        terms: Sequence[Term],
        priors: Sequence[Term],
        space: ParameterSpace,
        groups: Sequence[slice],
        hint: Mapping[int, float],
    ) -> None:
        """`groups` are the free effects and splines, whose first level may have to be held."""
        self.terms, self.priors, self.hint = terms, priors, hint
        self.structure = analyse_structure(terms, len(space.low))
        self.size = max(_SAMPLE, 100 * len(space.low))
        if max(term.n for term in terms) < 2 * self.size:
            self.size *= 2
        self.starts = StartGenerator([term.sample(self.size) for term in terms], priors, space, self.structure)
        self.exhausted = False  # whether every gap of the one knot has been maximised, on all the rows
        self._poorly_determined = False
        self.rng = np.random.default_rng(0)
        self.selector = OptimumSelector(self.starts, hint)
        self.references = self._hold_references(groups)
        self.knots = kn.within_bounds(self.structure.knots, self.space)
        floor, ceiling = self.space.floor.copy(), self.space.ceiling.copy()
        for place, values in self.knots.items():
            floor[place], ceiling[place] = values[0], values[-1]
        self.starts.space = replace(self.space, floor=floor, ceiling=ceiling)

    @property
    def space(self) -> ParameterSpace:
        return self.starts.space

    def _hold_references(self, groups: Sequence[slice]) -> list[int]:
        """Where shifting all of a group's levels can be undone by other parameters, hold its first level at 0.

        Levels that multiply are positive, and their first is held at 1.
        """
        if not groups:
            return []
        space, theta = self.space, self._feasible_starts(self.starts.default()).theta[:1]
        theta = space.move(theta, 0.01 * self.rng.normal(size=theta.shape))
        with np.errstate(all="ignore"):
            real, aims = TermSum(self.starts.terms).derivatives(theta), self.starts.least_squares.derivatives(theta)
            # Any matrix will do that is flat just where the arguments are. A LogDensity has only its curvature.
            gauss_newton = real.gauss_newton[0] + aims.gauss_newton[0]
            gauss_newton = np.nan_to_num(
                gauss_newton if gauss_newton.any() else real.curvature[0] @ real.curvature[0], posinf=0, neginf=0
            )
        alone = np.ones(len(gauss_newton), bool)
        for group in groups:
            alone[group] = False
        shift = np.where(space.low == 0, theta[0], 1.0)
        others, floor, ceiling, held = np.eye(len(gauss_newton))[:, alone], space.floor.copy(), space.ceiling.copy(), []
        for group in groups:
            own = np.zeros(len(gauss_newton))
            own[group] = shift[group]
            others = others / np.sqrt(np.maximum(np.einsum("ij,ij->j", others, gauss_newton @ others), 1e-300))
            overlap = others.T @ gauss_newton @ own
            left = (
                own @ gauss_newton @ own
                - overlap @ np.linalg.pinv(others.T @ gauss_newton @ others, 1e-13, True) @ overlap
            )
            first, reference = group.start, float(space.low[group.start] == 0)
            legal = floor[first] <= reference <= ceiling[first] and space.low[first] < reference < space.high[first]
            if legal and left < 1e-9 * (diagonal(gauss_newton) @ own**2):
                floor[first] = ceiling[first] = reference
                held.append(first)
            else:
                others = np.column_stack([others, own])
        self.starts.space = replace(space, floor=floor, ceiling=ceiling)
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
        """Candidates for the whole data, best first."""
        objective, largest = self.starts.objective, max(term.n for term in self.terms)
        everywhere &= self.structure.extra_starts > 0 or not self.structure.linear.all()
        sampled = largest > self.size and (everywhere or len(self.hint) < len(self.space.low))
        placeholder = Optima(self.starts.default(), np.array([-np.inf]), np.zeros(1, bool))
        found = self._seeds = self.hinted() if self.hint or sampled or not everywhere else placeholder
        if everywhere:
            found = self._explore(found, sampled)
        elif sampled:
            found = maximise(objective, self.space, found.theta, tolerance=1e-2, max_steps=12)
        size, most = self.size * _GROWTH, 8
        while sampled:
            found = self.selector.distinct(found, most if size * 3 <= largest else 3, _MAX_SAMPLE_DEFICIT, 0.05)
            self._poorly_determined = self._is_poorly_determined(objective, found.theta[:1])
            if size * 3 > largest:
                break
            objective = TermSum([*(term.sample(size) for term in self.terms), *self.priors])
            found = maximise(
                objective, self.space, self.feasible_on(objective, found), tolerance=1e-2, max_steps=20, race=True
            )
            size, most = size * _GROWTH, 4
        return self.selector.canonical(self.selector.distinct(found, 1 + MAX_RIVALS))

    def _is_poorly_determined(self, objective: Objective, theta: Floats) -> bool:
        """Whether these rows leave some parameter free to have wandered to where more rows could not call it back."""
        gauss_newton = local_derivatives(objective, self.space, theta).gauss_newton[0]
        felt = (self.space.floor < self.space.ceiling) & ((diagonal(gauss_newton) > 0) | ~self.structure.linear)
        variances = diagonal(
            np.linalg.pinv(np.nan_to_num(gauss_newton[np.ix_(felt, felt)]) + 0.01 * np.eye(felt.sum()), hermitian=True)
        )
        return bool((variances > np.where(self.structure.linear & ~self.space.transformed, 25, 1)[felt]).any())

    def feasible_on(self, objective: Objective, found: Optima) -> Floats:
        """Starts that are legal on more rows than they were found on; with the first ones again, if need be."""
        found = concatenate_optima([found, self._seeds]) if self._poorly_determined else found
        theta = found.theta.copy()
        if all(
            argument.range == g.REAL or not argument.inner.args
            for t in self.terms
            for argument in t.decomposition.arguments
        ):
            return theta
        illegal = np.flatnonzero(objective.value(theta) == -np.inf)
        if len(illegal):
            flat = self.starts.flattened(theta[illegal])
            for share in (0.97, 0.8, 0.3, 0.0):
                theta[illegal] = flat + share * (found.theta[illegal] - flat)
                still = objective.value(theta[illegal]) == -np.inf
                illegal, flat = illegal[still], flat[still]
        return theta

    def _explore(self, first: Optima, sampled: bool) -> Optima:
        nonlinear = np.unique(self.starts.families[~self.structure.linear])
        only_a_knot = len(nonlinear) == len(self.knots) == 1 and not self.structure.extra_starts
        if only_a_knot:
            self.exhausted = not sampled and len(next(iter(self.knots.values()))) <= self._affordable(40) + 1
            found = first._replace(value=np.array([-np.inf]))
        else:
            found = self._round(None, first if self.hint else None)
        # Unless most independent starts agree, redraw a parameter or two of the leaders until that stops helping.
        agreed = (found.value > found.value.max() - (1.5 if sampled else 0.05)).mean() > 0.4
        patience = 0 if agreed else min(len(nonlinear) - 1 - len(self.knots) // 2, 2 if sampled else 4)
        failures, scanned = 0, np.nan
        for _ in range(3 + 3 * len(nonlinear)):
            leaders = self.selector.distinct(found, 2, np.inf)
            more = [self._round(leaders.theta[-(failures % 2)], None)] if failures < patience else []
            if not leaders.value[0] < scanned + 0.05:
                more += [self._scan(place, leaders.theta[0], sampled) for place in self.knots]
                scanned = np.inf if only_a_knot else leaders.value[0]
            if not more:
                break
            found = concatenate_optima([found, *more])
            failures = 0 if found.value.max() > leaders.value[0] + 0.05 else failures + 1
            if len(self.knots) == 1:
                scanned = max(scanned, more[-1].value.max(initial=-np.inf))
        if found.value.max() == -np.inf:  # no stretch of the knot was legal from the plain start
            self.exhausted = False
            return self._round(None, None)
        return found

    def _round(self, around: Floats | None, hinted: Optima | None) -> Optima:
        """Draw many starts, and maximise from the most promising and from some of the rest."""
        starts, nonlinear = self.starts, len(np.unique(self.starts.families[~self.structure.linear]))
        draws = self._affordable(1500 if self.structure.periodic else min(24 * 2**nonlinear, 768))
        candidates = self._feasible_starts(starts.draw(draws, self.rng, around) if nonlinear else starts.default())
        candidates = candidates.take(candidates.value > -np.inf)
        if around is None:
            self._seeds = candidates.take(slice(2))
        count = self._affordable(8 if nonlinear < 2 else 12 if starts.objective.rows > 1000 else 20)
        rest = self.rng.permutation(np.arange(count, len(candidates.value)))[: count // 2]
        theta = [candidates.theta[:count], candidates.theta[rest]]
        if self.structure.extra_starts:
            picked = self.rng.integers(len(candidates.value), size=self.structure.extra_starts)
            shaken, value = starts.perturbed(candidates.theta[picked], self.rng)
            theta = [candidates.theta[:count], shaken[value > -np.inf]]
        if hinted:
            theta = [hinted.theta, starts.solve_linear(hinted.theta)[0], *theta]
        most = 30 if starts.objective.rows > 1000 else 80
        tolerance = _LOOSE * (100 if starts.objective.rows > 1000 else 1)
        return maximise(
            starts.objective, self.space, np.concatenate(theta), tolerance=tolerance, max_steps=most, race=True
        )

    def _scan(self, place: int, theta: Floats, sampled: bool) -> Optima:
        starts = self.starts
        edges = kn.segment_edges(self.knots[place], self._affordable(12 if sampled else max(10, 40 // len(self.knots))))
        tolerance = 1e-6 if self.exhausted else _LOOSE * (100 if sampled else 1)
        found, peaks = kn.scan_segments(
            starts.objective, self.space, self.knots, place, theta, edges, tolerance, starts.solve_linear
        )
        return found if sampled else found.take(peaks)
