"""Small sparse tensors whose entries are arrays over starts and rows, and their contraction as in `np.einsum`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

TensorIndex = tuple[int, ...]
SparseTensor = dict[TensorIndex, Any]  # a missing key is 0; keys of several lengths may share one


def add_tensors(*tensors: SparseTensor) -> SparseTensor:
    sums: SparseTensor = {}
    for tensor in tensors:
        for key, part in tensor.items():
            sums[key] = sums[key] + part if key in sums else part
    return sums


def is_upper(key: TensorIndex) -> bool:
    return key[0] <= key[1]


def contract(
    spec: str, left: SparseTensor, right: SparseTensor, keep: Callable[[TensorIndex], bool] | None = None
) -> SparseTensor:
    """As np.einsum, on the keys that have the spec's lengths. Only the entries that `keep` picks are worked out."""
    sums: SparseTensor = {}
    for key, one, other in _products(spec, tuple(left), tuple(right)):
        if keep is None or keep(key):
            part = _times(left[one], right[other])
            sums[key] = sums[key] + part if key in sums else part
    return sums


def _times(one: Any, other: Any) -> Any:
    """With no pass over the rows for a factor of 1, as a linear predictor's slope is."""
    if isinstance(one, float) and one == 1:
        return other
    return one if isinstance(other, float) and other == 1 else one * other


@lru_cache(maxsize=4096)
def _products(
    spec: str, left: tuple[TensorIndex, ...], right: tuple[TensorIndex, ...]
) -> list[tuple[TensorIndex, TensorIndex, TensorIndex]]:
    first, second, result = spec.replace("->", ",").split(",")
    products = []
    for one in (key for key in left if len(key) == len(first)):
        for other in (key for key in right if len(key) == len(second)):
            index = dict(zip(first, one, strict=True))
            if all(index.setdefault(letter, i) == i for letter, i in zip(second, other, strict=True)):
                products.append((tuple(index[letter] for letter in result), one, other))
    return products
