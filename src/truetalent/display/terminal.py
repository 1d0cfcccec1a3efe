"""Render a summary as plain text that fits the terminal."""

import textwrap

from rich.cells import cell_len

from truetalent.display.document import SHOWN_ROWS, Block, Code, Column, Summary, TableBlock
from truetalent.display.wording import printable, shortened

WIDTH = 100
_LONGEST_CELL = 40


def render_text(summary: Summary, rest: str = "see .{}", rows: int = SHOWN_ROWS, width: int = WIDTH) -> str:
    """`rest` says how to see the rows that are left out; {} in it is the attribute that holds them."""
    notes = [_wrapped(note, width, "- ") for note in summary.notes]
    parts = [
        "\n".join(_wrapped(sentence, width) for sentence in summary.answer),
        *(_block(block, rest, rows, width) for block in summary.blocks),
        "\n".join(["Notes:", *notes]) if notes else "",
    ]
    return "\n\n".join(filter(None, parts))


def _wrapped(text: str, width: int, bullet: str = "") -> str:
    wrapper = textwrap.TextWrapper(width, bullet, " " * len(bullet), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(printable(text))


def _block(block: Block, rest: str, rows: int, width: int) -> str:
    if isinstance(block, str):
        return _wrapped(block, width)
    if isinstance(block, Code):
        lines = [f"  {printable(line, keep=chr(9))}".rstrip() for line in block.text.strip().splitlines()]
    else:
        lines = _table(block, rest, rows)
    return "\n".join([_wrapped(f"{block.title}:", width), *lines] if block.title else lines)


def _table(table: TableBlock, rest: str, rows: int) -> list[str]:
    columns, gap, hidden = table.printed(rows)
    lines = ["  ".join(row).rstrip() for row in zip(*map(_aligned, columns), strict=True)]
    if hidden:
        lines.insert(gap + 1, f"... {hidden:,} more rows: {rest.format(table.attribute)}")
    return lines


def _aligned(column: Column) -> list[str]:
    """The heading and the cells at one width: names to the left, numbers on their decimal points."""
    cells = column.cells
    if column.numeric:
        tails = [len(cell) - cell.find(".") if "." in cell else 0 for cell in cells]
        longest = max(tails, default=0)
        ends = [0 if cell[-1:].isalpha() else longest - tail for cell, tail in zip(cells, tails, strict=True)]
        cells = [cell + " " * end for cell, end in zip(cells, ends, strict=True)]
    cells = [shortened(cell, _LONGEST_CELL) for cell in (column.name, *cells)]
    widths = [cell_len(cell) for cell in cells]
    most = max(widths)
    pads = [" " * (most - own) for own in widths]
    return [pad + cell if column.numeric else cell + pad for cell, pad in zip(cells, pads, strict=True)]
