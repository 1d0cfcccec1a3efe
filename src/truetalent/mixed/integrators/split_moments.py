"""The latents' conditional moments, once the groups are integrated out.

The rest are about normal with precision M. Given them, each group has its own covariance C and a mean that moves by
B with them. So the precision is 1/C within a group, -B/C on its links, and M + B'B/C among the rest.
"""

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.integrators.base import LatentMoments
from truetalent.mixed.integrators.levels import Correction, LevelSums
from truetalent.mixed.integrators.split import Section
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.codes import positions_in
from truetalent.numerics.scatter import gather


def moments_of(section: Section, corrected: list[LevelSums]) -> LatentMoments:
    """Without a tangent. A level that is summed over has its own mean, variance and shape."""
    split, joint = section.split, section.split.joint
    shares = gather(section.shares, split.group_of)
    mean, skew, kurtosis = np.zeros((3, joint.size))
    members, widened = split.members.ravel(), np.zeros(joint.symbolic.entries)
    mean[members], _, skew[members], kurtosis[members] = _shape(section.shifts[:, members], shares[:, members])
    plain, precision = _precisions(section, shares, section.shifts - mean)
    for sums in corrected:
        span = sums.levels.span
        mean += np.einsum("kn,kn->n", gather(sums.reweighting(sums.masses), split.group_of), section.shifts)
        mean[span], variance, skew[span], kurtosis[span] = _shape(sums.offsets, sums.masses)
        mean += sums.carried()
        widened[span] = 1 / variance - sums.precision
    mean += section.with_response(Correction(section, corrected).shift)
    # H's pattern has no room for all of M, and what is left of it may not be definite. `plain` always is.
    for entries in (precision + widened, plain + widened, plain):
        if np.isfinite(Cholesky(joint.symbolic, entries[None].copy()).logdet[0]):
            break
    return LatentMoments(section.z[0] + mean, np.zeros((joint.parameters, joint.size)), entries, skew, kurtosis)


def _shape(points: Floats, masses: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The mean, variance, skewness and excess kurtosis of each column."""
    mean = np.sum(masses * points, axis=0)
    second, third, fourth = (np.sum(masses * (points - mean) ** power, axis=0) for power in (2, 3, 4))
    return mean, second, third / second**1.5, fourth / second**2 - 3


def _precisions(section: Section, shares: Floats, away: Floats) -> tuple[Floats, Floats]:
    """As entries of H: as if the groups' scores were linear in their latents, and with what else they take from M."""
    split, joint, plain = section.split, section.split.joint, section.derivatives.entries.copy()
    if not split.groups:
        return plain, plain
    from scipy.sparse import csr_array

    members, group, latent = split.members, split.link_group[: split.linked], split.link_latent[: split.linked]
    inverse = np.linalg.inv(np.einsum("kag,kbg->gab", (shares * away)[:, members], away[:, members]))
    plain[split.groups.blocks] = inverse.transpose(1, 2, 0)
    slopes = np.einsum("lab,bl->al", inverse[group], section.response)  # of each link's score, by the group's latents
    low, high = np.minimum(members[:, group], latent), np.maximum(members[:, group], latent)
    found = positions_in(joint.edges.left * joint.size + joint.edges.right, low * joint.size + high)
    plain[joint.edges.entry[found[found >= 0]]] = -slopes[found >= 0]
    curved = section.derivatives.scores[:, : split.linked] - np.einsum("kal,al->kl", away[:, members[:, group]], slopes)
    curved *= np.sqrt(section.link_shares[:, : split.linked])
    rows = np.arange(len(curved))[:, None] * split.count + group
    border = csr_array((curved.ravel(), (rows.ravel(), np.tile(latent, len(curved)))), (rows.max() + 1, joint.size))
    ends = (np.append(split.rest, end) for end in split.inside[:2])
    precision = plain.copy()
    precision[split.rest_entries] -= (border.T @ border).tocsr()[tuple(ends)]
    return plain, precision
