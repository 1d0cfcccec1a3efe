"""What a verb says when it is not told what was counted: the commands that suit the table."""

from typing import Any

from truetalent.display.repeat import repeating
from truetalent.errors import Error
from truetalent.io.readers.source import open_source
from truetalent.io.suggesting.survey import Survey


def offer_commands(verb: str, given: dict[str, Any]) -> None:
    """Refuse with the likely commands, in which the flags already given stand. With none, the verb says its needs."""
    reading = {flag: given[flag] for flag in ("data", "sheet", "encoding") if flag in given}
    survey = Survey(open_source(**reading))
    proposed = survey.project() if verb == "project" else survey.regress()
    calls = [{"verb": "rate"} | keywords | reading for keywords in survey.rate()[:1] if "time" in keywords]
    calls += [{"verb": verb} | keywords | given for keywords in proposed]
    if commands := "\n  ".join(dict.fromkeys(map(repeating, calls))):
        raise Error(f"Nothing says what was counted. These suit the table, the likeliest first:\n\n  {commands}")
