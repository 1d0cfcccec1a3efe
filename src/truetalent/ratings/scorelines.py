"""The distribution of a match's two scores, given normal beliefs about its linear predictors.

Goals are Poisson, or negative binomial where they vary more. Points have a nearly normal margin, and a total whose
square root is normal, both on whole numbers. Either is then reweighted. The `keys` give draws, low scores and margins
such as 3 and 7 their own chances, or none. `decisive` and `stretch` let a favourite win more often than its margins
suggest, as it does if it eases off once ahead. `home_decisive` and `home_shift` do the same for the home side, which in
baseball stops batting once it has won. Winners alone follow an ordered logit.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln

from truetalent.arrays import Bools, Floats, Ints
from truetalent.numerics.quadrature import gauss_hermite, product_rule
from truetalent.ratings.evidence import expected_scores, score_moments
from truetalent.ratings.matches import Kind
from truetalent.ratings.style import MARGIN_DF, Style

_CELLS_AT_ONCE = 1_000_000  # scorelines times matches
_MARGINS = 500  # more than one table has
_REACH = 6  # sds, beyond which a score has no chance worth keeping
_POISSON = 1.02  # a variance below this multiple of the mean is taken for Poisson's


class Predictors(NamedTuple):
    """What is known of each match before it is played: its linear predictors, and the league's `Style`."""

    mean: Floats  # (matches, predictors)
    variance: Floats
    venue: Floats  # (matches,)
    draws: Floats
    width: Floats

    def take(self, rows: Bools | slice) -> "Predictors":
        return Predictors._make(column[rows] for column in self)


class Table(NamedTuple):
    """Every scoreline, and its chance in each match."""

    home: Floats  # (scorelines, 1)
    away: Floats
    chances: Floats  # (scorelines, matches)


