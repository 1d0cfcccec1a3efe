"""Each kind of effect in terms of standardised latents z: the effect as centre + scale * z, and the precision of z.

Laplace's approximation does not change under this non-centred form, but an sd of 0 and a correlation of 1 become
ordinary points. A new kind of effect registers one function with `standardise`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, singledispatch
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Argument, Distribution
from truetalent.language.distributions.custom import LogDensity
from truetalent.language.distributions.positive import Gamma, LogNormal
from truetalent.language.distributions.rates import Beta
from truetalent.language.distributions.real import LocationScale, Normal
from truetalent.language.graph import COLUMN, LEVEL, ONE, REAL, ZERO, Node, Primitive, leaf
from truetalent.language.model import Effect
from truetalent.language.processes import AR1, Correlated, Process, working_scale
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.model.layout import Levels
from truetalent.model.term import Term, take_values

latent = Primitive("latent", lambda z: z, lambda *_: [1])  # marks a latent, and keeps it out of the linear predictors
_MIN_VARIANCE_SHARE = 1e-7  # a step's or a residual's variance over the effect's; less would cost the factor its digits
_AS_GOOD_AS_NORMAL = 1e-3  # the scale below which a beta or a gamma is normal, and its own formula loses all digits


class Standardised(Distribution):
    """A normal density, given its standardised residual and the log of its sd."""

    def arguments(self) -> list[Argument]:
        return LogDensity(self.args[0]).arguments() + LogDensity(self.args[1]).arguments()

    def logpdf(self, *y: Node) -> Node:
        return -0.5 * (self.args[0] * self.args[0]) - self.args[1] - LOG_ROOT_TAU

    @classmethod
    def of(cls, y: Node, mean: Node, sd: Node) -> "Standardised":
        return cls((y - mean) / sd, f.log(sd))


class Precision(NamedTuple):
    """A sparse precision R'R, by the rows of its triangular root R: z ~ Normal(sum of carry * an earlier z, sd).

    Levels that are not `dependent` are standard normal. One parent makes a Markov chain, and k make a penalty on k-th
    differences. The log determinant is -2 times the sum of log sd, so it needs no factorisation.
    """

    dependent: Ints
    parents: list[tuple[Ints, Node]]  # each dependent level's parent, and the carry from it
    sd: Node
    columns: Mapping[Node, Floats]  # that the nodes use, with a value for each dependent level

    def term(self, own: Node, values: Mapping[Node, Any]) -> Term:
        """The log density of the dependent levels. `own` is the effect's leaf among the levels' `values`."""
        source, mean = {**take_values(values, self.dependent), **self.columns}, ZERO
        for i, (levels, carry) in enumerate(self.parents):
            parent = leaf(LEVEL, (own.label[0], i))
            source[parent] = values[own][levels]
            mean = mean + carry * latent(parent)
        return Term.of(Standardised.of(latent(own), mean, self.sd), (), source, len(self.dependent))


class Series(NamedTuple):
    """When each level of an effect in time falls."""

    times: Floats
    since: Floats  # how long after the first of its series
    pinned: bool  # whether each series starts at 0


class LatentForm(NamedTuple):
    working: list[Node]  # each effect of the line, on its working scale
    scales: list[Node]
    precision: Precision | None = None  # of normal latents; None is the identity
    density: Node | None = None  # the log density of independent latents that are not normal
    series: Series | None = None


@dataclass(frozen=True, eq=False)
class EffectBlock:
    """An effect's ~ line, as a table with a row for each level."""

    effect: Effect
    levels: Levels
    distribution: Distribution  # with any effects in its arguments written out in latents
    values: dict[Node, Any]  # of the leaves of its nodes; `standardise` may add columns


@singledispatch
def standardise(distribution: Distribution, block: EffectBlock, z: list[Node]) -> LatentForm:
    """Any continuous distribution: on its working scale, about its location, and with the Jacobian in its density."""
    (to_working, to_written), (middle, scale) = working_scale(distribution), distribution.location_scale()
    centre, w = to_working(middle), leaf(g.SLOT, "working")
    log_jacobian = _log_jacobian(distribution, w)
    if distribution.support() != REAL:  # as for a lognormal, so that a wide spread is tempered
        ratio = scale * f.exp(-g.substitute([log_jacobian], {w: centre})[0])
        scale = f.sqrt(f.log1p(ratio * ratio))
    working = centre + scale * z[0]
    density = g.substitute([distribution.logpdf(to_written(w)) + log_jacobian + f.log(scale)], {w: working})[0]
    if isinstance(distribution, Beta | Gamma):
        density = f.where(f.less(scale, _AS_GOOD_AS_NORMAL), Normal(ZERO, ONE).logpdf(z[0]), density)
    return LatentForm([working], [scale], density=density)


