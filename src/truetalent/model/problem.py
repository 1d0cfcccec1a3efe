"""A model bound to its rows and weights, with each row checked against its distribution's support."""

from functools import cached_property
from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError, listed
from truetalent.language.distributions.roles import SCALES, Role
from truetalent.language.exposures import with_powers_of_zero
from truetalent.language.functions import exp, past, where
from truetalent.language.graph import COLUMN, Node, walk
from truetalent.language.model import Likelihood, Model
from truetalent.language.program import Program, evaluate
from truetalent.language.smooths import basis_column
from truetalent.model.dataset import Dataset
from truetalent.model.decomposition import split_link
from truetalent.model.layout import Layout
from truetalent.model.sufficient_statistics import pooled_normal_term
from truetalent.model.term import Term

_COLLAPSED = 1e-6  # a row's spread as a share of the median, at which the fit is chasing that row alone


class Problem:
    """`weights` count each row that many times. Give `layout` to keep what was learnt from other rows.

    `check` may be off for rows that were checked as they were read.
    """

    def __init__(
        self,
        model: Model,
        data: Dataset,
        weights: Floats | None = None,
        layout: Layout | None = None,
        check: bool = True,
    ) -> None:
        if weights is not None:
            legal = np.isfinite(weights) & (weights >= 0)
            if not legal.all():
                row = np.argmin(legal)
                raise DataError(f"Row {data.rows[row]}: its weight is {weights[row]:g}. Weights must be 0 or more.")
            if not weights.all():
                data, weights = data.take(np.flatnonzero(weights)), weights[weights > 0]
        if not data.n:
            raise DataError("There are no rows to fit. Check the filter, the weights and the blank cells.")
        self.data, self.weights = data, weights
        self.layout = layout or Layout.learn(model, data, weights)
        self.model = with_powers_of_zero(self.layout.bind(model), data.numbers)
        self.values: dict[Node, Any] = self.layout.values(self.model.roots, data)
        if bases := [node for node in self.model.nodes if node.op is basis_column]:  # worked out together, and once
            self.values |= zip(bases, Program(bases, self.values)(self.values), strict=True)
        for line in self.model.likelihoods if check else ():
            self._check(line)
        for level in self.model.residuals if check else ():
            self._check_one_row_each(level)

    @cached_property
    def terms(self) -> list[Term]:
        """One for each likelihood line."""
        lines, n = self.model.likelihoods, self.data.n
        terms = [
            pooled_normal_term(line, self.values, n, self.weights)
            or Term.of(line.distribution, line.outcomes, self.values, n, self.weights).merged()
            for line in lines
        ]
        for line, term in zip(lines, terms, strict=True):
            if not np.isfinite(term.constant):
                impossible = ~np.isfinite(evaluate(term.decomposition.constant, self.values))
                self._refuse(impossible, line, "The model rules it out.")
        return terms

    @cached_property
    def priors(self) -> list[Term]:
        places = self.values | self.layout.values([prior.parameter for prior in self.model.priors], self.data)
        return [Term.of(distribution, (parameter,), places, 1) for parameter, distribution in self.model.priors]

    def collapsed_scale(self, theta: Floats) -> tuple[str, int] | None:
        """A spread that varies from row to row and has shrunk to nothing in one: its name, and that row."""
        lines = [] if self.model.effects else self.model.likelihoods
        for name, node, _, role in (argument for line in lines for argument in line.distribution.arguments()):
            if role in SCALES and node.unknowns and node.rowwise:
                sizes = evaluate(node, {leaf: theta[x] if leaf.unknowns else x for leaf, x in self.values.items()})
                if np.min(sizes) < _COLLAPSED * np.median(sizes):
                    return name, int(self.data.rows[np.argmin(sizes)])
        return None

    def _check(self, line: Likelihood) -> None:
        """Refuse rows whose data alone make the line infinite, or break an argument's range or a constraint."""
        arguments = line.distribution.arguments()
        roots = [*line.outcomes, *(argument.node for argument in arguments)]
        # A part under a condition may be infinite in the rows that do not choose it.
        edge = walk(roots, stop=lambda node: not node.unknowns or node.op in (past, where))
        for node in (node for node in edge if not node.unknowns and node.rowwise):
            remedy = "Filter such rows out with `where`, or change the expression."
            self._refuse(~np.isfinite(evaluate(node, self.values)), node, f"The model is not finite there. {remedy}")
        for name, node, (low, high), _ in arguments:
            if not node.unknowns:
                value = evaluate(node, self.values)
                limits = f"at least {low:g}" if high == np.inf else f"between {low:g} and {high:g}"
                self._refuse((value < low) | (value > high), node, f"The {name} must be {limits}.")
        self._check_exposure(line)
        rules = [rule for rule in line.distribution.constraints(*line.outcomes) if not rule[0].unknowns]
        for (node, sentence), met in zip(rules, Program([r[0] for r in rules], self.values)(self.values), strict=True):
            self._refuse(met == 0, node, sentence)

    def _check_one_row_each(self, level: Node) -> None:
        (name, index), places = level.label, self.values[level]
        if (shared := np.bincount(places)[places] > 1).any():
            first, second = self.data.rows[places == places[shared.argmax()]][:2]
            raise DataError(
                f"Rows {first} and {second} have the same {listed(index)}, so {name} cannot be the whole residual of "
                "both. Add the column that tells their series apart, or let the rows have an sd of their own."
            )

    def _check_exposure(self, line: Likelihood) -> None:
        """Where a count's mean is data times an exponential, those data cannot be negative, nor 0 under a count."""
        means = [a.node for a in line.distribution.arguments() if a.role is Role.LOCATION and a.range.low == 0]
        if len(means) != 1 or not (line.distribution.discrete or line.distribution.atom):
            return
        factor, link, _ = split_link(means[0])
        if link is exp and factor.rowwise:
            exposure, count = evaluate(factor, self.values), evaluate(line.outcomes[0], self.values)
            self._refuse(exposure < 0, factor, "An exposure cannot be negative. Correct the row.")
            self._refuse((exposure == 0) & (count > 0), factor, "A count needs some exposure. Correct the row.")

    def _refuse(self, bad: Any, about: Node | Likelihood, sentence: str) -> None:
        if not np.count_nonzero(bad):
            return
        rows = np.flatnonzero(np.broadcast_to(bad, self.data.n))
        nodes = walk(about.outcomes if isinstance(about, Likelihood) else [about])
        cells = [f"{n.label} is {self.values[n][rows[0]]:.10g}" for n in nodes if n.op is COLUMN and n in self.values]
        others = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        raise DataError(f"Row {self.data.rows[rows[0]]}{others}: {listed(cells) + '. ' if cells else ''}{sentence}")
