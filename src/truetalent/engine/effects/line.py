"""One term's rows, between the latents and parameters on one side and its channels on the other."""

from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.engine.effects.channels import channels_of
from truetalent.engine.effects.keyed import Key, Keyed, added, contract, ordered
from truetalent.engine.effects.scatter import add_at, pick, spread_to, total
from truetalent.engine.term import Term
from truetalent.language.graph import Node


class Frame(NamedTuple):
    """A line at some parameters."""

    values: dict[Node, Any]
    offsets: list[Any]
    loadings: Keyed


class Line:
    def __init__(self, term: Term, parameters: int) -> None:
        self.channels, self.n = channels_of(term.form), term.n
        lookups = {predictor.slot: predictor.lookups for predictor in term.form.predictors}
        self.places: list[Ints] = [term.values[lookups[slot][0][0]] - parameters for slot in self.channels.latents]
        self.pairs = list(combinations(range(len(self.places)), 2))
        # Where each pair of a row's latents sits in H. Joint, which knows every line, adds those off the diagonal.
        self.entries: dict[Key, Ints] = {(j, j): places for j, places in enumerate(self.places)}
        # A row that looks up one level twice adds to its diagonal twice.
        same = {(j, k): self.places[j] == self.places[k] for j, k in self.pairs}
        self._twice: Keyed = {pair: 1.0 + rows for pair, rows in same.items() if rows.any()}
        self._term = term = replace(term, form=term.form._replace(predictors=self.channels.predictors))
        predictors = term.form.predictors
        self.designs = [term.design(predictor) for predictor in predictors]
        self.columns = [np.array([term.values[name] for name, _ in p.columns], np.intp) for p in predictors]
        self.lookups = [[(term.values[level], term.values[x]) for level, x in p.lookups] for p in predictors]

    def frame(self, theta: Floats) -> Frame:
        channels, values = self.channels, self._term.at(theta, self.designs)
        offsets, loadings = channels.offsets(values), channels.loadings(values)
        values.update(zip(channels.slots, offsets, strict=True))
        return Frame(values | channels.held(values), offsets, loadings)

    def at(self, frame: Frame, z: Floats) -> dict[Node, Any]:
        """The values for the channels' programs, at latents (..., starts, size)."""
        values, slots = dict(frame.values), self.channels.slots
        own = [pick(z, places) for places in self.places]
        values.update(zip(self.channels.latents, own, strict=True))
        for (a, j), loading in frame.loadings.items():
            values[slots[a]] = values[slots[a]] + loading * own[j]
        return values

    def looked_up(self, z: Floats) -> Keyed:
        return {(j,): pick(z, places) for j, places in enumerate(self.places)}

    def push(self, frame: Frame, slopes: Keyed, into: Floats) -> None:
        """Add a gradient by the channels to one by the latents."""
        for (j,), part in contract("a,aj->j", slopes, frame.loadings).items():
            add_at(into, self.places[j], part)

    def weigh(self, frame: Frame, seconds: Keyed, into: Floats) -> None:
        """Add minus the Hessian by the latents to the entries, from the derivatives by (a, b) with a <= b."""
        seconds = seconds | {key[::-1]: part for key, part in seconds.items()}
        half = contract("ab,aj->jb", seconds, {key: -loading for key, loading in frame.loadings.items()})
        for pair, part in contract("jb,bk->jk", half, frame.loadings, ordered).items():
            add_at(into, self.entries[pair], part * self._twice[pair] if pair in self._twice else part)

    def pull(self, pulls: Keyed, slopes: Keyed, into: Floats) -> None:
        """Add a gradient by the channels (a,) and the loadings (a, j) to one by the parameters."""
        for (s,), part in added(contract("sa,a->s", pulls, slopes), contract("saj,aj->s", pulls, slopes)).items():
            design, part = self.designs[s], spread_to(part, (len(into), self.n))
            into[:, self.columns[s]] += part @ design.T if design.shape[1] > 1 else total(part)[:, None] * design.T
            for places, x in self.lookups[s]:
                add_at(into, places, part * x)

    def cross(self, s: int, places: Ints, weight: Any, into: Floats) -> None:
        """into[:, parameter, places] += weight * the parameter's coefficient in predictor s."""
        flat, size = into.reshape(len(into), -1), into.shape[2]
        for parameter, x in [*zip(self.columns[s], self.designs[s], strict=True), *self.lookups[s]]:
            add_at(flat, parameter * size + places, weight * x)

    def square(self, s: int, t: int, weight: Any, into: Floats) -> None:
        """Add the sum over rows of weight * predictor s's coefficients * predictor t's."""
        left, right, weight = self.designs[s], self.designs[t], spread_to(weight, (len(into), self.n))
        if left.shape[1] == 1:
            sums = weight @ right.T if right.shape[1] > 1 else total(weight)[:, None] * right.T
            block = left * sums[:, None]
        elif right.shape[1] == 1:
            block = (weight @ left.T)[..., None] * right.T
        else:
            block = (left * weight[:, None]) @ right.T
        into[:, self.columns[s][:, None], self.columns[t]] += block
        for places, x in self.lookups[t]:
            self.cross(s, places, weight * x, into)
        for places, x in self.lookups[s]:
            for parameter, column in zip(self.columns[t], right, strict=True):
                add_at(into.reshape(len(into), -1), places * into.shape[2] + parameter, weight * x * column)

    def parameters(self, s: int) -> Ints:
        return np.concatenate([self.columns[s], *(np.unique(places) for places, _ in self.lookups[s])])