def _log_jacobian(distribution: Distribution, w: Node) -> Node:
    """The log of how fast an effect changes with its working value."""
    low, high = distribution.support()
    if np.isfinite(high - low):
        return float(np.log(high - low)) - f.softplus(w) - f.softplus(-w)
    return w if np.isfinite(low) or np.isfinite(high) else ZERO


@standardise.register
def _location_scale(distribution: LocationScale | LogNormal, block: EffectBlock, z: list[Node]) -> LatentForm:
    *shape, centre, scale = distribution.args
    normal = isinstance(distribution, Normal | LogNormal)
    density = None if normal else distribution.with_arguments([*shape, ZERO, ONE]).logpdf(z[0])
    return LatentForm([centre + scale * z[0]], [scale], density=density)


@standardise.register
def _correlated(distribution: Correlated, block: EffectBlock, z: list[Node]) -> LatentForm:
    return LatentForm(list(_mixed(distribution, tuple(z))), list(distribution.args[: len(z)]))


@lru_cache(maxsize=64)
def _mixed(distribution: Correlated, z: tuple[Node, ...]) -> list[Node]:
    """Independent latents times the covariance's Cholesky factor."""
    return [g.total(a * b for a, b in zip(row, z, strict=False)) for row in distribution.covariance_cholesky()]


@standardise.register
def _markov(process: Process, block: EffectBlock, z: list[Node]) -> LatentForm:
    """The effect is its scale times a process of unit scale, in which each level's parent is the one before."""
    times, pinned = _times(process, block), process.initial_variance() is ZERO
    first = np.append(True, np.diff(block.levels.codes[:-1], axis=1).any(axis=0))
    series = Series(times, times - times[first][np.cumsum(first) - 1], pinned)
    # A walk whose steps differ in size is not one series times a number.
    scale = ONE if pinned and process.args[0].rowwise else process.args[0]
    unit = process if scale is ONE else process.with_arguments([ONE, *process.args[1:]])
    moves, gap = leaf(COLUMN, "moves"), leaf(COLUMN, "gap")
    block.values[moves], unpinned = 1.0 - first, moves if pinned else ONE
    later, precision = np.flatnonzero(~first), None
    if len(later):
        gaps, (carry, variance) = times[later] - times[later - 1], unit.transition(gap)
        usual = unit.transition(g.constant(np.median(gaps)))[1] if pinned else ONE
        sd, columns = floored_sd(variance, usual), {gap: gaps, moves: 1.0 - first[later - 1]}
        precision = Precision(later, [(later - 1, carry * unpinned)], sd, columns)
    return LatentForm([scale * z[0] * unpinned], [process.args[0]], precision, series=series)


def _times(process: Process, block: EffectBlock) -> Floats:
    name, time, values = block.effect.names[0], block.effect.index[-1], block.levels.values[-1]
    if texts := [value for value in values if isinstance(value, str)]:
        raise DataError(
            f"The last index of {name} is its time, but {time} holds text, such as {texts[0]!r}. "
            f"Write {name}[entity, time], with numbers or dates for the time."
        )
    times: Floats = np.array(values, np.float64)[block.levels.codes[-1]]
    odd = times[~np.isfinite(times) | (isinstance(process, AR1) & (times != np.floor(times)))]
    if len(odd):
        remedy = "AR1 needs whole-number times; Drift takes any." if np.isfinite(odd[0]) else "Times must be finite."
        raise DataError(f"{time} holds {odd[0]:g}. {remedy}")
    return times


def floored_sd(variance: Node, usual: Node) -> Node:
    """The sd for a variance that is kept, smoothly, above a tiny share of the usual one."""
    least = _MIN_VARIANCE_SHARE * usual
    return f.sqrt(f.sqrt(variance * variance + least * least))
