"""Find the keywords in the library's advice, so that the command and the app can each spell them in their own way."""

import re
from collections.abc import Callable

# `name`, name="text", name=True, name=3 or name=RATE, which stands for any number.
# Other quoted text is the user's own, and is matched only to be passed over.
_KEYWORD = re.compile(
    r"""(?<![^\s(])(?:`(?P<bare>\w+)`|(?P<name>\w+)=(?P<value>"[^"]*"|'[^']*'|True\b|RATE\b|\d+\b)|"[^"]*"|'[^']*')"""
)


def keywords_in(sentence: str) -> list[str]:
    return [name for match in _KEYWORD.finditer(sentence) if (name := match["bare"] or match["name"])]


def respelt(sentence: str, spell: Callable[[str, str | None], str | None]) -> str:
    """`spell` takes a keyword and its value as written, if it has one. It gives None to leave them as they are."""

    def one(match: re.Match[str]) -> str:
        name = match["bare"] or match["name"]
        return (name and spell(name, match["value"])) or match[0]

    return _KEYWORD.sub(one, sentence)
