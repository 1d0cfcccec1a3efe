"""The joint log density of the rows and the latents, and its conditional mode by damped Newton steps, in batches."""

from functools import cached_property
from itertools import count as count_from
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import ModelError
from truetalent.language.program import Program
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.mixed.latent_term import LatentTerm, LinearMap
from truetalent.mixed.latents import Latents, looked_up_values
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.ordering import analyse_pattern, number_pairs
from truetalent.numerics.scatter import broadcast_rows, sum_rows

TIGHT, LOOSE = 1e-14, 1e-10  # for the squared length of the next Newton step, in sds
_MAX_TRIALS = 60
MAX_JACOBIAN_ENTRIES = 50_000_000  # levels times parameters


class LatentDerivatives(NamedTuple):
    value: Floats
    gradient: Floats
    entries: Floats  # of minus the Hessian


class NewtonStep(NamedTuple):
    value: Floats
    step: Floats
    factor: Cholesky


class Mode(NamedTuple):
    z: Floats
    value: Floats  # at z + step; -inf where there is no mode
    factor: Cholesky
    step: Floats  # the Newton step that was too small to take
    linear_maps: list[LinearMap]
    entries: Floats


class JointDensity:
    def __init__(self, latents: Latents) -> None:
        self.latents = latents
        self.size, self.parameters = latents.size, latents.parameters
        if self.size * self.parameters > MAX_JACOBIAN_ENTRIES:
            raise ModelError(
                f"{self.size:,} levels of group effects times {self.parameters:,} parameters is past the limit of "
                f"{MAX_JACOBIAN_ENTRIES:,}. Give the largest free effect a ~ line too, or fit the data in parts."
            )
        terms = latents.terms()
        self.terms = [LatentTerm(term, self.parameters) for term in terms if term.decomposition.arguments]
        self.rows = sum(line.n for line in self.terms) + self.size
        self.standard = np.zeros(self.size)  # 1 for a latent whose density is the standard normal
        for group in latents.groups:
            for name in group.effect.names:
                self.standard[latents.span(name)] = group.standard
        self.constant = sum(term.constant for term in terms) - LOG_ROOT_TAU * self.standard.sum()
        pairs = [(line, pair) for line in self.terms for pair in line.pairs]
        self.edges, entries = number_pairs(self.size, [(line.places[j], line.places[k]) for line, (j, k) in pairs])
        for (line, pair), own in zip(pairs, entries, strict=True):
            line.entries[pair] = own
        self.variable_sets = latents.variable_sets()
        self.symbolic = analyse_pattern(self.variable_sets, self.edges)
        self.quadratic = all(line.latent_predictors.quadratic for line in self.terms)

    def linear_maps(self, theta: Floats) -> list[LinearMap]:
        return [term.linear_map(theta) for term in self.terms]

    def _prior(self, z: Floats) -> tuple[Floats, Floats]:
        gradient = -self.standard * z
        return self.constant + 0.5 * np.vecdot(gradient, z), gradient

    def value(self, theta: Floats, z: Floats) -> Floats:
        """log p(rows, z | theta), with all constants."""
        with np.errstate(all="ignore"):
            value = self._prior(z)[0]
            for term, linear_map in zip(self.terms, self.linear_maps(theta), strict=True):
                value += sum_rows(
                    broadcast_rows(term.latent_predictors.log_density(term.at(linear_map, z))[0], (len(z), term.n))
                )
        return np.where(np.isfinite(value), value, -np.inf)

    def gradients(self, theta: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The value, and its gradients by theta and by z."""
        with np.errstate(all="ignore"):
            (value, by_z), by_theta = self._prior(z), np.zeros(theta.shape)
            for term, linear_map in zip(self.terms, self.linear_maps(theta), strict=True):
                values = term.at(linear_map, z)
                value += sum_rows(broadcast_rows(term.latent_predictors.log_density(values)[0], (len(z), term.n)))
                firsts = term.latent_predictors.first_derivatives(values)
                term.add_latent_gradient(linear_map, firsts, by_z)
                term.add_parameter_gradient(term.latent_predictors.jacobians(values), firsts, by_theta)
        return np.where(np.isfinite(value), value, -np.inf), by_theta, by_z

    def latent_derivatives(
        self, linear_maps: list[LinearMap], z: Floats, damped: bool = False, terms: slice = slice(None)
    ) -> LatentDerivatives:
        """`damped` gives a positive definite stand-in for a Hessian that is not."""
        (value, gradient), entries = self._prior(z), np.zeros((len(z), self.symbolic.entries))
        entries[:, : self.size] = np.maximum(self.standard, 0.01) if damped else self.standard
        for term, linear_map in zip(self.terms[terms], linear_maps[terms], strict=True):
            found = term.latent_predictors.inner_derivatives(term.at(linear_map, z))
            if () in found:
                value += sum_rows(broadcast_rows(found[()], (len(z), term.n)))
            term.add_latent_gradient(linear_map, found, gradient)
            if damped:
                found = {key: -np.abs(part) for key, part in found.items() if len(key) == 2 and key[0] == key[1]}
            term.add_latent_hessian(linear_map, found, entries)
        return LatentDerivatives(np.where(np.isfinite(value), value, -np.inf), gradient, entries)

    def newton(self, theta: Floats, z: Floats) -> NewtonStep:
        """One undamped step towards the mode."""
        with np.errstate(all="ignore"):
            value, gradient, entries = self.latent_derivatives(self.linear_maps(theta), z)
            factor = Cholesky(self.symbolic, entries)
            return NewtonStep(value, factor.solve(gradient[:, None])[:, 0], factor)

    def mode(self, theta: Floats, z: Floats, tolerance: float = LOOSE) -> Mode:
        """Newton's method from z, or from 0 where that finds nothing."""
        with np.errstate(all="ignore"):
            linear_maps = self.linear_maps(theta)
            found = self._find_mode(linear_maps, z, tolerance)
            lost = np.isinf(found.value)
            return (
                self._find_mode(linear_maps, np.where(lost[:, None], 0, found.z), tolerance) if z[lost].any() else found
            )

    def _find_mode(self, linear_maps: list[LinearMap], z: Floats, tolerance: float) -> Mode:
        here, before, stuck = self.latent_derivatives(linear_maps, z), np.full(len(z), np.inf), np.zeros(len(z), bool)
        trials = 0
        for count in count_from():
            if not (self.quadratic and count):
                factor = Cholesky(self.symbolic, here.entries.copy())
            step = factor.solve(here.gradient[:, None])[:, 0]
            saddle = np.isnan(factor.logdet) & np.isfinite(here.value)
            if saddle.any() and not self.quadratic:
                damped = Cholesky(self.symbolic, self.latent_derivatives(linear_maps, z, damped=True).entries)
                step[saddle] = damped.solve(here.gradient[:, None])[saddle, 0]
            gain = np.vecdot(step, here.gradient)
            settled = (gain <= tolerance) | ((gain < 1e-7) & (gain > before / 4))  # the latter is rounding
            if np.any(flat := settled & saddle):  # only a push gets off a point of symmetry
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
        found = np.isfinite(value + factor.logdet) & ~(moving & (gain > 1e-4))
        return Mode(z, np.where(found, value, -np.inf), factor, step, linear_maps, here.entries)

    @cached_property
    def _written(self) -> list[Program]:
        return [Program(group.written()) for group in self.latents.groups]

    def effects(self, theta: Floats, z: Floats) -> Floats:
        """The effects as the model writes them, in the layout's order."""
        vectors, effects = np.hstack([theta, z]), np.empty(z.shape)
        for group, program in zip(self.latents.groups, self._written, strict=True):
            for name, values in zip(group.effect.names, program(looked_up_values(group.values, vectors)), strict=True):
                effects[:, self.latents.span(name)] = values
        return effects
