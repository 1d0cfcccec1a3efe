"""Fit a line: every statistic alone, and then for each a ridge regression on what all of them say."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError
from truetalent.numerics.codes import run_starts
from truetalent.numerics.threads import one_blas_thread, parallel_map
from truetalent.progress import task
from truetalent.projection.amounts import amount_factor
from truetalent.projection.calendar import time_scales
from truetalent.projection.calibration import SPELLS, find_amounts
from truetalent.projection.filter_run import FilterRun, played_before
from truetalent.projection.filtering import ESTIMATES, FormulaEvaluator, TalentEstimates
from truetalent.projection.fitting import fit_projection
from truetalent.projection.lines.ridge import Cases, fit_ridge
from truetalent.projection.lines.run import LineRun, corrected
from truetalent.projection.lines.signals import HINDSIGHT, MOST_LEVELS, Signal, SignalWriter, lasting_terms
from truetalent.projection.lines.terms import Correction, Scaling, Values, design, terms_for
from truetalent.projection.lines.widths import Misses, correlations, multipliers
from truetalent.projection.panel import Panel, PanelRows, sort_rows
from truetalent.projection.scales import scales_of
from truetalent.projection.specification import row_dispersion
from truetalent.projection.subsamples import bin_starts
from truetalent.shrinkage.shares import Shares

_MOST_CASES = 16_000  # the latest are kept: older ones have faded, and more would sharpen nothing
_MOST_REPEATED = 100_000  # rows, which give a correlation of luck to 0.003
_FEWEST_CASES = 50  # with trials, and as many events and failures: below that, a statistic has no second stage
_MEMORY = 10.0  # periods, after which a case counts half, since a game changes
# Of the doubt about talent, the share that lowers a case's weight. All of it would be efficient if the model were
# right, and none would weigh each trial alike, as a forecast is judged.
_DOUBT_SHARE = 0.3
# With this many season lines over this many seasons, the second stage learns all that the prior's terms would. The
# first then regresses to the league's mean, and need only be fitted roughly.
_AMPLE_CASES, _AMPLE_PERIODS = 8_000, 6
_LINES_A_PERIOD = 1.25  # rows of an entity, up to which they are season lines


class LineFit(NamedTuple):
    run: LineRun
    notes: list[str]


@dataclass(frozen=True, eq=False)
class _Spells:
    """The cases: each entity's rows within about two months, known only as they were at the first of them."""

    firsts: Ints  # of every spell, among the rows in order of entity and time
    kept: Ints  # the spells that are cases, in order of time
    period: Ints
    entity: Ints
    count: Floats
    season_lines: bool
    length: float  # of a period
    repeated: Ints  # the latest rows that share their spell with others

    @classmethod
    def of(cls, known: Panel, rows: PanelRows) -> "_Spells":
        """Those of the opening are left out, since nothing was known then."""
        length, time = time_scales(known, rows)["period"], rows["time"] - rows["time"].min()
        firsts = bin_starts(rows, length / SPELLS)
        kept = np.argsort(time[firsts], kind="stable")
        kept = kept[time[firsts[kept]] >= length / 2]
        if len(kept) > _MOST_CASES:
            kept = kept[time[firsts[kept]] >= time[firsts[kept[-_MOST_CASES]]]]
        periods = time[firsts[kept]] / length
        season_lines = len(time) <= _LINES_A_PERIOD * len(run_starts(rows["entity"], time // length))
        count = 0.5 ** ((periods.max(initial=0) - periods) / _MEMORY)
        sizes = np.diff(firsts, append=len(time))
        repeated = np.flatnonzero(np.repeat(sizes > 1, sizes))
        repeated = repeated[np.argsort(time[repeated], kind="stable")[-_MOST_REPEATED:]]
        return cls(
            firsts, kept, periods.astype(np.intp), rows["entity"][firsts[kept]], count, season_lines, length, repeated
        )

    @property
    def ample(self) -> bool:
        return self.season_lines and len(self.kept) >= _AMPLE_CASES and len(np.unique(self.period)) >= _AMPLE_PERIODS

    def first(self, x: Floats) -> Floats:
        return x[self.firsts[self.kept]]

    def scatter(self, evaluator: FormulaEvaluator) -> Floats:
        """Each repeated row's distance from its spell's own rate, in proportion to the sd of its luck."""
        y, n, rows = evaluator["y"], evaluator["n"], self.repeated
        spell = np.searchsorted(self.firsts, rows, "right") - 1
        made, tried = (np.add.reduceat(x, self.firsts)[spell] for x in (y, n))
        family, rate = evaluator.family, evaluator["estimate"][rows]
        unit = n[rows] * family.variance(rate) * amount_factor(family, evaluator.params.__getitem__, rate)
        return np.asarray(
            (y[rows] - n[rows] * made / np.where(tried > 0, tried, 1)) / np.sqrt(np.where(unit > 0, unit, np.inf))
        )

    def total(self, x: Floats) -> Floats:
        return np.add.reduceat(x, self.firsts)[self.kept]


class _Record(NamedTuple):
    """One statistic's cases."""

    first: TalentEstimates
    hindsight: Floats
    rate: Floats
    n: Floats
    row_size: Floats
    scatter: Floats  # see _Spells.scatter

    @classmethod
    def of(cls, evaluator: FormulaEvaluator, spells: _Spells) -> "_Record":
        n, family = spells.total(evaluator["n"]), evaluator.family
        some = np.where(n > 0, n, np.inf)

        def averaged(name: str) -> Floats:
            """As the rate that it gives, since it is rates that add up."""
            league = evaluator["league"]
            rates = (family.inverse_link(family.link(league) + evaluator[name]), league)
            moved, plain = (family.link(family.clip(spells.total(evaluator["n"] * x) / some)) for x in rates)
            return np.asarray(moved - plain)

        first = TalentEstimates(*(spells.first(evaluator[name]) for name in ESTIMATES))
        rate, size = (spells.total(x) / some for x in (evaluator["y"], evaluator["n"] ** 2))
        return cls(
            first._replace(context=averaged("context")), averaged(HINDSIGHT), rate, n, size, spells.scatter(evaluator)
        )

    def luck(self, part: FilterRun, rate: Floats) -> Floats:
        """The variance of one trial at this rate, over the family's own."""
        family, params = part.panel.family, part.params
        swing = row_dispersion(family, params.__getitem__, np.maximum(self.row_size, family.size_offset), rate)
        return np.asarray(params["noise"] * swing * amount_factor(family, params.__getitem__, rate))


@one_blas_thread()
def fit_lines(
    panels: Mapping[str, Panel],
    method: str,
    at: float,
    held: Mapping[str, Mapping[str, float]],
    toward: str | None,
) -> LineFit:
    """Nothing on or after `at` is looked at. `toward` is "mean", or None for the panels' terms."""
    absorbed = played_before(next(iter(panels.values())), at)
    known = {name: panel.take(absorbed) for name, panel in panels.items()}
    for name, panel in known.items():
        if absorbed.any() and not panel.rows["n"].any():
            raise DataError(f"{name} has no {panel.family.columns[1]} in the rows to fit on. Leave it out of `stats`.")
    lead = _lead(known)
    if not absorbed.any():
        fit_projection(panels[lead], method, at)  # which says why not
    rows = sort_rows(known[lead].rows)[0]
    spells = _Spells.of(known[lead], rows)
    rough = spells.ample and method != "drift" and toward is None and _has_few_levels(known[lead])
    parts, records, signals, values, notes = {}, {}, list[tuple[str, Signal]](), [], []
    with task("Fitting the statistics", 2 * len(panels)) as advance:
        for name, panel in panels.items():
            writer, quick = SignalWriter(panel, name == lead), rough and "outside" not in panel.rows
            own = dict(held.get(name, {}))
            if name != lead and not np.ptp(known[name].rows["time"][known[name].rows["n"] > 0]):
                own = _by_moments(known[name], method, spells.length) | own
                notes.append(f"{name} was recorded at only one time, so its spread is a rough estimate by moments.")
            fitted = fit_projection(panel, method, at, own, "mean" if quick else toward, more=writer, rough=quick)
            parts[name], records[name] = fitted.filter_run, _Record.of(fitted.evaluator, spells)
            signals += [(name, signal) for signal in writer.signals]
            values += [spells.first(fitted.evaluator[signal.formula]) for signal in writer.signals]
            notes += [f"{name}: {note}" for note in fitted.notes]
            advance()
        owners, formulas = [owner for owner, _ in signals], [signal.formula for _, signal in signals]
        scaling = Scaling.learn(owners, formulas, values, spells.count * (records[lead].n + 1e-9))
        scores, corrections, misses = scaling.standardised(values, np.float32), {}, []

        def second_stage(name: str) -> tuple[Correction, Misses]:
            fit = _correction(name, parts[name], records[name], signals, scores, spells, validate=not rough)
            return _with_widths(*fit, parts[name], records[name], spells)

        for name, found in zip(parts, parallel_map(second_stage, list(parts), scores.size), strict=True):
            corrections[name] = found[0]
            misses.append(found[1])
            advance()
    scatter = np.array([record.scatter for record in records.values()])
    neutral = [term.column for term in lasting_terms(known[lead], rows)]
    shares = Shares.learn({name: (panel.family, panel.rows["y"], panel.rows["n"]) for name, panel in known.items()})
    return LineFit(
        LineRun(parts, lead, neutral, scaling, corrections, *correlations(misses, spells.count, scatter), shares), notes
    )


def _lead(panels: Mapping[str, Panel]) -> str:
    """A statistic whose trials are there in the most rows, and are those of the most statistics."""
    totals = {name: float(panel.rows["n"].sum()) for name, panel in panels.items()}
    alike = Counter(totals.values())

    def merit(name: str) -> tuple[bool, int, int, float]:
        panel = panels[name]
        return not panel.known_variance, alike[totals[name]], int(np.count_nonzero(panel.rows["n"])), totals[name]

    return max(panels, key=merit)


def _by_moments(known: Panel, method: str, period: float) -> dict[str, float]:
    """What a statistic that is new to the rows cannot be fitted without."""
    rows = sort_rows(known.rows)[0]
    amounts = find_amounts(known, rows)
    scales = scales_of(replace(known, proportional=bool(amounts)), rows, period, amounts)
    return {"skill_sd": scales["spread"]} if method == "drift" else {"ballast": scales["rough_ballast"]}


def _has_few_levels(panel: Panel) -> bool:
    return all(len(panel.levels.get(term.column, ())) <= MOST_LEVELS for term in panel.terms("toward"))


def _correction(
    name: str,
    part: FilterRun,
    record: _Record,
    signals: list[tuple[str, Signal]],
    scores: Values,
    spells: _Spells,
    validate: bool,
) -> tuple[Correction, Floats, float]:
    """One statistic's second stage, fitted against each time's own league; its shift of each case; and its df."""
    family, events = part.panel.family, record.rate @ record.n
    rarer = min(events, record.n.sum() - events) if family.bounded else events
    if np.count_nonzero(record.n) < _FEWEST_CASES or (family.counts and rarer < _FEWEST_CASES):
        return Correction.none(), np.zeros(len(record.n)), 0.0
    first, terms = record.first, terms_for(name, signals)
    doubt = first.variance / family.variance(first.talent)
    trials = spells.count * record.n / (record.luck(part, first.talent) + _DOUBT_SHARE * record.n * doubt)
    offset = family.link(first.talent) + record.hindsight
    cases = Cases(record.rate, trials, spells.count * (record.n > 0), offset, spells.period, spells.entity)
    factors = np.array([term.factors for term in terms])
    groups, matrix = np.unique([term.group for term in terms], return_inverse=True)[1], design(scores, factors)
    fit = fit_ridge(matrix, groups, cases, family, part.params["spread"], validate)
    if not fit.coefficients.any():
        return Correction.none(), np.zeros(len(record.n)), 0.0
    shift = fit.coefficients.astype(matrix.dtype) @ matrix + (fit.intercept - fit.coefficients @ fit.means)
    causes, ends = [term.cause for term in terms], (float(shift.min()), float(shift.max()))
    return Correction(factors, causes, fit.coefficients, fit.means, fit.intercept, *ends), shift, fit.df


def _with_widths(
    correction: Correction, shift: Floats, df: float, part: FilterRun, record: _Record, spells: _Spells
) -> tuple[Correction, Misses]:
    """Scale the first stage's variances to the line's own misses. Luck's is free only where no rows could show it."""
    family, params, tried = part.panel.family, part.params, record.n > 0
    estimates = corrected(family, record.first, record.first.context + shift, correction)
    rate, n = estimates.talent, np.where(tried, record.n, np.inf)
    luck = record.luck(part, rate) * family.variance(rate) / n
    shown = tried * np.maximum(1 - family.size_offset / n, 0)  # one trial varies alike, however well talent is known
    talent = shown * estimates.variance
    miss, parts = tried * (record.rate - rate), [talent * estimates.reliability, talent * (1 - estimates.reliability)]
    if not len(correction.coefficients):
        return correction, Misses(miss, luck, talent)
    cases = float(spells.count @ tried)
    squares = miss**2 * (cases + df) / max(cases - df, 1)  # for what the fit took out, and its own error will add
    free = spells.season_lines and not family.bounded and not part.panel.known_variance
    found = multipliers(squares, luck * (not free) + ~tried, np.array([*parts, luck * free]), spells.count * tried)
    if family.counts and found[2] * params["noise"] < 1:
        found[2] = 1 / params["noise"]
        found[:2] = multipliers(squares, luck * found[2] + ~tried, np.array(parts), spells.count * tried)
    correction = replace(correction, record_doubt=float(found[0]), prior_doubt=float(found[1]), luck=float(found[2]))
    return correction, Misses(miss, luck * found[2], found[:2] @ parts)
