"""Refuse the rows for which a model's arguments fall outside their ranges."""

from itertools import product

import numpy as np

from truetalent.arrays import Ints
from truetalent.errors import DataError, listed
from truetalent.language import functions as f
from truetalent.language.distributions.base import Argument, Distribution
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import COLUMN, POSITIVE, Node, Range, constant, total
from truetalent.language.program import Program
from truetalent.model.dataset import Dataset
from truetalent.predict.history import pasts_in
from truetalent.predict.levels import slot_kind
from truetalent.predict.linear_predictors import Values
from truetalent.predict.queries import Query, in_row

_DRAWS = 15


class ArgumentChecks:
    def __init__(self, query: Query, legal: Range, given: tuple[Node, ...]) -> None:
        """`given` are nodes whose values will be at hand."""
        arguments = [Argument("prediction", node, legal, Role.PREDICTION) for node in query.targets]
        for outcomes, distribution in query.lines:
            arguments += distribution.arguments()
            if len(outcomes) == 2:  # the shift that DixonColes gives the low scores can be too much
                arguments.append(Argument("chance of a low score", _shortfall(distribution), POSITIVE, Role.OTHER))
        self._arguments = [
            a for a in arguments if not any(slot_kind(unknown) == "outcome" for unknown in a.node.unknowns)
        ]
        nodes = [argument.node for argument in self._arguments]
        self._program = Program(nodes, [*given, *pasts_in(nodes)])

    def __call__(self, values: Values, data: Dataset, rows: Ints) -> None:
        """Refuse the first row that is impossible at the estimates, or in most of a few draws."""
        few = {node: values[node] for node in self._program.inputs}
        few = {node: x[:: max(1, len(x) // _DRAWS)] if x.ndim == 2 else x for node, x in few.items()}
        for (name, node, (low, high), role), own in zip(self._arguments, self._program(few), strict=True):
            found, trials = np.atleast_2d(own), role is Role.TRIALS
            if not trials and low <= found.min() and found.max() <= high and np.isfinite(found.sum()):
                continue
            legal = (found >= low) & (found <= high) & np.isfinite(found)
            legal &= found == np.floor(found) if trials else True
            if legal.all() or not len(bad := np.flatnonzero(legal.mean(axis=0) < 0.5)):
                continue
            value, row = np.median(found[:, bad[0]]), rows[bad[0]]
            wanted = f"lie between {low:g} and {high:g}" if high < np.inf else f"be at least {low:g}"
            cause = f"comes to {value:.6g}, but must {'be a whole number, 0 or more' if trials else wanted}"
            cause = cause if np.isfinite(value) else "is too large, or cannot be worked out"
            columns = [part for part in in_row([node]) if part.op is COLUMN and part in data.numbers]
            cells = listed(f"{part.label} is {data.numbers[part][row]:.10g}" for part in columns)
            remedy = "keep the model in range with logistic(), exp() or clip()" if node.unknowns else "correct it"
            raise DataError(
                f"Row {data.rows[row]}: {f'where {cells}, ' if cells else ''}the {name} {cause}. "
                f"Leave the row out, or {remedy}."
            )


def _shortfall(joint: Distribution) -> Node:
    """The chance of any of the four low scores that is negative, unless it is too slight to move the odds."""
    cells = [tuple(map(constant, scores)) for scores in product((0, 1), repeat=2)]
    home, away = joint.marginals()
    kept = total(f.exp(home.logpdf(one) + away.logpdf(other)) for one, other in cells)
    chances = [f.exp(joint.logpdf(*cell)) for cell in cells]
    negative = kept - total(f.where(f.at_most(0, chance), chance, 0) for chance in chances)
    return f.where(f.less(negative, -1e-3), negative, 0)
