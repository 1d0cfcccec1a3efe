"""Read a call of smooth() in model text."""

import ast
from collections.abc import Callable

from truetalent.language import smooths
from truetalent.language.expression import Columns, Reader
from truetalent.language.graph import COLUMN, CONSTANT, Node
from truetalent.language.smooths import DEFAULT_K, MAX_SMOOTH_K, MIN_K, Smooth


def holds_text(columns: Columns, column: str) -> bool:
    """A table is asked. A saved model has no table, and has noted such a column as read under `as_factor`."""
    is_text = getattr(columns, "is_text", None)
    return bool(is_text(column)) if is_text else columns.find(as_factor(column)) == column


def as_factor(column: str) -> str:
    return f"factor({column})"


def read_smooth(reader: Reader, tree: ast.Call, data: Callable[[ast.expr, str], Node]) -> Smooth:
    """`data` reads an argument that must be made of columns alone."""
    syntax, options = reader.syntax, {keyword.arg: keyword.value for keyword in tree.keywords}
    if len(tree.args) != 1 or not options.keys() <= {"k", "by"}:
        raise syntax.error(tree, "Write smooth(age), with k=20 for more detail, or by=position for one curve each.")
    x, k = data(tree.args[0], "smooth"), DEFAULT_K
    if "k" in options:
        size = reader.read(options["k"])
        if size.op is not CONSTANT or size.label not in range(MIN_K, MAX_SMOOTH_K + 1):
            raise syntax.error(options["k"], f"A smooth's k is a whole number from {MIN_K} to {MAX_SMOOTH_K}.")
        k = int(size.label)
    name, by, index = f"s({syntax.source(tree.args[0])})", None, tuple[str, ...]()
    match options.get("by"):
        case ast.Call(func=ast.Name(id="factor"), args=parts, keywords=[]) as written:
            columns = [data(part, "factor") for part in parts]
            if not columns or any(column.op is not COLUMN for column in columns):
                raise syntax.error(written, "A factor here is a column, as in by=factor(year).")
            index = tuple(column.label for column in columns)
        case ast.expr() as written:
            node = data(written, "by")
            if node.op is COLUMN and holds_text(reader.columns, node.label):
                index = (node.label,)
            else:
                by = node
    if "by" in options:
        name += f":{syntax.source(options['by'])}"
    return Smooth(name, smooths.basis(x, k, label=name), k, by, index)
