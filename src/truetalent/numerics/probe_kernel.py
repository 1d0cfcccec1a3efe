"""A log determinant from seeded random probes, for crossed factors whose levels fall into many communities.

With A the Schur complement scaled to a unit diagonal, the diagonal's part is exact, and log det A is Hutchinson's
estimate, by Lanczos quadrature (Ubaru, Chen and Saad, 2017). The probes never change, so it is smooth in the entries.
Its derivative is a diagonal matrix plus one of low rank, and that stands for the inverse.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.iterative_kernel import Complement, Estimate, IterativeKernel
from truetalent.numerics.lanczos import Operator, log_forms

_CHUNK = 100_000  # numbers that are gathered together, so that they stay in the processor's cache
_ROWS = 4_000  # pairs whose covariances are worked out together


class _Inverse(NamedTuple):
    """Of one start's complement: diag(diagonal) + vectors diag(signs) vectors'."""

    diagonal: Floats
    vectors: Floats  # (rest, rank)
    signs: Floats

    def low_rank(self, rows: Floats, left: Ints, right: Ints) -> Floats:
        """(rows diag(signs) vectors')[left, right]."""
        step, sampled = max(1, _CHUNK // max(len(self.signs), 1)), np.empty(len(left))
        rows = rows * self.signs
        for part in (slice(first, first + step) for first in range(0, len(left), step)):
            sampled[part] = np.vecdot(rows.take(left[part], axis=0), self.vectors.take(right[part], axis=0))
        return sampled

    def after(self, border: Any) -> Floats:
        """A sparse matrix times this, where that matrix has entries."""
        sampled = [np.zeros(0)]
        for part in (border[first : first + _ROWS] for first in range(0, border.shape[0], _ROWS)):
            rows = np.repeat(np.arange(part.shape[0]), np.diff(part.indptr))
            sampled.append(self.low_rank(part @ self.vectors, rows, part.indices))
        return np.asarray(np.concatenate(sampled) + border.data * self.diagonal[border.indices])


@dataclass(eq=False)
class ProbeKernel(IterativeKernel):
    probes: int

    def estimate(self, complement: Complement) -> Estimate:
        starts = zip(complement.operators, complement.scales, strict=True)
        logdets, inverses = zip(*(self._probe(*start) for start in starts), strict=True)
        return Estimate(np.array(logdets), partial(self._entries, complement, inverses), inverses)

    def _probe(self, operator: Operator, scales: Floats) -> tuple[float, _Inverse]:
        signs = np.random.default_rng(1).integers(2, size=(self.probes, len(scales)), dtype=bool)
        forms = log_forms(operator, np.where(signs, 1.0, -1.0))
        inverse = _Inverse(
            (1 - forms.along) * scales**2, np.multiply(forms.vectors.T, scales[:, None], order="C"), forms.signs
        )
        return forms.mean - 2 * float(np.log(scales).sum()), inverse

    def _entries(self, complement: Complement, inverses: tuple[_Inverse, ...]) -> tuple[Floats, Floats, Floats]:
        variances = [one.diagonal + np.einsum("ir,ir,r->i", one.vectors, one.vectors, one.signs) for one in inverses]
        pairs = [one.low_rank(one.vectors, self.pairs.left, self.pairs.right) for one in inverses]
        products = [one.after(border) for one, border in zip(inverses, complement.border, strict=True)]
        return np.array(variances), np.array(pairs), np.reshape(products, complement.values.shape)

    def apart(self, state: Any, left: Ints, right: Ints) -> Floats:
        """Each variable is its regression on the rest, and some noise of its group's own."""
        from scipy.sparse import eye_array, vstack

        roots, values, _, complement = state
        (inverse,), variables = complement.estimate.parts, np.append(self.members, self.rest)
        (slopes,) = self._border(-self._grouping.at_links(roots.swapaxes(1, 2), values))
        regressions = vstack([slopes, eye_array(len(self.rest))], format="csr")[np.argsort(variables)]
        covariances = np.empty(len(left))
        for part in (slice(first, first + _ROWS) for first in range(0, len(left), _ROWS)):
            one, other = regressions[left[part]], regressions[right[part]]
            covariances[part] = ((one @ inverse.vectors) * (other @ inverse.vectors)) @ inverse.signs
            covariances[part] += one.multiply(other) @ inverse.diagonal
        return covariances
