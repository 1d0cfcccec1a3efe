"""The library's advice, with its keywords spelt as flags."""

from truetalent.cli.flags import ARGUMENTS
from truetalent.cli.verbs import Verb
from truetalent.display.keywords import respelt
from truetalent.display.repeat import flag_words
from truetalent.display.shells import shell_line


def as_flags(sentence: str, verb: Verb) -> str:
    """Set `min_trials`, or use method="auto" becomes: Set --min-trials, or use --method auto."""
    flags = set(verb.flags.replace("!", "").split()) - set(ARGUMENTS)
    flags |= {"stats"} if "stat" in flags else set()
    return respelt(sentence, lambda name, value: _as_flag(name, value) if name in flags else None)


def _as_flag(name: str, value: str | None) -> str:
    if value is None or value == "True":
        return shell_line(flag_words(name, True))
    return shell_line(flag_words(name, value[1:-1] if value[0] in "\"'" else value))
