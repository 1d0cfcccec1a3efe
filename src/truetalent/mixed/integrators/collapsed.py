"""Quadrature over the largest factor given the rest, and Laplace's method on what is left, corrected level by level.

The value is G - log det M / 2 at the mode of G (see `split`), plus the levels' errors for any effect that needs them
(see `levels`). The gradient takes each quadrature for exact, so it leaves out the movement of the nodes.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.mixed.integrators.base import Accuracy, Gradient, Information, Integrator, LatentMoments, Locate
from truetalent.mixed.integrators.bias import (
    MAX_BIAS,
    NEGLIGIBLE_BIAS,
    Remainder,
    distance,
    greatest_bias,
    is_near,
    sd_information,
)
from truetalent.mixed.integrators.groups import PLAIN_NODES, first_stable, where_felt
from truetalent.mixed.integrators.laplace import Expansion
from truetalent.mixed.integrators.levels import Correction, Levels, LevelSums
from truetalent.mixed.integrators.split import Section, Slopes, Split, weighted
from truetalent.mixed.integrators.split_moments import moments_of
from truetalent.mixed.joint_density import LOOSE, TIGHT, JointDensity, Mode
from truetalent.mixed.latent_term import LatentTerm, LinearMap
from truetalent.mixed.smoothing import Smoothing
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.ordering import largest_block_diagonal
from truetalent.numerics.quadrature import LogRule, hermite_log_rule
from truetalent.numerics.scatter import add_at, gather, sum_at
from truetalent.numerics.sparse_tensor import add_tensors, contract

MAX_WORK = 50_000_000  # a group's points times a level's nodes times rows
_COUNTS = {0: (1,), 1: (5, 7, 10, 14, 20, 28, 40, 57), 2: (4, 6, 8, 11, 15), 3: (3, 4, 6, 8)}  # by a group's effects
_LEVEL_COUNTS = (5, 7, 11, 15, 21, 31)
_STABLE = 0.01  # the change in the log-likelihood below which more nodes are not worth having
_WELL_KNOWN = 100  # the information about every log sd, past which that change may grow as its root
_LOOSER = 1e4  # the tolerance of the mode, over Laplace's, since each step here costs a quadrature
_MAX_TRIALS = 30
_SURE_STEP = 1.0  # a squared Newton step, in sds, that is taken even if G falls: the nodes move, and that moves G too
_ROUNDING, _UNFINISHED = 1e-7, 1e-4  # squared steps: one that need not shrink further, and one that shows no mode
_TANGENT_STEP = 0.02  # in standard errors
# The bias that correcting levels leaves when they are not independent, as a share of how far it moved the estimates.
# These are about the most seen against Monte Carlo scores, with groups integrated out first and without.
_SHARE_LEFT = {True: 0.5, False: 1.5}
_UNDERSTATED = 2.5  # and the most by which one step from Laplace's optimum fell short of a bias that matters
_LEAST_SHARE = 0.25  # of the greatest bias that the errors allow, since large ones can have no slope by chance


@dataclass(frozen=True, eq=False)
class CollapsedMode(Mode):
    theta: Floats
    section: Section
    sums: dict[Levels, LevelSums] = field(default_factory=dict)
    gradients: dict[tuple[object, ...], tuple[Floats, Floats]] = field(default_factory=dict)  # with their values


@dataclass(eq=False)
class Collapsed(Integrator):
    name, max_starts, mode_tolerance = "partial quadrature", 1, TIGHT
    tolerance, difference_step, exact_gradient = 5e-4, 5e-3, False
    max_error = MAX_BIAS

    split: Split
    effects: list[Levels]  # among the rest
    count: int  # of nodes, for each effect of a group
    corrected: dict[Levels, int] = field(default_factory=dict)  # and for each level of these effects
    remainder: Remainder = field(default_factory=Remainder)
    checked_at: Floats | None = None  # where its nodes last proved enough
    error: float = np.inf  # what more of them would change there, over its `_leeway`

    def __post_init__(self) -> None:
        self.joint = self.split.joint

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self | None:
        return cls.of(smoothing.exact, cls.groups_of(smoothing.exact))

    @classmethod
    def of(cls, joint: JointDensity, members: Ints) -> Self:
        split = Split(joint, members)
        effects = [Levels(split, span) for span in joint.latents.spans() if split.in_rest[span.start]]
        return cls(split, effects, _COUNTS[min(len(members), 3)][0])

    @classmethod
    def without_groups(cls, joint: JointDensity, theta: Floats, mode: Mode) -> tuple[Self, CollapsedMode]:
        """Laplace's method and its mode, in the form in which its error can be measured."""
        plain = cls.of(joint, np.zeros((0, 0), np.intp))
        return plain, plain.locate(theta[None], mode.z, LOOSE)

    @staticmethod
    def groups_of(joint: JointDensity) -> Ints:
        """The largest factor's latents, if its levels are independent given the rest and their nodes are affordable."""
        members = largest_block_diagonal(joint.variable_sets, np.ones(joint.size, bool), joint.edges)
        largest = max(one.members().size for one in joint.variable_sets)
        work = _COUNTS[min(len(members), 3)][1 if len(members) else 0] ** len(members) * joint.rows
        dense = any(np.isin(members[:, :1], term.dense.places).any() for term in joint.terms)
        return members if largest == members.size < joint.size and work <= MAX_WORK and not dense else members[:0, :0]

    def _rule(self, count: int, variables: int = 1) -> LogRule:
        return hermite_log_rule(count, variables, count > PLAIN_NODES[self.joint.latents.normal])

    @property
    def _group_rule(self) -> LogRule:
        return self._rule(self.count, max(len(self.split.members), 1))

    def locate(self, theta: Floats, guess: Floats, tolerance: float) -> CollapsedMode:
        linear_maps = self.joint.linear_maps(theta)
        here, step, gain = self._maximise(linear_maps, guess, self._group_rule, tolerance * _LOOSER)
        value = here.value + gain / 2 if gain < _UNFINISHED and np.isfinite(here.factor.logdet[0]) else -np.inf
        entries = here.derivatives.entries[None]
        return CollapsedMode(here.z, np.array([value]), here.factor, step, linear_maps, entries, tolerance, theta, here)

    def _maximise(
        self, linear_maps: list[LinearMap], guess: Floats, rule: LogRule, tolerance: float
    ) -> tuple[Section, Floats, float]:
        """Newton's method on G, from the guess or else from 0. Also gives the step not taken, and its square in sds."""
        section = partial(self.split.section, linear_maps, rule=rule, tolerance=max(tolerance / 100, LOOSE))
        here, step, gain, share = section(guess), np.zeros(guess.shape), np.inf, 1.0
        here = here if np.isfinite(here.value) else section(0 * guess)
        for _ in range(_MAX_TRIALS if np.isfinite(here.value) else 0):
            if share == 1:
                gradient = here.derivatives.gradient[None]
                step = here.solve(gradient)
                if not np.isfinite(step).all():  # M is not definite here
                    step = gradient / np.maximum(np.abs(here.derivatives.entries[: self.joint.size]), 1)
                before, gain, step = gain, float(np.vdot(step, gradient)), here.with_response(step)
                if not gain > tolerance or before / 4 < gain < _ROUNDING:
                    break
            there = section(here.z + share * step)
            better = there.value > here.value - (_SURE_STEP if gain < _SURE_STEP else 0)
            here, share = (there, 1.0) if better else (here, share * 0.3)
        return here, step, gain

    def sums(self, mode: CollapsedMode) -> list[LevelSums]:
        """A mode keeps only the last of each effect's, since they hold a number for each link and pair of nodes."""
        for levels, count in self.corrected.items():
            if levels not in mode.sums or len(mode.sums[levels].offsets) != count:
                mode.sums.pop(levels, None)
                mode.sums[levels] = LevelSums(levels, mode.section, self._rule(count))
        return [mode.sums[levels] for levels in self.corrected]

    def value(self, mode: Mode) -> Floats:
        assert isinstance(mode, CollapsedMode)
        if mode.value[0] == -np.inf:
            return mode.value
        value = mode.value - mode.factor.logdet / 2 + len(self.split.rest) * LOG_ROOT_TAU
        correction = Correction(mode.section, self.sums(mode))
        value += correction.own + correction.pairs
        return np.where(np.isfinite(value), value, -np.inf)

    def gradient(self, mode: Mode, terms: list[LatentTerm]) -> Gradient:
        assert isinstance(mode, CollapsedMode)
        key = (*self.corrected.items(), *terms)
        if key not in mode.gradients:
            mode.gradients[key] = self._value_and_gradient(mode, terms)
        return Gradient(*mode.gradients[key], lambda: self._information(mode, terms))

    def _value_and_gradient(self, mode: CollapsedMode, terms: list[LatentTerm]) -> tuple[Floats, Floats]:
        """G's own; that of -log det M / 2 and of the levels' errors; and the same through the moving mode."""
        section, split, joint, value = mode.section, self.split, self.joint, self.value(mode)
        if value[0] == -np.inf:
            return value, np.zeros((1, joint.parameters))
        slopes, (inverse, pulls), scores = Slopes(joint), section.inverse(), section.derivatives.scores
        reweighting = Correction(section, self.sums(mode)).add_slopes(slopes, inverse, pulls)
        reweighting += _add_determinant_slopes(section, inverse, pulls, slopes)
        by_mode = slopes.by_latents
        add_at(by_mode[0], split.link_latent, np.einsum("kl,kl->l", gather(reweighting, split.link_group), scores))
        for part, linear_map, own in zip(split.terms, mode.linear_maps, slopes.terms, strict=True):
            part.term.add_latent_gradient(linear_map.through(part.rest), own, by_mode)
        _add_mean_slopes(section, reweighting, section.solve(by_mode) + mode.step * split.in_rest, slopes)
        gradient = np.zeros((1, joint.parameters))
        for term, linear_map, own in zip(terms, section.centred_maps, slopes.terms, strict=True):
            term.add_parameter_gradient(term.predictors.jacobians(linear_map.values), own, gradient)
        return value + np.vecdot(by_mode, mode.step), gradient

    def _information(self, mode: Mode, terms: list[LatentTerm]) -> Information:
        """Laplace's, about this centre."""
        for damped in (False, True):
            entries = self.joint.latent_derivatives(mode.linear_maps, mode.z, damped).entries
            factor = Cholesky(self.joint.symbolic, entries)
            if np.isfinite(factor.logdet[0]):
                break
        return Expansion(self.joint, replace(mode, factor=factor), terms).information()

    def moments(self, mode: Mode) -> LatentMoments:
        assert isinstance(mode, CollapsedMode)
        section, information = mode.section, self._information(mode, self.joint.terms)
        # Laplace's tangent misses that a wider spread raises the mean rate, so it only starts a difference.
        tangent, mean = information.tangent[0].copy(), section.mean() + mode.step[0]
        steps = _TANGENT_STEP / np.sqrt(np.abs(np.diagonal(information.matrix[0])))
        for place in np.flatnonzero(steps < np.abs(mode.theta[0]) + _TANGENT_STEP):
            linear_maps = self.joint.linear_maps(mode.theta + steps[place] * (np.arange(len(steps)) == place))
            there = self.split.section(linear_maps, mode.z + steps[place] * tangent[place], self._group_rule)
            if np.isfinite(there.value):
                step = section.with_response(section.solve(there.derivatives.gradient[None]))[0]
                tangent[place] = (there.mean() + step - mean) / steps[place]
        return moments_of(section, self.whole().sums(mode))._replace(tangent=tangent)

    def _affordable(self) -> bool:
        nodes = self.count ** len(self.split.members) * max(self.corrected.values(), default=1)
        return bool(nodes * self.joint.rows <= MAX_WORK)

    def _with_enough_nodes(self, mode: CollapsedMode) -> tuple[Self, CollapsedMode]:
        """As many nodes for the groups, and then for each corrected effect, as make the value stable."""
        modes, leeway = {self.count: mode}, self._leeway(mode)

        def mode_of(one: Self) -> CollapsedMode:
            if one.count not in modes:
                if leeway > 1:  # the levels are many, and so a mode is large
                    modes.clear()
                modes[one.count] = one.locate(mode.theta, mode.z, TIGHT)
            return modes[one.count]

        def value_of(one: Self) -> float:
            return float(one.value(mode_of(one))[0])

        counts = [count for count in _COUNTS[min(len(self.split.members), 3)] if count > self.count]
        finer = [replace(self, count=count) for count in counts]
        kept, error = self, self.error * leeway
        if not (leeway > 1 and self.checked_at is not None and is_near(mode.theta[0], self.checked_at)):
            kept, error = first_stable([self, *filter(Collapsed._affordable, finer)], value_of, _STABLE * leeway)
        for levels, least in self.corrected.items():
            finer = [replace(kept, corrected=kept.corrected | {levels: n}) for n in _LEVEL_COUNTS if n > least]
            kept, change = first_stable([kept, *filter(Collapsed._affordable, finer)], value_of, _STABLE * leeway)
            error += change
        kept.checked_at, kept.error = mode.theta[0], error / leeway
        return kept, mode_of(kept)

    def _leeway(self, mode: CollapsedMode) -> float:
        """An error grows with the levels, but moves an estimate by fewer standard errors the more there are."""
        section = mode.section
        precisions = [section.diagonal[levels.span] for levels in self.corrected]
        if section.mode:
            precisions += list(section.mode.entries[0, self.split.members])
        information = min((sd_information(1 / own) for own in precisions), default=0.0)
        return float(np.sqrt(np.fmax(information / _WELL_KNOWN, 1)))

    def whole(self) -> Self:
        """With the levels of every effect corrected."""
        return replace(self, corrected=dict.fromkeys(self.effects, _LEVEL_COUNTS[0]) | self.corrected)

    def uncorrected(self, mode: CollapsedMode) -> tuple[Remainder, Self]:
        """Laplace's error on the effects that are not corrected, and an integrator that corrects those that matter.

        The errors' sizes alone most often show that none does, which saves the gradients.
        """
        if mode.value[0] == -np.inf:
            return Remainder(0.0, np.inf), self
        whole = self.whole()
        sums = [one for one in whole.sums(mode) if one.levels not in self.corrected]
        error, sizes = float(whole.value(mode)[0] - self.value(mode)[0]), [one.size for one in sums]
        bounds = [greatest_bias(size, 1 / one.precision) for size, one in zip(sizes, sums, strict=True)]
        if sums:  # the pairs' term comes from the effect with most error, and bears on the one with least information
            pairs = error - sum(one.errors.sum() for one in sums)
            bounds[np.argmax(sizes)] += max(greatest_bias(pairs, 1 / one.precision) for one in sums)
        suspects = [one.levels for one, bound in zip(sums, bounds, strict=True) if not bound < NEGLIGIBLE_BIAS]
        if not suspects:
            return Remainder(error), self
        better = replace(self, corrected=self.corrected | dict.fromkeys(suspects, _LEVEL_COUNTS[0]))
        return Remainder(error, max(self._distance(better, mode), _LEAST_SHARE * max(bounds))), better

    def _distance(self, other: Self, mode: CollapsedMode) -> float:
        return distance(self.gradient(mode, self.joint.terms), other.gradient(mode, self.joint.terms))

    def refined(self, theta: Floats, locate: Locate) -> Self | None:
        """With the nodes that it needs, and the levels of any effect corrected where that moves the estimates."""
        mode = locate(theta)
        assert isinstance(mode, CollapsedMode)
        kept = self
        if self.checked_at is None or not is_near(theta, self.checked_at):
            kept, mode = self._with_enough_nodes(mode)
        (error, bias), better = kept.uncorrected(mode)
        if bias > NEGLIGIBLE_BIAS and better is not kept and better._affordable():
            return better._with_enough_nodes(mode)[0]
        bias *= _UNDERSTATED if bias > NEGLIGIBLE_BIAS else 1
        if kept is self and (len(self.corrected) > 1 or not all(levels.nested for levels in self.corrected)):
            bias += _SHARE_LEFT[self.split.count > 0] * replace(self, corrected={})._distance(self, mode)
        kept.remainder = Remainder(error, bias).beside(kept.error)
        return None if kept is self else kept

    def accuracy(self, theta: Floats, locate: Locate) -> Accuracy:
        return self.remainder.accuracy()

    def notes(self) -> list[str]:
        return self.remainder.notes()


