"""What a verb says when it is not told what was counted: the commands that suit the table."""

from typing import Any

from truetalent.display.repeat import repeating
from truetalent.errors import Error, listed

_COUNTED = {"successes", "trials", "failures", "rate", "count", "exposure", "value", "weight", "se", "stat", "stats"}
_NEEDED = {"project": ["entity", "time"]}


def offer_commands(verb: str, given: dict[str, Any]) -> None:
    """If flags are lacking, refuse with the likely commands, in which those already given stand."""
    counted, lacking = given.keys() & _COUNTED, [f"--{flag}" for flag in _NEEDED.get(verb, []) if flag not in given]
    if counted and not lacking:
        return
    from truetalent.io.readers.source import open_source
    from truetalent.io.suggesting.survey import Survey

    reading = {flag: given[flag] for flag in ("data", "sheet", "encoding") if flag in given}
    source = open_source(**reading)
    survey = Survey(source)
    calls = [{"verb": "rate"} | keywords | reading for keywords in survey.rate()[:1] if "time" in keywords]
    for keywords in survey.project() if verb == "project" else survey.regress():
        calls.append({"verb": verb} | {k: v for k, v in keywords.items() if not counted or k not in _COUNTED} | given)
    cause = f"{verb} needs {listed(lacking)}." if counted else "Nothing says what was counted."
    if commands := "\n  ".join(dict.fromkeys(map(repeating, calls))):
        raise Error(f"{cause} These suit the table, the likeliest first:\n\n  {commands}")
    if lacking:
        raise Error(f"{verb} needs {listed(lacking)}, and a table in which each entity is seen at several times.")
    raise Error(
        f"{cause} Nothing could be guessed from the columns, which are {listed(source.names)}. Give --successes with "
        "--trials or --failures, --rate with --trials, --count with --exposure, or --value with --weight or --se."
    )
