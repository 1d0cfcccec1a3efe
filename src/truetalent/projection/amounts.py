"""Amounts, such as losses or costs: values that are never below 0, and so move in proportion to each other.

They have a count's log link and variance function, so every formula for Poisson luck serves them too. Their luck may
grow faster or slower than a count's: the variance in one unit of weight is noise * rate * `amount_factor`, which is a
constant times rate^(2 amount_power).
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError
from truetalent.language import functions as f
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.conjugate import AMOUNTS, ConjugateFamily
from truetalent.language.distributions.custom import LogDensity
from truetalent.language.distributions.positive import Gamma, LogNormal
from truetalent.language.distributions.tweedie import Tweedie
from truetalent.language.graph import ONE, Node, constant
from truetalent.shrinkage.luck import GAMMA_TAIL

_NUDGE = 0.01  # off the powers 1 and 2, at which Tweedie's deviance has other forms
_RAREST_ZEROS = 1.95  # the Tweedie power for amounts whose few zeros were taken for oddities


class _Proportional(ConjugateFamily):
    amounts = True
    low = 0.0

    def link_node(self, rate: Node) -> Node:
        return f.log(rate)

    def inverse_link_node(self, score: Node) -> Node:
        return f.exp(score)

    def link(self, rate: Any) -> Any:
        return AMOUNTS.link(rate)

    def inverse_link(self, score: Any) -> Any:
        return AMOUNTS.inverse_link(score)

    def variance(self, mean: Any) -> Any:
        return mean

    def clip(self, rate: Any) -> Any:
        return AMOUNTS.clip(rate)


PROPORTIONAL = _Proportional()


def impossible_amounts(rows: Mapping[str, Floats]) -> Floats:
    """A panel's values that are below 0, and its outside priors that are not above it."""
    below, priors = rows["y"] < 0, rows.get("outside", np.zeros(0))
    return np.append(rows["y"][below] / rows["n"][below], priors[priors <= 0])


def check_amounts(rows: Mapping[str, Floats]) -> None:
    if len(found := impossible_amounts(rows)):
        raise DataError(
            f"A value or a prior is {found[0]:g}, but this projection is of amounts, which are never below 0 and whose "
            "priors are above it. If that is right, project again with such rows among the data."
        )


def amount_factor(family: ConjugateFamily, value_of: Callable[[str], Any], rate: Any) -> Any:
    """Luck's variance at this rate, over what the variance function gives. Of nodes or arrays."""
    if not family.amounts:
        return 1
    power = f.power if isinstance(rate, Node) else np.power
    return power(rate / value_of("amount_scale"), 2 * value_of("amount_power") - 1)


def tweedie_power(params: Mapping[str, float]) -> float:
    """Of the quasi-likelihood. With zeros it is at most their `tail`, since a gamma's deviance is infinite at 0."""
    power = round(min(2 * params["amount_power"], params["tail"], 2 - _NUDGE), 2)
    return power + _NUDGE * (power == 1)


def quasi_likelihood(params: Mapping[str, float], observed: Node, n: Node, rate: Node, noise: Node) -> Distribution:
    """Nelder and Pregibon's extended quasi-likelihood, with Tweedie's deviance. It assumes no shape for the rows."""
    scale, power = float(f"{params['amount_scale']:.4g}"), tweedie_power(params)
    low, high = round(1 - power, 2), round(2 - power, 2)
    seen, mean = observed / scale, rate / scale
    half_deviance = f.power(seen, high) / (low * high) - seen * f.power(mean, low) / low + f.power(mean, high) / high
    return LogDensity(-n * scale * half_deviance / noise - f.log(noise) / 2)


def rows_shape(variance: Node, tail: float, zeros: bool) -> Distribution:
    """Of an amount over its mean."""
    if zeros:
        return Tweedie(ONE, variance, constant(min(tail, _RAREST_ZEROS)))
    if tail <= GAMMA_TAIL:
        return Gamma(ONE, 1 / variance)
    return LogNormal(-f.log1p(variance) / 2, f.sqrt(f.log1p(variance)))