def _add_determinant_slopes(section: Section, inverse: Floats, pulls: Floats, slopes: Slopes) -> Floats:
    """The derivative of -tr(S M) / 2 with S held. Gives the part that comes through the nodes' shares, as weights."""
    split = section.split
    traces = sum_at(split.link_group, pulls * section.derivatives.scores, split.count + 1)
    covariances = [
        part.term.covariances(linear_map.through(part.rest), inverse)
        for part, linear_map in zip(split.terms, section.linear_maps, strict=True)
    ]
    for rows in section.rows():
        (term, group, _, links), loadings = rows.part, rows.linear_map.loadings
        if not links:
            continue
        outer = where_felt(term.predictors.outer_derivatives(rows.linear_map.values), rows.shares)
        half, full = covariances[rows.number]
        full = {(b, c): rows.shares * (x / 2 if b == c else x) for (b, c), x in full.items()}
        for trace in contract("bc,bc->", outer, full).values():
            add_at(traces[rows.nodes], group, 2 * trace)
        moved = term.by_lookup({(j,): gather(pulls[rows.nodes], own) for j, own in links.items() if split.count})
        slopes.add(
            rows,
            add_tensors(
                contract("abc,bc->a", outer, full),
                contract("ab,bj->aj", weighted(outer, rows.shares, 2), half, loadings.__contains__),
                contract("ab,b->a", outer, contract("bj,j->b", loadings, moved)),
                contract("a,j->aj", outer, moved, loadings.__contains__),
            ),
        )
    return np.asarray((traces - section.shares * traces.sum(axis=0)) / 2)


def _add_mean_slopes(section: Section, reweighting: Floats, shift: Floats, slopes: Slopes) -> None:
    """G's derivative, under reweighted shares, and its change along a shift of the rest."""
    split = section.split
    along = sum_at(split.link_group, section.weighted_scores * gather(shift, split.link_latent), split.count + 1)
    weights = section.shares + reweighting + along
    moves = [part.term.looked_up(shift, part.rest) for part in split.terms]
    for rows in section.rows():
        loadings, moved = rows.linear_map.loadings, moves[rows.number]
        outer = where_felt(rows.part.term.predictors.two_derivatives(rows.linear_map.values), rows.shares)
        slopes.add(
            rows,
            add_tensors(
                weighted(outer, gather(weights[rows.nodes], rows.part.group), 1),
                contract("ab,b->a", weighted(outer, rows.shares, 2), contract("bj,j->b", loadings, moved)),
                contract("a,j->aj", weighted(outer, rows.shares, 1), moved, loadings.__contains__),
            ),
        )
