"""Three kernels that eliminate variables from a sparse symmetric matrix. A Cholesky factor is a sequence of them.

The matrix is a vector of entries, (starts, entries): its diagonal, then each pair once, and a last entry that is 0.
Right-hand sides are (starts, sides, variables). A start that is not positive definite gets NaN, never an exception.
Each kernel works in place, and `invert` is Takahashi's recursion: the inverse, on the entries that the factor has.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.border import BorderProducts
from truetalent.numerics.codes import run_starts
from truetalent.numerics.scatter import add_at, gather, put_at, sum_at
from truetalent.numerics.threads import one_blas_thread

_SMALL = 12  # up to this size, NumPy's loop over many matrices beats a call to LAPACK for each
_THREADED = 1_200  # from this size, a factor takes long enough to be worth waking SciPy's threads
_LARGE = 300  # from this size, LAPACK's triangular product beats a full one


class Edges(NamedTuple):
    left: Ints
    right: Ints
    entry: Ints

    def take(self, chosen: Any) -> "Edges":
        return Edges(self.left[chosen], self.right[chosen], self.entry[chosen])


class Kernel(Protocol):
    def factor(self, entries: Floats) -> tuple[Any, Floats]:
        """This kernel's share of the factor and of the log determinant."""

    def forward(self, state: Any, sides: Floats) -> None: ...

    def backward(self, state: Any, sides: Floats) -> None: ...

    def invert(self, state: Any, inverse: Floats) -> None: ...


def inverse_block_factors(blocks: Floats) -> Floats:
    """The inverses of the lower Cholesky factors of (starts, q, q, groups), a row at a time, by bordering."""
    size = blocks.shape[1]
    if size < 2:
        return 1 / np.sqrt(blocks)
    roots = np.zeros(blocks.shape)
    roots[:, 0, 0] = 1 / np.sqrt(blocks[:, 0, 0])
    below = blocks[:, 1, 0] * roots[:, 0, 0]  # the second row, which is most often the last, needs no sums
    roots[:, 1, 1] = 1 / np.sqrt(blocks[:, 1, 1] - below * below)
    roots[:, 1, 0] = -below * roots[:, 0, 0] * roots[:, 1, 1]
    for j in range(2, size):
        earlier = roots[:, :j, :j]
        row = np.einsum("sabg,sbg->sag", earlier, blocks[:, j, :j])
        roots[:, j, j] = scale = 1 / np.sqrt(blocks[:, j, j] - np.einsum("sag,sag->sg", row, row))
        roots[:, j, :j] = np.einsum("sag,sabg->sbg", row, earlier) * -scale[:, None]
    return roots


def _lapack_threads(size: int) -> AbstractContextManager[None]:
    """SciPy's BLAS and NumPy's each have threads that spin when idle. Used by turns, they starve each other."""
    return one_blas_thread() if size < _THREADED else nullcontext()


def inverse_factors(matrices: Floats) -> tuple[Floats, Floats]:
    """The inverses of lower Cholesky factors, and the log determinants. Reads only the lower triangles."""
    if matrices.shape[1] <= _SMALL:
        try:
            roots = np.linalg.inv(np.linalg.cholesky(matrices))
        except np.linalg.LinAlgError:
            roots = inverse_block_factors(matrices[..., None])[..., 0]
    else:
        from scipy.linalg import lapack

        roots = np.ascontiguousarray(matrices)
        with _lapack_threads(roots.shape[1]):
            for matrix in roots:
                upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
                matrix[:] = np.nan if failed else lapack.dtrtri(upper, overwrite_c=True)[0].T
    return roots, -2 * np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)


def _inverse_from_factors(roots: Floats) -> Floats:
    """roots' roots, which is the inverse of the matrix that they came from."""
    if roots.shape[1] < _LARGE:
        return roots.mT @ roots
    from scipy.linalg import lapack

    with _lapack_threads(roots.shape[1]):
        halves = np.array([lapack.dlauum(root.T)[0].T for root in roots])
    whole = halves + halves.mT
    np.einsum("sii->si", whole)[:] /= 2
    return np.asarray(whole)


