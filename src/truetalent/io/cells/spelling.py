"""Names typed in other ways: the form that ignores case, accents and punctuation, and a near miss's likely name."""

from collections import defaultdict
from difflib import SequenceMatcher

import numpy as np
import polars as pl
from numpy.typing import NDArray

_LIKELY_SLIP = 0.8  # difflib's ratio: one wrong letter in five
_SHORTLIST = 5  # of the names that share most pairs of letters, which are then compared in full
_COMPARED = 1_000  # new names; a table with more is of new people, and not of slips
_LETTERS = 40  # of a name, which are enough to compare it by
# Letters whose stroke or ligature Unicode does not write as an accent.
_PLAIN_LETTERS = {"ø": "o", "đ": "d", "ð": "d", "ł": "l", "ı": "i", "ħ": "h", "ς": "σ"}
_LIGATURES = {"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th"}


def folded(names: pl.Series) -> pl.Series:
    """Without case, accents, punctuation or spaces. A label with no letter, such as 1.1 or -7, is null."""
    return _words(names).str.replace_all(" ", "", literal=True)


def _words(names: pl.Series) -> pl.Series:
    """Lower case and unaccented, with spaces for punctuation. What tells A- from A, or v1.1 from v11, is kept."""
    text = pl.first().str.normalize("NFKD").str.to_lowercase().str.replace_many(_PLAIN_LETTERS | _LIGATURES)
    text = text.str.replace_all("[\u0300-\u036f'’‘`ʻʼ]", "").str.replace_all(r"(^|\s)-([0-9])|-$", "${1}−${2}")
    text = text.str.replace_all(r"[\p{P}\s--[#%]]+", " ").str.strip_chars()
    for _ in range(2):  # matches cannot overlap, and in 1.2.3 they would
        text = text.str.replace_all("([0-9]) ([0-9])", "${1}.${2}")
    return names.to_frame().select(pl.when(pl.first().str.contains(r"\p{L}")).then(text)).to_series()


def likely_names(new: pl.Series, known: pl.Series) -> dict[str, str]:
    """For each new name that is nearly a known one, that one. Names whose digits differ are other ids, not slips."""
    asked, choices = _described(new.head(_COMPARED)), _described(known)
    choices = choices.filter(pl.col("digits").is_in(asked["digits"].implode()))
    if choices.is_empty():
        return {}
    names, words, digits = (column.to_list() for column in choices)
    places = defaultdict(list)
    for i, key in enumerate(digits):
        places[key].append(i)
    pairs, likely = _letter_pairs(choices["words"]), {}
    groups = {key: (group, pairs[group]) for key, group in places.items()}
    for (name, own_words, key), own in zip(asked.rows(), _letter_pairs(asked["words"]), strict=True):
        if key not in groups:
            continue
        group, theirs = groups[key]
        jaccard = np.bitwise_count(theirs & own).sum(axis=1) / np.bitwise_count(theirs | own).sum(axis=1)
        shortlist = np.argpartition(-jaccard, min(_SHORTLIST, len(group) - 1))[:_SHORTLIST]
        likeness, best = max((_likeness(own_words, words[group[i]]), names[group[i]]) for i in shortlist)
        if likeness >= _LIKELY_SLIP:
            likely[name] = best
    return likely


def _described(names: pl.Series) -> pl.DataFrame:
    words = _words(names).str.head(_LETTERS)
    return pl.DataFrame({"name": names, "words": words, "digits": names.str.replace_all("[^0-9]", "")}).drop_nulls()


def _letter_pairs(words: pl.Series) -> NDArray[np.uint64]:
    """Each name's pairs of neighbouring letters, hashed into a set of 256 bits."""
    letters = np.array((" " + words + " ").to_list(), str).reshape(-1, 1).view(np.uint32)
    bits = np.zeros((len(letters), 256), bool)
    for first, second in zip(letters.T, letters.T[1:], strict=False):
        bits[np.arange(len(letters)), (first * 37 + second) % 256] |= second > 0
    return np.packbits(bits, axis=1).view(np.uint64)


def _likeness(one: str, other: str) -> float:
    """Difflib's ratio, with the words as written or in any order. A name cut short, as in N Jokic, just qualifies."""
    ones, others = one.split(), other.split()
    ratio = max(SequenceMatcher(None, "".join(order(ones)), "".join(order(others))).ratio() for order in (list, sorted))
    short, full = sorted((ones, others), key=lambda words: len("".join(words)))
    begun = all(any(word.startswith(part) for word in full) for part in short)
    shortened = begun and any(len(part) > 2 and part in full for part in short)
    return max(ratio, _LIKELY_SLIP + ratio / 100) if shortened else ratio
