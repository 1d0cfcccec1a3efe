"""Priors for effects only: correlated normals (by a Cholesky factor), and Gauss-Markov processes in time."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

from truetalent.errors import ModelError
from truetalent.language import functions as f
from truetalent.language.distributions.base import Argument, Distribution
from truetalent.language.distributions.real import Normal
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import LEVEL, ONE, PARAMETER, POSITIVE, ZERO, Node, Range, derivative, leaf, total, walk
from truetalent.language.model import Model

MAX_CORRELATED = 12
_SLIVER = 1e-4  # of an sd; it adds a hundred-millionth to the variance
_CORRELATION = Range(-1.0, 1.0)


class Correlated(Distribution):
    """Normal effects with mean 0. The arguments are their sds, then the pairs (1,2), (1,3), ..., (2,3), ..."""

    variadic = True
    for_effects = True

    def __init__(self, *args: Node) -> None:
        super().__init__(*args)
        self.outcomes = (math.isqrt(8 * len(args) + 1) - 1) // 2

    def argument_error(self) -> str | None:
        count = self.outcomes
        if count < 2 or len(self.args) != count * (count + 1) // 2:
            return (
                "Correlated takes an sd for each effect and then a correlation for each pair: "
                f"3 arguments for two effects, 6 for three, 10 for four. This has {len(self.args)}."
            )
        return f"At most {MAX_CORRELATED} effects can be correlated. Split them." if count > MAX_CORRELATED else None

    def arguments(self) -> list[Argument]:
        sds = [Argument("sd of Correlated", node, POSITIVE, Role.SCALE) for node in self.args[: self.outcomes]]
        pairs = self.args[self.outcomes :]
        return sds + [Argument("correlation of Correlated", node, _CORRELATION, Role.CORRELATION) for node in pairs]

    @property
    def free(self) -> bool:
        """Whether its correlations can hold together at any values from -1 to 1."""
        return self.outcomes == 2 or isinstance(self, _PartialCorrelated)

    def pairs(self) -> dict[tuple[int, int], Node]:
        return dict(zip(combinations(range(self.outcomes), 2), self.args[self.outcomes :], strict=True))

    def correlation_cholesky(self) -> list[list[Node]]:
        """The rows of the correlations' lower Cholesky factor. NaN where they cannot hold together."""
        rho = self.pairs()
        rows: list[list[Node]] = []
        for i in range(self.outcomes):
            row: list[Node] = []
            for j, above in enumerate(rows):
                row.append((rho[j, i] - total(a * b for a, b in zip(row, above, strict=False))) / above[j])
            rows.append([*row, f.sqrt(1 - total(a * a for a in row))])
        return rows

    def covariance_cholesky(self) -> list[list[Node]]:
        """The rows of the covariance's lower Cholesky factor."""
        return [[sd * entry for entry in row] for sd, row in zip(self.args, self.correlation_cholesky(), strict=False)]

    def mean(self) -> tuple[Node, ...]:
        return (ZERO,) * self.outcomes

    def variance(self) -> tuple[Node, ...]:
        return tuple(sd * sd for sd in self.args[: self.outcomes])


class _PartialCorrelated(Correlated):
    """The same, by the correlation of each pair given the effects before both. Any from -1 to 1 can hold together."""

    called = "Correlated"

    def correlation_cholesky(self) -> list[list[Node]]:
        partial, rows = self.pairs(), []
        for i in range(self.outcomes):
            row, left = [], ONE
            for j in range(i):
                row.append(left * partial[j, i])
                left = left * f.sqrt((1 - partial[j, i]) * (1 + partial[j, i]))
            rows.append([*row, left])
        return rows


