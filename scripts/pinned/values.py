"""Answers as JSON, each with the yardstick by which a change in it is judged."""

import datetime as dt
import math
from collections.abc import Mapping

import numpy as np
import polars as pl

# Of a longer column, this many evenly spaced values are kept, with sums that depend on all the others.
KEPT_VALUES = 250
QUANTILES = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
# Two random streams agree if they are within this many standard errors. A run makes some ten thousand such tests.
STANDARD_ERRORS = 5


def plain(value):
    """Tables become a mapping of columns, and arrays become lists. A list of sentences becomes one text."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dt.date | dt.timedelta):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return thinned([plain(item) for item in value])
    if isinstance(value, pl.Series):
        return plain(value.to_list())
    return plain(columns(value))


def columns(table):
    kind = type(table).__module__.partition(".")[0]
    if kind == "pandas":
        table = pl.from_pandas(table)
    elif kind == "pyarrow":
        table = pl.from_arrow(table)
    elif kind != "polars":
        raise TypeError(f"Cannot record a {type(table).__name__}.")
    types = {name: str(dtype) for name, dtype in table.schema.items()}
    return {"(frame)": kind, "(types)": types, **table.to_dict()}


def thinned(values):
    if len(values) <= KEPT_VALUES:
        return values
    places = np.linspace(0, len(values) - 1, KEPT_VALUES).astype(int)
    kept = {"length": len(values), "some": [values[place] for place in places]}
    numbers = np.array([value for value in values if isinstance(value, int | float) and math.isfinite(value)], float)
    if len(numbers):
        kept |= {"finite": len(numbers), "mean size": float(np.abs(numbers).mean())}
        kept |= {"mean": scaled(numbers.mean(), kept["mean size"])}
    return kept


def lines(sentences):
    return "\n".join(sentences)


def scaled(value, scale):
    """A number whose changes are measured against `scale` where that is larger, as an estimate's against its error."""
    return {"(value)": plain(value), "(scale)": float(scale)}


def random(value, error=math.inf):
    """What depends on a random stream, with its Monte Carlo standard error: one, or one for each item of a list.

    With no error given, any numbers will do, but the fields and the words must stay.
    """
    if np.ndim(error):
        value, error = list(value)[:KEPT_VALUES], list(error)[:KEPT_VALUES]
    return {"(value)": plain(value), "(error)": plain(error)}


def distribution(draws, size=None):
    """The mean, sd and quantiles of draws that are worth `size` independent ones, with their Monte Carlo errors."""
    draws = np.asarray(draws, float)
    finite = draws[np.isfinite(draws)]
    summary = {"draws": len(draws), "finite": len(finite), "first": random(draws[:5])}
    if not len(finite):
        return summary
    size = size or len(finite)
    sd, squares = finite.std(), (finite - finite.mean()) ** 2
    # A quantile's error is read from its neighbours, far enough out to take in the steps of a count.
    reach = 1.5 * STANDARD_ERRORS * np.sqrt(QUANTILES * (1 - QUANTILES) / size)
    low, middle, high = (np.quantile(finite, np.clip(QUANTILES + side * reach, 0, 1)) for side in (-1, 0, 1))
    return summary | {
        "mean": random(finite.mean(), sd / math.sqrt(size)),
        "sd": random(sd, squares.std() / (2 * sd * math.sqrt(size)) if sd else 0.0),
        "quantiles": random(middle, np.maximum(high - middle, middle - low) / STANDARD_ERRORS),
    }


def averaged(table, size):
    """A table of averages over posterior draws that are worth `size` independent ones."""
    found = columns(table)

    def numbers(name):
        return table[name].cast(pl.Float64).to_numpy()

    for name in (name for name, dtype in table.schema.items() if dtype.is_float() or name.startswith("outcome_")):
        step = 0.0
        if name in ("over", "under", "push"):
            spread = np.sqrt(np.abs(numbers(name) * (1 - numbers(name))))
        elif name.startswith("outcome_"):
            spread = numbers("outcome_high") - numbers("outcome_low")
            step = (numbers(name) % 1 == 0) / STANDARD_ERRORS  # the end of a count's interval may move by one
        elif "low" in table.columns:
            # An interval is about four sds wide, and its ends are known about four times less well than the mean.
            spread = (numbers("high") - numbers("low")) / (1 if name in ("low", "high") else 4)
        else:
            spread = np.full(table.height, math.inf)
        found[name] = random(numbers(name), spread / math.sqrt(size) + step)
    return found
