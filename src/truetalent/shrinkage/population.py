"""A fitted prior for talent, as a mixture about a linear centre, and the posterior that it gives any record."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints, in_blocks
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily
from truetalent.numerics.codes import factorize
from truetalent.numerics.quadrature import gauss_hermite
from truetalent.shrinkage.link_normal import link_normal_posterior
from truetalent.shrinkage.luck import RowLuck, Scatter
from truetalent.shrinkage.mixture import INFINITE_SIZE, ConjugateMixture, SharedDoubt
from truetalent.shrinkage.predictive import favoured
from truetalent.shrinkage.rivals import allowing_for

_BLOCK = 12_000  # entities times components, which keeps a block's arrays in cache
_LINK_NORMAL_COST = 8  # how many times larger such a component's arrays are, with their nodes and slices
_MIN_TO_MERGE = 1000  # records; among fewer, finding the repeats saves nothing
_MAX_WHOLE = 2**24  # y and n up to here make one whole-number key


@dataclass(frozen=True, eq=False)
class Records:
    """One record for each entity."""

    luck: str
    y: Floats  # successes, count, or weighted mean value
    n: Floats  # trials, exposure or weight; may be 0
    rows: Floats | None = None  # how many rows with trials were added up
    within: Floats | None = None  # over those rows, the sum of n * (rate - the entity's rate)^2
    known_variance: bool = False  # normal luck only: the weights are 1 / se^2
    terms: Floats | None = None  # (entities, terms), on which the centre is fitted
    centre: Floats | None = None  # or each entity's centre, as it stands
    playing: Floats | None = None  # the trials that stand for playing time, if not n; 0 where it is not known
    group: Floats | None = None  # (entities, 2): what its group in a hierarchy adds to the centre, and the variance
    row_size: Floats | None = None  # the mean trials of its rows, weighted by trials; 0 where it is not known
    shape: Floats | None = None  # (entities, 3): the cubes, zeros and negatives of Sums
    doubt: Floats | None = None  # (entities, a few): how talent moves with the errors of `adjust`'s coefficients

    @property
    def family(self) -> ConjugateFamily:
        return CONJUGATE_FAMILIES[self.luck]

    @property
    def rate(self) -> Floats:
        return self.family.rate(self.y, self.n)

    @property
    def playing_time(self) -> Floats:
        return self.n if self.playing is None else self.playing

    @property
    def scatter(self) -> Scatter | None:
        if self.rows is None or self.row_size is None or self.within is None or self.shape is None:
            return None
        return Scatter(self.rate, self.n, self.rows, self.row_size, self.within, *self.shape.T)

    def __len__(self) -> int:
        return len(self.n)

    def take(self, rows: Ints | slice) -> "Records":
        taken: dict[str, Any] = {name: x[rows] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, **taken)

    def distinct(self, rows: Ints) -> tuple[Ints, Ints]:
        """Those of the rows that differ, where that is quick to tell, and each row's place among them."""
        if self.terms is not None or self.group is not None or self.doubt is not None:
            return rows, np.arange(len(rows))
        others = [x[rows] for x in (self.centre, self.playing, self.row_size) if x is not None]
        first, same = distinct_records(self.y[rows], self.n[rows], *others)
        return rows[first], same

    def design(self) -> tuple[Floats, Floats]:
        """The centre's link is offset + design @ coefficients."""
        if self.centre is not None:
            return self.family.link(self.centre), np.empty((len(self), 0))
        ones = np.ones((len(self), 1))
        return np.zeros(len(self)), ones if self.terms is None else np.hstack([ones, self.terms])


def distinct_records(y: Floats, n: Floats, *others: Floats) -> tuple[Ints, Ints]:
    """A row for each pair of whole y and n, and each row's place among those; or all rows, if that loses anything."""
    if len(n) > _MIN_TO_MERGE and max(np.abs(y).max(), n.max()) < _MAX_WHOLE:
        whole_y, whole_n = y.astype(np.intp), n.astype(np.intp)
        if (whole_y == y).all() and (whole_n == n).all():
            same, first = factorize([whole_n, whole_y + _MAX_WHOLE], [_MAX_WHOLE, 2 * _MAX_WHOLE])
            if all((x[first][same] == x).all() for x in others):
                return first, same
    return np.arange(len(n)), np.arange(len(n))


class PlayingTimeTrend(NamedTuple):
    """The allowance for playing time: slope * (boxcox(trials, power) - middle) is added to the centre's link."""

    slope: float
    middle: float
    fewest: float  # the trend is flat beyond the trials that it was fitted on
    most: float
    share: float  # how much of the trend in the records is put down to talent
    variance: float  # the variance of the allowance, over all trials
    widens: float  # the share of an allowance's square that adds to talent's variance, as it may not be this entity's
    power: float

    def at(self, trials: Floats) -> tuple[Floats, Floats]:
        """The allowance, and what it adds to the variance of talent's link. 0 trials are an unknown playing time."""
        length = special.boxcox(np.clip(trials, self.fewest, self.most), self.power)
        shift = np.where(trials > 0, self.slope * (length - self.middle), 0)
        return shift, np.where(trials > 0, shift**2, self.variance) * self.widens


