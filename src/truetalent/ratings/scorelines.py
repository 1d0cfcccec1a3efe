"""The distribution of a match's two scores, given normal beliefs about its linear predictors.

Goals are Poisson, or negative binomial where they vary more. Points have a normal margin, and a total whose square root
is normal, both on whole numbers. Either is then reweighted by fitted `keys`, which give draws, low scores and margins
such as 3 and 7 their own chances, or none. Winners alone follow an ordered logit.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln

from truetalent.arrays import Floats, Ints
from truetalent.numerics.quadrature import gauss_hermite, product_rule
from truetalent.ratings.evidence import expected_scores, score_moments
from truetalent.ratings.filtering import Predictors
from truetalent.ratings.matches import Kind, Matches

_CELLS_AT_ONCE = 1_000_000  # scorelines times matches
_REACH = 6  # sds, beyond which a score has no chance worth keeping
_POISSON = 1.02  # a variance below this multiple of the mean is taken for Poisson's
_SWEEPS = 15  # of iterative scaling
_UNHEARD_OF = 5  # expected draws, of which there must be none for a sport of goals to be taken to have none


class Table(NamedTuple):
    """Every scoreline, and its chance in each match."""

    home: Floats  # (scorelines, 1)
    away: Floats
    chances: Floats  # (scorelines, matches)


class Scorelines:
    keys: Mapping[str, float] = {}  # for each, the matches' worth of belief that it is 1
    cells = 3  # about how many scorelines a table has

    def __init__(self, params: Mapping[str, float]) -> None:
        self.params = params

    @property
    def allows_draws(self) -> bool:
        return bool(self.params["margin_0" if self.keys else "draw_margin"])

    def table(self, predictors: Predictors) -> Table:
        raise NotImplementedError

    def draw(self, values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The two scores, for known values (predictors, matches)."""
        raise NotImplementedError

    def _margins(self, predictors: Predictors) -> Table:
        """A table that may merge the scorelines of one margin."""
        return self.table(predictors)

    def parts(self, predictors: Predictors) -> Iterator[tuple[slice, Predictors]]:
        """As many matches at a time as one table should hold."""
        count = _CELLS_AT_ONCE // self.cells
        for start in range(0, len(predictors.mean), count):
            rows = slice(start, start + count)
            yield rows, Predictors(predictors.mean[rows], predictors.variance[rows])

    def results(self, predictors: Predictors) -> Floats:
        """(5, matches): the chances of a home win, a draw and an away win, and the two expected scores."""
        found = np.empty((5, len(predictors.mean)))
        for rows, part in self.parts(predictors):
            home, away, chances = self._margins(part)
            found[:, rows] = np.hstack([home > away, home == away, home < away, home, away]).T @ chances
        return found

    def _marks(self, home: Floats, away: Floats) -> Iterator[tuple[str, Floats]]:
        """Each key, and whether it applies to each of these scorelines."""
        margin, total = np.abs(home - away), home + away
        for name in self.keys:
            low, *high = map(int, name.split("_")[1:])
            yield name, (total == low + high[0]) & (margin == low - high[0]) if high else margin == low

    def _weights(self, home: Floats, away: Floats) -> Floats:
        weights = np.ones(np.broadcast_shapes(home.shape, away.shape))
        for name, marked in self._marks(home, away):
            weights[marked] *= self.params.get(name, 1.0)
        return weights

    def _proposed(self, values: Floats, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Draws before the keys are applied."""
        raise NotImplementedError

    def fit_keys(self, predictors: Predictors, played: Matches) -> dict[str, float]:
        """Those that the parameters lack, by iterative scaling under gamma priors."""
        keys = dict.fromkeys(self.keys, 1.0)
        seen = {name: int(marked.sum()) for name, marked in self._marks(played.home_score, played.away_score)}
        # Scorelines that have the same keys are merged into classes, each named by its keys' bits.
        by_class: dict[int, Floats] = {}
        for rows, part in self.parts(predictors):
            home, away, chances = self._margins(part)
            bits = sum(marked[:, 0] * 2**i for i, (_, marked) in enumerate(self._marks(home, away)))
            for code in np.unique(bits).tolist():
                by_class.setdefault(code, np.zeros(len(played.time)))[rows] = chances[bits == code].sum(axis=0)
        codes, chances = np.array(list(by_class)), np.array(list(by_class.values()))
        marks = {name: (codes >> i & 1) * 1.0 for i, name in enumerate(keys) if name not in self.params}
        weights = np.ones(len(codes))
        if "margin_0" in marks and not seen["margin_0"] and self._rules_out((marks["margin_0"] @ chances).sum()):
            keys["margin_0"], weights = 0.0, 1 - marks.pop("margin_0")
        for _ in range(_SWEEPS):
            for name, marked in marks.items():
                expected = float((marked * weights) @ (chances @ (1 / (weights @ chances))))
                change = (seen[name] + self.keys[name]) / (expected + self.keys[name] * keys[name])
                keys[name], weights = keys[name] * change, weights * change**marked
        return {name: self.params.get(name, key) for name, key in keys.items()}

    def _rules_out(self, expected: float) -> bool:
        """Whether to have seen none of so many expected draws shows that there can be none."""
        return True


class Counted(Scorelines):
    """Whole scores, drawn by rejection."""

    def draw(self, values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        # No key tells apart two margins, or two lower scores, from here up.
        edge = len(self.keys)
        lower, margin = np.ogrid[: edge + 1, : edge + 1]
        weights = self._weights(1.0 * lower + margin, 1.0 * lower)
        weights /= weights.max()
        scores, waiting = np.empty((2, values.shape[1])), np.arange(values.shape[1])
        while len(waiting):
            home, away = scores[:, waiting] = self._proposed(values[:, waiting], rng)
            kept = weights[np.minimum(np.minimum(home, away), edge), np.minimum(np.abs(home - away), edge)]
            waiting = waiting[rng.random(len(waiting)) >= kept]
        return scores[0], scores[1]


class Goals(Counted):
    keys = {f"margin_{margin}": 30.0 for margin in range(4)} | dict.fromkeys(["score_0_0", "score_1_0", "score_1_1"], 100.0)
    cells = 500

    @property
    def _dispersion(self) -> float:
        return max((self.params["margin_noise"] + self.params["total_noise"]) / 2, 1)

    def table(self, predictors: Predictors) -> Table:
        points, weights = product_rule([5, 3])
        values = predictors.mean.T[:, :, None] + np.sqrt(predictors.variance.T)[:, :, None] * points[:, None]
        rates, dispersion = np.array(expected_scores(*values))[..., None], self._dispersion
        most = float(np.max(expected_scores(*(predictors.mean + np.sqrt(predictors.variance) * [0, 2]).T)))
        goals = np.arange(np.ceil(most + _REACH * (np.sqrt(dispersion * most) + dispersion)))
        if dispersion < _POISSON:
            masses = np.exp(goals * np.log(rates) - rates - gammaln(goals + 1))
        else:
            size = rates / (dispersion - 1)
            ratios = (size + goals[:-1]) / goals[1:] * (1 - 1 / dispersion)
            masses = np.concatenate([dispersion**-size, ratios], axis=-1).cumprod(axis=-1)
        chances = (masses[0].swapaxes(1, 2) * weights @ masses[1]).reshape(len(values[0]), -1).T
        home, away = np.repeat(goals, len(goals))[:, None], np.tile(goals, len(goals))[:, None]
        chances *= self._weights(home, away)
        return Table(home, away, chances / chances.sum(axis=0))

    def _proposed(self, values: Floats, rng: np.random.Generator) -> tuple[Ints, Ints]:
        rates = np.array(expected_scores(*values))
        if self._dispersion >= _POISSON:
            rates = rng.gamma(rates / (self._dispersion - 1), self._dispersion - 1)
        home, away = rng.poisson(rates)
        return home, away

    def _rules_out(self, expected: float) -> bool:
        return expected > _UNHEARD_OF


class Points(Counted):
    keys = {"margin_0": 1.0} | {f"margin_{margin}": 25.0 for margin in range(1, 22)}
    cells = 20_000

    def _margins(self, predictors: Predictors) -> Table:
        """Each margin with a total of 0."""
        margin, _, variance, _ = (x.T for x in score_moments(*predictors, self.params))
        most = np.ceil((np.abs(margin) + _REACH * np.sqrt(variance)).max())
        margins = np.arange(-most, most + 1)[:, None]
        chances = np.exp(-((margins - margin) ** 2) / (2 * variance)) * self._weights(margins / 2, -margins / 2)
        return Table(margins / 2, -margins / 2, chances / chances.sum(axis=0))

    def results(self, predictors: Predictors) -> Floats:
        found = super().results(predictors)
        found[3:] += score_moments(*predictors, self.params)[1].T / 2
        return found

    def table(self, predictors: Predictors) -> Table:
        half, _, by_margin = self._margins(predictors)
        _, total, _, variance = (x.T for x in score_moments(*predictors, self.params))
        centre, sd = _root_normal(total, variance)
        margins = 2 * half
        least, most = np.maximum(centre - _REACH * sd, 0).min() ** 2, (centre + _REACH * sd).max() ** 2
        totals = np.arange(np.floor(least), max(most, margins.max()) + 2)[:, None]
        roots = np.sqrt(np.maximum(totals, 0.5))
        by_total = np.exp(-(((roots - centre) / sd) ** 2) / 2) / roots + np.finfo(float).tiny
        possible = (totals.T >= np.abs(margins)) & ((totals.T - margins) % 2 == 0)
        by_margin /= possible @ by_total
        i, j = np.nonzero(possible)
        return Table((totals[j] + margins[i]) / 2, (totals[j] - margins[i]) / 2, by_margin[i] * by_total[j])

    def _proposed(self, values: Floats, rng: np.random.Generator) -> tuple[Ints, Ints]:
        home, away = expected_scores(*values)
        total, (one, other) = home + away, rng.standard_normal(values.shape)
        margin = np.rint(home - away + np.sqrt(self.params["margin_noise"] * total) * one).astype(np.intp)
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
        win, not_lost = (expit(edge + side * self.params["draw_margin"]) @ weights for side in (-1, 1))
        home = np.array([[1], [0.5], [0]])
        return Table(home, 1 - home, np.stack([win, not_lost - win, 1 - not_lost]))

    def draw(self, values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        edge = rng.logistic(values[0])
        home = (1 + np.sign(edge) * (np.abs(edge) > self.params["draw_margin"])) / 2
        return home, 1 - home


SCORELINES: dict[Kind, type[Scorelines]] = {"goals": Goals, "points": Points, "winners": Winners}
