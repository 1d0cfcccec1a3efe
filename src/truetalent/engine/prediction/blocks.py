"""New rows in blocks of bounded size, each checked and with its uncertain inputs worked out."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.special import ndtri

from truetalent.arrays import Bools, Floats, Ints
from truetalent.engine.data import Data
from truetalent.engine.layout import Layout
from truetalent.engine.prediction.cases import NewRows, Question, in_row
from truetalent.engine.prediction.clouds import AT_ONCE, Cloud, DrawnCloud, NormalCloud, Values, taken
from truetalent.engine.prediction.delta import Linearised, plan_of
from truetalent.engine.prediction.history import Continued, History, pasts_in
from truetalent.engine.prediction.levels import role
from truetalent.engine.prediction.rules import scattered
from truetalent.engine.prediction.stages import Stages, cut, data_slot
from truetalent.engine.prediction.unknowns import Approximation, Unknowns
from truetalent.engine.threads import spread
from truetalent.errors import DataError, listed
from truetalent.language import functions as f
from truetalent.language.distributions.base import Argument
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.graph import COLUMN, PARAMETER, POSITIVE, REAL, Node, Range, constant, substitute
from truetalent.language.model import Model
from truetalent.language.program import Program, evaluate

_ROWS = 16_384
_ELEMENTS = 4_000_000  # of any one array that is held for more than a block


class Block:
    def __init__(self, stages: Stages, rows: Ints, cloud: Cloud, linearised: Linearised | None = None) -> None:
        self.stages, self.rows, self.size, self.cloud, self.linearised = stages, rows, len(rows), cloud, linearised
        self.endless = linearised.endless if linearised else np.zeros(self.size, bool)

    def column(self, node: Node) -> Floats:
        return np.broadcast_to(evaluate(node, self.cloud.data), self.size)

    @cached_property
    def undetermined(self) -> tuple[Bools, Bools]:
        """The rows whose mean the fit does not determine, and those whose outcome's distribution it does not."""
        found = np.zeros((2, self.size), bool)
        if self.linearised and self.linearised.fit.flat.size and self.stages.inputs:
            assert isinstance(self.cloud, NormalCloud)
            (lines, targets), means, rest = self.stages.outer, {}, []
            for outcomes, distribution in lines:
                if isinstance(distribution, DensityOnly):
                    rest += distribution.args
                    continue
                for outcome, own in zip(outcomes, distribution.marginals(), strict=True):
                    centre, luck, mean = substitute([*own.whereabouts(), *own.mean()], means)
                    means |= {outcome: f.where(f.less(f.absolute(mean), np.inf), mean, centre)} if role(outcome) else {}
                    rest += [centre, luck]
            first = substitute(targets[:1], means) or [constant(0)]
            changed = self.linearised.undetermined(self.cloud, Program([*first, *rest]))
            found[:] = changed[0], np.any(changed, axis=0)
        return found[0], found[1]


