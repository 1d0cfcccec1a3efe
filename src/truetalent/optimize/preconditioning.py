"""Precondition nearly collinear parameters by whitening the Gauss-Newton Hessian, and tell them from redundant ones."""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.model.objective import Derivatives, Objective
from truetalent.numerics.symmetric import diagonal
from truetalent.optimize.space import ParameterSpace


class Preconditioner(NamedTuple):
    """Directions to step in, for linear parameters too nearly collinear to be stepped one by one."""

    mixed: Bools
    basis: Floats  # zero outside the mixed rows and columns


def whiten(
    objective: Objective, space: ParameterSpace, theta: Floats, gauss_newton: Floats, live: Bools, again: bool = True
) -> tuple[Floats, Floats, bool]:
    """Directions of unit Gauss-Newton Hessian and directions of none, in local units; and whether any was very weak.

    Squaring the Jacobian loses half of its digits. Measured `again` along the weak directions it keeps them, which
    tells a nearly collinear design from a redundant one.
    """
    factor = 1 / np.sqrt(np.abs(diagonal(gauss_newton)[live]) + 1e-300)
    eigenvalues, eigenvectors = np.linalg.eigh(gauss_newton[np.ix_(live, live)] * factor * factor[:, None])
    eigenvalues, basis = np.abs(eigenvalues), np.zeros((len(theta), len(factor)))
    basis[live] = eigenvectors * factor[:, None]
    null, weak = eigenvalues < max(10 * objective.relative_error, 1e-13), False
    if again and eigenvalues.min(initial=1) < 1e-10 and objective.relative_error < 1e-15:
        basis /= np.sqrt(np.maximum(eigenvalues, 1e-14))
        second = objective.derivatives(theta[None], (space.units(theta)[0][:, None] * basis)[None]).gauss_newton[0]
        near_null = np.count_nonzero(eigenvalues < 1e-10)
        eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(second, posinf=0, neginf=0))
        basis, null = basis @ eigenvectors, eigenvalues < 1e-13
        weak = bool(near_null > np.count_nonzero(null))
    return basis[:, ~null] / np.sqrt(eigenvalues[~null]), basis[:, null], weak


def preconditioner_for(
    objective: Objective, space: ParameterSpace, theta: Floats, here: Derivatives, floor: Floats, ceiling: Floats
) -> Preconditioner | None:
    best, unbounded = np.argmax(here.value), (np.isinf(floor) & np.isinf(ceiling)).all(axis=0)
    mixed = space.linear & ~space.transformed & unbounded & (diagonal(here.gauss_newton[best]) > 0)
    if mixed.sum() < 2 or here.value[best] == -np.inf or objective.relative_error > 1e-15:
        return None
    directions, _, weak = whiten(objective, space, theta[best], here.gauss_newton[best], mixed)
    if not weak:
        return None
    basis = np.zeros((len(mixed), len(mixed)))
    reach = np.sqrt(diagonal(here.gauss_newton[best])[mixed].max())
    basis[:, np.flatnonzero(mixed)[: directions.shape[1]]] = space.units(theta[best])[0][:, None] * directions * reach
    return Preconditioner(mixed, basis)
