"""The design matrix X of a linear predictor, and its products X b, X'w and X'WZ at a batch of starts."""

from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.scatter import add_at, broadcast_rows, sum_rows


class Design(NamedTuple):
    """It is dense in plain parameters, and sparse in levels: each look-up gives every row one index and one value.

    Weights have a value for each start and row, or broadcast to that. Results are added to `into`, which has a
    leading axis of starts, and runs over the whole vector of unknowns.
    """

    n: int  # rows
    places: Ints  # of the dense columns, in the vector of unknowns
    dense: Floats  # (columns, rows), or (columns, 1) if all are constant
    lookups: list[tuple[Ints, Any]]

    def times(self, unknowns: Floats) -> Floats:
        """X b, for b of (starts, unknowns)."""
        own = unknowns[:, self.places]
        product = own * self.dense if len(self.places) == 1 else own @ self.dense
        for places, values in self.lookups:
            product = product + unknowns[:, places] * values
        return product

    def add_gradient(self, weight: Any, into: Floats) -> None:
        """Add X'w."""
        into[:, self.places] += weighted_sums(broadcast_rows(weight, (len(into), self.n)), self.dense)
        self.add_sparse_gradient(weight, into)

    def add_sparse_gradient(self, weight: Any, into: Floats) -> None:
        for places, values in self.lookups:
            add_at(into, places, weight * values)

    def add_cross_products(self, places: Ints, weight: Any, into: Floats) -> None:
        """Add X'WZ, where each row of Z has a 1 at its place. One place alone is that of every row."""
        if len(places) == 1:
            column = np.zeros(into.shape[:2])
            self.add_gradient(weight, column)
            into[:, :, places[0]] += column
            return
        flat, width = into.reshape(len(into), -1), into.shape[2]
        for own, values in [*zip(self.places, self.dense, strict=True), *self.lookups]:
            add_at(flat, own * width + places, weight * values)

    def add_products(self, other: "Design", weight: Any, into: Floats) -> None:
        """Add X'WZ, where Z is another design."""
        block = weighted_products(self.dense, broadcast_rows(weight, (len(into), self.n)), other.dense)
        into[:, self.places[:, None], other.places] += block
        self.add_sparse_products(other, weight, into)

    def add_sparse_products(self, other: "Design", weight: Any, into: Floats) -> None:
        """Add the entries of X'WZ that have a level on either side."""
        for places, values in other.lookups:
            self.add_cross_products(places, weight * values, into)
        for places, values in self.lookups:
            for place, column in zip(other.places, other.dense, strict=True):
                add_at(into.reshape(len(into), -1), places * into.shape[2] + place, weight * values * column)

    def unknowns(self) -> Ints:
        """The places of all that it depends on."""
        return np.concatenate([self.places, *(np.unique(places) for places, _ in self.lookups)])


def weighted_sums(weight: Floats, columns: Floats) -> Floats:
    """The sum over rows of weight * each column, as (starts, columns).

    `weight` is (starts, rows). `columns` is (columns, rows), with or without a leading axis of starts; a last axis of
    1 is a constant.
    """
    if columns.shape[-1] == 1:
        return sum_rows(weight)[:, None] * columns[..., 0]
    return weight @ columns.T if columns.ndim == 2 else (weight[:, None] @ columns.mT)[:, 0]


def weighted_products(left: Floats, weight: Floats, right: Floats) -> Floats:
    """The same for the product of each left column and each right one, as (starts, left, right)."""
    if left.shape[-1] == right.shape[-1] == 1:
        return left * right.mT * sum_rows(weight)[:, None, None]
    if left.shape[-1] == 1:
        return left * weighted_sums(weight, right)[:, None]
    if right.shape[-1] == 1:
        return weighted_sums(weight, left)[..., None] * right.mT
    weighted = left * weight[:, None]
    if right.ndim == 3 and len(right) > 1:
        return weighted @ right.mT
    (starts, columns, rows), width = weighted.shape, right.shape[-2]  # all the starts go in one matrix product
    return (weighted.reshape(-1, rows) @ right.reshape(width, rows).T).reshape(starts, columns, width)
