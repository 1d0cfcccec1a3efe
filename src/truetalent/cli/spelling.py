"""The library's advice, with its keywords spelt as flags."""

import re

from truetalent.cli.verbs import VERBS
from truetalent.display.repeat import flag_words, shell_line

_FLAGS = {flag.rstrip("!") for verb in VERBS.values() for flag in verb.flags.split()} - {"data", "saved", "record"}
# `name`, name="text", name=True or name=3. Other quoted text is the user's own, and is matched only to be passed over.
_KEYWORD = re.compile(
    r"""(?<![^\s(])(?:`(?P<bare>\w+)`|(?P<name>\w+)=(?P<value>"[^"]*"|'[^']*'|True\b|\d+\b)|"[^"]*"|'[^']*')"""
)


def as_flags(sentence: str) -> str:
    """Set `min_trials`, or use method="auto" becomes: Set --min-trials, or use --method auto."""
    return _KEYWORD.sub(_respelt, sentence)


def _respelt(found: re.Match[str]) -> str:
    name, value = found["bare"] or found["name"], found["value"]
    if name not in _FLAGS:
        return found[0]
    if value in (None, "True"):
        return shell_line(flag_words(name, True))
    return shell_line(flag_words(name, value if value.isdigit() else value[1:-1]))
