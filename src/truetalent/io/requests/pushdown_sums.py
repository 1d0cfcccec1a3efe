"""Filtering, checking and adding up inside a lazy engine, so that only a row for each entity comes back.

The engine adds up the rows that break no rule, and counts the rest. Any that is not merely blank goes to memory, to be
rounded or refused there.
"""

import operator
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.io.cells.labels import row_codes
from truetalent.io.repair import clues, words
from truetalent.io.repair.repaired import RepairedTable
from truetalent.io.repair.totals import has_totals
from truetalent.io.requests.aggregation import PartialSums, Sums, additive_statistics, merge_sums
from truetalent.io.requests.columns import InMemory
from truetalent.io.requests.counted import Counted, Side, calculate
from truetalent.io.requests.pushdown import Pushdown
from truetalent.io.requests.rates import EXAMPLES, with_scale
from truetalent.io.requests.ratios import sample_key
from truetalent.io.requests.reading import RowReader
from truetalent.io.requests.request import Query
from truetalent.io.requests.selection import Selection
from truetalent.io.requests.translate import NotPushableError, columns_of
from truetalent.io.requests.validation import count_rules, outcome_or_zero, range_rules
from truetalent.io.table import Lazy, Table, collect, grouped_sums
from truetalent.language.graph import COLUMN, ONE

# Up to this many rows, a label such as Total sends the table to memory. Past it, the engine is asked for evidence.
FEW_ROWS = 5_000_000
_TOTALS_SHARE = 0.3  # of all trials, above which rows called totals may be; true totals hold half
_PEOPLE_CHECKED = 200  # whose rows are fetched, to see whether those that are called totals add up
_COUNTS = ("height", "good", "doubt", "undecided", "blank")  # the sums that count rows


