"""Evaluate graph nodes with NumPy, as a flat list of calls that frees each value after its last use."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from truetalent.language.graph import CONSTANT, Node, walk


class Program:
    """Computes `outputs` from the values of its leaves, and of any other nodes that are `given`.

    Values broadcast: columns are (rows,), and unknowns may carry leading axes, such as (starts, 1) or (draws, rows).
    An illegal value comes out as NaN or an infinity, with no warning.
    """

    def __init__(self, outputs: Iterable[Node], given: Collection[Node] = ()) -> None:
        outputs = list(outputs)
        nodes = walk(outputs, stop=given.__contains__)
        place = {node: i for i, node in enumerate(nodes)}
        self._start = [np.float64(node.label) if node.op is CONSTANT else None for node in nodes]
        self._inputs = [(place[n], n) for n in nodes if n.op is not CONSTANT and (not n.args or n in given)]
        self._outputs = [place[node] for node in outputs]
        # Built from the end, so that each call knows which values it is the last to use, and frees them.
        self._steps: list[tuple[Callable[..., Any], list[int], int, set[int]]] = []
        needed = set(self._outputs)
        for node in reversed(nodes):
            if node.args and node not in given:
                assert node.op.value, f"{node.op} is worked out before the engine runs"
                args = [place[arg] for arg in node.args]
                self._steps.append((node.op.value, args, place[node], set(args) - needed))
                needed.update(args)
        self._steps.reverse()

    @property
    def inputs(self) -> list[Node]:
        return [node for _, node in self._inputs]

    def __call__(self, values: Mapping[Node, Any]) -> list[Any]:
        held: list[Any] = self._start.copy()
        for i, node in self._inputs:
            held[i] = values[node]
        with np.errstate(all="ignore"):
            for call, args, i, spent in self._steps:
                if len(args) == 2:  # most are, and spelling it out saves a third of a small problem's time here
                    held[i] = call(held[args[0]], held[args[1]])
                else:
                    held[i] = call(*map(held.__getitem__, args))
                for j in spent:
                    held[j] = None
        return [held[i] for i in self._outputs]


def evaluate(node: Node, values: Mapping[Node, Any]) -> Any:
    """One node, once. Build a Program to evaluate the same nodes again and again."""
    if node.op is not CONSTANT and node in values:
        return values[node]
    return Program([node], values)(values)[0]
