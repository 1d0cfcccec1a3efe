"""Joint draws of conjugate talents, for `ranks` and `flag`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.results.ranking import Draw, Field
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.population import Population, Records

_MOST_COMPONENTS = 3_000_000  # entities times components; past this each talent is held as one, of its mean and sd


def talent_draws(talent: ConjugateMixture) -> Draw:
    """Of talents that are independent, given their league."""
    return _TalentDraws([(np.arange(len(talent)), 0, talent)], [False], len(talent))


def population_field(
    keys: pl.DataFrame, priors: Sequence[Population], members: dict[int, Ints], records: Records
) -> Field:
    """In each draw, a population's entities share its ballast and the errors of its centre and its conditions."""
    blocks, means = [], np.empty(len(records))
    for i, rows in members.items():
        for block in priors[i].blocks(rows):
            talent = priors[i].posterior(records.take(block))
            means[block] = talent.mean
            if len(records) * talent.means.shape[1] > _MOST_COMPONENTS:
                talent = replace(talent.moment_matched(), shared=talent.shared)
            blocks.append((block, i, talent))
    draw = _TalentDraws(blocks, [prior.shape == "conjugate" for prior in priors], len(records))
    limits = records.family.low, records.family.high
    return Field(keys=keys, estimates=means, draw=draw, population=draw.population, limits=limits)


class _TalentDraws:
    """`blocks` are some entities, their population and their talents. Where a population's components are values of
    its ballast, as `together` says, one draw gives all its entities the same."""

    def __init__(self, blocks: list[tuple[Ints, int, ConjugateMixture]], together: list[bool], count: int) -> None:
        from scipy import sparse

        self.together = np.array(together)
        self.population = np.zeros(count, np.intp)
        widest = max(talent.means.shape[1] for _, _, talent in blocks)
        self.means, self.sizes, self.cumulative = np.ones((3, count, widest))
        families = {talent.family: None for _, _, talent in blocks}
        self.families = {family: np.zeros(count, bool) for family in families}
        shared = max((talent.shared.loadings.shape[1] for _, _, talent in blocks if talent.shared), default=0)
        loadings = np.zeros((count, shared))
        for rows, population, talent in blocks:
            if talent.shared:
                own = talent.shared.loadings
                rest = talent.without((own**2).sum(axis=1))
                # What could not be taken from a talent's own variance is not shared either.
                taken = np.maximum(talent.sd**2 - rest.sd**2, 0) / np.maximum((own**2).sum(axis=1), 1e-300)
                loadings[rows, : own.shape[1]], talent = own * np.sqrt(taken)[:, None], rest
            width = talent.means.shape[1]
            self.means[rows, :width], self.sizes[rows, :width] = talent.means, talent.sizes
            self.cumulative[rows, : width - 1] = talent.weights.cumsum(axis=1)[:, :-1]
            self.population[rows], self.families[talent.family][rows] = population, True
        columns = self.population[:, None] * shared + np.arange(shared)
        parts = loadings.ravel(), columns.ravel(), np.arange(count + 1) * shared
        self.loadings = sparse.csr_array(parts, shape=(count, len(together) * shared))

    def __call__(self, rng: np.random.Generator, _: int, draws: int) -> Floats:
        count, width = self.means.shape
        chosen = np.tile(np.arange(count) * width, (draws, 1))
        if width > 1:
            percentile = rng.random((draws, len(self.together)))[:, self.population]
            if not self.together.all():
                percentile = np.where(self.together[self.population], percentile, rng.random((draws, count)))
            for cumulative in self.cumulative.T[:-1]:
                chosen += cumulative < percentile
        means, sizes = self.means.take(chosen), self.sizes.take(chosen)
        moves = (self.loadings @ rng.standard_normal((self.loadings.shape[1], draws))).T
        for family, own in self.families.items():
            at = slice(None) if own.all() else own
            centres = np.clip(means[:, at] + moves[:, at], *family.toward_limits(means[:, at]))
            means[:, at] = family.draw_talent(centres, sizes[:, at], rng)
        return np.asarray(means)
