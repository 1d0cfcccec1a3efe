"""The last kernel for many series that meet a few others, as players meet defences: a Kalman filter through time.

A front would pay the square of its width for every level that it eliminates. Here the many series are eliminated first,
from the future back, and the fill that this brings between steps is never formed. It is a state with a slot for each
series under way and a diagonal transition, so only the other levels pay that square (a semiseparable Cholesky factor).

With C the state's covariance, A its links to a step's levels, F and Q its transition and noise, and E that noise's:
S = H - A C A', N = A C F + E, and C becomes F C F + Q + N' S^-1 N. The inverse is the log determinant's gradient.
"""

from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.cholesky_kernels import Edges, inverse_factors
from truetalent.numerics.scatter import gather, sum_at
from truetalent.numerics.symmetric import diagonal


class Step(NamedTuple):
    """A stretch of time. A slot holds the last level so far of one of the many series, or a level with later links."""

    variables: Ints  # the levels that go now
    inside: Edges  # (later place, earlier or equal place, entry)
    earlier: Edges  # (place, slot, entry): A, sorted by place
    carried: Edges  # (level of one of the many, its slot, its entry with the one before it there, or -1)
    noise: Edges  # (place, place among the carried, entry): E
    held: tuple[Ints, Ints]  # (place, slot)


class _State(NamedTuple):
    """What a step's factor keeps. Each leads with the starts."""

    covariance: Floats  # C, before the step
    links: list[Any]  # A
    product: Floats  # A C
    transition: Floats
    variances: Floats  # Q, of the carried
    noise: Floats  # E's entries
    roots: Floats  # the inverse of S's factor
    white: Floats  # roots N


class FilterKernel(NamedTuple):
    """It follows the pivots of the carried levels, which leave out their links to later steps."""

    steps: list[Step]
    slots: int

    def factor(self, entries: Floats) -> tuple[Any, Floats]:
        states, logdet = [], np.zeros(len(entries))
        covariance = np.zeros((len(entries), self.slots, self.slots))
        for variables, inside, earlier, carried, noise, held in self.steps:
            links, transition = self._links(entries, earlier, len(variables)), np.ones((len(entries), self.slots))
            variances = 1 / gather(entries, carried.left)
            transition[:, carried.right], transition[:, held[1]] = -gather(entries, carried.entry) * variances, 0
            product = _times(links, covariance)
            matrix = -_times(links, product.mT)
            matrix[:, inside.left, inside.right] += gather(entries, inside.entry)
            roots, more = inverse_factors(matrix)
            passed, shares = (
                product * transition[:, None],
                gather(entries, noise.entry) * gather(variances, noise.right),
            )
            passed[:, noise.left, carried.right[noise.right]] += shares
            passed[:, *held] = -1
            white = roots @ passed
            states.append(_State(covariance, links, product, transition, variances, shares, roots, white))
            covariance = covariance * transition[:, None]
            covariance *= transition[..., None]
            covariance += white.mT @ white
            diagonal(covariance)[:, carried.right] += variances
            logdet += more
        return states, logdet

    def _links(self, entries: Floats, earlier: Edges, count: int) -> list[Any]:
        from scipy.sparse import csr_array

        ends = np.searchsorted(earlier.left, np.arange(count + 1))
        return [csr_array((own, earlier.right, ends), (count, self.slots)) for own in gather(entries, earlier.entry)]

    def forward(self, state: Any, sides: Floats) -> None:
        mean = np.zeros((*sides.shape[:2], self.slots))
        for step, own in zip(self.steps, state, strict=True):
            left = gather(sides, step.variables) - _times(own.links, mean.mT).mT
            sides[..., step.variables] = white = left @ own.roots.mT
            mean = mean * own.transition[:, None] - white @ own.white
            mean[..., step.carried.right] += gather(sides, step.carried.left) * np.sqrt(own.variances)[:, None]

    def backward(self, state: Any, sides: Floats) -> None:
        pull = np.zeros((*sides.shape[:2], self.slots))
        for step, own in zip(self.steps[::-1], state[::-1], strict=True):
            sides[..., step.carried.left] += gather(pull, step.carried.right) * np.sqrt(own.variances)[:, None]
            sides[..., step.variables] = drawn = (gather(sides, step.variables) - pull @ own.white.mT) @ own.roots
            pull = pull * own.transition[:, None] - _times([links.T for links in own.links], drawn.mT).mT

    def invert(self, state: Any, inverse: Floats) -> None:
        """The carried levels' entries get only this kernel's part, to which their pivots add."""
        later = np.zeros((len(inverse), self.slots, self.slots))  # the gradient by C, after the step
        for (_, inside, earlier, carried, noise, _), own in zip(self.steps[::-1], state[::-1], strict=True):
            gain = own.roots.mT @ own.white
            by_passed = gain @ later  # half of the gradient, as are the others that are off the diagonal
            among = own.roots.mT @ own.roots - by_passed @ gain.mT
            inverse[:, inside.entry] = among[:, inside.left, inside.right]
            through, back = by_passed * own.transition[:, None], [links.T for links in own.links]
            by_links = through @ own.covariance - among @ own.product
            inverse[:, earlier.entry] = by_links[:, earlier.left, earlier.right]
            by_noise, variances = by_passed[:, noise.left, carried.right[noise.right]], own.variances
            by_variance = gather(diagonal(later), carried.right)
            later *= own.transition[:, None]
            by_transition = np.vecdot(later, own.covariance) + np.einsum("skj,skj->sj", by_passed, own.product)
            inverse[:, carried.entry] = -gather(by_transition, carried.right) * variances
            inverse[:, noise.entry] = by_noise * gather(variances, noise.right)
            scaled = sum_at(noise.right, by_noise * own.noise, len(carried.left))
            scaled += gather(by_transition * own.transition, carried.right)
            inverse[:, carried.left] = -(2 * scaled + by_variance * variances) * variances
            half = _times(back, through - _times(back, among).mT / 2)
            later *= own.transition[..., None]
            later += half
            later += half.mT


def _times(matrices: list[Any], dense: Floats) -> Floats:
    """A sparse matrix for each start."""
    products = [matrix @ own for matrix, own in zip(matrices, dense, strict=True)]
    return np.asarray(products[0][None] if len(products) == 1 else products)