class PivotKernel(NamedTuple):
    """Variables with few neighbours and no entry between them. On a chain, repeated rounds are cyclic reduction."""

    pivots: Ints
    links: Edges  # (place among the pivots, neighbour, entry)
    pairs: Edges  # (link, another link of the same pivot, the entry between their neighbours)

    def factor(self, entries: Floats) -> tuple[Any, Floats]:
        scale = 1 / np.sqrt(gather(entries, self.pivots))
        below = gather(entries, self.links.entry) * gather(scale, self.links.left)
        negated = -below
        add_at(entries, self.links.right, negated * below)
        add_at(entries, self.pairs.entry, gather(negated, self.pairs.left) * gather(below, self.pairs.right))
        return (scale[:, None], negated[:, None]), -2 * np.log(scale).sum(axis=1)

    def forward(self, state: Any, sides: Floats) -> None:
        scale, negated = state
        sides[..., self.pivots] = own = gather(sides, self.pivots) * scale
        add_at(sides, self.links.right, negated * gather(own, self.links.left))

    def backward(self, state: Any, sides: Floats) -> None:
        scale, negated = state
        own = gather(sides, self.pivots)
        add_at(own, self.links.left, negated * gather(sides, self.links.right))
        sides[..., self.pivots] = own * scale

    def invert(self, state: Any, inverse: Floats) -> None:
        scale, negated = (part[:, 0] for part in state)
        between, product = gather(inverse, self.pairs.entry), gather(inverse, self.links.right) * negated
        add_at(product, self.pairs.left, between * gather(negated, self.pairs.right))
        add_at(product, self.pairs.right, between * gather(negated, self.pairs.left))
        inverse[:, self.links.entry] += product * gather(scale, self.links.left)
        inverse[:, self.pivots] += (1 + sum_at(self.links.left, product * negated, len(self.pivots))) * scale * scale


class Grouping(NamedTuple):
    """Links, sorted by their group."""

    group: Ints
    groups: int
    firsts: Ints  # the first link of each group that has any

    @classmethod
    def of(cls, group: Ints, groups: int) -> "Grouping":
        return cls(group, groups, run_starts(group))

    def at_links(self, blocks: Floats, values: Floats) -> Floats:
        """Each link's (q,) values times its group's (q, q) block. A column at a time, to hold only q numbers a link."""
        product = gather(blocks[:, :, 0], self.group)
        product *= values[:, :1]
        for b in range(1, values.shape[1]):
            product += gather(blocks[:, :, b], self.group) * values[:, b, None]
        return product

    def outer_sums(self, one: Floats, other: Floats) -> Floats:
        """(starts, q, q, groups): the outer products of two (starts, q, links), summed in each group."""
        starts, size, _ = one.shape
        sums = np.zeros((starts, size, size, self.groups))
        linked = slice(None) if len(self.firsts) == self.groups else self.group[self.firsts]
        for a in range(size):
            sums[:, a][..., linked] = np.add.reduceat(one[:, a, None] * other, self.firsts, axis=-1)
        return sums


