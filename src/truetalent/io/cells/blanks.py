"""What people and publishers write where a number or a date is not known."""

import re

import polars as pl

_BLANKS = [
    *("", "-", "--", "---", "–", "—", ".", "?", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "\\n"),
    *("#n/a", "#div/0!"),
]
_ABSENT = (
    r"(?i)^(dnp|dnd|t?dnb|did not \w+|has not entered|inactive|not with team|(player )?suspended|bye"
    r"|injured reserve|non-football injury|physically unable|(covid-19|exempt) list|on matchday squad)\b"
)
_WITHHELD_WORDS = (
    r"(?i)^\D*(suppress|withh[eo]ld|redact|confidential|masked|unreliable|unavailable|insufficient|too (few|small|low)"
    r"|\b(not?|non)[ -]?(yet )?(avail|applic|report|publi|disclos|calcul|collect|stated|shown|enough|data))"
    r"|^(missing|unknown)$"
)
# Symbols alone (*, .., :), a code in brackets ((D), [c]), the usual abbreviations, or a small count's bound (<11).
_WITHHELD_SIGNS = (
    r"(?i)^([-–—.…:*†‡#^~/_]{1,4}|[(\[][a-z*]{1,3}[)\]]|n[./]?[cdeprs]\.?|k\. ?a\.|ds|ps|supp"
    r"|(n ?)?(<=?|≤|(less|fewer) than) ?[1-9][0-9]?)$"
)
_BLANK_SET, _BLANK_WORDS = frozenset(_BLANKS), (re.compile(_ABSENT), re.compile(_WITHHELD_WORDS))


def is_blank(cell: str) -> bool:
    """Signs do not count here, since x or # may well be a heading."""
    return cell.lower() in _BLANK_SET or any(words.match(cell) for words in _BLANK_WORDS)


def without_blanks(text: pl.Series) -> pl.Series:
    # A cell that repeats its column's name is a header, left in by whatever made the frame; but y may hold y and n.
    is_header = (text == text.name) & (text.name.lower() not in ("y", "n", "yes", "no", "true", "false"))
    return text.set(text.str.to_lowercase().is_in(_BLANKS) | text.str.contains(_ABSENT) | is_header, None)


def is_withheld(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Which cells are a publisher's way to hold back one of these numbers. Beside 1 and 2, X is a code like them."""
    letter = text.str.contains("(?i)^[cdsxz]$") & (not numbers.cast(pl.String).str.contains(r"^[0-9]\.0$").all())
    return text.str.contains(_WITHHELD_WORDS) | text.str.contains(_WITHHELD_SIGNS) | letter
