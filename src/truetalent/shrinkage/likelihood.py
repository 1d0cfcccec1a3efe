"""Likelihood estimators of the prior: empirical Bayes, and full Bayes with a conjugate or a link-normal prior."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.errors import FitError
from truetalent.model.objective import Derivatives, Objective, change_basis, separable_derivatives
from truetalent.notes import Note
from truetalent.numerics.quadrature import gauss_rule
from truetalent.optimize.newton import maximise
from truetalent.optimize.profile import Profile, ProfileLikelihood
from truetalent.optimize.space import ParameterSpace
from truetalent.shrinkage import models, moments
from truetalent.shrinkage.league import League, PriorFit
from truetalent.shrinkage.mixture import INFINITE_SIZE
from truetalent.shrinkage.moments import NO_SPREAD, NOT_TOLD_APART, REMEDY
from truetalent.shrinkage.population import Population, Records

_SMALL = 500  # entities, up to which a league's fit is mostly overhead
_FULL_PRECISION = 1e-7  # the gain in log-likelihood at which a maximisation stops
_PARABOLIC = 0.15  # an interval of t so narrow that interpolation has found the maximum already
_SDS_FOR_MORE_NODES = [0.02, 0.15, 0.35, 0.6]  # past each posterior sd of t, its rule gets one more node
_MEAN_PRIOR_SD = 10  # of the link-normal centre
_MIN_INFORMATION = 0.51  # a league's whole variance of luck; one event or none says nothing of talent's shape
_MIN_EVENTS = 5  # that every record must expect, for Q to be chi-squared
_MIN_DF = 3  # entities beyond the centre's terms, below which the prior on the ballast decides it
LOWER_BOUND = Note("Luck alone could explain the spread, so the ballast has only a lower bound.", "ballast_lower_bound")


def maximum_likelihood(league: League, ballast: float | None, level: float) -> PriorFit:
    """Beta-binomial, gamma-Poisson or normal-normal, with the ballast's interval from its profile."""
    if ballast is not None and (not league.family.counts or not 0 < ballast < np.inf or not league.design.size):
        return moments.buhlmann(league, ballast, level)
    if ballast is None:
        moments.check_told_apart(league)
        peak = (league.profile or _profiles([league], level, polish=True)[0]).polished
        assert peak
        best, low, high, theta = peak
        if best < np.inf:
            high = _bounded_by_cochran(league, low, high, 1.0, level)
        ballast, interval = float(np.exp(best)), (np.exp(low), np.exp(high))
        notes = [NO_SPREAD] if best == np.inf else _identification_notes(league, low, high)
    else:
        theta = _profile_at_ballast(league, models.conjugate_objective(league), np.log(ballast)).thetas[0]
        interval, notes = (ballast, ballast), []
    centre = league.pooled_centre
    if ballast < np.inf:
        centre = centre._replace(coefficients=theta[len(theta) - len(centre.coefficients) :])
    dispersion = float(np.exp(theta[1])) if models.fits_dispersion(league) else 1.0
    used = ballast or (float(np.exp(theta[0])) if models.fits_dispersion(league) else 0.0)
    return PriorFit(
        league.population(used, centre, dispersion), used, (min(float(interval[0]), used), float(interval[1])), notes
    )


def bayes(league: League, ballast: float | None, level: float) -> PriorFit:
    """The conjugate model, averaged over the posterior of its ballast, with the centre's uncertainty carried too."""
    fits_dispersion, typical = models.fits_dispersion(league), league.median_trials
    unit = _unit(league)
    if ballast is None:
        profile = league.profile or _profiles([league], level, polish=False)[0]
        even = np.log(league.informative_trials / unit)
        t, weights = _posterior_rule(profile, _shrinkage_prior(profile.t - even)[0], even)
        _, low, high, _ = _restricted(profile).maximum(level)
        high = _bounded_by_cochran(league, low, high, unit, level)
        ballasts, interval = np.exp(t) * unit, np.exp([low, high]) * unit
        notes = _identification_notes(league, low, high)
    else:
        ballasts, weights = np.clip([ballast], 1e-12 * min(typical, 1), INFINITE_SIZE**2), np.ones(1)
        interval, notes = np.array([ballast, ballast]), []
    effective = _effective(ballasts, weights, typical) if ballast is None else ballast
    # One centre serves every ballast, so that talent is exactly the reliability-weighted mean of record and centre.
    centre = league.centre(league.weights(effective))
    precisions = [league.weights(k) for k in ballasts]
    dispersion = np.array(
        [_normal_dispersion(league, w, league.squares(centre)) if fits_dispersion else unit for w in precisions]
    )
    covariances = np.array([league.covariance(w * league.family.variance(centre.rates)) for w in precisions])
    population = Population(
        luck=league.family.name,
        weights=weights,
        sizes=np.minimum(ballasts / dispersion, INFINITE_SIZE),
        dispersion=dispersion,
        shifts=np.zeros(len(weights)),
        coefficients=league.basis @ centre.coefficients,
        covariances=league.in_terms(covariances) * dispersion[:, None, None],
    )
    return PriorFit(population, effective, _around(interval, effective), notes)


