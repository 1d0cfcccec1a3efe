"""A note for a numeric term that may be a set of codes, such as ward 1, 2 and 3."""

from collections.abc import Mapping

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import listed
from truetalent.io.readers.source import Source
from truetalent.language.syntax import quoted

_FEWEST, _MOST = 3, 8  # values: two fit alike either way, and more are seldom codes
_GLANCE = 1000  # rows, which rule out most terms


def factor_notes(source: Source, terms: Mapping[str, Floats]) -> list[str]:
    """For each term that is a plain column of a few whole numbers, which repeat. An expression is meant as a number."""
    notes = []
    for text, values in terms.items():
        if (name := source.find(text)) is None or len(np.unique(values[:_GLANCE])) > _MOST + 1:
            continue
        levels = np.unique(values[np.isfinite(values)].round(9))  # an entity's mean of one code has rounding error
        if _FEWEST <= len(levels) <= min(_MOST, len(values) / 2) and not (levels % 1).any():
            notes.append(
                f"{name} has only the values {listed([f'{level:.0f}' for level in levels])}, and was fitted as a "
                f"straight line in them. If they are codes, give factor({quoted(name)})."
            )
    return notes
