"""What every part of a projection's model is written with: named formulas, and stages in which to fit them.

The widths of the weak priors stand beside their parameters, in units of talent's rough sd or of the period.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from truetalent.language import functions as f
from truetalent.language.graph import TEXT, Node, leaf
from truetalent.language.model import Effect, Likelihood
from truetalent.projection.amounts import quasi_likelihood
from truetalent.projection.formulas import N, Y, column, parameter
from truetalent.projection.panel import Covariate, Panel
from truetalent.projection.parameters import Parameter

LEAGUE, LEVEL, YEARS = map(column, ("league", "level", "years"))
TINY = 1e-200  # makes 0/0 into 0


class FitStage(NamedTuple):
    """Parameters that are fitted together, with all earlier ones held."""

    likelihood: Likelihood
    parameters: dict[str, Parameter]
    effects: tuple[Effect, ...] = ()
    weight: float = 1.0  # of each row

    @property
    def roots(self) -> list[Node]:
        lines: list[Likelihood | Effect] = [self.likelihood, *self.effects]
        return [*self.likelihood.outcomes, *(node for line in lines for node in line.distribution.args)]


def within_range(x: Node, name: str) -> Node:
    """Never carried beyond the range that was fitted."""
    return f.minimum(f.maximum(x, parameter(f"{name}_low")), parameter(f"{name}_high"))


def centred(x: Node, name: str) -> Node:
    """Within its fitted range, and less its mean."""
    return within_range(x, name) - parameter(f"{name}_mean")


class ModelWriter:
    """Collects a model's formulas. `panel` holds the rows to fit on."""

    latent: bool  # whether the likelihood allows for talent's uncertainty

    def __init__(self, panel: Panel, scales: Mapping[str, float]) -> None:
        self.panel, self.scales, self.family = panel, scales, panel.family
        self.link, self.inverse_link = self.family.link_node, self.family.inverse_link_node
        self.formulas: dict[str, Node] = {}
        self.headings: dict[str, str] = {}  # in model text, the comment above a formula
        self.on_labels: dict[str, Node] = {}  # there, the formulas that compare a label in place of its code
        self.ranged: list[str] = []  # formulas that, once fitted, are kept within the range that they had
        self._has_ties = self.family.bounded and bool((panel.rows["y"] % 1).any())
        self.talent_sd = scales["spread"]  # on the link scale
        # A likelihood that is too sure of each row has the priors of talent's stage narrowed to match.
        self.narrowing = 1.0 if self.latent else scales["caution"] ** -0.5

    def define(self, name: str, formula: Node, heading: str = "") -> Node:
        self.formulas[name] = formula
        if heading:
            self.headings[name] = heading
        return column(name)

    def indicators(self, term: Covariate, prefix: str) -> dict[str, Node]:
        """Define one for each of a term's levels, and give them by the names of their coefficients."""
        indicators, names = {}, self.panel.levels.get(term.column)
        for code in np.unique(self.panel.rows[term.column]):
            level = names[code] if names else f"{code:.0f}"
            name = f"{prefix}_{re.sub(r'[^A-Za-z0-9]+', '_', level)}"  # as model text can spell it
            while name in indicators:
                name += "_"
            indicators[name] = self.define(f"is_{name}", f.equal(column(term.column), code))
            if names:
                self.on_labels[f"is_{name}"] = f.equal(column(term.column), leaf(TEXT, level))
        return indicators

    def stage(self, rate: Node, parameters: dict[str, Parameter], *effects: Effect) -> FitStage:
        """A tie is half a success, so with ties each row is doubled and given half the weight."""
        times = 2 if self._has_ties else 1
        outcome = times * Y if self.family.counts else column("observed")
        if self.family.amounts:
            distribution = quasi_likelihood(self.scales, outcome, N, rate, parameter("noise"))
        else:
            distribution = self.family.likelihood(times * N, rate, parameter("noise"))
        return FitStage(Likelihood(("y",), (outcome,), distribution), parameters, effects, 1 / times)