def link_normal(league: League, ballast: float | None, level: float) -> PriorFit:
    """Normal talent on the log-odds or log scale, with mean ~ Normal(0, 10) and sd ~ HalfNormal(1)."""
    family, size = league.family, league.design.shape[1]
    shapeless = not family.counts or league.n.sum() * family.variance(league.pooled) < _MIN_INFORMATION
    if shapeless or ballast in (0, np.inf):  # the shape of talent then makes no difference
        return bayes(league, ballast, level)
    start, unit = _start(league), league.unit_variance
    start[0] = max(start[0] + np.log(unit), -2) if ballast is None else np.log((ballast + family.size_offset) * unit)
    objective = models.link_normal_objective(league, start)
    if ballast is None:
        prior = _PriorOnT(_half_normal_prior, np.zeros(1))
        (profile,) = Profile(objective, _space([league]), 0).trace(prior, start[None], level)
        profile = _with_prior_on_mean(profile) if size else profile
        even = np.log(league.informative_trials * unit)
        t, weights = _posterior_rule(profile, _half_normal_prior(profile.t)[0], even)
        peak = profile.maximum(level)
        ends = np.array([peak.low, peak.high])
    else:
        t, weights = start[:1], np.ones(1)
        profile = _profile_at_ballast(league, objective, float(t[0]))
    coefficients = profile.at(t, profile.thetas[:, 1:])
    mean = weights @ coefficients
    population = Population(
        luck=family.name,
        shape="link-normal",
        weights=weights,
        sizes=np.exp(t),
        dispersion=np.ones(len(t)),
        shifts=(coefficients - mean)[:, 0] if size else np.zeros(len(t)),
        coefficients=league.basis @ mean,
        covariances=league.in_terms(profile.at(t, profile.covariances)),
    )
    if ballast is not None:
        return PriorFit(population, ballast, (ballast, ballast), [])
    # The ballasts that give the same sd of talent, at the league's centre.
    centre = family.inverse_link(np.array([league.offset.mean() + mean[:1].sum()]))
    sizes = np.exp(np.clip(np.append(t, ends), -4, 40))
    plain = replace(population, sizes=sizes, dispersion=sizes**0, shifts=0 * sizes, coefficients=np.zeros(0))
    typical = Records(family.name, centre, centre, centre=centre)
    ballasts = replace(plain, covariances=np.zeros((1, 0, 0))).ballasts(typical)[0]
    effective = _effective(ballasts[:-2], weights, league.median_trials)
    interval = np.where(np.isfinite(ends), ballasts[-2:], np.exp(ends))
    return PriorFit(population, effective, _around(interval, effective), _identification_notes(league, *ends))


def _posterior_rule(profile: ProfileLikelihood, log_prior: Floats, even: float) -> tuple[Floats, Floats]:
    """A few values of t and their weights: Gauss's rule for its posterior, on the scale logistic(even - t)."""
    mass = special.softmax(profile.logliks + profile.log_widths + log_prior)
    mean = mass @ profile.t
    sd, even = np.sqrt(mass @ (profile.t - mean) ** 2), min(even, float(mean) + 1)
    count = min(1 + int(np.searchsorted(_SDS_FOR_MORE_NODES, sd)), int(np.count_nonzero(mass > 1e-6)))
    if count == 1:
        return np.array([mean]), np.ones(1)
    nodes, weights = gauss_rule(special.expit(even - profile.t), mass, count)
    return even - special.logit(nodes), weights


