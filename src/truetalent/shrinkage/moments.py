"""Moment estimators of the ballast (Tango, Bühlmann-Straub, James-Stein), with intervals from the F distribution."""

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.errors import FitError
from truetalent.shrinkage.league import Centre, League, PriorFit

NO_SPREAD = (
    "Luck explains all of the spread, so the ballast is infinite and everyone gets the centre. Intervals show only "
    'the doubt about that centre; method="auto" also allows for a spread too small to detect.'
)
NOT_TOLD_APART = "Luck and talent cannot be told apart"
NO_LUCK = "Nothing shows how large luck is, since the values do not vary about their centre. Give `se`."
REMEDY = "Give `se`, or `ballast`, or several rows for each entity."

_UNEVEN = 3  # the mean of luck's variance over a typical record's, past which short records rule Tango's formula
_RECENTRINGS = 4  # the centre and the ballast depend on each other only weakly, so a few turns settle both


def tango(league: League, ballast: float | None, level: float) -> PriorFit:
    """Observed variance less luck's is talent's, and the ballast is one trial's variance over that."""
    centre = league.pooled_centre
    if ballast is not None:
        return fit_given_ballast(league, ballast, False, level, centre)
    dispersion, variances = known_dispersion(league), league.family.variance(centre.rates)
    observed = observed_variance(league.rate - centre.rates, len(centre.coefficients))
    unit, luck = dispersion * float(variances.mean()), dispersion * float(np.mean(variances / league.n))
    fitted = fit_given_ballast(league, unit / (observed - luck) if observed > luck else np.inf, True, level, centre)
    if np.mean(1 / league.n) * league.median_trials > _UNEVEN:
        fitted.notes.append(
            "Tango's formula gives every record equal weight, and here the shortest records supply most of the "
            'spread. Set `min_trials`, or use method="auto", which weighs them.'
        )
    return fitted


def buhlmann(league: League, ballast: float | None, level: float) -> PriorFit:
    """The unbiased estimates of the within and between variances; the centre is the credibility-weighted mean."""
    estimate = buhlmann_straub_ballast(league, known_dispersion(league)) if ballast is None else ballast
    fitted = fit_given_ballast(league, estimate, ballast is None, level, league.centre(league.weights(estimate)))
    return fitted._replace(unit=float(fitted.population.dispersion[0]) * league.unit_variance)


def james_stein(league: League, ballast: float | None, level: float) -> PriorFit:
    """Shrink by (df - 2) / the sum of squared z-scores. Unequal records take the ballast that meets the same sum."""
    if ballast is not None:
        return buhlmann(league, ballast, level)
    dispersion = known_dispersion(league)
    if league.df < 3:
        raise FitError(
            f"James and Stein's estimator needs at least {len(league.n) - league.df + 3} entities, and there are "
            f'{len(league.n)}. Use method="auto".'
        )
    centre = league.pooled_centre
    for _ in range(1 if np.ptp(league.n) == 0 else _RECENTRINGS):
        estimate = _ballast_for(league, league.squares(centre), (league.df - 2) * dispersion, extra=0)
        centre = league.centre(league.weights(estimate))
    return fit_given_ballast(league, estimate, True, level, centre)


def observed_variance(misses: Floats, terms: int) -> float:
    """The variance of rates about a centre that took this many coefficients; each entity counts once."""
    misses = misses - misses.mean() if terms else misses
    return float(misses @ misses) / max(len(misses) - terms, 1)


def buhlmann_straub_ballast(league: League, dispersion: float) -> float:
    """The ballast from the trial-weighted sum of squares, which has a closed form."""
    centre = league.pooled_centre
    excess = float(league.n @ league.squares(centre)) / dispersion - league.df
    reach = float(league.n @ (1 - centre.leverage)) / dispersion - league.family.size_offset * league.df
    return dispersion * max(reach / excess - league.family.size_offset, 0) if excess > 0 < reach else np.inf


def paule_mandel_ballast(league: League, dispersion: float, centre: Centre) -> float:
    """The ballast under which the squared z-scores add up to their degrees of freedom."""
    return _ballast_for(league, league.squares(centre), league.df * dispersion, league.family.size_offset)


def fit_given_ballast(
    league: League, ballast: float, fitted: bool, level: float, centre: Centre, df: int | None = None
) -> PriorFit:
    """The population for a ballast that was `fitted` or given, and the ballast's interval."""
    dispersion = league.dispersion or dispersion_given(league, ballast, centre)
    low = high = ballast
    if fitted:
        # The ballasts under which the sum of squared z-scores is not surprising.
        squares, df = league.squares(centre), df or league.df
        if league.n @ squares < df * dispersion:  # less spread than luck gives is itself luck, and rules out no more
            squares = dispersion * df / len(squares) / league.n
        chances = np.array([1 + level, 1 - level]) / 2
        limits = df * special.fdtri(df, min(league.dispersion_df, 1e9), chances)
        high, low = (_ballast_for(league, squares, limit * dispersion, league.family.size_offset) for limit in limits)
    notes = [NO_SPREAD] if fitted and ballast == np.inf else []
    return PriorFit(
        league.population(ballast, centre, dispersion), ballast, (min(low, ballast), max(high, ballast)), notes
    )


def dispersion_given(league: League, ballast: float, centre: Centre) -> float:
    """Normal luck's variance, from the spread between entities and the share of it that a ballast leaves to luck."""
    total = float(league.weights(ballast) @ league.squares(centre))
    if not league.df or total <= league.rounding_error:
        raise FitError(NO_LUCK)
    return total / league.df


def check_learnable(league: League) -> None:
    """Refuse records from which no method could learn a ballast."""
    if league.df < 1:
        raise FitError(
            f"{len(league.n):,} {'entity is' if len(league.n) == 1 else 'entities are'} too few to learn both a centre "
            "and a ballast from. Give `ballast` and toward=RATE."
        )
    if league.family.bounded and league.n.max() <= 1:
        raise FitError(
            f"{NOT_TOLD_APART} when every record is one trial. Give `entity`, so that its rows are added up."
        )


def check_told_apart(league: League) -> None:
    """Refuse records from which no likelihood could learn a ballast."""
    check_learnable(league)
    if league.dispersion is None and np.ptp(league.n) <= 1e-9 * league.median_trials:
        raise FitError(f"{NOT_TOLD_APART}, since each entity has one value and all weigh the same. {REMEDY}")


def known_dispersion(league: League) -> float:
    """Luck's variance, which a moment estimator must have before it can find talent's."""
    check_learnable(league)
    if league.dispersion is None:
        raise FitError(f"{NOT_TOLD_APART} by this method, since each entity has only one value. {REMEDY}")
    return league.dispersion


def _ballast_for(league: League, squares: Floats, total: float, extra: float) -> float:
    """Where the weighted sum of squares falls to `total`. Newton's method on its reciprocal rises to the answer.

    It needs no safeguard, and on one number the shared `safeguarded_newton` would double the time of a small league.
    """
    luck, share = 1 / league.n, 0.0
    for _ in range(60):
        weights = 1 / (luck + share * (1 - extra * luck))
        weighted, slope = squares @ weights, squares @ (weights * weights * (1 - extra * luck))
        if weighted <= total * (1 + 1e-10) or slope <= 0 or share * extra >= 1:
            break
        share += float(weighted * (weighted / total - 1) / slope)
    return max(1 / share - extra, 0.0) if share else np.inf
