"""A table's rows under `adjust`: each population's adjustment, and each entity's sums in standard conditions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, listed
from truetalent.io.cells.labels import row_codes
from truetalent.io.requests.aggregation import Sums, aggregate
from truetalent.io.requests.rows import Rows
from truetalent.language.distributions.conjugate import AMOUNTS, ConjugateFamily
from truetalent.shrinkage.adjustment import Adjustment
from truetalent.shrinkage.amounts import luck_of_amounts
from truetalent.shrinkage.conditions import AskedTerm, Condition, learn_conditions
from truetalent.shrinkage.population import Records
from truetalent.shrinkage.records import Toward, records_of
from truetalent.shrinkage.within import Cases

CASE_MIX = "case mix"  # the term that `toward` gains, so that shrinkage does not bring back what was adjusted away
MAX_MIXES = 50_000_000  # entities times the coefficients of `adjust`
_SPARE_ENTITIES = 8  # beyond the centre's other terms; fewer cannot show how talent goes with case mix
_LEAST_EVIDENCE = 0.5  # of a vague prior's variance; rows that remove less say little of a condition


class OwnRecords(NamedTuple):
    """Each entity's record as it was played."""

    y: Floats
    n: Floats
    expected: Floats  # the rate of an average entity on its rows

    def totals(self, family: ConjugateFamily, members: Sequence[Ints]) -> dict[str, Floats]:
        """The columns of a summary that tell of each population's records as they were played."""
        made = family.rate(self.y, self.n) * self.n
        made, tried = (np.array([x[own].sum() for own in members]) for x in (made, self.n))
        return {"trials": tried, "pooled": made / tried}


class Standardised(NamedTuple):
    sums: Sums  # of the equivalent rows
    own: OwnRecords
    doubt: Floats  # see Records.doubt
    single: bool  # whether each row was one trial, so that rows can show no luck beyond the binomial

    def records(self, toward: Toward) -> Records:
        """Playing time is in the trials that were played, since an equivalent record's depend on its outcomes."""
        records = replace(records_of(self.sums, toward), playing=self.own.n, doubt=self.doubt)
        return replace(records, row_size=None) if self.single else records


@dataclass(frozen=True, eq=False)
class EntityRows:
    """Rows, and the sums of those entities that are kept."""

    rows: Rows
    sums: Sums
    entity: Ints  # each row's place among the sums; every row has one, and has trials

    @classmethod
    def of(cls, rows: Rows, sums: Sums, min_trials: float = 0) -> "EntityRows":
        entity = row_codes([rows.labels[name] for name in sums.keys.columns], len(rows.n))
        kept = np.bincount(entity, rows.n) >= min_trials
        used = kept[entity] & (rows.n > 0)
        return cls(rows if used.all() else rows.take(used), sums, (np.cumsum(kept) - 1)[entity[used]])

    def cases(self, conditions: Sequence[Condition], members: Sequence[Ints]) -> Iterator[tuple[Ints | slice, Cases]]:
        """For each set of entities: which rows are theirs, and those rows."""
        values, rows = [condition.values(self.rows) for condition in conditions], self.rows
        if len(members) == 1:
            yield slice(None), Cases(rows.y, rows.n, self.entity, len(members[0]), values)
            return
        population, place = np.zeros((2, len(self.sums.n)), np.intp)
        for i, own in enumerate(members):
            population[own], place[own] = i, np.arange(len(own))
        owners = population[self.entity]
        parts = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners, None, len(members)))[:-1])
        for own, at in zip(members, parts, strict=True):
            yield at, Cases(rows.y[at], rows.n[at], place[self.entity[at]], len(own), [x[at] for x in values])


