"""Graph nodes as spreadsheet formulas, row by row."""

import math
import string
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from truetalent.display.sheets.book import SheetColumn, letter, number_format
from truetalent.language.graph import CONSTANT, Node, walk

# Excel allows 8,192 letters and 64 nested calls. Long before that, a formula is easier to read in steps.
_LONGEST, _DEEPEST, _LONGEST_REPEATED = 900, 40, 45


class Formulas:
    """The columns of one sheet. `texts` has the formula of each node so far; leaves are put there by the caller."""

    def __init__(self, rows: int, value: Callable[[Node], Any]) -> None:
        self.columns: list[SheetColumn] = []
        self.texts: dict[Node, str] = {}
        self.fixed: list[Node] = []  # those that have no formula, and stand as values
        self._rows, self._value, self._steps = rows, value, 0

    def add(self, cells: SheetColumn) -> str:
        """Gives the reference to the new column."""
        self.columns.append(cells)
        return f"{letter(len(self.columns) - 1)}{{row}}"

    def column(self, heading: str, node: Node, formula: str | None) -> None:
        """Give a node a column of its own, to which later formulas refer."""
        values = np.broadcast_to(self._value(node), self._rows)
        cells = SheetColumn(heading, values.tolist(), formula and f"={formula}", number_format(values))
        self.texts[node] = self.add(cells)

    def work_out(self, heading: str, root: Node) -> None:
        """A column for this node, after one for each step that it needs."""
        nodes = walk([root], stop=lambda node: node in self.texts or node.op.sheet is None)
        nodes = [node for node in nodes if node not in self.texts]
        uses = Counter(arg for node in nodes for arg in _mentions(node))
        for node in nodes:
            if node.op is CONSTANT:
                self.texts[node] = _number(node.label)
            elif node.op.sheet is None:
                self.fixed.append(node)
                self.column(self._step(f"{node.op.name}, as a value"), node, None)
            else:
                text = self.texts[node] = node.op.sheet.format(*(self.texts[arg] for arg in node.args))
                longest = _LONGEST_REPEATED if uses[node] > 1 else _LONGEST
                if node is not root and (len(text.replace("{row}", "2")) > longest or _depth(text) > _DEEPEST):
                    self.column(self._step(node.op.name), node, text)
        self.column(heading, root, self.texts[root])

    def _step(self, what: str) -> str:
        self._steps += 1
        return f"step {self._steps} ({what})"


def _mentions(node: Node) -> Iterable[Node]:
    """Its arguments, as often as its formula names them."""
    return [node.args[int(field)] for _, field, _, _ in string.Formatter().parse(node.op.sheet or "") if field]


def _number(x: float) -> str:
    if math.isnan(x):
        return "NA()"
    text = repr(max(-1e300, min(x, 1e300))).removesuffix(".0").upper()
    return f"({text})" if x < 0 else text


def _depth(formula: str) -> int:
    letters = np.frombuffer(formula.encode(), np.uint8)
    return int(np.cumsum((letters == ord("(")).astype(int) - (letters == ord(")"))).max())
