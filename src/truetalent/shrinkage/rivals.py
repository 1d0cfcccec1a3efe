"""Widen each talent for rival readings of the same records: another trend, shape or luck."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.shrinkage.mixture import ConjugateMixture

# As shares of a rate's distance from its nearer limit: the gap to a rival that widening alone can span, and the most
# that the rate may fall to balance a component at the rival.
_SPANNED, _MOST_FALL = 0.3, 0.25
_MOST_WEIGHT = 0.25  # of that component, at which a 95% interval reaches the rival's 90th percentile


def allowing_for(talent: ConjugateMixture, rivals: Sequence[Floats]) -> ConjugateMixture:
    """With the same mean, and as wide as its mean squared error under the worst rival. Each is its means and sds.

    A gamma or a beta that is widened far piles up at its limit, so the highest count of all would be the likeliest to
    be lowest. A rival that lies far off on the other side therefore becomes a component instead.
    """
    family, mean = talent.family, talent.mean
    means, sds = np.stack(rivals, axis=1)
    worst = np.argmax(sds**2 + (means - mean) ** 2, axis=0), np.arange(len(mean))
    gap, sd = means[worst] - mean, sds[worst]
    added = np.maximum(sd**2 + gap**2 - talent.sd**2, 0)
    if not family.counts:
        return talent.widened(added[:, None])
    limit = np.where(mean > family.high / 2, family.high, family.low)
    reach = np.maximum(gap / np.where(mean == limit, np.inf, mean - limit), _SPANNED)
    spanned = (_SPANNED / reach) ** 4  # soon nothing, with no jump
    near = talent.widened((added * spanned)[:, None])
    if (spanned == 1).all():
        return near
    weight = np.minimum(_MOST_WEIGHT * (1 - spanned), _MOST_FALL / (reach + _MOST_FALL))
    fall = reach * weight / (1 - weight)
    moved = near.means - fall[:, None] * (near.means - limit[:, None])
    far = ConjugateMixture.from_moments(talent.luck, mean + gap, sd**2, talent.average(talent.dispersion))
    return replace(
        near,
        weights=np.column_stack([near.weights * (1 - weight)[:, None], weight]),
        means=np.hstack([moved, far.means]),
        sizes=np.hstack([near.sizes, far.sizes]),
        dispersion=np.hstack([near.dispersion, far.dispersion]),
    )