class Work:
    """One pass over some new rows."""

    def __init__(self, model: Model, layout: Layout, unknowns: Unknowns, history: History | None, data: Data) -> None:
        self.model, self.unknowns, self.history, self.data = model, unknowns, history, data
        self.fit = unknowns if isinstance(unknowns, Approximation) else None
        self.vectors = unknowns.typical if isinstance(unknowns, Approximation) else unknowns.vectors
        self.strict = True  # whether a row that the model makes impossible is refused
        self.new = NewRows(model, layout, data, working=bool(self.fit))

    @cached_property
    def _continued(self) -> Continued:
        assert self.history
        return Continued(self.history, self.model, self.data)

    def answered(
        self, question: Question, legal: Range, chance: bool, width: int, answer: Callable[[Block], Floats]
    ) -> Floats:
        """(width, rows), NaN where a row lacks an input. Rows that the model cannot tell apart are worked out once."""
        found, self.strict = np.full((width, self.data.n), np.nan), chance
        for case, rows in self.new.cases(question, np.arange(self.data.n), chance):
            own = _Case(self, case, legal, self.vectors)
            distinct, copies = own.distinct(rows)

            def work(job: tuple[Ints, Values], own: _Case = own) -> Floats:
                with np.errstate(all="ignore"):
                    return answer(own.block(*job))

            for jobs in own.jobs(distinct):
                for job, part in zip(jobs, spread(work, jobs, 4 * len(distinct) * len(self.vectors)), strict=True):
                    found[:, _span(job[0])] = part
            if copies is not None:
                found[:, _span(rows)] = found[:, distinct].take(copies, axis=1)
        return found

    def drawn(self, question: Question, draws: int, rng: np.random.Generator) -> Iterator[tuple[slice, Block, Values]]:
        """Joint draws of the inputs, some draws and some rows at a time."""
        cases = list(self.new.cases(question, np.arange(self.data.n), chance=True))
        size = max(self.vectors.shape[1], self.data.n if self.model.effects else 1)
        step, order = max(1, _ELEMENTS // size), np.resize(rng.permutation(len(self.vectors)), draws)
        for part in (slice(i, min(i + step, draws)) for i in range(0, draws, step)):
            count, noise = part.stop - part.start, {}
            vectors = self.vectors if self.fit else self.vectors[order[part]]
            for placed in dict.fromkeys(self.new.placed.values()):
                noise |= placed.noise(count, rng, lambda nodes, rows, at=vectors: self.values(nodes, rows, at))  # type: ignore[misc]
            if self.fit:
                errors = rng.standard_normal((count, self.fit.spread.shape[1]))
                effects = self.fit.effects.draw(rng, count) if self.fit.effects else None
            for case, rows in cases:
                own = _Case(self, case, REAL, vectors)
                for some, pasts in (job for jobs in own.jobs(rows, count) for job in jobs):
                    fresh = {node: z[:, places[some]] for node, (z, places) in noise.items()}
                    block = own.block(some, pasts, fresh)
                    if isinstance(block.cloud, NormalCloud) and block.linearised:
                        yield part, block, block.cloud.drawn(block.linearised.deviations(errors, effects, fresh))
                    else:
                        yield part, block, next(block.cloud.points(None, exact=True))[1]

    def values(self, roots: Sequence[Node], rows: Ints, vectors: Floats) -> Values:
        """The leaves that these rows supply, with the unknowns from each vector and the fresh slots at 0."""
        values: Values = {}
        for node in in_row(roots):
            if node.unknowns and not node.args and node not in self.new.values:
                place = self.new.layout.places.get(node.label) if node.op is PARAMETER else None
                values[node] = 0.0 if place is None else np.asarray(vectors[:, place, None], np.float64)
            elif node in self.new.values:
                found = self.new.values[node]
                found = found[_span(rows)] if np.ndim(found) else [found]
                values[node] = np.asarray(vectors[:, found], np.float64) if node.unknowns else found
        return values


class _Case:
    def __init__(self, work: Work, question: Question, legal: Range, vectors: Floats) -> None:
        self.work, self.vectors, self.stages = work, vectors, cut(question, legal, drawn=not work.fit)
        self.roots = question.roots
        self.unknowns = sorted({unknown for node in self.roots for unknown in node.unknowns}, key=repr)
        self.pasts = pasts_in(self.roots)
        self.pasts = list(dict.fromkeys(self.pasts + plan_of(self.stages.inputs).pasts)) if work.fit else self.pasts
        self.checks, self.counts = [Argument("prediction", node, legal) for node in question.targets], []
        for outcomes, distribution in question.lines:
            self.checks += distribution.arguments()
            self.counts += [a for a in distribution.arguments() if a.name.startswith("n of ")]
            if len(outcomes) == 2:  # the shift that DixonColes gives the low scores can be too much
                cells = [distribution.logpdf(*map(constant, scores)) for scores in product((0, 1), repeat=2)]
                self.checks += [Argument("chance of a low score", f.exp(cell), POSITIVE) for cell in cells]
        if not work.strict:
            self.checks = []
        self.checks = [a for a in self.checks if not any(role(unknown) == "outcome" for unknown in a.node.unknowns)]
        self.checking = Program([argument.node for argument in self.checks], self.pasts)

    def distinct(self, rows: Ints) -> tuple[Ints, Ints | None]:
        """The first of each set of equal rows, in order, and each row's place among those."""
        columns = [x for node in in_row(self.roots) if np.ndim(x := self.work.new.values.get(node))]

        def hashes(some: Ints) -> Any:
            found = np.zeros(len(some), np.uint64)
            for column in columns:
                found = (found ^ column[_span(some)].astype(np.float64).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
                found ^= found >> np.uint64(32)
                found *= np.uint64(0xBF58476D1CE4E5B9)
            return found

        glimpse = rows[:: max(1, len(rows) // 8192)]
        if self.pasts or len(rows) < 16 or len(np.unique(hashes(glimpse))) > 0.97 * len(glimpse):
            return rows, None
        _, copies = np.unique(hashes(rows), return_inverse=True)
        firsts = np.empty(copies.max() + 1, np.intp)
        firsts[copies[::-1]] = np.arange(len(rows))[::-1]
        return rows[np.sort(firsts)], firsts.argsort().argsort()[copies]

    def jobs(self, rows: Ints, draws: int = 1) -> Iterator[list[tuple[Ints, Values]]]:
        """Blocks of rows, with their past() sums, which take a pass over the history and so are found for many."""
        fit, vectors = self.work.fit, self.vectors
        width = fit.spread.shape[1] + fit.flat.shape[1] if fit else 1
        step = max(1, min(_ROWS, 2 * AT_ONCE // max(draws, len(vectors)), _ELEMENTS // 4 // (1 + width)))
        many = max(step, _ELEMENTS // len(vectors)) if self.pasts else len(rows)
        for some in (rows[i : i + many] for i in range(0, len(rows), many)):
            pasts = {}
            if self.pasts:
                inside = list({unknown for node in self.pasts for unknown in node.unknowns})
                pasts = self.work._continued.sums(self.pasts, self.work.values(inside, some, vectors), some)
            yield [(some[i : i + step], taken(pasts, slice(i, i + step))) for i in range(0, len(some), step)]

    def block(self, rows: Ints, pasts: Values, fresh: Values | None = None) -> Block:
        work, stages = self.work, self.stages
        values = work.values(self.roots, rows, self.vectors) | pasts
        if work.fit:
            self._check(values, rows)
            places = {
                node: x[_span(rows)] if np.ndim(x) else x
                for node in self.unknowns
                if (x := work.new.values.get(node)) is not None
            }
            linearised = Linearised(stages, work.fit, values, places, len(rows))
            return Block(stages, rows, linearised.cloud(), linearised)
        few = slice(None, None, max(1, len(self.vectors) // 15))
        self._check({node: x[few] if np.ndim(x) == 2 else x for node, x in values.items()}, rows)
        if fresh is None:
            slots = [node for node in self.unknowns if role(node) == "fresh"]
            fresh = (
                dict(zip(slots, ndtri(scattered(len(slots) + 1, len(self.vectors))[1:, :, None]), strict=True))
                if slots
                else {}
            )
        found = Program([*stages.inputs, *stages.data], pasts)(values | fresh)
        inputs = np.empty((len(stages.inputs), len(self.vectors), len(rows)))
        for own, x in zip(inputs, found, strict=False):
            own[:] = x
        return Block(stages, rows, DrawnCloud({data_slot(i): x for i, x in enumerate(found[len(inputs) :])}, inputs))

    def _check(self, values: Values, rows: Ints) -> None:
        """Refuse the first row that is impossible at the estimates, or in most draws."""
        for argument, found in zip(self.checks, self.checking(values), strict=True):
            (name, node, (low, high)), found = argument, np.atleast_2d(found)
            legal = (found >= low) & (found <= high) & np.isfinite(found)
            legal &= found == np.floor(found) if argument in self.counts else True
            if legal.all() or not len(bad := np.flatnonzero(legal.mean(axis=0) < 0.5)):
                continue
            value, row = np.median(found[:, bad[0]]), rows[bad[0]]
            wanted = f"lie between {low:g} and {high:g}" if high < np.inf else f"be at least {low:g}"
            wanted = "be a whole number, 0 or more" if argument in self.counts else wanted
            cause = f"the {name} comes to {value:.6g}, but must {wanted}"
            cause = cause if np.isfinite(value) else f"the {name} cannot be worked out, or is impossible"
            columns = [part for part in in_row([node]) if part.op is COLUMN and part in self.work.data.numbers]
            cells = listed(f"{part.label} is {self.work.data.numbers[part][row]:.10g}" for part in columns)
            remedy = "Leave the row out, or keep the model in range with logistic(), exp() or clip()."
            raise DataError(
                f"Row {self.work.data.rows[row]}: {f'where {cells}, ' if cells else ''}{cause}. "
                + (remedy if node.unknowns else "Correct the row, or leave it out.")
            )


def _span(rows: Ints) -> Ints | slice:
    """Rows, in order, as a slice where they are unbroken: that copies nothing."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
