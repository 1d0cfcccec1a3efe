"""Small symmetric matrices that may be indefinite, or have rows on very different scales."""

import numpy as np

from truetalent.arrays import Floats

_FEW_ROWS = 4  # up to which a dot product for each pair beats BLAS's matrix product, by up to three times
_LEAST_EIGENVALUE = 1e-3  # of a correlation matrix, so that it has a Cholesky factor


def gram_matrix(rows: Floats) -> Floats:
    """rows @ rows', over the last two axes."""
    if rows.shape[-2] > _FEW_ROWS:
        return rows @ rows.mT
    return np.asarray(np.vecdot(rows[..., None, :], rows[..., None, :, :]))


def inverse_cholesky(matrix: Floats) -> Floats:
    """The inverse of one matrix's lower Cholesky factor; NaN unless it is positive definite."""
    from scipy.linalg import lapack

    if not len(matrix):
        return matrix
    root, failed = lapack.dpotrf(matrix, lower=True)
    return np.full(matrix.shape, np.nan) if failed else lapack.dtrtri(root, lower=True)[0]


def multiply_in_place(lower: Floats, rows: Floats) -> Floats:
    """lower @ rows for a lower triangle, such as that inverse. It overwrites the rows, so as not to hold them twice."""
    from scipy.linalg import blas

    return blas.dtrmm(1.0, lower, rows.T, side=1, lower=1, trans_a=1, overwrite_b=1).T


def diagonal(matrices: Floats) -> Floats:
    """A view that can be written to."""
    view = matrices.diagonal(0, -2, -1)
    view.setflags(write=matrices.flags.writeable)
    return view


def scaled_eigh(matrices: Floats, factors: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of D A D, for D = diag(factors), and directions V such that V' A V has them on its diagonal."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices * factors[..., None, :] * factors[..., None])
    return eigenvalues, eigenvectors * factors[..., None]


def absolute_eigenvalues(matrix: Floats) -> Floats:
    """The matrix with the signs of its eigenvalues dropped, whatever the scales of its rows."""
    scale = np.sqrt(np.abs(np.diagonal(matrix))) + 1e-150
    scaled = matrix / scale / scale[:, None]
    try:
        np.linalg.cholesky(scaled + 1e-10 * np.eye(len(scale)))
        return matrix
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(np.clip(np.nan_to_num(scaled), -1e3, 1e3))
        return np.asarray((eigenvectors * np.abs(eigenvalues)) @ eigenvectors.T * scale * scale[:, None])


def nearest_correlation(matrix: Floats) -> Floats:
    """A correlation matrix near each of these, by raising its eigenvalues and scaling its diagonal back to 1."""
    values, vectors = np.linalg.eigh(np.where(np.eye(matrix.shape[-1]), 1, np.clip(matrix, -1, 1)))
    matrix = (vectors * np.maximum(values, _LEAST_EIGENVALUE)[..., None, :]) @ vectors.mT
    sds = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
    return np.asarray(matrix / (sds[..., :, None] * sds[..., None, :]))
