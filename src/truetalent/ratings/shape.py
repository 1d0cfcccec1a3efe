"""Fit the reweighting of scorelines, with the filter's forecasts held fixed.

Each weight is exp(coefficient * feature), so this is a conditional logit over each match's scorelines. Its log
posterior is concave, so the mode is a few Newton steps away.
"""

from collections.abc import Mapping

import numpy as np

from truetalent.arrays import Floats
from truetalent.ratings.fitting import posterior_mode
from truetalent.ratings.matches import Matches
from truetalent.ratings.scorelines import Counted, Goals, Predictors

_STRETCH_SD = 0.2  # of its prior
_DECISIVE_SD = 0.35  # likewise, for a gap between the teams that is as large as one match's luck
_HOME_SD = 0.1  # likewise for the home side's weight on a win, and in lucks for its shift
_TILTS = {"stretch": 1.0, "decisive": 0.0, "home_shift": 0.0, "home_decisive": 0.0}  # of the margin, and of its sign
_UNHEARD_OF = 5  # expected draws, of which there must be none for a sport of goals to be taken to have none
_NEGLIGIBLE = 1e-7  # a scoreline's chance
_TOLERANCE = 1e-3  # of the log posterior, still to be gained


def plain_shape(family: type[Counted]) -> dict[str, float]:
    """The parameters that reweight nothing."""
    return dict.fromkeys(family.keys, 1.0) | _TILTS


def fit_shape(
    family: type[Counted], params: Mapping[str, float], predictors: Predictors, played: Matches
) -> dict[str, float]:
    """All the parameters of `plain_shape`. Those among `params` are held."""
    shape = {name: params.get(name, plain) for name, plain in plain_shape(family).items()}
    scorelines, free = family({**params, **shape}), np.array([name not in params for name in shape])

    def features(home: Floats, away: Floats) -> Floats:
        tilts = [home - away, np.sign(home - away)]
        return np.array([*(marked for _, marked in scorelines.marks(home, away)), *tilts, *tilts])

    # Keys count alike in every match, two tilts in proportion to the gap between the teams, and two only at home.
    keys = len(family.keys)
    sizes = np.array([np.ones(len(played.time)), predictors.mean[:, 0], predictors.venue])
    sized_by = np.repeat([0, 1, 2], [keys, 2, 2])
    observed = (features(played.home_score, played.away_score) * sizes[sized_by]).sum(axis=1)
    parts, predictors = [], predictors._replace(draws=np.full(len(played.time), shape["margin_0"]))
    for rows, part in scorelines.parts(predictors, merged=True):
        home, away, chances = scorelines.margins(part)
        likely = chances.max(axis=1) > _NEGLIGIBLE
        parts.append((features(home[likely, 0], away[likely, 0]), sizes[:, rows], chances[likely]))
    expected_draws = sum((own[0] @ chances).sum() for own, _, chances in parts)
    if free[0] and not observed[0] and (family is not Goals or expected_draws > _UNHEARD_OF):
        return fit_shape(family, {**params, "margin_0": 0.0}, predictors, played)

    per_stretch = 1 / (2 * scorelines.dispersion)  # the coefficient of gap * margin that adds 1 to the stretch
    luck = 2 * np.sqrt(params["margin_noise"] / np.exp(params["level"]))
    units = np.array([per_stretch, 1, per_stretch, 1])
    sds = np.append([*family.keys.values()], units * [_STRETCH_SD, _DECISIVE_SD / luck, _HOME_SD * luck, _HOME_SD])
    basis = np.diag(sds)[:, free]

    def loglik(z: Floats) -> tuple[float, Floats, Floats]:
        theta = basis @ z
        value, gradient, information = observed @ theta, observed.copy(), np.zeros((len(theta), len(theta)))
        for own, size, base in parts:
            chances = base * np.exp(own.T @ (theta[:, None] * size[sized_by]))
            value -= np.log(totals := chances.sum(axis=0)).sum()
            chances /= totals
            means = own @ chances * size[sized_by]
            gradient -= means.sum(axis=1)
            sums = (size[:, None] * size @ chances.T)[np.ix_(sized_by, sized_by)]  # of chance, by each pair of sizes
            information += np.einsum("ic,jc,ijc->ij", own, own, sums) - means @ means.T
        return value, gradient @ basis, basis.T @ information @ basis

    theta = basis @ posterior_mode(loglik, basis.shape[1], _TOLERANCE) if free.any() else np.zeros(len(shape))
    fitted = [*np.exp(theta[:keys]), *(theta[keys:] / units + [*_TILTS.values()])]
    return {name: params.get(name, float(value)) for name, value in zip(shape, fitted, strict=True)}
