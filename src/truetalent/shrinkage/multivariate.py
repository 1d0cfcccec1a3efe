"""Multivariate credibility: each statistic's own posterior, moved by what the entity's other records say of it.

Each keeps the prior that it was given alone. With no correlation, nothing moves.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.shrinkage.correlations import Correlations, fit_correlations
from truetalent.shrinkage.joint_rates import JointRates
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.population import Population, Records

_FARTHEST = 4.0  # sds: a stranger record says no more of the other statistics than this
_SURE = 1 - 1e-8  # a reliability, beyond which a record's luck would round to nothing
_STEADYING = 10  # entities that a statistic's scale is taken to have been right for already
_LEAST_SHARE = 0.2  # of its distance from a limit, that an estimate keeps however far it is moved
_TINY = 1e-150


class Alone(NamedTuple):
    """One statistic for some entities, as `regress` has it by itself."""

    prior: ConjugateMixture
    talent: ConjugateMixture
    reliability: Floats
    n: Floats

    @classmethod
    def of(cls, population: Population, records: Records) -> "Alone":
        prior, talent = replace(population, readings=[]).prior(records), population.posterior(records)
        reliability = np.where(records.n > 0, np.minimum(population.reliability(records), _SURE), 0)
        return cls(prior.moment_matched(), talent, reliability, records.n)

    @property
    def unit(self) -> Floats:
        """The prior's sd on the stable scale."""
        family, mean = self.prior.family, self.prior.mean
        slope = family.slope(mean) if not family.counts else np.sqrt(family.variance(mean))
        return np.asarray(np.maximum(self.prior.sd / slope, _TINY))

    @property
    def score(self) -> Floats:
        """How far the record has moved talent, in those sds."""
        family = self.prior.family
        return (_stable(family, self.talent.mean) - _stable(family, self.prior.mean)) / self.unit


@dataclass(frozen=True, eq=False)
class JointPrior:
    """What joins the statistics of one population. The arrays have a value for each statistic."""

    correlations: Correlations
    offsets: Floats  # the mean and the sd of talent's scores, which a skewed talent takes from 0 and 1
    scales: Floats
    drifts: Floats  # taken from every move, so that a statistic's league stays where it was
    dampings: Floats  # of every move: the moves' mean square, over that and what errors in the correlations add

    @classmethod
    def fit(cls, parts: Sequence[Alone], related: Bools) -> "JointPrior":
        scores, reliability = _scores(parts)
        offsets = scores.sum(axis=0) / (reliability.sum(axis=0) + _STEADYING)
        squares = np.minimum((scores - reliability * offsets) ** 2 / np.maximum(reliability, _TINY), _FARTHEST**2)
        seen = reliability > 0
        scales = np.sqrt(((squares * seen).sum(axis=0) + _STEADYING) / (seen.sum(axis=0) + _STEADYING))
        correlations = fit_correlations(*_standardised(parts, offsets, scales), related)
        joint = cls(correlations, offsets, scales, np.zeros(len(parts)), np.ones(len(parts)))
        moves, covariance = joint._moves(parts)
        known = replace(joint, correlations=correlations._replace(errors=correlations.errors[:0]))
        errors = np.einsum("ijj->ij", covariance - known._moves(parts)[1]) * scales**2
        n = np.column_stack([part.n for part in parts])
        drifts = (moves * n).sum(axis=0) / np.maximum(n.sum(axis=0), _TINY)
        signal, noise = ((n * x).sum(axis=0) for x in ((moves - drifts) ** 2, errors))
        return replace(joint, drifts=drifts, dampings=(signal + _TINY) / (signal + noise + _TINY))

    def _moves(self, parts: Sequence[Alone]) -> tuple[Floats, Floats]:
        """Of each talent, in its prior's sds; and the covariance that is left."""
        records, sds = _standardised(parts, self.offsets, self.scales)
        mean, covariance = self.correlations.posterior(records, sds)
        return (mean - records * sds / (1 + sds**2)) * self.scales, covariance

    def posterior(self, parts: Mapping[str, Alone]) -> JointRates:
        moves, covariance = self._moves(list(parts.values()))
        variances = np.maximum(np.einsum("ijj->ij", covariance), _TINY)
        informed = np.any([part.reliability > 0 for part in parts.values()], axis=0)
        rates = {}
        for j, (name, part) in enumerate(parts.items()):
            move = (moves[:, j] - self.drifts[j]) * self.dampings[j] * informed * part.unit
            rates[name] = _moved(part, move, variances[:, j] / (1 - part.reliability))
        return JointRates(rates, covariance / np.sqrt(variances[:, :, None] * variances[:, None]))

    def itemised(self, parts: Mapping[str, Alone], stat: str) -> dict[str, float]:
        """For one entity, a statistic's talent as each of the other records is allowed for, the weightiest first.

        A record counts by how far it is from what the statistic's own would have led one to expect of it.
        """
        (records,), (sds,) = _standardised(list(parts.values()), self.offsets, self.scales)
        j, (talent, luck, _) = list(parts).index(stat), self.correlations
        gains = self.correlations.posterior(np.diag(sds > 0) * 1.0, np.tile(sds, (len(sds), 1)))[0][:, j]
        expected = (sds[j] * sds * talent[j] + luck[j]) * records[j] / (1 + sds[j] ** 2)
        moves = gains * (records - expected) * self.scales[j] * self.dampings[j] * parts[stat].unit
        order = [k for k in np.argsort(-np.abs(moves), kind="stable") if k != j]
        rates = [float(_moved(parts[stat], move, np.ones(1)).mean[0]) for move in np.cumsum(moves[order])]
        return dict(zip((list(parts)[k] for k in order), rates, strict=True))


def _scores(parts: Sequence[Alone]) -> tuple[Floats, Floats]:
    """(entities, statistics) of the scores, and of their reliabilities."""
    return np.column_stack([part.score for part in parts]), np.column_stack([part.reliability for part in parts])


def _standardised(parts: Sequence[Alone], offsets: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Each record in units of its luck, and talent's sd in the same."""
    scores, reliability = _scores(parts)
    z = (scores - reliability * offsets) / scales / np.sqrt(np.maximum(reliability, _TINY))
    z = np.clip(z, -_FARTHEST, _FARTHEST)
    return z * (reliability > 0) / np.sqrt(1 - reliability), np.sqrt(reliability / (1 - reliability))


def _stable(family: ConjugateFamily, rate: Floats) -> Floats:
    """The scale on which luck is as large at any rate: a share's arcsine, a count's root, or else the link."""
    if not family.counts:
        return np.asarray(family.link(rate))
    return 2 * (np.arcsin(np.sqrt(rate)) if family.bounded else np.sqrt(rate))


def _moved(part: Alone, move: Floats, narrowing: Floats) -> ConjugateMixture:
    """Talent, moved on the stable scale, and with its variance there multiplied by `narrowing`."""
    talent = part.talent.moment_matched()
    family, start = talent.family, _stable(talent.family, talent.mean)
    if family.counts:
        top = np.pi - _LEAST_SHARE * (np.pi - start) if family.bounded else np.inf
        half = np.clip(start + move, _LEAST_SHARE * start, top) / 2
        mean = np.square(np.sin(half) if family.bounded else half)
        stretch = family.variance(mean) / family.variance(talent.mean)
    else:
        mean = family.inverse_link(start + move)
        stretch = (family.slope(mean) / family.slope(talent.mean)) ** 2
    moved = ConjugateMixture.from_moments(talent.luck, mean, talent.sd**2 * narrowing * stretch, talent.dispersion)
    return moved.with_row_luck(talent.row_luck)
