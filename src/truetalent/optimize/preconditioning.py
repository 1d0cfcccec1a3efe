"""Precondition nearly collinear parameters by whitening the Gauss-Newton Hessian, and tell them from redundant ones."""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.model.objective import Derivatives, Objective
from truetalent.numerics.symmetric import diagonal, scaled_eigh
from truetalent.optimize.space import ParameterSpace

_WEAK, _NULL = 1e-10, 1e-13  # scaled eigenvalues: one that squaring has left few digits of, and one that is 0
_PRECISE = 1e-15  # the relative error of an objective that takes a basis before it squares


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
    factors = 1 / np.sqrt(np.abs(diagonal(gauss_newton)[live]) + 1e-300)
    basis = np.zeros((len(theta), len(factors)))
    eigenvalues, basis[live] = scaled_eigh(gauss_newton[np.ix_(live, live)], factors)
    eigenvalues = np.abs(eigenvalues)
    null, weak = eigenvalues < max(10 * objective.relative_error, _NULL), False
    if again and eigenvalues.min(initial=1) < _WEAK and objective.relative_error < _PRECISE:
        basis /= np.sqrt(np.maximum(eigenvalues, _NULL / 10))
        second = objective.derivatives(theta[None], (space.units(theta)[0][:, None] * basis)[None]).gauss_newton[0]
        near_null = np.count_nonzero(eigenvalues < _WEAK)
        eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(second, posinf=0, neginf=0))
        basis, null = basis @ eigenvectors, eigenvalues < _NULL
        weak = bool(near_null > np.count_nonzero(null))
    return basis[:, ~null] / np.sqrt(eigenvalues[~null]), basis[:, null], weak


def preconditioner_for(
    objective: Objective, space: ParameterSpace, theta: Floats, here: Derivatives, floor: Floats, ceiling: Floats
) -> Preconditioner | None:
    """From the best start, if its unbounded linear parameters are nearly collinear."""
    best, unbounded = np.argmax(here.value), (np.isinf(floor) & np.isinf(ceiling)).all(axis=0)
    mixed = space.linear & ~space.transformed & unbounded & (diagonal(here.gauss_newton[best]) > 0)
    if mixed.sum() < 2 or here.value[best] == -np.inf or objective.relative_error > _PRECISE:
        return None
    directions, _, weak = whiten(objective, space, theta[best], here.gauss_newton[best], mixed)
    if not weak:
        return None
    basis = np.zeros((len(mixed), len(mixed)))
    reach = np.sqrt(diagonal(here.gauss_newton[best])[mixed].max())
    basis[:, np.flatnonzero(mixed)[: directions.shape[1]]] = space.units(theta[best])[0][:, None] * directions * reach
    return Preconditioner(mixed, basis)