@dataclass(frozen=True, kw_only=True, eq=False)
class Population:
    """A mixture with a component for each row of the arrays. What the components are depends on the shape:

    conjugate    values of the ballast, weighted by their posterior; only one where the ballast is taken as known
    link-normal  values of talent's sd on the link scale, likewise; sizes are 1 / sd^2
    learned      narrow kernels that together make the shape, and between which each record chooses
    """

    luck: str
    shape: str = "conjugate"
    weights: Floats
    sizes: Floats
    dispersion: Floats
    shifts: Floats  # added to the centre's link
    coefficients: Floats  # of Records.design
    covariances: Floats  # (components, coefficients, coefficients): their uncertainty, where a method carries it
    centre_variance: float = 0.0  # likewise that of the link of a centre that was given, and has no coefficients
    trend: PlayingTimeTrend | None = None
    readings: list["Population"] = field(default_factory=list)  # rivals: other shares of the trend, another shape
    row_luck: RowLuck | None = None
    fixed_ballast: bool = False  # the user's, so that a swing widens a record's interval and leaves its weight alone

    @property
    def family(self) -> ConjugateFamily:
        return CONJUGATE_FAMILIES[self.luck]

    @property
    def mean_dispersion(self) -> float:
        return float(self.weights @ self.dispersion)

    def _components(self, records: Records) -> tuple[Floats, Floats, Floats]:
        """For each entity in each component: the link of its centre, that link's variance, and the size."""
        family, (offset, design) = self.family, replace(records, luck=self.luck).design()
        scores = (offset + design @ self.coefficients)[:, None] + self.shifts
        centre_variances = ((design @ self.covariances) * design).sum(axis=2).T + self.centre_variance
        sizes = np.broadcast_to(self.sizes, scores.shape)
        if self.trend:
            shift, wider = self.trend.at(records.playing_time)
            scores += shift[:, None]
            sizes = sizes / (1 + sizes * wider[:, None] * family.information(family.inverse_link(scores)))
        if records.group is not None:
            centres = family.inverse_link(scores)
            moved = np.clip(centres + records.group[:, :1], *family.toward_limits(centres))
            scores = family.link(moved)
            centre_variances = centre_variances + records.group[:, 1:] / family.variance(moved) ** 2
        return scores, centre_variances, sizes

    def prior(self, records: Records) -> ConjugateMixture:
        """Each entity's talent before its record is seen."""
        nothing = np.zeros(len(records))
        return self.posterior(replace(records, y=nothing, n=nothing, playing=records.playing_time))

    def posterior(self, records: Records) -> ConjugateMixture:
        """Each entity's talent given its record, widened for the rival `readings`."""
        talent = self._posterior(records)
        if self.readings:
            talent = allowing_for(talent, [reading._moments(records) for reading in self.readings])
        return talent if records.doubt is None else self._with_doubt(talent, records.doubt)

    def _moments(self, records: Records) -> Floats:
        """Each talent's mean, and its sd. A rival with a learned shape needs smaller blocks than its population."""
        moments = np.empty((2, len(records)))
        for rows in self.blocks(np.arange(len(records))):
            talent = self.posterior(records.take(rows))
            moments[:, rows] = talent.mean, talent.sd
        return moments

    def _with_doubt(self, talent: ConjugateMixture, doubt: Floats) -> ConjugateMixture:
        """Widened by errors that the entities share, whose loadings come last."""
        loadings = np.hstack([talent.shared.loadings, doubt]) if talent.shared else doubt
        shared = SharedDoubt(self._centre_factor[0], loadings)
        return replace(talent.widened((doubt**2).sum(axis=1, keepdims=True)), shared=shared)

    def _posterior(self, records: Records) -> ConjugateMixture:
        """The centre's own variance is added by the delta method."""
        family, y, n = self.family, records.y, records.n
        family.check_records(y, n)
        scores, centre_variances, sizes = self._components(records)
        if self.shape == "link-normal":
            return link_normal_posterior(
                family, scores, centre_variances, self.sizes, self.dispersion, self.weights, y, n
            )
        before = self._before(records, scores, sizes)
        if before.row_luck:
            inflation = before.inflation(y, n, before.row_luck.sizes)
            y, n = family.discounted(y, n, inflation)
            if self.fixed_ballast:
                before = replace(before, sizes=before.sizes / inflation[:, None])
        after = (favoured(before, y, n) if self.shape == "learned" else before).add(y, n)
        if not centre_variances.any():
            return after
        # Uncertainty about the centre reaches talent in so far as talent is regressed to it.
        slope = family.reach_of_centre(before.means, after.means)
        of_centre = centre_variances * slope**2 / (1 + family.size_offset * centre_variances * slope)
        parts = of_centre * (before.sizes / after.sizes) ** 2
        return replace(after.widened(parts), shared=self._shared(records, after.average(parts)))

    @cached_property
    def _centre_factor(self) -> tuple[int, Floats]:
        """A number that stands for this fit, and F, where FF' is the covariance of its coefficients."""
        covariance = np.average(
            np.broadcast_to(self.covariances, (len(self.weights), *self.covariances.shape[1:])), 0, self.weights
        )
        sizes, axes = np.linalg.eigh(covariance)
        return zlib.crc32(self.coefficients.tobytes() + self.sizes.tobytes()), axes * np.sqrt(np.maximum(sizes, 0))

    def _shared(self, records: Records, variance: Floats) -> SharedDoubt | None:
        """`variance` is what the centre adds to each talent's. A hierarchy's groups each have their own."""
        if records.centre is not None or records.group is not None:
            return None
        population, factor = self._centre_factor
        loadings = records.design()[1] @ factor
        lengths = np.maximum(np.einsum("ij,ij->i", loadings, loadings), 1e-300)
        return SharedDoubt(population, loadings * np.sqrt(variance / lengths)[:, None])

    def _before(self, records: Records, scores: Floats, sizes: Floats) -> ConjugateMixture:
        """The prior about a centre that is taken as known. An entity with no rows has the league's usual ones."""
        before = ConjugateMixture.of(self.luck, self.family.inverse_link(scores), sizes, self.dispersion, self.weights)
        if not self.row_luck:
            return before
        own = np.zeros(len(records)) if records.row_size is None else records.row_size
        return before.with_row_luck(self.row_luck._replace(sizes=np.where(own > 0, own, self.row_luck.sizes)))

    def inflation(self, records: Records) -> Floats:
        """How many times the swing multiplies the variance of each record's luck."""
        if not self.row_luck:
            return np.ones(len(records))
        scores, _, sizes = self._components(records)
        before = self._before(records, scores, sizes)
        assert before.row_luck
        return before.inflation(records.y, records.n, before.row_luck.sizes)

    def worth(self, records: Records) -> Floats:
        """What each of a record's trials counts for against the ballast."""
        return np.ones(len(records)) if self.fixed_ballast else 1 / self.inflation(records)

    def ballasts(self, records: Records) -> Floats:
        """(entities, components), in trials. A shape that is not conjugate has the ballast of the same mean and sd."""
        if self.shape == "conjugate":
            sizes = self._components(records)[2]
            return np.where(sizes < INFINITE_SIZE, self.family.ballast(sizes, self.dispersion), np.inf)
        if self.shape == "learned":
            whole = self.prior(records).moment_matched()
            return np.broadcast_to(whole.sizes * whole.dispersion, (len(records), len(self.sizes)))
        nodes, weights = gauss_hermite(9)
        rates = self.family.inverse_link(self._components(records)[0][..., None] + nodes / np.sqrt(self.sizes)[:, None])
        mean = np.average(rates, axis=2, weights=weights)
        variance = np.average((rates - mean[..., None]) ** 2, axis=2, weights=weights)
        ballasts: Floats = self.family.size(mean, variance) * self.dispersion
        return ballasts

    def centres(self, records: Records) -> Floats:
        """What each record is regressed toward."""
        if len(blocks := self.blocks(np.arange(len(records)))) > 1:
            return np.concatenate([self.centres(records.take(rows)) for rows in blocks])
        if self.shape == "conjugate":
            centres: Floats = self.family.inverse_link(self._components(records)[0]) @ self.weights
            return centres
        return self.prior(records).mean if records.centre is None else records.centre

    def widening(self, records: Records) -> Floats:
        """What the allowance for playing time adds to the reciprocal of each entity's size."""
        wider = self.trend.at(records.playing_time)[1] if self.trend else 0.0
        return np.asarray(wider * self.family.variance(self.centres(records)))

    def reliability(self, records: Records) -> Floats:
        """The weight on each record, n / (n + ballast), averaged over the components."""
        n = (records.n * self.worth(records))[:, None]
        reliability: Floats = (n / np.maximum(n + self.ballasts(records), 1e-300)) @ self.weights
        return reliability

    def blocks(self, rows: Ints) -> list[Ints]:
        """Few enough entities at a time that memory does not grow with the components of a posterior."""
        size = _BLOCK // (len(self.weights) * (_LINK_NORMAL_COST if self.shape == "link-normal" else 1)) + 1
        return in_blocks(rows, size)
