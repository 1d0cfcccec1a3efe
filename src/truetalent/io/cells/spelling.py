"""Names typed in other ways: the form that ignores case, accents and punctuation, and a near miss's likely name."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

_LIKELY_SLIP = 0.8  # difflib's ratio: one wrong letter in five
_SHARED_PAIRS = 0.35  # Dice's coefficient of their pairs of letters, below which names are not compared
_SHORTLIST = 5  # of the names that share most pairs of letters, which are then compared in full
_COMPARED = 1_000  # new names; a table with more is of new people, and not of slips
_SAMPLED = 100  # known names, which show how alike two different ones can be
_FALSE_ALARMS = 0.05  # the share of them that may be as near to another as a slip is
_LETTERS = 40  # of a name, which are enough to compare it by
# Letters whose stroke or ligature Unicode does not write as an accent.
_PLAIN_LETTERS = str.maketrans(dict(zip("øđðłıħæœþ", [*"oddlih", "ae", "oe", "th"], strict=True)))
_UNSOUNDED = re.compile("[\u0300-\u036f'’‘`ʻʼ]")  # accents and apostrophes
_PUNCTUATION = re.compile(r"""[\s!"&()*,\-./:;?@\[\\\]_{}¡«·»¿\u2010-\u2027]+""")
_SIGN, _POINT = re.compile(r"(?<!\S)-(?=[0-9])|-$"), re.compile("(?<=[0-9]) (?=[0-9])")
_SIGNS = bytes(code for code in range(128) if not chr(code).isalnum() and chr(code) != "\n")
_CODE = r"^\S*[0-9]\S*$"  # one word, with a digit in it
_LETTER = re.compile(r"[^\W\d_]")


def folded(names: pl.Series) -> pl.Series:
    """Without case, accents, punctuation or spaces. A label with no letter, such as 1.1 or -7, is null."""
    return _words(names).str.replace_all(" ", "", literal=True)


def surely_differ(names: list[str]) -> bool:
    """Whether plain letters and digits tell all these names apart, which is far quicker to see than `folded` is."""
    text = "\n".join(names)
    spellings = text.lower().encode().translate(None, _SIGNS).split(b"\n") if text.isascii() else []
    return len(set(spellings)) == len(spellings) == len(names)


def digits(names: pl.Series) -> pl.Series:
    """Spellings of one name share these, so they rule out most ids far more quickly than `folded` does."""
    return names.str.replace_all("[^0-9]+", "")


def _words(names: pl.Series) -> pl.Series:
    """Lower case and unaccented, with spaces for punctuation. What tells A- from A, or v1.1 from v11, is kept."""
    words = names.str.to_lowercase()
    odd = words.str.contains("[^a-z0-9 ]|[0-9] +[0-9]|^[^a-z]*$").arg_true()  # most names need no more
    return (
        words.scatter(odd, pl.Series(map(_plain, names.gather(odd).to_list()), dtype=pl.String)) if len(odd) else words
    )


@lru_cache(maxsize=2**16)
def _plain(name: str) -> str | None:
    if not _LETTER.search(name):
        return None
    letters = _UNSOUNDED.sub("", unicodedata.normalize("NFKD", name).casefold().translate(_PLAIN_LETTERS))
    return _POINT.sub(".", _PUNCTUATION.sub(" ", _SIGN.sub("−", letters)).strip())


def likely_names(new: pl.Series, known: pl.Series) -> dict[str, str]:
    """For each new name that is nearly a known one, that one; but only if it is nearer than known ones often are.

    Codes such as pillbr01 are issued and not typed, so among them a new one is a newcomer's, however near.
    """
    if 2 * known.str.contains(_CODE).sum() > len(known):
        new = new.filter(~new.str.contains(_CODE))
    near = {name: found for name, found in _nearest(new.head(_COMPARED), known).items() if found[0] >= _LIKELY_SLIP}
    usual = 0.0
    if near and len(known) >= _SAMPLED:
        sample = known.sort().gather(np.linspace(0, len(known) - 1, _SAMPLED).astype(np.intp))
        among_known = _nearest(sample, known)
        usual = float(np.quantile([among_known.get(name, (0, ""))[0] for name in sample], 1 - _FALSE_ALARMS))
    return {name: best for name, (likeness, best) in near.items() if likeness > usual}


def _nearest(new: pl.Series, known: pl.Series) -> dict[str, tuple[float, str]]:
    """Each name's likeness to the nearest other, and that other. Names whose digits differ are other ids, not slips."""
    asked = _described(new)
    choices = _described(known.filter(digits(known).is_in(asked["digits"].implode())))
    if choices.is_empty():
        return {}
    names, words, pairs = choices["name"].to_list(), choices["words"].to_list(), _letter_pairs(choices["words"])
    numbers = pl.concat([choices["digits"], asked["digits"]]).rank("dense").to_numpy()
    sizes, nearest = np.bitwise_count(pairs).sum(axis=0, dtype=np.float32), {}
    for (name, own_words, _), own, number in zip(
        asked.rows(), _letter_pairs(asked["words"]).T, numbers[len(names) :], strict=True
    ):
        shared = np.bitwise_count(pairs & own[:, None]).sum(axis=0, dtype=np.uint8)
        dice = 2 * shared / (sizes + int(np.bitwise_count(own).sum()))
        close = np.flatnonzero((dice > _SHARED_PAIRS) & (numbers[: len(names)] == number))
        shortlist = close[np.argsort(-dice[close])[:_SHORTLIST]]
        others = ((_likeness(own_words, words[i]), names[i]) for i in shortlist if names[i] != name)
        nearest[name] = max(others, default=(0.0, ""))
    return nearest


def _described(names: pl.Series) -> pl.DataFrame:
    words = _words(names).str.head(_LETTERS)
    return pl.DataFrame({"name": names, "words": words, "digits": digits(names)}).drop_nulls()


def _letter_pairs(words: pl.Series) -> NDArray[np.uint64]:
    """Each name's pairs of neighbouring letters, hashed into a set of 256 bits: (4, names)."""
    letters = np.array((" " + words + " ").to_list(), str).reshape(-1, 1).view(np.uint32)
    bits = np.zeros((len(letters), 256), bool)
    for first, second in zip(letters.T, letters.T[1:], strict=False):
        bits[np.arange(len(letters)), (first * 37 + second) % 256] |= second > 0
    return np.packbits(bits, axis=1).view(np.uint64).T.copy()


def _likeness(one: str, other: str) -> float:
    """Difflib's ratio, with the words as written or in any order. A name cut short, as in N Jokic, just qualifies."""
    from difflib import SequenceMatcher

    ones, others = one.split(), other.split()
    ratio = max(SequenceMatcher(None, "".join(order(ones)), "".join(order(others))).ratio() for order in (list, sorted))
    short, full = sorted((ones, others), key=lambda words: len("".join(words)))
    begun = all(any(word.startswith(part) for word in full) for part in short)
    shortened = begun and any(len(part) > 2 and part in full for part in short)
    return max(ratio, _LIKELY_SLIP + ratio / 100) if shortened else ratio
