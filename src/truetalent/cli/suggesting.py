"""What a verb says when it is not told what was counted: the commands that suit the table."""

from typing import Any

from truetalent.api.suggest import suggest
from truetalent.display.repeat import repeating
from truetalent.errors import Error


def offer_commands(verb: str, given: dict[str, Any]) -> None:
    """Refuse with the likely commands, in which the flags already given stand. There may be none."""
    reading = {flag: given[flag] for flag in ("sheet", "encoding") if flag in given}
    if proposed := suggest(given["data"], verb=verb, **reading):
        commands = "\n  ".join(repeating({"verb": verb} | keywords | given) for keywords in proposed)
        raise Error(f"Nothing says what was counted. These suit the table, the likeliest first:\n\n  {commands}")
