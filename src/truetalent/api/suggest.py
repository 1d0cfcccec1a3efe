"""`suggest`: propose a verb's keywords for a table."""

from typing import Any

from truetalent.errors import Error, unknown
from truetalent.io.readers.source import open_source
from truetalent.io.suggesting.survey import Survey
from truetalent.results.arguments import checked

_PROPOSALS = {"regress": Survey.regress, "project": Survey.project, "rate": Survey.rate}


@checked
def suggest(
    data: Any, *, verb: str = "regress", sheet: str | int | None = None, encoding: str | None = None
) -> list[dict[str, Any]]:
    """Propose what a table counts, as keywords for a verb, the likeliest first. The list is empty if nothing fits.

    >>> suggest({"who": ["Ann", "Bo", "Cy", "Di"], "a": [31, 9, 52, 20], "b": [80, 30, 110, 61]})[0]
    {'entity': 'who', 'successes': 'a', 'trials': 'b'}

    data   a path, a table or lazy frame, or a dict of columns; of a large one, only a sample is read
    verb   "regress", "project" (which adds time, season and age) or "rate" (the columns of a match)
    """
    if verb not in _PROPOSALS:
        raise Error(unknown("verb", verb, _PROPOSALS))
    return _PROPOSALS[verb](Survey(open_source(data, sheet, encoding)))
