"""A command's words, quoted for each shell. Most commands come out the same for all of them."""

import os
import re
import shlex
from collections.abc import Callable, Iterable

_BARE = re.compile(r"[\w+=:./-]+")
# What some shell still reads inside double quotes: bash's ! of history, and a backslash that escapes, among them.
_READ_IN_QUOTES = re.compile(r'["“”„$`\n]|![^= ]|!$|\\(\\|$)')


def _for_powershell(word: str) -> str:
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"


def _for_cmd(word: str) -> str:
    """By the C runtime's rules. A doubled quote, unlike an escaped one, keeps cmd from seeing a later < or >."""
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'


SHELLS: dict[str, Callable[[str], str]] = {"bash or zsh": shlex.quote, "PowerShell": _for_powershell, "cmd": _for_cmd}
LOCAL_SHELL = "PowerShell" if os.name == "nt" else "bash or zsh"


def shell_line(words: Iterable[str], shell: str = LOCAL_SHELL) -> str:
    return " ".join(_quoted(word, shell) for word in words)


def _quoted(word: str, shell: str) -> str:
    if _BARE.fullmatch(word):
        return word
    return SHELLS[shell](word) if _READ_IN_QUOTES.search(word) else f'"{word}"'
