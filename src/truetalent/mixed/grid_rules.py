"""Adaptive grids for a group whose integrand is non-smooth in some of its latents.

Those get an even grid, placed by their mean and covariance. At each of its points the other latents are nearly normal,
so a few Gauss-Hermite nodes about their own mode serve.
"""

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.adaptive_quadrature import QuadratureRule, hermite_product_rule
from truetalent.mixed.joint_density import JointDensity, Mode
from truetalent.model.objective import BLOCK
from truetalent.numerics.cholesky_kernels import SchurKernel, inverse_block_factors
from truetalent.numerics.quadrature import sinh_log_rule
from truetalent.numerics.scatter import gather
from truetalent.numerics.threads import parallel_map

SMOOTH_NODES = 3
_STEPS = 3  # always as many, so that the points move smoothly with the parameters


def adaptive_grid(
    joint: JointDensity, kernel: SchurKernel, mode: Mode, nonsmooth: list[int], nodes: int
) -> QuadratureRule:
    """At one start, whose `mode` holds each group's mean and precision. `non-smooth` are places in a group."""
    smooth = [a for a in range(len(kernel.members)) if a not in nonsmooth]
    order, count = nonsmooth + smooth, len(nonsmooth)
    precision = mode.entries[0, kernel.blocks[np.ix_(order, order)]].transpose(2, 0, 1)
    lower, (points, logs) = np.linalg.cholesky(np.linalg.inv(precision)), sinh_log_rule(nodes, count)
    shifts = np.empty((len(points), joint.size))
    shifts[:, kernel.members[order]] = np.einsum("gab,kb->kag", lower[..., :count], points)
    logs = logs[:, None] + np.log(np.einsum("gaa->ga", lower)[:, :count]).sum(axis=1)
    if not smooth:
        return QuadratureRule(shifts[:, None], logs[:, None], absolute=True)
    members, usual = kernel.members[smooth], lower[:, count:, count:].T

    def centred(part: Floats) -> Floats:
        """Move some points to the mode of the smooth latents, in place. Gives the roots of their covariance."""
        with np.errstate(all="ignore"):
            for _ in range(_STEPS):
                _, gradient, entries = joint.latent_derivatives(mode.linear_maps, mode.z + part)
                roots = inverse_block_factors(gather(entries, kernel.blocks[np.ix_(smooth, smooth)]))
                roots = np.where(np.isfinite(roots.sum(axis=(1, 2), keepdims=True)), roots, usual)
                step = np.einsum("kbag,kbg->kag", roots, np.einsum("kbag,kag->kbg", roots, gather(gradient, members)))
                part[:, members] += np.clip(np.nan_to_num(step), -2, 2)
        return roots

    parts = np.array_split(shifts, min(len(shifts), 1 + len(shifts) * joint.rows // BLOCK))
    roots = np.concatenate(list(parallel_map(centred, parts, len(shifts) * joint.rows // 4)))
    inner, every = (
        hermite_product_rule(SMOOTH_NODES, len(smooth), False),
        np.repeat(shifts[None], SMOOTH_NODES ** len(smooth), axis=0),
    )
    every[..., members] += np.einsum("kbag,jb->jkag", roots, inner.points)
    logs = logs + np.log(np.einsum("kaag->kag", roots)).sum(axis=1) + inner.log_weights
    return QuadratureRule(every.reshape(-1, 1, joint.size), logs.reshape(-1, 1, logs.shape[2]), absolute=True)
