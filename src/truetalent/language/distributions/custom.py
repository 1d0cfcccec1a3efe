"""`LogDensity` and `Flat`: densities that give a likelihood or a prior, and no predictions."""

from typing import NoReturn

from truetalent.errors import ModelError
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import REAL, ZERO, Node


class DensityOnly(Distribution):
    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ModelError(
            f"{self.name} gives only a density, so its outcome has no mean, interval, odds, draws or residuals. "
            "Predict a definition with quantity=, or use a named distribution."
        )

    mean = variance = draw = log_tail = logmass = quantile = _refuse


class LogDensity(DensityOnly):
    takes = {"expression": (Role.OTHER, REAL)}
    extra_starts = 24

    def logpdf(self, *y: Node) -> Node:
        return self.args[0]


class Flat(DensityOnly):
    takes = {}

    def logpdf(self, *y: Node) -> Node:
        return ZERO
