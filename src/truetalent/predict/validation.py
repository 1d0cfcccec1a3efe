"""Refuse the rows for which a model's arguments fall outside their ranges."""

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, listed
from truetalent.language.distributions.base import Argument
from truetalent.language.distributions.roles import Role
from truetalent.language.functions import logistic, normal_cdf
from truetalent.language.graph import COLUMN, REAL, UNIT, Node, Range
from truetalent.language.program import Program
from truetalent.model.dataset import Dataset
from truetalent.predict.history import pasts_in
from truetalent.predict.levels import slot_kind
from truetalent.predict.outcomes import Values
from truetalent.predict.queries import Query, in_row

_DRAWS = 15  # of a posterior's, which are enough to tell whether a row is impossible in most


def _all_within(values: Floats, legal: Range) -> bool:
    least, most = np.min(values), np.max(values)
    return bool(legal.low <= least and most <= legal.high and np.isfinite(least) and np.isfinite(most))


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
        # A chance that comes through a link is legal wherever the link's input is finite, which is cheaper to see.
        linked = [a.node.op in (logistic, normal_cdf) and UNIT.within(a.range) for a in self._arguments]
        plain = [node.args[0] if is_linked else node for node, is_linked in zip(nodes, linked, strict=True)]
        self._ranges = [REAL if is_linked else a.range for a, is_linked in zip(self._arguments, linked, strict=True)]
        self._quick = Program(plain, [*given, *pasts_in(nodes)])
        self._inputs = {*self._program.inputs, *self._quick.inputs}

    def __call__(self, values: Values, data: Dataset, rows: Ints) -> None:
        """Refuse the first row that is impossible at the estimates, or in most of a few draws."""
        few = {node: values[node] for node in self._inputs}
        few = {node: x[:: max(1, len(x) // _DRAWS)] if x.ndim == 2 else x for node, x in few.items()}
        if all(map(_all_within, self._quick(few), self._ranges)):
            return
        for (name, node, (low, high), _), drawn in zip(self._arguments, self._program(few), strict=True):
            drawn = np.atleast_2d(drawn)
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
