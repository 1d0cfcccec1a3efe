"""The joint density of the rows and the latents, and its mode. Everything has a leading axis of starts."""

from functools import cached_property
from itertools import count as count_from
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.factor import Factor
from truetalent.engine.effects.latents import Latents, filled
from truetalent.engine.effects.line import Frame, Line
from truetalent.engine.effects.ordering import number_pairs, plan
from truetalent.engine.effects.scatter import spread_to, total
from truetalent.errors import ModelError
from truetalent.language.program import Program
from truetalent.language.special import LOG_ROOT_TAU

TIGHT, LOOSE = 1e-14, 1e-10  # for the squared length of the next Newton step, in sds
_MOST_TRIALS = 60
MOST_SLOPES = 50_000_000  # levels times parameters


class Local(NamedTuple):
    value: Floats
    gradient: Floats
    entries: Floats  # of minus the Hessian


class Step(NamedTuple):
    value: Floats
    step: Floats
    factor: Factor


class Mode(NamedTuple):
    z: Floats
    value: Floats  # at z + step; -inf where there is no mode
    factor: Factor
    step: Floats  # the Newton step that was too small to take
    frames: list[Frame]
    entries: Floats


class Joint:
    def __init__(self, latents: Latents) -> None:
        self.latents = latents
        self.size, self.parameters = latents.size, latents.parameters
        if self.size * self.parameters > MOST_SLOPES:
            raise ModelError(
                f"{self.size:,} levels of group effects times {self.parameters:,} parameters is past the limit of "
                f"{MOST_SLOPES:,}. Give the largest free effect a ~ line too, or fit the data in parts."
            )
        terms = latents.terms()
        self.lines = [Line(term, self.parameters) for term in terms if term.form.arguments]
        self.rows = sum(line.n for line in self.lines) + self.size
        self.standard = np.zeros(self.size)  # 1 for a latent whose density is the standard normal
        for group in latents.groups:
            for name in group.effect.names:
                self.standard[latents.span(name)] = group.standard
        self.constant = sum(term.constant for term in terms) - LOG_ROOT_TAU * self.standard.sum()
        pairs = [(line, pair) for line in self.lines for pair in line.pairs]
        self.edges, entries = number_pairs(self.size, [(line.places[j], line.places[k]) for line, (j, k) in pairs])
        for (line, pair), own in zip(pairs, entries, strict=True):
            line.entries[pair] = own
        self.families = latents.families()
        self.plan = plan(self.families, self.edges)
        self.quadratic = all(line.channels.quadratic for line in self.lines)

    def frames(self, theta: Floats) -> list[Frame]:
        return [line.frame(theta) for line in self.lines]

    def _prior(self, z: Floats) -> tuple[Floats, Floats]:
        gradient = -self.standard * z
        return self.constant + 0.5 * np.vecdot(gradient, z), gradient

    def value(self, theta: Floats, z: Floats) -> Floats:
        """log p(rows, z | theta), with all constants."""
        with np.errstate(all="ignore"):
            value = self._prior(z)[0]
            for line, frame in zip(self.lines, self.frames(theta), strict=True):
                value += total(spread_to(line.channels.height(line.at(frame, z))[0], (len(z), line.n)))
        return np.where(np.isfinite(value), value, -np.inf)

    def slopes(self, theta: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The value, and its gradients by theta and by z."""
        with np.errstate(all="ignore"):
            (value, by_z), by_theta = self._prior(z), np.zeros(theta.shape)
            for line, frame in zip(self.lines, self.frames(theta), strict=True):
                values = line.at(frame, z)
                value += total(spread_to(line.channels.height(values)[0], (len(z), line.n)))
                firsts = line.channels.firsts(values)
                line.push(frame, firsts, by_z)
                line.pull(line.channels.pulls(values), firsts, by_theta)
        return np.where(np.isfinite(value), value, -np.inf), by_theta, by_z

    def local(self, frames: list[Frame], z: Floats, damped: bool = False, lines: slice = slice(None)) -> Local:
        """`damped` gives a positive definite stand-in for a Hessian that is not."""
        (value, gradient), entries = self._prior(z), np.zeros((len(z), self.plan.entries))
        entries[:, : self.size] = np.maximum(self.standard, 0.01) if damped else self.standard
        for line, frame in zip(self.lines[lines], frames[lines], strict=True):
            found = line.channels.inner(line.at(frame, z))
            if () in found:
                value += total(spread_to(found[()], (len(z), line.n)))
            line.push(frame, found, gradient)
            if damped:
                found = {key: -np.abs(part) for key, part in found.items() if len(key) == 2 and key[0] == key[1]}
            line.weigh(frame, found, entries)
        return Local(np.where(np.isfinite(value), value, -np.inf), gradient, entries)

    def newton(self, theta: Floats, z: Floats) -> Step:
        """One undamped step towards the mode."""
        with np.errstate(all="ignore"):
            value, gradient, entries = self.local(self.frames(theta), z)
            factor = Factor(self.plan, entries)
            return Step(value, factor.solve(gradient[:, None])[:, 0], factor)

    def mode(self, theta: Floats, z: Floats, tolerance: float = LOOSE) -> Mode:
        """Newton's method from z, or from 0 where that finds nothing."""
        with np.errstate(all="ignore"):
            frames = self.frames(theta)
            found = self._climb(frames, z, tolerance)
            lost = np.isinf(found.value)
            return self._climb(frames, np.where(lost[:, None], 0, found.z), tolerance) if z[lost].any() else found

    def _climb(self, frames: list[Frame], z: Floats, tolerance: float) -> Mode:
        here, before, stuck = self.local(frames, z), np.full(len(z), np.inf), np.zeros(len(z), bool)
        trials = 0
        for count in count_from():
            if not (self.quadratic and count):
                factor = Factor(self.plan, here.entries.copy())
            step = factor.solve(here.gradient[:, None])[:, 0]
            saddle = np.isnan(factor.logdet) & np.isfinite(here.value)
            if saddle.any() and not self.quadratic:
                damped = Factor(self.plan, self.local(frames, z, damped=True).entries)
                step[saddle] = damped.solve(here.gradient[:, None])[saddle, 0]
            gain = np.vecdot(step, here.gradient)
            settled = (gain <= tolerance) | ((gain < 1e-7) & (gain > before / 4))  # the latter is rounding
            if np.any(flat := settled & saddle):  # only a push gets off a point of symmetry
                step[flat] = 0.1 * np.random.default_rng(count).standard_normal(self.size)
            moving = (~settled | flat) & ~stuck & np.isfinite(gain + here.value)
            if not moving.any() or trials > _MOST_TRIALS:
                break
            before = np.where(moving, gain, before)
            share, slack = moving * 1.0, np.where(flat, np.inf, 1e-13 * np.abs(here.value) + 1e-9)
            move = np.where(moving[:, None], step, 0)
            while True:
                trial = z + share[:, None] * move
                there, trials = self.local(frames, trial), trials + 1
                worse = (share > 0) & ~(there.value + slack > here.value + 0.01 * share * gain)
                if not worse.any():
                    break
                share[worse] *= np.where(there.value > here.value - 10 * share * gain, 0.4, 0.1)[worse]
                stuck |= worse & (share < 1e-6)  # on a kink, or against a wall
                share[stuck] = 0
            z, here = trial, there
        step[stuck | moving] = 0
        value = here.value + 0.5 * np.vecdot(step, here.gradient)
        found = np.isfinite(value + factor.logdet) & ~(moving & (gain > 1e-4))
        return Mode(z, np.where(found, value, -np.inf), factor, step, frames, here.entries)

    @cached_property
    def _written(self) -> list[Program]:
        return [Program(group.written()) for group in self.latents.groups]

    def effects(self, theta: Floats, z: Floats) -> Floats:
        """The effects as the model writes them, in the layout's order."""
        vectors, effects = np.hstack([theta, z]), np.empty(z.shape)
        for group, program in zip(self.latents.groups, self._written, strict=True):
            for name, values in zip(group.effect.names, program(filled(group.values, vectors)), strict=True):
                effects[:, self.latents.span(name)] = values
        return effects
