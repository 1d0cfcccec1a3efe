"""The records that a prior is fitted to, and their centre by iteratively reweighted least squares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.optimize.profile import ProfileLikelihood
from truetalent.shrinkage.luck import RowLuck
from truetalent.shrinkage.mixture import INFINITE_SIZE
from truetalent.shrinkage.population import PlayingTimeTrend, Population, Records

_NO_VARIATION = 1e-24  # a sum of squares this small beside the values' own is rounding error
LEAST_BALLAST = 1e-12  # stands for a ballast of 0, as a share of a typical record's trials
_SEPARATION_LIMIT = 14  # how far a link must run from the league's before it counts as running for ever
_MAX_LINK = 30  # the start where nothing ever happened, whose true link is infinite
_MAX_STEP = 2  # on the link's scale; Fisher scoring overshoots from a start that is far off
_COLLINEAR = 1e-12  # the variance below which a direction among standardised terms repeats the others


class Centre(NamedTuple):
    coefficients: Floats
    rates: Floats  # each entity's centre
    covariance: Floats  # of the coefficients, for each unit of dispersion
    leverage: Floats


class PriorFit(NamedTuple):
    """What every method returns."""

    population: Population
    ballast: float
    interval: tuple[float, float]
    notes: list[str]
    terms: int = 1  # how many coefficients the centre took
    unit: float | None = None  # one trial's variance, where the method did not take it at the final centre


@dataclass(frozen=True, eq=False)
class League:
    """Only entities with trials. The centre's link is offset + design @ coefficients, and the design is orthogonal."""

    family: ConjugateFamily
    y: Floats
    n: Floats
    offset: Floats
    design: Floats
    basis: Floats  # takes these coefficients to those of Records.design
    dispersion: float | None  # see ConjugateMixture.dispersion; None for normal luck that nothing measures
    dispersion_df: float  # the degrees of freedom behind it; infinite where it is known
    notes: tuple[str, ...] = ()
    trend: PlayingTimeTrend | None = None  # the allowance for playing time, which is in the offset
    row_luck: RowLuck | None = None  # y and n are already discounted for its swing
    inflation: float = 1.0  # how many times that shortened a typical record
    amounts: ConjugateFamily | None = None  # where y and n are working values for the log of such an amount
    amounts_dispersion: float = 1.0  # what those were divided by
    readings: tuple["League", ...] = ()  # with none and all of the trend in playing time, or with a wider luck
    profile: ProfileLikelihood | None = None  # of the conjugate model, where it was traced together with other leagues'

    @classmethod
    def of(cls, records: Records) -> "League":
        """Normal luck's dispersion is the pooled variance within entities, where they have several rows."""
        if not (records.n > 0).all():
            records = records.take(np.flatnonzero(records.n > 0))
        if not len(records):
            raise DataError(f"No entity has any {records.family.columns[1]}, so there is nothing to learn from.")
        offset, design = records.design()
        basis = _orthogonal(design)
        dispersion, df = 1.0, np.inf
        if not records.family.counts and not records.known_variance:
            df = 0.0 if records.rows is None else float((records.rows - 1).sum())
            dispersion = float(records.within.sum()) / df if df and records.within is not None else 0.0
            # Rows that never differ are copies, not evidence that there is no luck.
            df = df if dispersion > _NO_VARIATION * float(records.n @ records.y**2) else 0.0
        league = cls(
            records.family, records.y, records.n, offset, design @ basis, basis, dispersion if df else None, df
        )
        return league._with_events() if records.family.counts and records.centre is None else league

    @cached_property
    def rate(self) -> Floats:
        return self.family.rate(self.y, self.n)

    @cached_property
    def pooled(self) -> float:
        return float(np.average(self.rate, weights=self.n))  # exactly 1 where every rate is

    @cached_property
    def pooled_centre(self) -> Centre:
        """With each record weighed by its trials, as if talent did not vary."""
        return self.centre(self.n)

    @property
    def rounding_error(self) -> float:
        """The largest sum of squares that may be nothing else."""
        return _NO_VARIATION * float(self.n @ self.y**2)

    @cached_property
    def median_trials(self) -> float:
        return float(np.median(self.n))

    @cached_property
    def unit_variance(self) -> float:
        """One trial's variance at the league's rate or, if nothing ever happened, at the centres that were given."""
        return float(
            self.family.variance(self.pooled) or self.family.variance(self.family.inverse_link(self.offset)).mean()
        )

    @cached_property
    def informative_trials(self) -> float:
        """The trials of a typical record or, where events are rare, of one long enough to expect an event."""
        return max(self.median_trials, 1 / self.unit_variance if self.family.counts else 0)

    @property
    def df(self) -> int:
        """How many entities are left to show a spread, once the centre is fitted."""
        return len(self.n) - int(self.design.shape[1])

    def weights(self, ballast: float) -> Floats:
        """Each record's precision, in trials: its rate has the variance dispersion * variance(centre) / weight."""
        if ballast == np.inf:
            return self.n
        ballast = max(ballast, LEAST_BALLAST * self.median_trials)
        return self.n * (ballast + self.family.size_offset * (self.dispersion or 1)) / (ballast + self.n)

    def centre(self, weights: Floats) -> Centre:
        """Weighted least squares, iterated where the link bends. With no terms, it is the weighted mean."""
        family, design = self.family, self.design
        coefficients = np.zeros(design.shape[1])
        mean = family.link(family.clip(self.rate @ weights / weights.sum()))
        if self.pooled in (family.low, family.high):
            mean = np.clip(mean, -_MAX_LINK, _MAX_LINK)
        coefficients[:1] = mean - self.offset @ weights / weights.sum()
        for _ in range(40 if family.counts else 3):  # a straight link needs one step, and two to refine it
            rates = family.clip(family.inverse_link(self.offset + design @ coefficients))
            precision = weights * family.variance(rates)
            covariance = self.covariance(precision)
            step = covariance @ (design.T @ (weights * (self.rate - rates)))
            reach = np.abs(design @ step).max()
            if reach <= (1e-9 if family.counts else 1e-13 * np.abs(rates).max()):
                break
            if family.counts and np.abs(design[:, 1:] @ coefficients[1:]).max() > _SEPARATION_LIMIT + 4:
                break
            coefficients += step / max(1, reach / _MAX_STEP) if family.counts else step
        return Centre(coefficients, rates, covariance, precision * ((design @ covariance) * design).sum(axis=1))

    def covariance(self, precision: Floats) -> Floats:
        """Of the coefficients, given the precision of each record's link."""
        information = (self.design.T * precision) @ self.design
        if len(information) < 2:
            return np.asarray(1 / information)
        return np.linalg.inv(information + 1e-15 * information[0, 0] * np.eye(len(information)))

    def in_terms(self, covariance: Floats) -> Floats:
        """A covariance of these coefficients, as that of the coefficients of Records.design."""
        return self.basis @ covariance @ self.basis.T

    def squares(self, centre: Centre) -> Floats:
        """Each rate's squared distance from its centre, in units of one trial's variance."""
        squares: Floats = (self.rate - centre.rates) ** 2 / self.family.variance(centre.rates)
        return squares

    def population(self, ballast: float, centre: Centre, dispersion: float) -> Population:
        """With the ballast taken as known. Where it is infinite, the centre's own uncertainty is all that is left."""
        covariance = self.in_terms(centre.covariance) * dispersion * (ballast == np.inf)
        return Population(
            luck=self.family.name,
            weights=np.ones(1),
            sizes=np.array([min(ballast / dispersion, INFINITE_SIZE)]),
            dispersion=np.array([dispersion]),
            shifts=np.zeros(1),
            coefficients=self.basis @ centre.coefficients,
            covariances=covariance[None],
        )

    def _with_events(self) -> "League":
        """A group in which nothing ever happened would get a centre of exactly 0, so it is given half an event."""
        family = self.family
        if self.pooled in (family.low, family.high):
            halves = self.n / self.n.sum()
            where = "any record"
        elif self.design.shape[1] > 1:
            centre = self.pooled_centre
            lost = np.abs(family.link(centre.rates) - family.link(self.pooled)) > _SEPARATION_LIMIT
            halves = centre.leverage * (lost & ((self.rate == family.low) | (self.rate == family.high)))
            where = f"{np.count_nonzero(halves):,} of the records, which `toward` sets apart from the rest"
        else:
            return self
        if not halves.any():
            return self
        happened = self.rate[halves > 0] > 0
        what = "no failure" if happened.all() else "no event" if not happened.any() else "only one kind of outcome"
        note = (
            f"There is {what} in {where}. The centre allows for half of one, since a rate is never known to be exact."
        )
        y = self.y + np.where(self.rate > 0, -0.5, 0.5) * halves
        return replace(self, y=y, notes=(*self.notes, note))


def _orthogonal(design: Floats) -> Floats:
    """A basis that centres and scales the terms, and leaves out any that repeat the others."""
    if design.shape[1] < 2:
        return np.eye(design.shape[1])
    middle = design[:, 1:].mean(axis=0)
    terms = design[:, 1:] - middle
    scale = np.sqrt((terms**2).mean(axis=0))
    scale = np.where(scale > 1e-12 * np.abs(middle), scale, np.inf)
    terms /= scale
    sizes, axes = np.linalg.eigh(terms.T @ terms / len(terms))
    slopes = axes[:, sizes > _COLLINEAR] / np.sqrt(sizes[sizes > _COLLINEAR]) / scale[:, None]
    return np.block([[np.ones((1, 1)), -(middle @ slopes)[None]], [np.zeros((len(middle), 1)), slopes]])