def _restricted(profile: ProfileLikelihood) -> ProfileLikelihood:
    """With the centre integrated out, as in REML. Fitted to each ballast, it would take up spread that is real."""
    if len(profile.t) < 2:
        return profile
    gain = np.linalg.slogdet(profile.covariances)[1] / 2
    return profile._replace(logliks=profile.logliks + gain, slopes=profile.slopes + np.gradient(gain, profile.t))


def _bounded_by_cochran(league: League, low: float, high: float, unit: float, level: float) -> float:
    """The upper end of t. Where the likelihood leaves it open and Cochran's Q rules out luck alone, it is Q's."""
    if high < np.inf or not league.dispersion or league.df < 1:
        return high
    centre = league.pooled_centre
    events = league.n * league.family.variance(centre.rates) / league.dispersion
    if league.family.counts and events.min() < _MIN_EVENTS:
        return high
    end = moments.fit_given_ballast(league, 0.0, True, level, centre).interval[1]
    return max(float(np.log(max(end, 1e-300) / unit)), low)


def _with_prior_on_mean(profile: ProfileLikelihood) -> ProfileLikelihood:
    """Each node's coefficients and mass, given a normal prior on the first. The log-likelihoods stay as they are."""
    pull, mean = profile.covariances[:, 0], profile.thetas[:, 1]
    total = _MEAN_PRIOR_SD**2 + pull[:, 0]
    return profile._replace(
        thetas=np.column_stack([profile.t, profile.thetas[:, 1:] - pull * (mean / total)[:, None]]),
        covariances=profile.covariances - pull[:, None] * pull[..., None] / total[:, None, None],
        log_widths=profile.log_widths - (mean**2 / total + np.log(total)) / 2,
    )


def _effective(ballasts: Floats, weights: Floats, trials: float) -> float:
    """The one ballast that regresses a typical record as far as the posterior does."""
    return float(weights @ (ballasts / (ballasts + trials)) / (weights @ (1 / (ballasts + trials))))


def _around(interval: Floats, ballast: float) -> tuple[float, float]:
    return min(float(interval[0]), ballast), max(float(interval[1]), ballast)


def _identification_notes(league: League, low: float, high: float) -> list[str]:
    if league.df < _MIN_DF:
        return [
            "There are too few entities to learn how far talent varies, so the answer rests on the method's own "
            "prior. Give `ballast` and toward=RATE if you know them."
        ]
    if low == -np.inf and league.dispersion is None:
        return [f"{NOT_TOLD_APART} from one value for each entity, so the ballast is barely known. {REMEDY}"]
    if league.family.bounded and league.n.max() <= 1:
        return [f"{NOT_TOLD_APART} when every record is one trial. Give `entity`, so that its rows are added up."]
    return [LOWER_BOUND] if high == np.inf else []


@dataclass
class _PriorOnT(Objective):
    density: Callable[[Floats], tuple[Floats, Floats, Floats]]  # its log, and that's first and second derivatives
    origins: Floats  # from which each start's t is measured

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        first, second = np.zeros((2, *theta.shape))
        value, first[:, 0], second[:, 0] = self.density(theta[:, 0] - self.origins)
        return change_basis(separable_derivatives(value, first, second), basis)

    def for_starts(self, which: Ints) -> "_PriorOnT":
        return _PriorOnT(self.density, self.origins[which])


def _shrinkage_prior(t: Floats) -> tuple[Floats, Floats, Floats]:
    """The default: every reliability is equally likely for a typical record. t is 0 where that is one half."""
    z = special.expit(-t)
    return special.log_expit(-t) + special.log_expit(t), 2 * z - 1, -2 * z * (1 - z)


def _unit(league: League) -> float:
    """The ballast at which t is 0."""
    return 1.0 if models.fits_dispersion(league) else league.dispersion or 1.0


def _half_normal_prior(t: Floats) -> tuple[Floats, Floats, Floats]:
    """Of t, where the sd of talent, exp(-t/2), is HalfNormal(1)."""
    half = np.exp(-np.maximum(t, -300)) / 2  # of the variance
    return -half - t / 2, half - 0.5, -half


def _normal_dispersion(league: League, weights: Floats, squares: Floats) -> float:
    """Normal luck's variance under one ballast, widened so that a normal interval is as wide as Student's."""
    df = league.df + league.dispersion_df
    total = float(weights @ squares) + (league.dispersion or 0) * league.dispersion_df
    if not df or total <= league.rounding_error:
        raise FitError(moments.NO_LUCK)
    return total / df * float(special.stdtrit(df, 0.975) / special.ndtri(0.975)) ** 2