class Scorelines:
    cells: int  # about how many scorelines a table has

    def __init__(self, params: Mapping[str, float]) -> None:
        self.params = params

    def table(self, predictors: Predictors) -> Table:
        raise NotImplementedError

    def draw(self, values: Floats, venue: Floats, style: Style, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The two scores, for known values (predictors, matches) and one style."""
        raise NotImplementedError

    def margins(self, predictors: Predictors) -> Table:
        """A table that may merge the scorelines of one margin."""
        return self.table(predictors)

    def parts(self, predictors: Predictors, merged: bool = False) -> Iterator[tuple[slice, Predictors]]:
        """As many matches at a time as one table should hold, or if `merged`, one of `margins`."""
        count = _CELLS_AT_ONCE // (min(self.cells, _MARGINS) if merged else self.cells)
        for start in range(0, len(predictors.mean), count):
            rows = slice(start, start + count)
            yield rows, predictors.take(rows)

    def results(self, predictors: Predictors) -> Floats:
        """(5, matches): the chances of a home win, a draw and an away win, and the two expected scores."""
        found = np.empty((5, len(predictors.mean)))
        for rows, part in self.parts(predictors, merged=True):
            home, away, chances = self.margins(part)
            found[:, rows] = np.hstack([home > away, home == away, home < away, home, away]).T @ chances
        return found


class Counted(Scorelines):
    """Whole scores, whose chances are reweighted. They are drawn by rejection."""

    keys: Mapping[str, float]  # the prior sd of the log of each

    @property
    def dispersion(self) -> float:
        """The margin's variance as a multiple of the total, before reweighting."""
        raise NotImplementedError

    def marks(self, home: Floats, away: Floats) -> Iterator[tuple[str, Bools]]:
        """Each key, and whether it applies to each of these scorelines."""
        margin, total = np.abs(home - away), home + away
        for name in self.keys:
            first, *second = map(int, name.split("_")[1:])
            yield name, (total == first + second[0]) & (margin == first - second[0]) if second else margin == first

    def _key_weights(self, home: Floats, away: Floats) -> Floats:
        """Apart from that on a draw, which each match has of its own."""
        weights = np.ones(np.broadcast_shapes(home.shape, away.shape))
        for name, marked in self.marks(home, away):
            weights[marked] *= 1 if name == "margin_0" else self.params[name]
        return weights

    def _reweighted(self, table: Table, predictors: Predictors) -> Table:
        home, away, chances = table
        by_result = np.exp(self._lean(predictors.mean[:, 0], predictors.venue) * [[-1], [0], [1]])
        by_result[1] = predictors.draws
        chances *= self._key_weights(home, away) * by_result[np.sign(home - away)[:, 0].astype(np.intp) + 1]
        return Table(home, away, chances / chances.sum(axis=0))

    def _lean(self, ratio: Floats, venue: Floats) -> Floats:
        """The log of the weight on a home win, and of its inverse on an away win."""
        return self.params["decisive"] * ratio + self.params["home_decisive"] * venue

    def _stretch(self, ratio: Floats, venue: Floats) -> Floats:
        return self.params["stretch"] * ratio + self.params["home_shift"] * venue

    def _stretched(self, predictors: Predictors) -> tuple[Floats, Floats]:
        """Their means and variances."""
        mean, variance, venue, *_ = predictors
        return np.column_stack([self._stretch(mean[:, 0], venue), mean[:, 1]]), variance * [
            self.params["stretch"] ** 2,
            1,
        ]

    def _proposed(self, home: Floats, away: Floats, width: Floats, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Draws with these means, before they are reweighted."""
        raise NotImplementedError

    def draw(self, values: Floats, venue: Floats, style: Style, rng: np.random.Generator) -> tuple[Floats, Floats]:
        edge = len(self.keys)  # no key tells apart two margins, or two lower scores, from here up
        lower, margin = np.ogrid[: edge + 1, : edge + 1]
        weights = self._key_weights(1.0 * lower + margin, 1.0 * lower) * np.where(margin, 1, style.draws)
        weights = (weights / weights.max()).ravel()
        home_mean, away_mean = expected_scores(self._stretch(values[0], venue), values[1])
        lean, waiting = self._lean(values[0], venue), np.arange(values.shape[1])
        scores = np.empty((2, len(waiting)))
        while len(waiting):
            home, away = scores[0, waiting], scores[1, waiting] = self._proposed(home_mean, away_mean, style.width, rng)
            place = np.minimum(np.minimum(home, away), edge) * (edge + 1) + np.minimum(np.abs(home - away), edge)
            kept = weights[place] * np.exp(lean * np.sign(home - away) - np.abs(lean))
            again = np.flatnonzero(rng.random(len(waiting)) >= kept)
            waiting, home_mean, away_mean, lean = waiting[again], home_mean[again], away_mean[again], lean[again]
        return scores[0], scores[1]


class Goals(Counted):
    keys = {f"margin_{margin}": 0.2 for margin in range(4)} | {"score_0_0": 0.1, "score_1_0": 0.1, "score_1_1": 0.1}
    cells = 500

    @property
    def dispersion(self) -> float:
        return max((self.params["margin_noise"] + self.params["total_noise"]) / 2, 1)

    def table(self, predictors: Predictors) -> Table:
        (points, weights), (mean, variance) = product_rule([5, 3]), self._stretched(predictors)
        values = mean.T[:, :, None] + np.sqrt(variance.T)[:, :, None] * points[:, None]
        rates, dispersion = np.array(expected_scores(*values))[..., None], self.dispersion
        most = float(np.max(expected_scores(*(mean + np.sqrt(variance) * [0, 2]).T)))
        goals = np.arange(np.ceil(most + _REACH * (np.sqrt(dispersion * most) + dispersion)))
        if dispersion < _POISSON:
            masses = np.exp(goals * np.log(rates) - rates - gammaln(goals + 1))
        else:
            size = rates / (dispersion - 1)
            ratios = (size + goals[:-1]) / goals[1:] * (1 - 1 / dispersion)
            masses = np.concatenate([dispersion**-size, ratios], axis=-1).cumprod(axis=-1)
        chances = (masses[0].swapaxes(1, 2) * weights @ masses[1]).reshape(len(values[0]), -1).T
        home, away = np.repeat(goals, len(goals))[:, None], np.tile(goals, len(goals))[:, None]
        return self._reweighted(Table(home, away, chances), predictors)

    def _proposed(self, home: Floats, away: Floats, width: Floats, rng: np.random.Generator) -> tuple[Ints, Ints]:
        rates = np.array([home, away])
        if self.dispersion >= _POISSON:
            rates = rng.gamma(rates / (self.dispersion - 1), self.dispersion - 1)
        goals = rng.poisson(rates)
        return goals[0], goals[1]


class Points(Counted):
    keys = {"margin_0": 2.0} | {f"margin_{margin}": 0.2 for margin in range(1, 22)}
    cells = 20_000

    @property
    def dispersion(self) -> float:
        return self.params["margin_noise"]

    def margins(self, predictors: Predictors) -> Table:
        """Each margin with a total of 0."""
        params = {**self.params, "margin_noise": self.params["margin_noise"] * predictors.width[:, None]}
        margin, _, variance, _ = (x.T for x in score_moments(*self._stretched(predictors), params))
        most = np.ceil((np.abs(margin) + _REACH * np.sqrt(variance)).max())
        margins = np.arange(-most, most + 1)[:, None]
        chances = (1 + (margins - margin) ** 2 / (variance * (MARGIN_DF - 2))) ** (-(MARGIN_DF + 1) / 2)
        return self._reweighted(Table(margins / 2, -margins / 2, chances), predictors)

    def results(self, predictors: Predictors) -> Floats:
        found = super().results(predictors)
        found[3:] += score_moments(*self._stretched(predictors), self.params)[1].T / 2
        return found

    def table(self, predictors: Predictors) -> Table:
        half, _, by_margin = self.margins(predictors)
        _, total, _, variance = (x.T for x in score_moments(*self._stretched(predictors), self.params))
        centre, sd = _root_normal(total, variance)
        margins = 2 * half
        least, most = np.maximum(centre - _REACH * sd, 0).min() ** 2, (centre + _REACH * sd).max() ** 2
        totals = np.arange(np.floor(least), max(most, margins.max()) + 2)[:, None]
        roots = np.sqrt(np.maximum(totals, 0.5))
        by_total = np.exp(-(((roots - centre) / sd) ** 2) / 2) / roots + np.finfo(float).tiny
        possible = (np.abs(margins) <= totals.T) & ((totals.T - margins) % 2 == 0)
        by_margin /= possible @ by_total
        i, j = np.nonzero(possible)
        return Table((totals[j] + margins[i]) / 2, (totals[j] - margins[i]) / 2, by_margin[i] * by_total[j])

    def _proposed(self, home: Floats, away: Floats, width: Floats, rng: np.random.Generator) -> tuple[Ints, Ints]:
        total, other = home + away, rng.standard_normal(len(home))
        one = rng.standard_t(MARGIN_DF, len(home)) * np.sqrt(1 - 2 / MARGIN_DF)
        margin = np.rint(home - away + np.sqrt(self.params["margin_noise"] * width * total) * one).astype(np.intp)
        centre, sd = _root_normal(total, self.params["total_noise"] * total)
        lower = np.maximum(np.rint(((centre + sd * other) ** 2 - np.abs(margin)) / 2), 0).astype(np.intp)
        return lower + np.maximum(margin, 0), lower - np.minimum(margin, 0)


def _root_normal(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The mean and sd of the normal whose square has these moments, as nearly as one can."""
    square = np.sqrt(np.maximum(mean**2 - variance / 2, mean**2 / 4))
    return np.sqrt(square), np.sqrt(mean - square)


class Winners(Scorelines):
    cells = 30  # the points of its integral

    def table(self, predictors: Predictors) -> Table:
        points, weights = gauss_hermite(self.cells)
        edge = predictors.mean + np.sqrt(predictors.variance) * points
        win, not_lost = (expit(edge + side * np.log1p(predictors.draws[:, None])) @ weights for side in (-1, 1))
        home = np.array([[1], [0.5], [0]])
        return Table(home, 1 - home, np.stack([win, not_lost - win, 1 - not_lost]))

    def draw(self, values: Floats, venue: Floats, style: Style, rng: np.random.Generator) -> tuple[Floats, Floats]:
        edge = rng.logistic(values[0])
        home = (1 + np.sign(edge) * (np.abs(edge) > np.log1p(style.draws))) / 2
        return home, 1 - home


SCORELINES: dict[Kind, type[Scorelines]] = {"goals": Goals, "points": Points, "winners": Winners}
