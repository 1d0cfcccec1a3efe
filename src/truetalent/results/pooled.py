"""A regression read as a meta-analysis: its centre's errors, its heterogeneity, and a new entity's interval."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import Error
from truetalent.io.cells.labels import match_rows
from truetalent.io.readers.frames import as_kind
from truetalent.io.requests.counted import Counted
from truetalent.results.arguments import CheckedMethods
from truetalent.shrinkage.pooling import Collective, Heterogeneity, Pooling
from truetalent.shrinkage.population import Population, Records
from truetalent.shrinkage.records import Toward


class Pooled(CheckedMethods):
    """Everything here is worked out from the fields of a `Regression`, so a saved one of any age has it."""

    method: str
    level: float
    frame_kind: str
    counted: Counted
    by: list[str]
    nest: list[str]
    toward: Toward
    labels: pl.DataFrame
    records: Records
    summary: pl.DataFrame
    priors: list[Population]
    hierarchy: pl.DataFrame | None

    @cached_property
    def estimates(self) -> pl.DataFrame:
        raise NotImplementedError

    @cached_property
    def _rows(self) -> dict[int, Ints]:
        raise NotImplementedError

    def _played(self, population: int) -> tuple[Population, Records]:
        raise NotImplementedError

    def _only(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def mean_interval(self) -> tuple[float, float]:
        """For `mean`. Under "reml" it is Knapp and Hartung's; the default method averages over the ballast."""
        return self._alone().mean_errors()[1:]

    @property
    def new_interval(self) -> tuple[float, float]:
        """For the talent of a new entity, with average terms: a meta-analysis calls it the prediction interval."""
        return self._alone().new_interval()

    @property
    def heterogeneity(self) -> Heterogeneity:
        """Cochran's Q with its df and p, I^2 as a fraction, and tau^2. With terms, of what they leave unexplained."""
        if not self.knows_luck:
            raise Error("Q and I^2 need each record's own luck. Give `se`, or read `luck_share` and `talent_sd`.")
        return self._alone().heterogeneity()

    @property
    def pooling(self) -> Any:
        """A row for each population: the mean with its se and interval, a new entity's interval, and heterogeneity."""
        return as_kind(self._pooling, self.frame_kind)

    @property
    def coefficients(self) -> dict[str, float]:
        """Of `toward`'s terms, on the log-odds, log or plain scale. A text term's first level is 0."""
        self._only()
        names, loadings = self._contrasts
        return dict(zip(names, (loadings @ self.priors[0].coefficients).tolist(), strict=True)) if names else {}

    @property
    def coefficient_table(self) -> Any:
        """`coefficients` for each population, with se, low, high and p. Those are blank where terms repeat others."""
        names, loadings = self._contrasts
        schema = {"term": pl.String} | dict.fromkeys(["coefficient", "se", "low", "high", "p"], pl.Float64)
        frames = [pl.DataFrame(schema=schema)]
        for i in range(len(self.priors) if names else 0):
            pooling, values = self._pooled(i), loadings @ self.priors[i].coefficients
            # A hierarchy's coefficients are fitted as if it had no groups, so their errors would be far too small.
            known = np.where(loadings.any(axis=1) & (not self.nest), pooling.estimable(loadings), np.nan)
            se, reach, p = (column * known for column in pooling.errors(loadings, values))
            frames.append(pl.DataFrame([names, values, se, values - reach, values + reach, p], schema, orient="col"))
        populations = np.repeat(np.arange(len(self.priors)), len(names))
        return as_kind(self._with_keys(pl.concat(frames), populations), self.frame_kind)

    def forest(self, population: int = 0) -> Any:
        """`table`'s records, each with its interval (after any `adjust`) and its share of the mean's weight."""
        pooling, rows = self._pooled(population), self._rows[population]
        places = match_rows(self.labels[rows[self.records.n[rows] > 0]], self.estimates.select(self.labels.columns))
        low, high = pooling.record_intervals()
        added = {"observed": pooling.records.rate, "observed_low": low, "observed_high": high}
        added["weight_share"] = pooling.precisions / pooling.precisions.sum()
        return as_kind(self.estimates[places].with_columns(**added)[np.argsort(places)], self.frame_kind)

    @property
    def knows_luck(self) -> bool:
        """Whether each record's luck is known apart from the fit, as `heterogeneity` needs."""
        return bool(self.counted.se) or self.counted.luck != "normal"

    @cached_property
    def _pooling(self) -> pl.DataFrame:
        rows = []
        for pooling in map(self._pooled, range(len(self.priors))):
            row = dict(zip(["mean", "se", "low", "high"], [pooling.mean, *pooling.mean_errors()], strict=True))
            row |= dict(zip(["new_low", "new_high"], pooling.new_interval(), strict=True))
            rows.append(row | (pooling.heterogeneity()._asdict() if self.knows_luck else {"tau2": pooling.tau2}))
        return self._with_keys(pl.DataFrame(rows), np.arange(len(rows)))

    def _with_keys(self, frame: pl.DataFrame, populations: Ints) -> pl.DataFrame:
        """A `by` column that shares its name with one of these is called by_NAME."""
        taken = {*frame.columns, *Heterogeneity._fields}
        names = {name: f"by_{name}" if name in taken else name for name in self.by}
        keys = [self.summary[name].gather(populations).alias(shown) for name, shown in names.items()]
        return pl.DataFrame([*keys, *frame.fill_nan(None)])

    def _alone(self) -> Pooling:
        if len(self.summary) > 1:
            raise Error(f"This differs between the {len(self.summary):,} populations. Read it from `.pooling`.")
        return self._pooled(0)

    def _pooled(self, population: int) -> Pooling:
        prior, records = self._played(population)
        row, collective = self.summary.row(population, named=True), None
        if self.hierarchy is not None:
            top = self.hierarchy.filter(depth=0).row(population, named=True)
            variance = max(top["doubt"] - sum(row[f"{name}_variance"] for name in self.nest), 0)
            collective = Collective(top["lift"], variance, top["doubt"])
        return Pooling(prior, records, row["mean"], row["between_variance"], self.level, self.method, collective)

    @property
    def _contrasts(self) -> tuple[list[str], Floats]:
        """The names of the coefficients as shown, and the matrix that takes the fitted ones to them."""
        names = ["intercept", *self.toward.names] if self.toward.terms else []
        loadings, place = np.eye(len(names)), 1
        for levels in (self.toward.terms or {}).values():
            if levels:
                loadings[0, place] += 1
                loadings[place : place + len(levels), place] -= 1
            place += len(levels) if levels else 1
        return names, loadings