@dataclass(frozen=True, eq=False)
class CaseMix:
    conditions: list[Condition]
    adjustments: list[Adjustment]  # for each population

    def standardised(self, table: EntityRows, members: dict[int, Ints]) -> Standardised:
        """`members` are the entities of each population."""
        rows, sums, count = table.rows, table.sums, len(table.sums.n)
        (y, n), (expected, mix), doubts = np.zeros((2, len(rows.n))), np.zeros((2, count)), []
        for (i, own), (at, cases) in zip(
            members.items(), table.cases(self.conditions, [*members.values()]), strict=True
        ):
            y[at], n[at], expected[own], mix[own], doubt = self.adjustments[i].equivalent(self.conditions, cases)
            doubts.append(doubt)
        doubt = np.zeros((count, max(own.shape[1] for own in doubts)))
        for own, part in zip(members.values(), doubts, strict=True):
            doubt[own, : part.shape[1]] = part
        # A row of no trials for each entity keeps those that have no other.
        entity, nothing = pl.DataFrame({"entity": np.append(table.entity, np.arange(count))}), np.zeros(count)
        added = aggregate(
            replace(rows, entity=["entity"], labels=entity, y=np.append(y, nothing), n=np.append(n, nothing))
        )
        bounded = self.adjustments[0].family.bounded
        added = replace(
            added,
            y=np.clip(added.y, 0, added.n) if bounded else added.y,
            entity=sums.entity,
            keys=sums.keys,
            means=sums.means | {CASE_MIX: mix},
            samples=sums.samples,
            shares=sums.shares,
            notes=sums.notes,
        )
        return Standardised(added, OwnRecords(sums.y, sums.n, expected), doubt, bounded and rows.n.max(initial=0) <= 1)


class Adjusted(NamedTuple):
    case_mix: CaseMix
    toward: Toward
    records: Records
    own: OwnRecords
    notes: list[str]


def fit_case_mix(terms: Sequence[AskedTerm], table: EntityRows, members: Sequence[Ints], toward: Toward) -> Adjusted:
    """Fit each population's conditions apart, and standardise its records."""
    sums = table.sums
    if not all(sums.n[own].any() for own in members):
        raise DataError(f"No entity of some population has any {sums.counted.columns[1]}. Leave it out with `where`.")
    if CASE_MIX in toward.texts:
        raise DataError(f"With `adjust`, the centre has a term of its own called {CASE_MIX}. Rename that column.")
    conditions = learn_conditions(terms, table.rows)
    _check(conditions, table)
    luck, known = _luck(sums), sums.counted.se is not None
    free = toward.number is None and toward.prior is None
    adjustments, doubtful, spare = [], dict[str, None](), np.ones(len(sums.n))
    for own, (_, cases) in zip(members, table.cases(conditions, members), strict=True):
        follows = free and int(np.count_nonzero(sums.n[own])) >= _SPARE_ENTITIES + len(toward.names)
        adjustment, fit = Adjustment.of(luck, conditions, cases, known, follows)
        adjustments.append(adjustment)
        doubtful |= {c.text: None for c, told in zip(conditions, fit.evidence, strict=True) if told < _LEAST_EVIDENCE}
        df = len(cases.n) - np.count_nonzero(sums.n[own])
        spare[own] = df / max(df - fit.df, 1)
    case_mix = CaseMix(conditions, adjustments)
    standardised = case_mix.standardised(table, dict(enumerate(members)))
    if any(adjustment.mix for adjustment in adjustments):  # each entity's mean score, as in Mundlak's model
        toward = replace(toward, terms=(toward.terms or {}) | {CASE_MIX: None})
    # The coefficients took up some of the scatter that measures luck.
    records = replace(standardised.records(toward), within=standardised.sums.within * spare)
    return Adjusted(case_mix, toward, records, standardised.own, [_little_evidence(list(doubtful))] if doubtful else [])


def _little_evidence(texts: list[str]) -> str:
    return (
        f"Within entities, the rows say little of {listed(texts)} beyond what the other terms say. "
        "Intervals allow for that."
    )


def _luck(sums: Sums) -> str:
    """Conditions multiply values that are skewed amounts, and add to any others."""
    records = records_of(sums, Toward())
    scatter = records.take(np.flatnonzero(records.n > 0)).scatter
    if records.family.counts or records.known_variance or scatter is None or not luck_of_amounts(scatter):
        return records.luck
    return AMOUNTS.name


def _check(conditions: Sequence[Condition], table: EntityRows) -> None:
    count, width = len(table.sums.n), sum(condition.width for condition in conditions)
    if count * width > MAX_MIXES:
        raise DataError(
            f"`adjust` has {width:,} coefficients, and with {count:,} entities that passes the limit of "
            f"{MAX_MIXES:,} pairs. Use terms with fewer levels, or a group effect in fit."
        )
    one = np.zeros(count, np.intp)
    one[table.entity] = np.arange(len(table.entity))
    for condition in conditions:
        x = condition.values(table.rows)
        if np.ptp(x) and np.array_equal(x, x[one][table.entity]):
            raise DataError(
                f"{condition.text} never varies within an entity, so its effect cannot be told from their talent. "
                "Give `entity` and rows in which it does or, to expect more of entities by it, move it to `toward`."
            )