@dataclass(eq=False)
class SchurKernel:
    """The last kernel: small blocks along a diagonal, and a dense Schur complement for all the rest."""

    members: Ints  # (q, groups): the variables of each block
    blocks: Ints  # (q, q, groups): their entries
    links: Edges  # (group, place among the rest, entries (q, links)), in sorted order
    rest: Ints
    inside: Edges  # (later place among the rest, earlier or equal place, entry)
    run: slice | None  # of the members, if they lie end to end and so need no look-up

    @cached_property
    def _grouping(self) -> Grouping:
        return Grouping.of(self.links.left, self.members.shape[1])

    @cached_property
    def _sparse_rows(self) -> tuple[Any, Any]:
        """The border's columns, and where each of its rows ends."""
        (size, groups), (group, column, _) = self.members.shape, self.links
        ends = np.append(0, np.tile(np.bincount(group, minlength=groups), size).cumsum())
        return np.tile(column.astype(np.int32), size), ends.astype(np.int32)

    @cached_property
    def _products(self) -> BorderProducts:
        return BorderProducts.of(*self._sparse_rows, len(self.rest))

    def _is_sparse(self) -> bool:
        return int(self.members.shape[1]) * len(self.rest) > max(12 * len(self.links.left), 100_000)

    def _border(self, values: Floats) -> Any:
        """(starts, q, links) as a (q * groups, rest) matrix for each start: an array, or a list of sparse ones."""
        (size, groups), width, (group, column, _) = self.members.shape, len(self.rest), self.links
        if not self._is_sparse():
            border = np.zeros((len(values), size, groups * width))
            border[..., group * width + column] = values
            return border.reshape(len(values), size * groups, width)
        from scipy.sparse import csr_array

        return [csr_array((start.ravel(), *self._sparse_rows), shape=(size * groups, width)) for start in values]

    def factor(self, entries: Floats) -> tuple[Any, Floats]:
        roots = inverse_block_factors(gather(entries, self.blocks))
        logdet = -2 * np.log(np.einsum("saag->sag", roots)).sum(axis=(1, 2))
        if not len(self.rest):
            return (roots, None, None, None), logdet
        values = self._grouping.at_links(roots, gather(entries, self.links.entry))
        border = self._border(values)
        last, more = self._factor_rest(entries, values, border)
        return (roots, values, border, last), logdet + more

    def _factor_rest(self, entries: Floats, values: Floats, border: Any) -> tuple[Any, Floats]:
        """The inverse of the Schur complement's factor, and its log determinant."""
        if isinstance(border, list):
            schur = np.empty((len(border), len(self.rest), len(self.rest)))
            for own, part in zip(schur, border, strict=True):
                np.negative(self._products.squared(part), out=own)
        else:
            schur = -(border.mT @ border)
        schur[:, self.inside.left, self.inside.right] += gather(entries, self.inside.entry)
        return inverse_factors(schur)

    def _whiten_rest(self, last: Any, sides: Floats) -> Floats:
        return np.asarray(sides @ last.mT)

    def _draw_rest(self, last: Any, normals: Floats) -> Floats:
        return np.asarray(normals @ last)

    def forward(self, state: Any, sides: Floats) -> None:
        rest = self._forward_members(state, sides)
        if len(self.rest):
            sides[..., self.rest] = self._whiten_rest(state[-1], rest)

    def backward(self, state: Any, sides: Floats) -> None:
        rest = self._draw_rest(state[-1], gather(sides, self.rest)) if len(self.rest) else sides[..., :0]
        self._backward_members(state, sides, rest)

    def _forward_members(self, state: Any, sides: Floats) -> Floats:
        """Whiten the members in place, and give what that leaves of the rest."""
        roots, _, border, _ = state
        self._put(sides, own := np.einsum("sabg,srbg->srag", roots, self._own(sides)))
        if border is None:
            return sides[..., :0]
        passed = _times(own.reshape(*sides.shape[:2], self.members.size), border, transposed=False)
        return gather(sides, self.rest) - passed

    def _backward_members(self, state: Any, sides: Floats, rest: Floats) -> None:
        roots, _, border, _ = state
        own = self._own(sides)
        if border is not None:
            sides[..., self.rest] = rest
            own -= _times(rest, border, transposed=True).reshape(own.shape)
        self._put(sides, np.einsum("sbag,srbg->srag", roots, own))

    def _own(self, sides: Floats) -> Floats:
        if self.run is None:
            return gather(sides, self.members)
        return sides[..., self.run].reshape(*sides.shape[:-1], *self.members.shape)

    def _put(self, sides: Floats, own: Floats) -> None:
        sides[..., self.run or self.members.ravel()] = own.reshape(*own.shape[:-2], self.members.size)

    def invert(self, state: Any, inverse: Floats) -> None:
        roots, values, _, last = state
        inner = roots
        if last is not None:
            product = self._invert_rest(state, inverse)
            inverse[:, self.links.entry] = -self._grouping.at_links(roots.swapaxes(1, 2), product)
            gain = self._grouping.outer_sums(product, values)
            inner = roots + np.einsum("sabg,sbcg->sacg", gain, roots)
        put_at(inverse, self.blocks, np.einsum("sbag,sbcg->sacg", roots, inner))

    def _invert_rest(self, state: Any, inverse: Floats) -> Floats:
        """Fill in the inverse among the rest, and give the border times it, at the links."""
        _, values, border, last = state
        dense = _inverse_from_factors(last)
        inverse[:, self.inside.entry] = dense[:, self.inside.left, self.inside.right]
        if isinstance(border, list):
            return np.reshape([self._products.sampled(*pair) for pair in zip(border, dense, strict=True)], values.shape)
        places = self.links.left * len(self.rest) + self.links.right
        return gather((border @ dense).reshape(len(dense), len(self.members), -1), places)


