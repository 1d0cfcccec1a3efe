"""Predictions of several statistics in the same rows, from the joint distribution of each entity's talents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints, in_blocks
from truetalent.errors import DataError, Error, unknown
from truetalent.io.requests.counted import Counted, Side
from truetalent.io.requests.expressions import can_parse
from truetalent.io.requests.reading import read_coming
from truetalent.io.requests.request import Request
from truetalent.io.requests.stats import parse_derived, parse_outcome, size_text
from truetalent.language.graph import COLUMN, Node, leaf, walk
from truetalent.language.program import evaluate
from truetalent.notes import only
from truetalent.numerics.codes import run_starts
from truetalent.predict.predictive import Question
from truetalent.results.entity_predictions import ComingRows, PredictsEntities, RateBlock
from truetalent.results.names import EntityNames
from truetalent.results.predicting import Answers, NewRowsRequest, Predicts, check_simulated, put, unanswered
from truetalent.results.ranking import Draw
from truetalent.results.stat_table import stat_columns
from truetalent.shrinkage.joint_draws import DrawnOutcome
from truetalent.shrinkage.joint_rates import JointRates, normal_points
from truetalent.shrinkage.line_trials import (
    Amounts,
    DrawnLines,
    LineTrials,
    OutcomeOf,
    Source,
    draw_lines,
    in_proportion,
)
from truetalent.shrinkage.shares import Shares
from truetalent.shrinkage.trials import Workload

ODDS_DRAWS = 20_000  # for an outcome that has no exact distribution; a chance is then good to about 0.003
_DRAWN_AT_ONCE = 2_000_000  # draws times rows times statistics
_MEAN_POINTS = 1024


class ComingLines(NamedTuple):
    """Every row that was asked about. `entity`, `joint` and what the functions give are of the `usable` ones."""

    rows: Ints  # the user's numbers for them
    keys: pl.DataFrame
    line: Floats | None  # where that is a column
    notes: list[str]
    unseen: Bools
    usable: Ints
    entity: Ints
    joint: JointRates
    ratio: Callable[[str, str], Floats]  # each entity's usual trials of one statistic, for each of another's
    workload: Callable[[str], Workload] | None = None  # of one statistic, for every row
    playing_time: "ComingPlayingTime | None" = None


class ComingPlayingTime(NamedTuple):
    size: str  # its text
    columns: Mapping[str, Floats]  # for a table
    amounts: Amounts
    ratio: Callable[[str], Floats]  # a statistic's trials for each unit of it
    by_row: bool  # whether a row is a whole season, and so has that much


@dataclass(frozen=True, eq=False)
class _OneStat(PredictsEntities):
    """One statistic of a line in some rows, which answers as a result of that statistic alone would."""

    name: str
    counted: Counted
    names: EntityNames
    lines: ComingLines
    n: Floats | None

    @property
    def _counted(self) -> Counted:
        return self.counted

    def _coming(self, request: NewRowsRequest) -> ComingRows:
        lines, of_stat = self.lines, self.lines.workload
        block = RateBlock(lines.usable, lines.entity, lines.joint.rates[self.name])
        workload = (lambda: of_stat(self.name)) if of_stat else None
        return ComingRows(lines.rows, lines.keys, self.n, lines.line, [block], lines.notes, lines.unseen, workload)


class PredictsLines(Predicts):
    """A result supplies `_coming_lines`. In an outcome, a statistic's name stands for its count, or its mean value."""

    names: EntityNames
    derived: dict[str, str]

    def _coming_lines(self, request: NewRowsRequest) -> ComingLines:
        raise NotImplementedError

    @property
    def stats(self) -> dict[str, Counted]:
        raise NotImplementedError

    @property
    def _dependence(self) -> tuple[Floats, Shares]:
        """The correlations of luck, and how the counts fit together."""
        raise NotImplementedError

    @cached_property
    def _figures(self) -> dict[str, Node]:
        return parse_derived(self.derived, self.stats)

    @property
    def headline(self) -> str:
        """What the table is ranked by: the first derived figure, or else the first statistic."""
        return next(iter([*self.derived, *self.stats]))

    def _with_figures(self, rates: dict[str, Any]) -> dict[str, Any]:
        values = {leaf(COLUMN, name): np.float64(x) for name, x in rates.items()}
        figures = {name: evaluate(node, values) for name, node in self._figures.items()}
        return rates | {name: np.where(np.isfinite(x), x, np.nan) for name, x in figures.items()}

    def chosen(self, name: str | None) -> str:
        """The statistic or derived figure that is named, or else the headline."""
        if name is not None and name not in (choices := [*self.stats, *self.derived]):
            raise Error(unknown("statistic", name, choices))
        return self.headline if name is None else name

    def _drawer(self, joint: JointRates, stat: str) -> Draw:
        """Of these rows' talent in one statistic or figure, for ranking them."""
        node = self._figures.get(stat, leaf(COLUMN, stat))
        used = joint.only([part.label for part in walk([node]) if part.op is COLUMN])

        def draw(rng: np.random.Generator, _: int, count: int) -> Floats:
            talents = used.at(rng.standard_normal((len(used), len(used.rates), count)))
            return np.asarray(evaluate(node, {leaf(COLUMN, name): x.T for name, x in talents.items()}))

        return draw

    def _marginal(self, request: NewRowsRequest, questions: Sequence[Question]) -> Answers:
        if request.line is not None and request.outcome is None:
            if len(self.stats) > 1:
                raise Error(f"Say what the line is for, such as outcome={next(iter(self.stats))!r}, or a sum of them.")
            request = replace(request, outcome=next(iter(self.stats)))
        lines = self._coming_lines(request)
        alone = self._alone(lines, request)
        if request.observed:
            columns = {
                f"{name}_score": one._marginal(request, questions).columns["score"] for name, one in alone.items()
            }
        elif request.outcome is not None:
            columns = self._of_outcome(lines, alone, request, questions)
        else:
            columns = {name: _spread(lines, x) for name, x in self._rates(lines, alone, request).items()}
        keys = self.names.key_columns(request.source, lines.keys, request.where)
        return Answers(keys, columns, only(lines.notes, "near_miss"), lines.rows, lines.unseen)

    def _alone(self, lines: ComingLines, request: NewRowsRequest) -> dict[str, _OneStat]:
        sizes: dict[tuple[str, str], Floats | None] = {}
        for counted in self.stats.values():
            if (key := (counted.stated(Side.SIZE)[0], size_text(counted))) not in sizes:
                sizes[key] = None
                if counted.paired or can_parse(request.source, key[1]):
                    sizes[key] = read_coming(request.source, Request(where=request.where), counted)[1]
                elif len(counted.given) == 1:
                    sizes[key] = np.ones(len(lines.rows))
        return {
            name: _OneStat(name, one, self.names, lines, sizes[one.stated(Side.SIZE)[0], size_text(one)])
            for name, one in self.stats.items()
        }

    def _rates(self, lines: ComingLines, alone: Mapping[str, _OneStat], request: NewRowsRequest) -> dict[str, Floats]:
        """The columns of the table, with totals wherever the rows or the playing time give trials."""
        summaries = lines.joint.summaries(self._figures, self._level(request.level))
        if request.quantity is not None:
            return dict(zip(("mean", "low", "high"), summaries[self.chosen(request.quantity)], strict=True))
        columns = stat_columns(summaries)
        if lines.playing_time:
            columns |= lines.playing_time.columns
        if lines.playing_time or any(one.n is not None and one.family.counts for one in alone.values()):
            trials = self._trials(lines, alone, replace(request, expected=False), project=False)
            for name, rates in lines.joint.rates.items():
                if rates.family.counts and trials.sizes[name] in trials.sources:
                    columns[f"{name}_total"] = rates.mean * trials.expected(trials.sizes[name], lines.joint)
        return columns

    def _trials(
        self,
        lines: ComingLines,
        alone: Mapping[str, _OneStat],
        request: NewRowsRequest,
        project: bool = True,
        asked: Sequence[str] = (),
    ) -> LineTrials:
        """Those in the rows, or else the playing time, or else one size as past rows have it; and the rest by those.

        That size is the one of the statistics `asked` about, if they share one. Otherwise it is an exposure, since
        minutes are steadier than attempts, or failing that the commonest.
        """
        sizes = {name: size_text(counted) for name, counted in self.stats.items()}
        commonest = sorted(sizes, key=lambda name: -list(sizes.values()).count(sizes[name]))
        roots = [name for name in commonest if alone[name].n is not None]
        bases = [name for name in roots if len(self.stats[name].given) > 1]
        playing = lines.playing_time if lines.playing_time and (lines.playing_time.by_row or not project) else None
        counts = {_outcome_text(one): name for name, one in self.stats.items() if alone[name].family.counts}
        if not bases and not playing and project and (free := [n for n in commonest if sizes[n] not in counts]):
            own = {sizes[name] for name in asked}
            free.sort(key=lambda name: ({sizes[name]} != own, alone[name].family.bounded))
            bases = [name for name in free if alone[name].family.counts and name not in roots][:1]
            roots += bases
        sources: dict[str, Source] = {}
        couplings, shares = dict[str, float](), self._dependence[1]
        for name in (name for name in commonest if sizes[name] in map(sizes.__getitem__, roots)):
            if sizes[name] in sources and not couplings:
                continue
            one = alone[name]
            found = one._trials(one._coming(request), request, "Odds and simulations").take(lines.usable)
            sources.setdefault(sizes[name], found)
            if found.variance.any():
                couplings[name] = found.coupling
        if playing and not bases:
            sources[playing.size] = playing.amounts
        for name in sorted(sizes, key=lambda name: sizes[name] in counts):
            size, parent = sizes[name], counts.get(sizes[name])
            if size in sources:
                continue
            if parent and sizes[parent] in sources:
                sources[size] = OutcomeOf(parent)
            elif bases:
                sources[size] = in_proportion(size, sizes[bases[0]], lines.ratio(name, bases[0]), sizes, shares)
            elif playing:
                sources[size] = in_proportion(size, playing.size, playing.ratio(name), sizes, shares)
            elif project:
                raise DataError(f"Odds and simulations need each row's {size}. Add that column, with what you expect.")
        whole = frozenset(sizes[name] for name, one in alone.items() if one.family.bounded)
        return LineTrials(sizes, sources, whole, couplings)

    def _of_outcome(
        self, lines: ComingLines, alone: Mapping[str, _OneStat], request: NewRowsRequest, questions: Sequence[Question]
    ) -> dict[str, Floats]:
        """Exactly for one statistic whose trials owe nothing to the others, and otherwise from draws of the line."""
        assert request.outcome is not None
        node = parse_outcome(request.outcome, self.stats, self._figures)
        stats = list(dict.fromkeys(part.label[1] for part in walk([node]) if part.op is COLUMN))
        trials = self._trials(lines, alone, request, asked=stats)
        given = request.given_line(len(lines.rows), lines.line)
        if node.op is COLUMN and node.label[0] == "count":
            name = node.label[1]
            self._check_line_is_a_count(name, request.outcome, given)
            if trials.is_direct(name):
                return dict(alone[name]._marginal(replace(request, outcome=None), questions).columns)
        columns = unanswered(questions, len(lines.rows))
        step = max(_DRAWN_AT_ONCE // (ODDS_DRAWS * len(stats)), 1)
        for some in in_blocks(np.arange(len(lines.usable)), step):
            joint, own, rows = lines.joint.take(some), trials.take(some), lines.usable[some]
            drawn = draw_lines(joint, *self._dependence, own, stats, some, ODDS_DRAWS, 0)
            values = np.broadcast_to(self._value(node, drawn, own), (ODDS_DRAWS, len(some)))
            predictive = DrawnOutcome(values, partial(self._expectations, node, joint, own, stats))
            put(questions, predictive, given, rows, columns)
        return columns

    def _check_line_is_a_count(self, name: str, outcome: str, given: Sequence[Floats]) -> None:
        """The name avg stands for hits, but a line of .300 was not meant for those."""
        counted = self.stats[name]
        is_renamed = outcome.strip() == name != _outcome_text(counted) and counted.luck != "normal"
        if is_renamed and any(((x > 0) & (x < 1) & (x % 0.25 > 0)).any() for x in given):
            rate = f"{name} / ({size_text(counted)})"
            raise Error(f"As an outcome, {name} is a count, and the line is a rate. For that, give outcome={rate!r}.")

    def _value(self, node: Node, drawn: DrawnLines, trials: LineTrials) -> Floats:
        """Of an outcome's node; see `parse_outcome`."""
        values = {}
        for part in (part for part in walk([node]) if part.op is COLUMN):
            kind, name = part.label
            y, n = drawn.outcomes[name], drawn.trials[trials.sizes[name]]
            if kind == "rate" and self.stats[name].luck != "normal":
                with np.errstate(all="ignore"):
                    y = y / n
            values[part] = n if kind == "trials" else y
        value = np.asarray(evaluate(node, values), np.float64)
        return np.where(np.isfinite(value), value, np.nan)

    def _expectations(self, node: Node, joint: JointRates, trials: LineTrials, stats: list[str]) -> Floats:
        """(points, rows) of the outcome with no luck in it."""
        talents = joint.only(stats).at(normal_points(len(stats), _MEAN_POINTS))
        n = {trials.sizes[name]: trials.expected(trials.sizes[name], joint) for name in stats}
        y = {name: joint.rates[name].family.outcome(x.T, n[trials.sizes[name]]) for name, x in talents.items()}
        return np.broadcast_to(self._value(node, DrawnLines(y, n), trials), (_MEAN_POINTS, len(joint)))

    def _joint(self, request: NewRowsRequest, draws: int, seed: int) -> Answers:
        """Any trials that had to be drawn, each statistic's outcome, and the derived figures of the rates that came."""
        lines = self._coming_lines(request)
        check_simulated(draws * len(lines.rows) * (len(self.stats) + len(self.derived)))
        trials, stats = self._trials(lines, self._alone(lines, request), request), list(self.stats)
        nodes = {name: parse_outcome(name, self.stats, self._figures) for name in (*stats, *self.derived)}
        shown = [size for size in trials.sources if trials.is_drawn(size) and size not in nodes]
        order, columns = np.argsort(lines.entity, kind="stable"), dict[str, Floats]()
        firsts = run_starts(lines.entity[order])  # an entity's rows are drawn in one block
        cuts = firsts[run_starts(firsts * draws * len(stats) // _DRAWN_AT_ONCE)[1:]]
        for some in np.split(order, cuts) if len(order) else ():
            joint, own = lines.joint.take(some), trials.take(some)
            drawn = draw_lines(joint, *self._dependence, own, stats, lines.entity[some], draws, seed)
            values = {size: n for size, n in drawn.trials.items() if size in shown}
            for name, x in (values | {name: self._value(node, drawn, own) for name, node in nodes.items()}).items():
                if name not in columns:
                    columns[name] = np.full((draws, len(lines.rows)), np.nan)
                columns[name][:, lines.usable[some]] = x
        columns = columns or {name: np.full((draws, len(lines.rows)), np.nan) for name in nodes}
        keys = self.names.key_columns(request.source, lines.keys, request.where)
        return Answers(keys, columns, only(lines.notes, "near_miss"))


def _outcome_text(counted: Counted) -> str:
    return counted.stated(Side.OUTCOME)[1]


def _spread(lines: ComingLines, values: Floats) -> Floats:
    """Over all the rows, from the usable ones."""
    column = np.full(len(lines.rows), np.nan)
    column[lines.usable] = values
    return column