class PushedSums(Pushdown):
    def __init__(self, query: Query, lazy: Lazy, counted: Counted) -> None:
        super().__init__(query, lazy)
        self.computed = {text: node for text, node in query.labels.items() if node.op is not COLUMN}
        self.inputs = columns_of([*self.computed.values(), *query.numbers.values()])
        self.keys = self._keys()
        self.values = {key: self.lib.col(f"truetalent {i}") for i, key in enumerate(query.numbers)}
        self.undecided = self.lib.col("truetalent undecided")
        self.frame = self._prepared(self.engine.frame)
        size = self.values[Side.SIZE]
        outcome = self.values[Side.OUTCOME] = outcome_or_zero(self.lib, counted, self.values[Side.OUTCOME], size)
        self.scale_notes: list[str] = []
        self.counted = self._with_scale(counted, outcome, size) if counted.rate else counted
        self.centre = self._typical_value() if counted.value else 0.0
        needed = [*self.values.values(), *(self.keys[text] for text in self.computed)]
        self.incomplete = self._any(value.is_null() for value in needed)
        rules = [*range_rules(self.counted), *count_rules(query, self.counted)]
        faults = [calculate(rule.broken, outcome, size) for rule in rules]
        self.samples = {term: sample_key(term) for term in query.numeric_terms if sample_key(term) in self.values}
        self.terms = [*query.numeric_terms, *self.samples.values()]
        faults += [~self.values[term].is_finite() for term in self.terms]
        self.good = ~self._any([self.undecided, self.incomplete, *faults]).fill_null(True)

    def sums(self) -> Sums:
        table, sums = self._grouped(all_good=True)
        if not len(table.rows):
            self._refuse_or_give_up(self.engine.sample)
        if (sums["good"] < sums["height"]).any():
            table, sums = self._grouped(all_good=False)
        count = Counter({name: int(sums[name].sum()) for name in sums if name.startswith(_COUNTS)})
        repaired = self.query.repair(table, self.first)
        self._check_sums(table, sums, count["height"])
        if count["doubt"] or repaired.total_labels:
            self._check_suspects(repaired, sums["n"], count["height"])
        if count["good"] + count["blank"] + count["undecided"] < count["height"]:
            self._refuse_bad_row(count["height"])

        selection = Selection(self.query, repaired)
        selection.kept = sums["good"] > 0
        selection.note_undecided(count["undecided"])
        labels = selection.read_labels(self.engine.translator, table.column)
        blanks = {name: count[f"blank {i}"] for i, name in enumerate(self.query.columns)}
        decided = sums["height"] - sums.get("undecided", 0)
        for text, node in self.query.labels.items():
            unlabelled = labels[text].is_null().to_numpy()
            selection.kept &= ~unlabelled
            if node.op is COLUMN:
                blanks[node.label] = int(decided[unlabelled].sum())
        used = int(sums["good"][selection.kept].sum())
        selection.note_blanks(int(decided.sum()) - used, int(decided.sum()), blanks, self.inputs)
        if not selection.kept.all():
            sums = {name: values[selection.kept] for name, values in sums.items()}
        parts, request = self._partial_sums(selection.kept_labels(labels), sums), self.query.request
        notes = selection.notes + self.scale_notes
        return merge_sums(parts, self.counted, list(request.entity), request.labels, request.terms, notes)

    def _any(self, flags: Iterable[Any]) -> Any:
        return reduce(operator.or_, flags, self.lib.lit(False))

    def _keys(self) -> dict[str, Any]:
        """What the engine groups by: the labels, and the ids or ages that could tell namesakes apart."""
        keys = {name: self.lib.col(name) for name in (*self.query.label_columns, *(self.ids or self.ages))}
        for text, node in self.computed.items():
            if self.engine.translator.is_text(node) or not node.rowwise:
                raise NotPushableError
            keys[text] = self.engine.translator.number(node)
        return keys

    def _prepared(self, frame: Any) -> Any:
        """Without the rows that fail the filter, and with a column for each number."""
        undecided = self.lib.lit(False)
        if self.query.where:
            truth = self.condition()
            frame, undecided = frame.filter(~truth.fails), ~truth.holds
        numbers = map(self.engine.translator.number, self.query.numbers.values())
        named = [number.alias(f"truetalent {i}") for i, number in enumerate(numbers)]
        return frame.with_columns(*named, undecided.alias("truetalent undecided"))

    def _with_scale(self, counted: Counted, rate: Any, trials: Any) -> Counted:
        used, unfiltered = self._rates(self.frame.filter(~self.undecided).select(rate=rate, n=trials)), None
        if self.query.where:
            rate, trials = (self.engine.translator.number(self.query.numbers[side]) for side in Side)
            unfiltered = self._rates(self.engine.frame.select(rate=rate, n=trials))
        return with_scale(counted, *used, self.scale_notes, unfiltered)

    def _rates(self, frame: Any) -> tuple[Floats, Floats]:
        """The first rates and their trials and, if none of those passes 1, any later ones that do."""
        frame = frame.filter((self.lib.col("rate") > 0) & (self.lib.col("n") > 0))
        seen = collect(frame.head(EXAMPLES))
        if not (seen["rate"] > 1).any():
            seen = pl.concat([collect(frame.filter(self.lib.col("rate") > 1).head(EXAMPLES // 2)), seen])
        return seen["rate"].to_numpy(), seen["n"].to_numpy()

    def _typical_value(self) -> float:
        """Squares are taken about it, so that they do not cancel."""
        values = InMemory(self.engine.sample).numbers(self.query.numbers[Side.OUTCOME])
        return float(values.filter(values.is_finite()).median() or 0)  # type: ignore[arg-type]

    def _grouped(self, all_good: bool) -> tuple[Table, dict[str, Floats]]:
        """The keys of each group of rows, and its sums. It is quicker to assume that all rows are good, and check."""
        lib, keys = self.lib, {f"key{i}": expr for i, expr in enumerate(self.keys.values())}
        y, n = self.counted.y_and_n(self.values[Side.OUTCOME], self.values[Side.SIZE])
        terms = [self.values[term] for term in self.terms]
        flags = {"good": self.good, "doubt": self._suspect_rows()}
        if not all_good:
            y, n, *terms = (lib.when(self.good).then(value).otherwise(0.0) for value in (y, n, *terms))
            flags |= {"undecided": self.undecided, **self._blank_rows()}
        parts = additive_statistics(self.counted, y, n, self.centre)
        parts["squares"] = parts["y"] * parts["y"] / lib.when(n > 0).then(n).otherwise(1.0)
        flags |= {name: parts[name] for name in ("rows", "zeros", "negatives") if name in parts}
        parts |= {name: flag.cast(lib.Int32) for name, flag in flags.items()}
        for i, (text, term) in enumerate(zip(self.terms, terms, strict=True)):
            weight = terms[self.terms.index(self.samples[text])] if text in self.samples else n
            parts |= {f"term{i}": term, f"weighted term{i}": term * weight}
        parts["height"] = lib.lit(1, lib.Int64)
        frame = self.frame.select(**keys, **parts)
        groups = grouped_sums(frame, lib, list(keys), list(parts))
        table = Table.of(groups.select(*keys).rename(dict(zip(keys, self.keys, strict=True))), self.lazy.untyped)
        table.notes = self.lazy.notes
        return table, {name: groups[name].cast(pl.Float64).to_numpy() for name in parts}

    def _partial_sums(self, labels: pl.DataFrame, sums: dict[str, Floats]) -> PartialSums:
        y, n = sums["y"], sums["n"]
        x = np.divide(y, n, out=np.zeros(len(n)), where=n > 0)
        within = sums["squares"] - x * y
        within[within <= 1e-13 * sums["squares"]] = 0  # rounding error, where an entity's rows are all alike
        samples, means = {term: sums[f"term{self.terms.index(key)}"] for term, key in self.samples.items()}, {}
        for i, term in enumerate(self.query.numeric_terms):
            weight, plain = samples.get(term, n), sums[f"term{i}"] / sums["good"]
            means[term] = np.divide(sums[f"weighted term{i}"], weight, out=plain, where=weight > 0)
        totals = {name: sums[name] for name in additive_statistics(self.counted, 0, 0)}
        return PartialSums(labels, totals, x + self.centre, within, sums["good"], means, samples)

    def _suspect_rows(self) -> Any:
        """Rows that may be totals by a column that is not among the keys, or that have too many cells."""
        flags = [~self.lib.col(self.lazy.spare).is_null()] if self.lazy.spare else []
        for name in self.watched:
            if name not in self.keys and len(self.engine.sample.distinct(name)):
                flags.append(self._matches(name, self.roles.total_words(name)))
        return self._any(flags)

    def _matches(self, name: str, pattern: str) -> Any:
        pattern = re.sub(r"(?<!\\)\((?!\?)", "(?:", words.whole_label(pattern))  # Dask warns of groups that capture
        return self.lib.col(name).cast(self.lib.String).str.contains(pattern).fill_null(False)

    def _check_sums(self, groups: Table, sums: dict[str, Floats], height: int) -> None:
        """Give up if the groups' sums, or the first rows, show totals."""
        if height > clues.SEARCHED_ROWS:
            sample = InMemory(self.engine.sample)
            cells = [sample.numbers(self.query.numbers[side]).to_numpy() for side in (Side.SIZE, Side.OUTCOME)]
            first = row_codes([groups.labels(name) for name in self.query.label_columns[:1]], len(groups.rows))
            n, y, heights = (np.bincount(first, sums[name]).astype(np.float64) for name in ("n", "y", "height"))
            sizes = y if self.query.numbers[Side.SIZE] is ONE and self.counted.count else n
            if clues.has_a_grand_total(sizes, heights) or clues.are_multiples([n, y], cells):
                raise NotPushableError
        if self.query.where:
            self.check_unfiltered()
        self.search_first_rows(height)

    def _check_suspects(self, groups: RepairedTable, trials: Floats, height: int) -> None:
        """Go on only if the table is large and its doubtful rows prove ordinary: a team called TOT, a shop Total."""
        if height <= FEW_ROWS:
            raise NotPushableError
        for name, labels in groups.total_labels.items():
            theirs = trials[words.says(groups.table.labels(name).cast(pl.String), words.ANY)].sum()
            if theirs > _TOTALS_SHARE * trials.sum() or words.says(labels, words.CERTAIN).any():
                raise NotPushableError
        teams = [self._matches(team, f"{words.TEAMS}|total") for team in self.roles.teams if team in self.keys]
        whole, who = self.lazy.scan(()), self.roles.person or self.query.label_columns[0]
        examples = collect(whole.filter(self._any([self._suspect_rows(), *teams])).head(EXAMPLES))
        if self.lazy.spare and examples[self.lazy.spare].is_not_null().any():
            raise NotPushableError
        if people := examples[who].drop_nulls().unique().sort().head(_PEOPLE_CHECKED).to_list():
            rows = self.lazy.table(whole.filter(self.lib.col(who).is_in(people)).head(FEW_ROWS))
            if has_totals(rows, self.query.uses):
                raise NotPushableError

    def _blank_rows(self) -> dict[str, Any]:
        """The rows whose only fault is a blank number; and those of them that are blank in each column."""
        nulls = {name: self.engine.translator.blank(name) for name in self.inputs}
        blank = ~self.undecided & self.incomplete & self._any(nulls.values())
        return {"blank": blank} | {f"blank {self.query.columns.index(name)}": blank & nulls[name] for name in nulls}

    def _refuse_bad_row(self, height: int) -> None:
        if height <= FEW_ROWS or self.counted.rate:  # one row cannot show the scale of a rate
            raise NotPushableError
        bad = ~self.good & ~self.undecided & ~self._blank_rows()["blank"]
        frame = self._prepared(self.lazy.numbered(self.engine.frame)).filter(bad)
        table = self.lazy.table(frame.select(*self.fetched).head(1))
        self._refuse_or_give_up(table if self.lazy.first_row else replace(table, rows=table.rows * 0))

    def _refuse_or_give_up(self, table: Table) -> None:
        """Read a few rows in memory, for the message that refuses them."""
        RowReader(self.query, self.query.repair(table, self.first)).rows()
        raise NotPushableError
