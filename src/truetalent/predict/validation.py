"""Refuse the rows for which a model's arguments fall outside their ranges."""

import numpy as np

from truetalent.arrays import Ints
from truetalent.errors import DataError, listed
from truetalent.language.distributions.base import Argument
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import COLUMN, Node, Range
from truetalent.language.program import Program
from truetalent.model.dataset import Dataset
from truetalent.predict.history import pasts_in
from truetalent.predict.levels import slot_kind
from truetalent.predict.outcomes import Values
from truetalent.predict.queries import Query, in_row

_DRAWS = 15  # of a posterior's, which are enough to tell whether a row is impossible in most


class ArgumentChecks:
    def __init__(self, query: Query, legal: Range, given: tuple[Node, ...]) -> None:
        """`given` are nodes whose values will be at hand."""
        arguments = [Argument("prediction", node, legal, Role.PREDICTION) for node in query.targets]
        for _, distribution in query.lines:
            arguments += distribution.arguments()
        self._arguments = [
            a for a in arguments if not any(slot_kind(unknown) == "outcome" for unknown in a.node.unknowns)
        ]
        nodes = [argument.node for argument in self._arguments]
        self._program = Program(nodes, [*given, *pasts_in(nodes)])

    def __call__(self, values: Values, data: Dataset, rows: Ints) -> None:
        """Refuse the first row that is impossible at the estimates, or in most of a few draws."""
        few = {node: values[node] for node in self._program.inputs}
        few = {node: x[:: max(1, len(x) // _DRAWS)] if x.ndim == 2 else x for node, x in few.items()}
        for (name, node, (low, high), _), drawn in zip(self._arguments, self._program(few), strict=True):
            drawn = np.atleast_2d(drawn)
            if low <= drawn.min() and drawn.max() <= high and np.isfinite(drawn.sum()):
                continue
            legal = (drawn >= low) & (drawn <= high) & np.isfinite(drawn)
            bad = np.flatnonzero(legal.mean(axis=0) < 0.5)
            if not len(bad):
                continue
            value, row = np.median(drawn[:, bad[0]]), rows[bad[0]]
            wanted = f"lie between {low:g} and {high:g}" if high < np.inf else f"be at least {low:g}"
            cause = f"comes to {value:.6g}, but must {wanted}"
            cause = cause if np.isfinite(value) else "is too large, or cannot be worked out"
            columns = [part for part in in_row([node]) if part.op is COLUMN and part in data.numbers]
            cells = listed(f"{part.label} is {data.numbers[part][row]:.10g}" for part in columns)
            remedy = "keep the model in range with logistic(), exp() or clip()" if node.unknowns else "correct it"
            raise DataError(
                f"Row {data.rows[row]}: {f'where {cells}, ' if cells else ''}the {name} {cause}. "
                f"Leave the row out, or {remedy}."
            )
