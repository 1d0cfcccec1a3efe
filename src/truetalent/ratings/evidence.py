"""What a result says about a match's linear predictors, and how well they foresaw it.

Scores enter by quasi-likelihood: the margin and the total each vary as a multiple of the expected total. Winners enter
by an ordered logit, with MacKay's approximation to its normal integral. Arrays are (matches, batch), and a batch holds
every set of parameters for the first predictor, and then for the second.
"""

import numpy as np
from scipy.special import expit, log_expit

from truetalent.arrays import Floats
from truetalent.ratings.dynamics import Params, channels
from truetalent.ratings.matches import Matches

_FREAK = 20.0  # a squared surprise, in sds, past which a result weighs little more in the fit
_MOST_LEARNT = 0.9  # of a predictor's variance, from one draw; the approximation can pass 1 where little is known


def expected_scores(ratio: Floats, log_total: Floats) -> tuple[Floats, Floats]:
    """Home and away, at known values of the two predictors."""
    return np.exp(log_total + ratio / 2) / 2, np.exp(log_total - ratio / 2) / 2


def score_moments(mean: Floats, variance: Floats, params: Params) -> tuple[Floats, Floats, Floats, Floats]:
    """The expected margin and total, and the variance of each, from luck and from doubt about the ratings."""
    sets = mean.shape[1] // 2
    of_ratio, of_total = variance[:, :sets], variance[:, sets:]
    home, away = expected_scores(mean[:, :sets], mean[:, sets:] + of_total / 2 + of_ratio / 8)
    margin, total = home - away, home + away
    margin_variance = params["margin_noise"] * total + total**2 * of_ratio / 4 + margin**2 * of_total
    total_variance = params["total_noise"] * total + total**2 * of_total + margin**2 * of_ratio / 4
    return margin, total, margin_variance, total_variance


def with_market(mean: Floats, variance: Floats, market: Floats, params: Params) -> tuple[Floats, Floats]:
    """The predictors, with the first moved toward the market's view wherever there is one."""
    if "market_weight" not in params:
        return mean, variance
    sets, mean, variance = np.size(params["market_weight"]), mean.copy(), variance.copy()
    weight = ~np.isnan(market)[:, None] * params["market_weight"]
    mean[:, :sets] += weight * (np.nan_to_num(market)[:, None] * params["market_scale"] - mean[:, :sets])
    variance[:, :sets] *= 1 - weight
    return mean, variance


class Evidence:
    """The results of some matches, at some parameters. One that was not played says nothing."""

    def __init__(self, matches: Matches, params: Params) -> None:
        self.params, self.scored = params, channels(params) == 2
        self.played = matches.played[:, None] * 1.0
        self.margin, self.total = np.nan_to_num(matches.margin)[:, None], np.nan_to_num(matches.total)[:, None]
        self.market = matches.market

    def derivatives(self, rows: slice, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """A `Likelihood` for these rows."""
        blended = with_market(mean, variance, self.market[rows], self.params)
        slope, curvature = self._of_scores(rows, *blended) if self.scored else self._of_winners(rows, *blended)
        if "market_sd" in self.params:
            sets, market = np.size(self.params["market_sd"]), self.market[rows, None]
            precision = ~np.isnan(market) / self.params["market_sd"] ** 2
            slope[:, :sets] += precision * (np.nan_to_num(market) * self.params["market_scale"] - mean[:, :sets])
            curvature[:, :sets] += precision
        return slope * self.played[rows], curvature * self.played[rows]

    def _of_scores(self, rows: slice, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """A surprise counts in full while it is small, and for at most `blowout` sds."""
        params = self.params
        margin, total, margin_variance, total_variance = score_moments(mean, variance, params)
        most = params["blowout"] * np.sqrt(margin_variance)
        of_margin = most * np.tanh((self.margin[rows] - margin) / most) / (2 * params["margin_noise"])
        most = params["blowout"] * np.sqrt(total_variance)
        of_total = most * np.tanh((self.total[rows] - total) / most) / params["total_noise"]
        curvatures = total / (4 * params["margin_noise"]), total / params["total_noise"]
        return np.concatenate([of_margin, of_total], axis=1), np.concatenate(curvatures, axis=1)

    def _of_winners(self, rows: slice, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """By matching the moments of the posterior."""
        flatten, margin = 1 / np.sqrt(1 + np.pi / 8 * variance), self.margin[rows]
        win = expit(flatten * (mean - self.params["draw_margin"]))
        loss = expit(flatten * (-mean - self.params["draw_margin"]))
        not_lost, not_won = margin >= 0, margin <= 0
        pull = flatten * (margin - not_lost * win + not_won * loss)
        gain = flatten**2 * (not_lost * win * (1 - win) + not_won * loss * (1 - loss))
        left = np.maximum(1 - gain * variance, 1 - _MOST_LEARNT)
        return pull / left, gain / left

    def log_scores(self, mean: Floats, variance: Floats) -> Floats:
        """(matches, sets). A market's line is not always to hand, so forecasts with and without it count equally."""
        scores = self._log_scores(mean, variance)
        if "market_weight" in self.params:
            scores = (scores + self._log_scores(*with_market(mean, variance, self.market, self.params))) / 2
        return scores * self.played

    def _log_scores(self, mean: Floats, variance: Floats) -> Floats:
        if self.scored:  # by Dawid and Sebastiani's rule, which is proper for a mean and a variance
            margin, total, margin_variance, total_variance = score_moments(mean, variance, self.params)
            squares = (self.margin - margin) ** 2 / margin_variance + (self.total - total) ** 2 / total_variance
            squares = np.minimum(squares, _FREAK) + np.log1p(np.maximum(squares - _FREAK, 0))
            return np.asarray(-(squares + np.log(margin_variance * total_variance)) / 2)
        flatten = 1 / np.sqrt(1 + np.pi / 8 * variance)
        scores = log_expit(flatten * (np.sign(self.margin) * mean - self.params["draw_margin"]))
        drawn = np.flatnonzero((self.margin == 0) & (self.played > 0))
        edge, half = flatten[drawn] * mean[drawn], flatten[drawn] * self.params["draw_margin"]
        scores[drawn] = np.log(np.maximum(expit(half - edge) - expit(-half - edge), np.finfo(float).tiny))
        return np.asarray(scores)