def _space(leagues: list[League]) -> ParameterSpace:
    """Every parameter is unbounded. Only the coefficients of a normal outcome have a scale other than 1."""
    first = leagues[0]
    spread = np.mean([1.0 if league.family.counts else float(league.rate.std()) or 1.0 for league in leagues])
    scale = np.append(np.ones(1 + models.fits_dispersion(first)), np.full(first.design.shape[1], spread))
    far, no = np.full(len(scale), np.inf), np.zeros(len(scale), bool)
    return ParameterSpace(-far, far, -far, far, scale, no, no)


def _start(league: League) -> Floats:
    """The parameters of the conjugate model, by moments."""
    guess = league.median_trials
    if league.dispersion and league.df:
        guess = moments.buhlmann_straub_ballast(league, league.dispersion)
    least = 0.1 if league.family.bounded else league.median_trials / 1e6
    guess = float(np.clip(guess, least, league.informative_trials * np.sqrt(len(league.n))))
    log_dispersion = [0.0] if models.fits_dispersion(league) else []
    coefficients = league.centre(league.weights(guess)).coefficients
    return np.array([np.log(guess / _unit(league)), *log_dispersion, *coefficients])


def with_batched_profiles(leagues: list[League], level: float, polish: bool) -> list[League]:
    """The same leagues, the small and plain ones with their profiles."""
    alike, leagues = defaultdict[tuple[int, int], list[int]](list), leagues.copy()
    for i, league in enumerate(leagues):
        if len(league.n) <= _SMALL and league.design.shape[1] < 2 and not models.fits_dispersion(league):
            alike[round(2 * math.log2(len(league.n))), league.design.shape[1]].append(i)  # so padding is slight
    for members in alike.values():
        for i, profile in zip(members, _profiles([leagues[i] for i in members], level, polish), strict=True):
            leagues[i] = replace(leagues[i], profile=profile)
    return leagues


def _profiles(leagues: list[League], level: float, polish: bool) -> list[ProfileLikelihood]:
    """Of the conjugate model, for one league of any kind or several that can be stacked."""
    first, starts = leagues[0], np.array([_start(league) for league in leagues])
    objective = models.stacked_objective(leagues) if len(leagues) > 1 else models.conjugate_objective(first)
    space, evens = _space(leagues), np.log([league.informative_trials / _unit(league) for league in leagues])
    improve: Callable[[Floats], Floats] = np.asarray
    if models.fits_dispersion(first):
        improve = partial(_with_dispersion, first, (first.y - first.offset - first.design @ starts[0, 2:]) ** 2)
    profiles = Profile(objective, space, 0).trace(_PriorOnT(_shrinkage_prior, evens), starts, level, improve)
    if not polish:
        return profiles
    peaks = [profile.maximum(level) for profile in profiles]
    wide = np.flatnonzero([np.isfinite(peak.t) and not peak.high - peak.low < _PARABOLIC for peak in peaks])
    if len(wide):
        near = np.array([peaks[i].theta for i in wide])
        tops = maximise(objective.for_starts(wide), space, near, tolerance=_FULL_PRECISION).theta
        for i, theta in zip(wide, tops, strict=True):
            peaks[i] = peaks[i]._replace(t=float(theta[0]), theta=theta)
    return [profile._replace(polished=peak) for profile, peak in zip(profiles, peaks, strict=True)]


def _with_dispersion(league: League, squares: Floats, thetas: Floats) -> Floats:
    """Normal luck's variance has a closed form at each ballast, which is a far better start than a straight line."""
    _normal_dispersion(league, league.n, squares)  # refuses values that do not vary
    within = (league.dispersion or 0) * league.dispersion_df
    totals = np.array([league.weights(k) @ squares for k in np.exp(thetas[:, 0])]) + within
    return np.column_stack([thetas[:, 0], np.log(totals / (len(squares) + league.dispersion_df)), thetas[:, 2:]])


def _profile_at_ballast(league: League, objective: Objective, t: float) -> ProfileLikelihood:
    """The centre at one given t, to full precision."""
    thetas = np.array([[t, *league.centre(league.weights(league.median_trials)).coefficients]])
    return Profile(objective, _space([league]), 0).at(thetas, np.zeros(1, np.intp), np.zeros(1), _FULL_PRECISION)[0]