def _times(sides: Floats, border: Any, transposed: bool) -> Floats:
    if isinstance(border, list):
        return np.array([((b if transposed else b.T) @ own.T).T for own, b in zip(sides, border, strict=True)])
    return np.asarray(sides @ (border.mT if transposed else border))


class Front(NamedTuple):
    variables: Ints  # in the order of elimination
    eliminated: int  # how many of them go now
    carried: Ints  # where those that the last front left stand in this one
    edges: Edges  # (later place, earlier or equal place, entry), for the columns that go now


class FrontalKernel(NamedTuple):
    """The last kernel for series that meet: a dense window moves through time, holding one state of each."""

    fronts: list[Front]

    def factor(self, entries: Floats) -> tuple[Any, Floats]:
        state, logdet, left = [], np.zeros(len(entries)), np.zeros((len(entries), 0, 0))
        for variables, count, carried, edges in self.fronts:
            window = _spread(left, carried, len(variables))
            window[:, edges.left, edges.right] += gather(entries, edges.entry)
            roots, more = inverse_factors(window[:, :count, :count])
            below = window[:, count:, :count] @ roots.mT
            left = below @ below.mT
            np.subtract(window[:, count:, count:], left, out=left)
            state.append((roots, below))
            logdet += more
        return state, logdet

    def forward(self, state: Any, sides: Floats) -> None:
        for (variables, count, _, _), (roots, below) in zip(self.fronts, state, strict=True):
            sides[..., variables[:count]] = own = gather(sides, variables[:count]) @ roots.mT
            sides[..., variables[count:]] -= own @ below.mT

    def backward(self, state: Any, sides: Floats) -> None:
        for (variables, count, _, _), (roots, below) in zip(self.fronts[::-1], state[::-1], strict=True):
            window = gather(sides, variables)
            sides[..., variables[:count]] = (window[..., :count] - window[..., count:] @ below) @ roots

    def invert(self, state: Any, inverse: Floats) -> None:
        later = np.zeros((len(inverse), 0, 0))
        for (variables, count, carried, edges), (roots, below) in zip(self.fronts[::-1], state[::-1], strict=True):
            window, gain = np.empty((len(inverse), len(variables), len(variables))), below @ roots
            window[:, count:, count:] = later
            window[:, count:, :count] = across = later @ -gain
            window[:, :count, count:] = across.mT
            window[:, :count, :count] = _inverse_from_factors(roots) - gain.mT @ across
            inverse[:, edges.entry] = window[:, edges.left, edges.right]
            later = gather(window.take(carried, axis=1), carried)


def _spread(matrices: Floats, places: Ints, size: int) -> Floats:
    """Larger matrices, with these at some rows and columns and 0 elsewhere. Columns are far quicker gathered."""
    sources = np.full(size, len(places))
    sources[places] = np.arange(len(places))
    rows = np.zeros((len(matrices), size, len(places) + 1))
    rows[:, places, :-1] = matrices
    return gather(rows, sources)
