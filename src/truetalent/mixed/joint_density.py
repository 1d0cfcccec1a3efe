"""The joint log density of the rows and the latents, and its conditional mode by damped Newton steps, in batches."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import count as count_from
from typing import NamedTuple, Self

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import ModelError
from truetalent.language import functions as f
from truetalent.language.distributions.custom import LogDensity
from truetalent.language.program import Program
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.mixed.latent_term import LatentTerm, LinearMap
from truetalent.mixed.latents import Latents, as_written, looked_up_values
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.cholesky_kernels import SchurKernel
from truetalent.numerics.factor_choice import choose_factor
from truetalent.numerics.ordering import block_diagonal_part, number_pairs
from truetalent.numerics.scatter import broadcast_rows, sum_rows

TIGHT, LOOSE = 1e-14, 1e-10  # for the squared length of the next Newton step, in sds
_ROUNDING = 1e-7  # a squared step below this that no longer shrinks is only rounding
_UNFINISHED = 1e-4  # and one above this, when the trials run out, means that there is no mode
_MAX_TRIALS = 60
MIN_DAMPED_PRECISION = 0.01  # keeps the stand-in Hessian definite where a latent's own density is not concave
MAX_JACOBIAN_ENTRIES = 50_000_000  # levels times parameters


class LatentDerivatives(NamedTuple):
    value: Floats
    gradient: Floats
    entries: Floats  # of minus the Hessian


@dataclass(frozen=True, eq=False)
class Mode:
    z: Floats
    value: Floats  # at z + step; -inf where there is no mode
    factor: Cholesky
    step: Floats  # the Newton step that was too small to take
    linear_maps: list[LinearMap]
    entries: Floats  # of H, which `factor` factors
    tolerance: float  # that it was found to


class JointDensity:
    """log p(rows, z | theta), and H: minus its Hessian by the latents z, as a vector of entries for each start."""

    def __init__(self, latents: Latents) -> None:
        self.latents = latents
        self.size, self.parameters = latents.size, latents.parameters
        if self.size * self.parameters > MAX_JACOBIAN_ENTRIES:
            raise ModelError(
                f"{self.size:,} levels of group effects times {self.parameters:,} parameters is past the limit of "
                f"{MAX_JACOBIAN_ENTRIES:,}. Give the largest free effect a ~ line too, or fit the data in parts."
            )
        terms, shared = latents.terms(), latents.shared()
        self.terms = [LatentTerm(term, self.parameters, shared) for term in terms if term.decomposition.arguments]
        self.rows, self.standard = sum(term.n for term in self.terms) + self.size, latents.standard
        self.constant = sum(term.constant for term in terms) - LOG_ROOT_TAU * self.standard.sum()
        pairs = [term.pairs() for term in self.terms]
        self.edges, entries = number_pairs(self.size, [pair for own in pairs for pair in own])
        numbered = iter(entries)
        for term, own in zip(self.terms, pairs, strict=True):
            term.number_entries([next(numbered) for _ in own])
        self.variable_sets = latents.variable_sets()
        met = [*entries, *(places for term in self.terms for places in term.places)]
        self.symbolic = choose_factor(self.variable_sets, self.edges, lambda: np.bincount(np.hstack(met)).astype(float))
        self.quadratic = all(term.predictors.quadratic for term in self.terms)
        # Gauss-Newton sees little of a density that is all in one argument.
        self.has_gauss_newton = latents.normal and all(type(line) is not LogDensity for line in latents.distributions)

    @property
    def group_kernel(self) -> SchurKernel | None:
        """The factor's only kernel, where each row has one group, and so H is a block for each group."""
        kernel, *others = self.symbolic.kernels
        return kernel if isinstance(kernel, SchurKernel) and not others and not len(kernel.rest) else None

    def in_blocks(self, members: Ints) -> Self:
        """With only these latents (q, groups) to be found, for linear maps that hold the rest in their offsets."""
        part = copy(self)
        part.symbolic = block_diagonal_part(self.symbolic, members, self.edges)
        return part

    @cached_property
    def quadratic_parameters(self) -> Bools:
        """The parameters in which the marginal log-likelihood is exactly quadratic."""
        quadratic = ~self.latents.variance_parameters & self.quadratic
        for term in self.terms:
            for s in set(range(len(term.designs))) - term.predictors.quadratic_predictors:
                quadratic[term.designs[s].unknowns()] = False
        return quadratic

    @cached_property
    def linear_parameters(self) -> Bools:
        """The coefficients: those that only add to latent predictors, each times a column of data."""
        linear = ~self.latents.variance_parameters
        for term in self.terms:
            for s in {
                key[0] for key, node in term.predictors.jacobians.nodes.items() if len(key) == 3 or node.unknowns
            }:
                linear[term.designs[s].unknowns()] = False
        return linear

    @cached_property
    def kinked_parameters(self) -> Bools:
        kinked = (f.maximum, f.minimum, f.absolute, *f.COMPARISONS)
        return self.latents.layout.mask(node for node in self.latents.problem.model.nodes if node.op in kinked)

    def linear_maps(self, theta: Floats) -> list[LinearMap]:
        return [term.linear_map(theta) for term in self.terms]

    def _prior(self, z: Floats) -> tuple[Floats, Floats]:
        gradient = -self.standard * z
        return self.constant + 0.5 * np.vecdot(gradient, z), gradient

    def value(self, theta: Floats, z: Floats) -> Floats:
        """log p(rows, z | theta), with all constants."""
        with np.errstate(all="ignore"):
            return self.value_under(self.linear_maps(theta), z)

    def value_under(self, linear_maps: list[LinearMap], z: Floats) -> Floats:
        value = self._prior(z)[0]
        for term, linear_map in zip(self.terms, linear_maps, strict=True):
            value += term.total(term.at(linear_map, z), len(z))
        return np.where(np.isfinite(value), value, -np.inf)

    def gradients(self, theta: Floats, z: Floats, with_value: bool = True) -> tuple[Floats, Floats, Floats]:
        """The value, and its gradients by theta and by z. Without `with_value`, the value leaves out the rows."""
        with np.errstate(all="ignore"):
            (value, by_z), by_theta = self._prior(z), np.zeros(theta.shape)
            for term, linear_map in zip(self.terms, self.linear_maps(theta), strict=True):
                values = term.at(linear_map, z)
                if with_value:
                    value += term.total(values, len(z))
                firsts = term.predictors.first_derivatives(values)
                term.add_latent_gradient(linear_map, firsts, by_z)
                term.add_parameter_gradient(term.predictors.jacobians(values), firsts, by_theta)
        return np.where(np.isfinite(value), value, -np.inf), by_theta, by_z

    def latent_derivatives(
        self, linear_maps: list[LinearMap], z: Floats, damped: bool = False, terms: Iterable[int] | None = None
    ) -> LatentDerivatives:
        """`damped` gives a positive definite stand-in for a Hessian that is not."""
        (value, gradient), entries = self._prior(z), np.zeros((len(z), self.symbolic.entries))
        entries[:, : self.size] = np.maximum(self.standard, MIN_DAMPED_PRECISION) if damped else self.standard
        for i in range(len(self.terms)) if terms is None else terms:
            term, linear_map = self.terms[i], linear_maps[i]
            partials = term.predictors.inner_derivatives(term.at(linear_map, z))
            if () in partials:
                value += sum_rows(broadcast_rows(partials[()], (len(z), term.n)))
            term.add_latent_gradient(linear_map, partials, gradient)
            if damped:
                partials = {key: -np.abs(part) for key, part in partials.items() if len(key) == 2 and key[0] == key[1]}
            term.add_latent_hessian(linear_map, partials, entries)
        return LatentDerivatives(np.where(np.isfinite(value), value, -np.inf), gradient, entries)

    def newton_step(self, theta: Floats, z: Floats) -> tuple[Floats, Cholesky]:
        """Where one undamped step towards the mode ends, and the factor of H that it took."""
        _, gradient, entries = self.latent_derivatives(self.linear_maps(theta), z)
        factor = Cholesky(self.symbolic, entries)
        return z + factor.solve(gradient[:, None])[:, 0], factor

    def mode(self, theta: Floats, z: Floats, tolerance: float = LOOSE) -> Mode:
        with np.errstate(all="ignore"):
            return self.mode_under(self.linear_maps(theta), z, tolerance)

    def mode_under(self, linear_maps: list[LinearMap], z: Floats, tolerance: float) -> Mode:
        """Newton's method from z, or from 0 where that finds nothing."""
        mode = self._find_mode(linear_maps, z, tolerance)
        lost = np.isinf(mode.value)
        return self._find_mode(linear_maps, np.where(lost[:, None], 0, mode.z), tolerance) if z[lost].any() else mode

    def _find_mode(self, linear_maps: list[LinearMap], z: Floats, tolerance: float) -> Mode:
        """Each start takes Newton's steps, shortened by Armijo's rule, and damped where H is not definite."""
        here, before, stuck = self.latent_derivatives(linear_maps, z), np.full(len(z), np.inf), np.zeros(len(z), bool)
        trials = 0
        for count in count_from():
            if not (self.quadratic and count):
                factor = Cholesky(self.symbolic, here.entries.copy())
            step = factor.solve(here.gradient[:, None])[:, 0]
            saddle = np.isnan(step.sum(axis=1)) & np.isfinite(here.value)
            if saddle.any() and not self.quadratic:
                damped = Cholesky(self.symbolic, self.latent_derivatives(linear_maps, z, damped=True).entries)
                step[saddle] = damped.solve(here.gradient[:, None])[saddle, 0]
            gain = np.vecdot(step, here.gradient)
            settled = (gain <= tolerance) & ~(saddle & (gain > _UNFINISHED))
            settled |= (gain < _ROUNDING) & (gain > before / 4)
            flat = settled & saddle
            if flat.any():  # only a push gets off a point of symmetry
                step[flat] = 0.1 * np.random.default_rng(count).standard_normal(self.size)
            moving = (~settled | flat) & ~stuck & np.isfinite(gain + here.value)
            if not moving.any() or trials > _MAX_TRIALS:
                break
            before = np.where(moving, gain, before)
            share, slack = moving * 1.0, np.where(flat, np.inf, 1e-13 * np.abs(here.value) + 1e-9)
            move = np.where(moving[:, None], step, 0)
            while True:
                trial = z + share[:, None] * move
                there, trials = self.latent_derivatives(linear_maps, trial), trials + 1
                worse = (share > 0) & ~(there.value + slack > here.value + 0.01 * share * gain)
                if not worse.any():
                    break
                share[worse] *= np.where(there.value > here.value - 10 * share * gain, 0.4, 0.1)[worse]
                stuck |= worse & (share < 1e-6)  # on a kink, or against a barrier
                share[stuck] = 0
            z, here = trial, there
        step[stuck | moving] = 0
        value = here.value + 0.5 * np.vecdot(step, here.gradient)
        found = np.isfinite(value + factor.logdet) & ~(moving & (gain > _UNFINISHED))
        tolerance = 0.0 if self.quadratic else float(np.fmin(tolerance, gain.max()))
        return Mode(z, np.where(found, value, -np.inf), factor, step, linear_maps, here.entries, tolerance)

    @cached_property
    def _written(self) -> list[Program]:
        return [Program(as_written(*block)) for block in self.latents.blocks]

    def effects(self, theta: Floats, z: Floats) -> Floats:
        """The effects as the model writes them, in the layout's order."""
        vectors, effects = np.hstack([theta, z]), np.empty(z.shape)
        for (block, _), program in zip(self.latents.blocks, self._written, strict=True):
            for name, values in zip(block.effect.names, program(looked_up_values(block.values, vectors)), strict=True):
                effects[:, self.latents.span(name)] = values
        return effects
