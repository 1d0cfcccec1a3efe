"""The parameters of ratings, and their weak priors, which are in units of one match's luck and of one season."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit

from truetalent.arrays import Floats
from truetalent.numerics.codes import number_rows
from truetalent.ratings.matches import Kind, Matches, period_of

_LOGISTIC_LUCK = 2.0  # one even match measures the log-odds with this sd
_SKILL_SD = 0.25  # in lucks, as is usual in a league
_PRIOR_PAIRS = 1_000  # of one team's results at that spread, added to those that measure it
_POOL = 1.5  # seasons' worth of play with no break, which make a pool of players and not a league
_CLOSED = 0.05  # of the teams; a league that has taken in no more than this has no promotion
_OPEN_HALF_LIFE, _CLOSED_HALF_LIFE = 35, 6  # of skill, in seasons; drafts and pay caps level a closed league
_PRIOR_MATCHES = 5  # of plain Poisson or even results, added to those from which a centre is measured


class Prior(NamedTuple):
    """Normal, on the scale where the parameter is unbounded. With an sd of 0, it is measured and not fitted."""

    centre: float
    sd: float
    scale: Literal["plain", "log", "logit"] = "log"

    def value(self, z: Floats | float) -> Floats:
        """The parameter, so many sds from the centre."""
        if self.scale == "logit":
            return np.asarray(expit(logit(self.centre) + self.sd * z))
        return np.asarray(self.centre * np.exp(self.sd * z) if self.scale == "log" else self.centre + self.sd * z)


def priors_of(played: Matches, kind: Kind, dated: bool, market: bool, preseason: bool) -> dict[str, Prior]:
    period, count = period_of(played, dated), len(played.time)
    if kind == "winners":
        luck, draws = _LOGISTIC_LUCK, np.count_nonzero(played.margin == 0)
        priors = {"draw_margin": Prior(float(2 * np.arctanh(draws / (count + 1))), 0.5 if draws else 0.0)}
    else:
        total = float(played.total.sum() + 1) / count
        margin_noise, total_noise = (
            float(count * x.var() / total + _PRIOR_MATCHES) / (count + _PRIOR_MATCHES)
            for x in (played.margin, played.total)
        )
        luck, total_luck = 2 * np.sqrt(margin_noise / total), np.sqrt(total_noise / total)
        priors = {
            "margin_noise": Prior(0.85 * margin_noise, 0.3),
            "total_noise": Prior(0.9 * total_noise, 0.3),
            "blowout": Prior(5.0, 0.5),
            "level": Prior(float(np.log(total)), 0.0, "plain"),
            "level_sd": Prior(0.5 * total_luck, 0.0),
            "level_drift": Prior(0.012, 0.7),
            "level_form_sd": Prior(0.04 * total_luck, 0.8),
            "pace_sd": Prior(0.1 * total_luck, 0.7),
            "pace_form_sd": Prior(0.1 * total_luck, 0.7),
            "pace_half_life": Prior(period, 0.8),
            "newcomer_pace": Prior(0.0, 0.05 * total_luck, "plain"),
        }
    hosted, seasonal = bool(played.venue.any()), bool(np.ptp(played.season))
    spread = _spread(played, luck)
    priors = {
        "skill_sd": Prior(_SKILL_SD * luck, 0.7),
        "skill_half_life": Prior((_CLOSED_HALF_LIFE if _is_closed(played) else _OPEN_HALF_LIFE) * period, 1.3),
        "skill_drift": Prior(0.05 * luck, 0.7),
        "skill_jump": Prior(0.05 * luck, 0.7 * seasonal),
        "form_sd": Prior(0.13 * luck, 0.7),
        "form_half_life": Prior(0.45 * period, 0.7),
        "form_carry": Prior(0.7, seasonal * 1.0, "logit"),
        "newcomer_mean": Prior(-0.2 * luck, 0.2 * luck, "plain"),
        "newcomer_form": Prior(-0.03 * luck, 0.1 * luck, "plain"),
        "newcomer_sd": Prior(0.13 * luck, 0.7),
        "return_carry": Prior(0.5, 1.5, "logit"),
        "home_edge": Prior(0.2 * luck * hosted, 0.0, "plain"),
        "home_sd": Prior(0.15 * luck * hosted, 0.0),
        "home_drift": Prior(0.02 * luck * hosted, 0.7 * hosted),
        "home_form_sd": Prior(0.02 * luck * hosted, 0.7 * hosted),
        "league_half_life": Prior(0.25 * period, 0.7 * (hosted or kind != "winners")),
        "change_sds": Prior(3.7, 0.0),  # at 3.3, false alarms cost twelve leagues more than true ones gained
        "period": Prior(period, 0.0),
    } | priors
    if not seasonal and np.ptp(played.time) > _POOL * period:
        # Drift must do the summers' work too, and nobody is promoted, so latecomers vary as the whole field does.
        priors |= {"skill_drift": Prior(0.3 * spread, 1.0), "newcomer_sd": Prior(spread, 0.7)}
    if preseason:
        priors |= _preseason_priors(spread)
    return priors | _market_priors(played, luck) if market else priors


def _is_closed(played: Matches) -> bool:
    first, last = (played.take(played.season == end) for end in (played.season.min(), played.season.max()))
    joined = ~np.isin(np.union1d(last.home, last.away), [first.home, first.away])
    return bool(np.ptp(played.season)) and joined.mean() <= _CLOSED


def _spread(played: Matches, luck: float) -> float:
    """The sd of the teams' ratings, by the method of moments."""
    ratio = 2 * np.append(played.margin, -played.margin) / max(played.total.mean(), 1)
    group = number_rows(np.append(played.home, played.away), np.tile(played.season, 2))[0]
    counts, sums = np.bincount(group), np.bincount(group, ratio)
    products, pairs = (sums**2).sum() - ratio @ ratio, counts @ (counts - 1)  # of two results of one team's season
    return float(np.sqrt((max(products, 0) + _PRIOR_PAIRS * (_SKILL_SD * luck) ** 2) / (pairs + _PRIOR_PAIRS)))


def _preseason_priors(spread: float) -> dict[str, Prior]:
    """Views are standardised, so their scale is about the spread of the teams."""
    return {
        "preseason_scale": Prior(0.85 * spread, 0.4),
        "preseason_weight": Prior(0.6, 1.2, "logit"),
        "preseason_sd": Prior(0.35 * spread, 0.6),
    }


def _market_priors(played: Matches, luck: float) -> dict[str, Prior]:
    """The market's numbers may be in any unit, and a spread may have either sign, so results set their scale."""
    priced = ~np.isnan(played.market)
    market, margin = played.market[priced], played.margin[priced]
    scale = 0.0
    if market.any():
        scale = float(2 * (market @ margin) / (market @ market) / max(played.total.mean(), 1))
    return {
        "market_scale": Prior(scale, 0.3 * abs(scale), "plain"),
        "market_weight": Prior(0.8, 1.5, "logit"),
        "market_sd": Prior(0.12 * luck, 1.0),
    }
