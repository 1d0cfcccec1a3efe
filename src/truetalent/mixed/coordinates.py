"""Unconstrained coordinates (logs, logits, QR-rotated coefficients), in which the marginal is differentiated."""

from copy import copy

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.latent_term import LatentTerm
from truetalent.model.objective import Derivatives, change_basis
from truetalent.optimize.space import ParameterSpace

_COLLINEAR = 1e-9  # the least eigenvalue of some columns' scaled products; below it, squaring them loses too much
_REDUNDANT = 1e-12  # the least part of a column that is its own


class UnconstrainedCoordinates:
    """The log of a positive parameter, the logit of a bounded one, and any other as it is.

    But the coefficients of nearly collinear columns, such as a polynomial in the year, give way to those of the same
    columns made orthogonal. `terms` differentiate by these, and `rotation` takes a change in the parameters to them.
    """

    def __init__(self, space: ParameterSpace, terms: list[LatentTerm]) -> None:
        self.space, self.transformed, self.terms = space, space.transformed, list(terms)
        self.rotation: Floats | None = None
        places = [design.places for term in terms for design in term.designs]
        uses = np.bincount(np.concatenate([np.zeros(0, np.intp), *places]), minlength=len(space.low))
        free = (uses == 1) & ~space.transformed
        for i, term in enumerate(terms):
            for s, (_, own, dense, _) in enumerate(term.designs):
                if 1 < len(own) <= dense.shape[1] and free[own].all() and _collinear(dense):
                    self._orthogonalise(i, s)

    def _orthogonalise(self, i: int, s: int) -> None:
        term, design = copy(self.terms[i]), self.terms[i].designs[s]
        orthogonal, upper = np.linalg.qr(design.dense.T)
        if np.all(np.abs(np.diagonal(upper)) > _REDUNDANT * np.linalg.norm(upper, axis=0)):
            self.rotation = np.eye(len(self.transformed)) if self.rotation is None else self.rotation
            self.rotation[np.ix_(design.places, design.places)] = upper
            term.designs = [*term.designs[:s], design._replace(dense=orthogonal.T.copy()), *term.designs[s + 1 :]]
            self.terms[i] = term

    def units(self, theta: Floats) -> Floats:
        return np.where(self.transformed, self.space.units(theta)[0], 1.0)

    def difference(self, theta: Floats, to: Floats) -> Floats:
        step = np.where(self.transformed, self.space.step(theta, to), to - theta)
        return step if self.rotation is None else step @ self.rotation.T

    def move(self, theta: Floats, steps: Floats) -> Floats:
        steps = steps if self.rotation is None else np.asarray(np.linalg.solve(self.rotation, steps.T).T)
        return np.where(self.transformed, self.space.move(theta, steps), theta + steps)

    def to_parameters(self, theta: Floats, derivatives: Derivatives, basis: Floats | None) -> Derivatives:
        """The same derivatives by the parameters as written, or along a basis of them."""
        value, gradient, curvature, gauss_newton = derivatives
        units = self.units(theta)
        square, bends = units[:, None] * units[..., None], gradient * self.space.units(theta)[1]
        curvature = curvature + bends[..., None] * np.eye(theta.shape[1])
        derivatives = Derivatives(value, gradient / units, curvature / square, gauss_newton / square)
        if self.rotation is not None:
            basis = self.rotation[None] if basis is None else self.rotation @ basis
        return change_basis(derivatives, basis)


def _collinear(design: Floats) -> bool:
    products = design @ design.T
    sizes = np.sqrt(np.diagonal(products)) + 1e-150
    return bool(np.linalg.eigvalsh(products / sizes / sizes[:, None])[0] < _COLLINEAR)
