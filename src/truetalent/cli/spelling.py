"""The library's advice, with its keywords spelt as flags."""

import re

from truetalent.cli.flags import ARGUMENTS
from truetalent.cli.verbs import Verb
from truetalent.display.repeat import flag_words
from truetalent.display.shells import shell_line

# `name`, name="text", name=True or name=3. Other quoted text is the user's own, and is matched only to be passed over.
_KEYWORD = re.compile(
    r"""(?<![^\s(])(?:`(?P<bare>\w+)`|(?P<name>\w+)=(?P<value>"[^"]*"|'[^']*'|True\b|\d+\b)|"[^"]*"|'[^']*')"""
)


def as_flags(sentence: str, verb: Verb) -> str:
    """Set `min_trials`, or use method="auto" becomes: Set --min-trials, or use --method auto."""
    flags = set(verb.flags.replace("!", "").split()) - set(ARGUMENTS)
    return _KEYWORD.sub(lambda match: _respelt(match, flags), sentence)


def _respelt(match: re.Match[str], flags: set[str]) -> str:
    name, value = match["bare"] or match["name"], match["value"]
    if name not in flags:
        return match[0]
    if value in (None, "True"):
        return shell_line(flag_words(name, True))
    return shell_line(flag_words(name, value if value.isdigit() else value[1:-1]))