def with_partial_correlations(model: Model) -> Model:
    """Fit three or more correlated effects by partial correlations, and report the written ones as definitions.

    Three correlations cannot vary freely, and the best fit often lies on the curved edge of what they can be.
    A correlation that has a prior or a bound, or is used twice, stays as written.
    """
    for place, line in enumerate(model.effects):
        if not isinstance(written := line.distribution, Correlated) or written.outcomes < 3:
            continue
        later = {pair: node for pair, node in written.pairs().items() if pair[0]}
        arguments = [a.node for others in (model.likelihoods, model.effects) for *_, d in others for a in d.arguments()]
        arguments += [prior.parameter for prior in model.priors]
        if not all(
            node.op is PARAMETER and node.label not in model.bounds and sum(node in a.unknowns for a in arguments) == 1
            for node in later.values()
        ):
            continue
        renamed = {node: leaf(PARAMETER, f"partial({node.label})") for node in later.values()}
        partial = _PartialCorrelated(*(renamed.get(node, node) for node in written.args))
        rows = partial.correlation_cholesky()
        meant = {node: total(a * b for a, b in zip(rows[i], rows[j], strict=False)) for (i, j), node in later.items()}
        model, names = model.substituted(meant), {old.label: new.label for old, new in renamed.items()}
        model = replace(
            model,
            effects=(*model.effects[:place], line._replace(distribution=partial), *model.effects[place + 1 :]),
            definitions={node.label: meaning for node, meaning in meant.items()} | dict(model.definitions),
            parameters=tuple(names.get(name, name) for name in model.parameters),
        )
    return model


class Process(Distribution):
    """A normal Markov series with mean 0, one for each entity. Its first argument is its scale."""

    for_effects = True

    def transition(self, gap: Node) -> tuple[Node, Node]:
        """(carry, variance) in x(t + gap) = carry * x(t) + sqrt(variance) * noise."""
        raise NotImplementedError

    def initial_variance(self) -> Node:
        """The variance at a series' first time."""
        return self.args[0] * self.args[0]

    def mean(self) -> tuple[Node, ...]:
        return (ZERO,)


class Drift(Process):
    """Ornstein-Uhlenbeck: the correlation between two times halves with every half-life between them."""

    takes = {"sd": (Role.SCALE, POSITIVE), "half_life": (Role.HALF_LIFE, POSITIVE)}

    def transition(self, gap: Node) -> tuple[Node, Node]:
        fade = math.log(2) * gap / self.args[1]
        return f.exp(-fade), -self.initial_variance() * f.expm1(-2 * fade)


class AR1(Process):
    takes = {"sd": (Role.SCALE, POSITIVE), "rho": (Role.CORRELATION, _CORRELATION)}

    def transition(self, gap: Node) -> tuple[Node, Node]:
        carry = f.power(self.args[1], gap)
        return carry, self.initial_variance() * (1 - carry) * (1 + carry)


class RandomWalk(Process):
    takes = {"step_sd": (Role.SCALE, POSITIVE)}

    def transition(self, gap: Node) -> tuple[Node, Node]:
        return ONE, self.args[0] * self.args[0] * gap

    def initial_variance(self) -> Node:
        return ZERO


def with_residuals_in_time(model: Model) -> Model:
    """Give each Normal(mean, 0) an sd for its arithmetic: a sliver of that of the effect in time in its mean."""
    stationary = {
        line.names[0]: line.distribution for line in model.effects if isinstance(line.distribution, Drift | AR1)
    }
    likelihoods, residuals = list(model.likelihoods), []
    for place, (names, _, line) in enumerate(model.likelihoods):
        if type(line) is not Normal or line.args[1] is not ZERO:
            continue
        levels = [node for node in walk(line.args[:1]) if node.op is LEVEL and node.label[0] in stationary]
        added = [level for level in levels if derivative(line.args[0], level) is ONE]
        if not added:
            raise ModelError(
                f"The sd of Normal must be above 0, but for {names[0]} it is 0. It may be 0 only if the residuals are "
                "an effect in time, as in y ~ Normal(a + e[player, year], 0); e[player, year] ~ AR1(s, rho)."
            )
        residuals.append(max(added, key=lambda level: len(level.label[1])))
        sd = _SLIVER * stationary[residuals[-1].label[0]].args[0]
        likelihoods[place] = likelihoods[place]._replace(distribution=Normal(line.args[0], sd))
    return replace(model, likelihoods=tuple(likelihoods), residuals=tuple(residuals)) if residuals else model


def working_scale(distribution: Distribution) -> tuple[Callable[[Node], Node], Callable[[Node], Node]]:
    """To and from the unbounded scale on which an effect is nearest to normal: itself, a log or a logit."""
    low, high = distribution.support()
    if math.isfinite(low) and math.isfinite(high):
        return lambda x: f.logit((x - low) / (high - low)), lambda w: low + (high - low) * f.logistic(w)
    if math.isfinite(low):
        return lambda x: f.log(x - low), lambda w: low + f.exp(w)
    if math.isfinite(high):
        return lambda x: f.log(high - x), lambda w: high - f.exp(w)
    return lambda x: x, lambda w: w
