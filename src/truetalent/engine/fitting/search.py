"""Find the highest optimum and its rivals: search on a sample of rows, and race the best on more and more of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.engine.fitting import knots as kn
from truetalent.engine.fitting.choosing import Chooser
from truetalent.engine.fitting.newton import Climb, climb, joined, local_slopes
from truetalent.engine.fitting.roles import read_roles
from truetalent.engine.fitting.space import Space
from truetalent.engine.fitting.starts import Starts
from truetalent.engine.fitting.steps import diagonal
from truetalent.engine.objective import Objective, Surface
from truetalent.engine.term import Term
from truetalent.errors import FitError
from truetalent.language import graph as g

_SAMPLE = 2_000  # rows, at the least
_GROWTH = 8
_LOOSE = 1e-4
_ALIVE = 15.0  # log-likelihood units behind, on a sample, from which an optimum could still win
MOST_RIVALS = 5


class Search:
    def __init__(
        self,
        terms: Sequence[Term],
        priors: Sequence[Term],
        space: Space,
        groups: Sequence[slice],
        hint: Mapping[int, float],
    ) -> None:
        """`groups` are the free effects and splines, whose first level may have to be held."""
        self.terms, self.priors, self.hint = terms, priors, hint
        self.roles = read_roles(terms, len(space.low))
        self.size = max(_SAMPLE, 100 * len(space.low))
        if max(term.n for term in terms) < 2 * self.size:
            self.size *= 2
        self.starts = Starts([term.sample(self.size) for term in terms], priors, space, self.roles)
        self.exhausted = False  # whether every gap of the one knot has been climbed, on all the rows
        self._adrift = False
        self.rng = np.random.default_rng(0)
        self.chooser = Chooser(self.starts, hint)
        self.references = self._hold_references(groups)
        self.knots = kn.within_bounds(self.roles.knots, self.space)
        floor, ceiling = self.space.floor.copy(), self.space.ceiling.copy()
        for place, values in self.knots.items():
            floor[place], ceiling[place] = values[0], values[-1]
        self.starts.space = replace(self.space, floor=floor, ceiling=ceiling)

    @property
    def space(self) -> Space:
        return self.starts.space

    def _hold_references(self, groups: Sequence[slice]) -> list[int]:
        """Where shifting all of a group's levels can be undone by other parameters, hold its first level at 0.

        Levels that multiply are positive, and their first is held at 1.
        """
        if not groups:
            return []
        space, theta = self.space, self._legal(self.starts.plain()).theta[:1]
        theta = space.move(theta, 0.01 * self.rng.normal(size=theta.shape))
        with np.errstate(all="ignore"):
            real, aims = Objective(self.starts.terms).slopes(theta), self.starts.aims.slopes(theta)
            # Any matrix will do that is flat just where the arguments are. A LogDensity has only its curvature.
            rough = real.rough[0] + aims.rough[0]
            rough = np.nan_to_num(rough if rough.any() else real.curvature[0] @ real.curvature[0], posinf=0, neginf=0)
        alone = np.ones(len(rough), bool)
        for group in groups:
            alone[group] = False
        shift = np.where(space.low == 0, theta[0], 1.0)
        others, floor, ceiling, held = np.eye(len(rough))[:, alone], space.floor.copy(), space.ceiling.copy(), []
        for group in groups:
            own = np.zeros(len(rough))
            own[group] = shift[group]
            others = others / np.sqrt(np.maximum(np.einsum("ij,ij->j", others, rough @ others), 1e-300))
            overlap = others.T @ rough @ own
            left = own @ rough @ own - overlap @ np.linalg.pinv(others.T @ rough @ others, 1e-13, True) @ overlap
            first, reference = group.start, float(space.low[group.start] == 0)
            legal = floor[first] <= reference <= ceiling[first] and space.low[first] < reference < space.high[first]
            if legal and left < 1e-9 * (diagonal(rough) @ own**2):
                floor[first] = ceiling[first] = reference
                held.append(first)
            else:
                others = np.column_stack([others, own])
        self.starts.space = replace(space, floor=floor, ceiling=ceiling)
        return held

    def _legal(self, theta: Floats, kept: Bools | None = None) -> Climb:
        """The starts completed, best first, with more drawn if none is legal."""
        theta, value = self.starts.completed(theta, kept)
        for attempt in range(6):
            if value.max() > -np.inf:
                return Climb(theta, value, np.zeros(len(value), bool)).take(np.argsort(-value, kind="stable"))
            theta, value = self.starts.completed(self.starts.drawn(self._affordable(128), self.rng))
            if attempt or value.max() == -np.inf:
                theta, value = self.starts.scattered(theta, self.rng)
        raise FitError(
            "No values of the parameters could be found under which every row is possible. Check that each argument "
            "can stay in its range (exp() keeps it positive, logistic() between 0 and 1), or suggest some with `start`."
        )

    def _affordable(self, count: int) -> int:
        size = len(self.space.low)
        return int(np.clip(min(4e6 / (1 + size**2), 2e6 / self.starts.surface.rows), min(8, count), count))

    def hinted(self) -> Climb:
        """One start that keeps every hint that it can."""
        theta, kept = self.starts.plain(), np.zeros(len(self.space.low), bool)
        floor, ceiling = self.space.box
        for place, value in self.hint.items():
            kept[place], theta[0, place] = True, np.clip(value, floor[place], ceiling[place])
        kept &= ~self.space.signed | (theta[0] != 0)
        return self._legal(theta, kept).take(slice(1))

    def run(self, everywhere: bool = True) -> Climb:
        """Candidates for the whole data, best first."""
        surface, largest = self.starts.surface, max(term.n for term in self.terms)
        everywhere &= self.roles.many_optima > 0 or not self.roles.linear.all()
        sampled = largest > self.size and (everywhere or len(self.hint) < len(self.space.low))
        unclimbed = Climb(self.starts.plain(), np.array([-np.inf]), np.zeros(1, bool))
        found = self._seeds = self.hinted() if self.hint or sampled or not everywhere else unclimbed
        if everywhere:
            found = self._explore(found, sampled)
        elif sampled:
            found = climb(surface, self.space, found.theta, tolerance=1e-2, most=12)
        size, most = self.size * _GROWTH, 8
        while sampled:
            found = self.chooser.distinct(found, most if size * 3 <= largest else 3, _ALIVE, 0.05)
            self._adrift = self._unsure(surface, found.theta[:1])
            if size * 3 > largest:
                break
            surface = Objective([*(term.sample(size) for term in self.terms), *self.priors])
            found = climb(surface, self.space, self.carried(surface, found), tolerance=1e-2, most=20, race=True)
            size, most = size * _GROWTH, 4
        return self.chooser.upright(self.chooser.distinct(found, 1 + MOST_RIVALS))

    def _unsure(self, surface: Surface, theta: Floats) -> bool:
        """Whether these rows leave some parameter free to have wandered to where more rows could not call it back."""
        rough = local_slopes(surface, self.space, theta).rough[0]
        felt = (self.space.floor < self.space.ceiling) & ((diagonal(rough) > 0) | ~self.roles.linear)
        variances = diagonal(
            np.linalg.pinv(np.nan_to_num(rough[np.ix_(felt, felt)]) + 0.01 * np.eye(felt.sum()), hermitian=True)
        )
        return bool((variances > np.where(self.roles.linear & ~self.space.curved, 25, 1)[felt]).any())

    def carried(self, surface: Surface, found: Climb) -> Floats:
        """Starts that are legal on more rows than they were found on; with the first ones again, if need be."""
        found = joined([found, self._seeds]) if self._adrift else found
        theta = found.theta.copy()
        if all(
            argument.range == g.REAL or not argument.inner.args for t in self.terms for argument in t.form.arguments
        ):
            return theta
        illegal = np.flatnonzero(surface.value(theta) == -np.inf)
        if len(illegal):
            flat = self.starts.flattened(theta[illegal])
            for share in (0.97, 0.8, 0.3, 0.0):
                theta[illegal] = flat + share * (found.theta[illegal] - flat)
                still = surface.value(theta[illegal]) == -np.inf
                illegal, flat = illegal[still], flat[still]
        return theta

    def _explore(self, first: Climb, sampled: bool) -> Climb:
        nonlinear = np.unique(self.starts.families[~self.roles.linear])
        only_a_knot = len(nonlinear) == len(self.knots) == 1 and not self.roles.many_optima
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
            leaders = self.chooser.distinct(found, 2, np.inf)
            more = [self._round(leaders.theta[-(failures % 2)], None)] if failures < patience else []
            if not leaders.value[0] < scanned + 0.05:
                more += [self._scan(place, leaders.theta[0], sampled) for place in self.knots]
                scanned = np.inf if only_a_knot else leaders.value[0]
            if not more:
                break
            found = joined([found, *more])
            failures = 0 if found.value.max() > leaders.value[0] + 0.05 else failures + 1
            if len(self.knots) == 1:
                scanned = max(scanned, more[-1].value.max(initial=-np.inf))
        if found.value.max() == -np.inf:  # no stretch of the knot was legal from the plain start
            self.exhausted = False
            return self._round(None, None)
        return found

    def _round(self, around: Floats | None, hinted: Climb | None) -> Climb:
        """Draw many starts, and climb from the most promising and from some of the rest."""
        starts, nonlinear = self.starts, len(np.unique(self.starts.families[~self.roles.linear]))
        draws = self._affordable(1500 if self.roles.waves else min(24 * 2**nonlinear, 768))
        cloud = self._legal(starts.drawn(draws, self.rng, around) if nonlinear else starts.plain())
        cloud = cloud.take(cloud.value > -np.inf)
        if around is None:
            self._seeds = cloud.take(slice(2))
        count = self._affordable(8 if nonlinear < 2 else 12 if starts.surface.rows > 1000 else 20)
        rest = self.rng.permutation(np.arange(count, len(cloud.value)))[: count // 2]
        theta = [cloud.theta[:count], cloud.theta[rest]]
        if self.roles.many_optima:
            picked = self.rng.integers(len(cloud.value), size=self.roles.many_optima)
            shaken, value = starts.scattered(cloud.theta[picked], self.rng)
            theta = [cloud.theta[:count], shaken[value > -np.inf]]
        if hinted:
            theta = [hinted.theta, starts.completed(hinted.theta)[0], *theta]
        most = 30 if starts.surface.rows > 1000 else 80
        tolerance = _LOOSE * (100 if starts.surface.rows > 1000 else 1)
        return climb(starts.surface, self.space, np.concatenate(theta), tolerance=tolerance, most=most, race=True)

    def _scan(self, place: int, theta: Floats, sampled: bool) -> Climb:
        starts = self.starts
        edges = kn.cells(self.knots[place], self._affordable(12 if sampled else max(10, 40 // len(self.knots))))
        tolerance = 1e-6 if self.exhausted else _LOOSE * (100 if sampled else 1)
        found, peaks = kn.scan(starts.surface, self.space, self.knots, place, theta, edges, tolerance, starts.completed)
        return found if sampled else found.take(peaks)
