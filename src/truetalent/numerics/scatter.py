"""Gathers and scatter-adds along the last axis of arrays that have leading batch axes."""

from typing import Any

import numpy as np

from truetalent.arrays import Floats, Ints


def broadcast_rows(values: Any, shape: tuple[int, ...]) -> Floats:
    """np.broadcast_to, at no cost where the shape is already right."""
    if values.shape == shape:
        return values  # type: ignore[no-any-return]
    whole = np.empty(shape)
    whole[...] = values
    return whole


def sum_rows(values: Floats) -> Floats:
    return np.add.reduce(values, axis=-1)  # type: ignore[no-any-return]


def add_at(into: Floats, places: Ints, values: Any) -> None:
    """into[..., places] += values, with repeated places adding up. `into` must be contiguous."""
    values = broadcast_rows(values, (*into.shape[:-1], len(places)))
    if into.size > into.shape[-1]:
        places = (places + np.arange(0, into.size, into.shape[-1])[:, None]).ravel()
    np.add.at(into.reshape(-1), places, values.reshape(-1))


def put_at(into: Floats, places: Ints, values: Floats) -> None:
    """into[:, places] = values. With far more places than rows, a row at a time is about three times as fast."""
    if places.size < 100 * len(into):
        into[:, places] = values
    else:
        for row, own in zip(into, values, strict=True):
            row[places] = own


def sum_at(places: Ints, values: Floats, size: int) -> Floats:
    """The total of the values at each place."""
    into = np.zeros((*values.shape[:-1], size))
    add_at(into, places, values)
    return into


def gather(values: Floats, places: Ints) -> Floats:
    """values[..., places], which this way is several times faster."""
    return values.take(places, axis=-1, mode="wrap")
