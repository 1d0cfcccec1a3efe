"""Read an expression of a model's parameters, in which names such as (Intercept) and b[C] need no quotes."""

import re

import numpy as np

from truetalent.errors import Error, ModelError, unknown
from truetalent.language.expression import parse_expression
from truetalent.language.graph import COLUMN, LEVEL, PARAMETER, Node, leaf, substitute, walk
from truetalent.language.model import Model
from truetalent.language.statements import NamedColumns
from truetalent.language.syntax import quoted
from truetalent.model.dataset import Dataset, Labels
from truetalent.model.layout import Layout

_LEVEL = r"""(?P<effect>\w+)\[\s*(?P<quote>["']?)(?P<level>[^\]]*?)(?P=quote)\s*\]"""


class _Names(NamedColumns):
    """Every name is found, so that one that is no parameter can be refused as such."""

    def find(self, name: str) -> str | None:
        return name if name in self.names or (name.isidentifier() and name != "pi") else None


def parse_contrast(text: str, model: Model, layout: Layout, is_formula: bool) -> tuple[Node, Dataset]:
    """The expression, and one row that names the levels of any group effects in it."""
    meanings = {name: leaf(PARAMETER, name) for name in layout.names}
    meanings |= {name: node for name, node in model.definitions.items() if not node.rowwise}
    dropped = [alias.name for alias in model.aliases]
    awkward = sorted((name for name in (*meanings, *dropped) if quoted(name) != name and name in text), key=len)
    labels: dict[str, Labels] = {}

    def quote(found: re.Match[str]) -> str:
        if found["effect"] not in layout.levels:
            return (
                found[0] if found["coef"] is None and found["name"] is None else f"`{found['coef'] or found['name']}`"
            )
        effect, levels = found["effect"], layout.levels[found["effect"]]
        name, names = f"{effect}[{found['level']}]", levels.names()
        if found["level"] not in names:
            raise Error(unknown(f"level of {effect}", found["level"], names))
        if name not in meanings:
            index, codes = (
                tuple(f"{name} {i}" for i in range(len(levels.values))),
                levels.codes[:, names.index(found["level"])],
            )
            labels.update({column: Labels(codes[[i]], levels.values[i]) for i, column in enumerate(index)})
            meanings[name] = leaf(LEVEL, (effect, index))
        return f"`{name}`"

    names = "|".join(map(re.escape, reversed(awkward))) or "(?!)"
    pattern = rf"""`[^`]*`|coef\(["'](?P<coef>.*?)["']\)|(?<![\w.])(?P<name>{names})(?![\w.])|{_LEVEL}"""
    written = re.sub(pattern, quote, text)
    node = parse_expression(written, _Names([*meanings, *dropped]))
    for name in (part.label for part in walk([node]) if part.op is COLUMN):
        if name in dropped:
            raise ModelError(
                f"{name} is not estimable: the data cannot tell it from other coefficients, so it was dropped."
            )
        if name not in meanings:
            hint = " A factor's reference level has no coefficient: write 0 for it." if is_formula else ""
            raise ModelError(unknown("parameter", name, meanings) + hint)
    (node,) = substitute([node], {leaf(COLUMN, name): meaning for name, meaning in meanings.items()})
    return node, Dataset({}, labels, np.arange(1))
