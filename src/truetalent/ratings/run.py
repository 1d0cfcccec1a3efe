"""Matches and parameters, and all that the filter makes of them: past forecasts, ratings now, and coming matches."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import Error, unknown
from truetalent.projection.panel import YEAR
from truetalent.projection.state_space import FactorisedState, JointState, LinkedState
from truetalent.ratings.dynamics import COMPONENTS, channels, transitions, weights_of
from truetalent.ratings.evidence import with_market
from truetalent.ratings.filtering import filter_matches
from truetalent.ratings.fitting import fit_dynamics, recent
from truetalent.ratings.matches import OFF_SEASON, Kind, Matches, usual_scores
from truetalent.ratings.parameters import Prior, priors_of
from truetalent.ratings.preseason import NO_VIEWS, Views
from truetalent.ratings.schedule import LEAGUE, Latest, Schedule, Step, blocks_of, schedule
from truetalent.ratings.scorelines import SCORELINES, Counted, Predictors, Scorelines
from truetalent.ratings.shape import fit_shape, plain_shape
from truetalent.ratings.style import Results, Style, follow_style, follow_width, since_new_rule, usual_draw_odds

_JOINT_WORK = 2e9  # steps, by the cells of a joint covariance: a few seconds
_MATCHES_IN_A_STEP = 25  # past which a step's cost grows with their number
_MOST_JOINT = 1_000  # teams
_ROUNDS_MISSED = 4  # of a new season, after which a team that has not appeared in it has left
_LONGEST_SEASON = 300  # days


class Filtered(NamedTuple):
    rows: Ints  # of the matches, in the filter's order
    mean: Floats  # of those rows' linear predictors, with any market's view
    variance: Floats
    state: LinkedState  # with each block at its last appearance
    latest: Latest


class Standing(NamedTuple):
    """Beliefs at one time. Each array is (blocks, predictors)."""

    mean: Floats  # a team's is relative to the average of the current teams
    variance: Floats
    log_total: float  # of a match between two such average teams


@dataclass(frozen=True, kw_only=True, eq=False)
class RatingRun:
    kind: Kind
    dated: bool
    teams: int
    matches: Matches
    views: Views
    params: dict[str, float]
    at: float  # results from this time on are not used

    @cached_property
    def scorelines(self) -> Scorelines:
        return SCORELINES[self.kind](self.params)

    @cached_property
    def absorbed(self) -> Bools:
        return self.matches.played & (self.matches.time < self.at)

    @cached_property
    def _rows(self) -> Ints:
        """Those that the filter takes: up to the last result, played or not."""
        last = self.matches.time[self.absorbed].max()
        return np.flatnonzero((self.matches.home >= 0) & (self.matches.time <= last))

    @cached_property
    def joint(self) -> bool:
        """Whether the covariances between teams are affordable."""
        steps = max(len(np.unique(self.matches.time[self._rows])), len(self._rows) / _MATCHES_IN_A_STEP)
        cells = channels(self.params) * (COMPONENTS * self.teams) ** 2
        return self.teams <= _MOST_JOINT and steps * cells < _JOINT_WORK

    def _start(self) -> tuple[LinkedState, Schedule]:
        blocks = self.teams + 1
        plan = schedule(
            self.matches.take(self._rows), Latest.before_any(blocks), self.dated, merge=not self.joint, views=self.views
        )
        return (JointState if self.joint else FactorisedState)(COMPONENTS, blocks, channels(self.params)), plan

    @cached_property
    def filtered(self) -> Filtered:
        state, plan = self._start()
        predictors = with_market(*filter_matches(state, plan, self.params), plan.matches.market, self.params)
        return Filtered(self._rows[plan.order], *predictors, state, plan.latest)

    def results(self, since: float = -np.inf) -> Results:
        rows, mean, variance, _, _ = self.filtered
        used = np.flatnonzero(self.absorbed[rows] & (self.matches.time[rows] >= since))
        used = used[np.argsort(self.matches.time[rows[used]], kind="stable")]
        return Results(self.matches.take(rows[used]), mean[used], variance[used])

    @cached_property
    def _styles(self) -> Style:
        """Before each row that was filtered, and then after them all."""
        times = np.append(self.matches.time[self.filtered.rows], np.inf)
        return follow_style(self.kind, self.params, self.results(), times)

    @property
    def style(self) -> Style:
        """Now, as for one match."""
        return Style._make(column[-1:] for column in self._styles)

    @property
    def allows_draws(self) -> bool:
        return bool(self.style.draws[0])

    def history(self) -> tuple[Ints, Predictors]:
        """The rows that can be forecast, and their predictors from strictly earlier times."""
        rows, mean, variance, _, _ = self.filtered
        later = np.setdiff1d(np.flatnonzero(self.matches.home >= 0), rows)
        past = Predictors(mean, variance, self.matches.venue[rows], *(column[:-1] for column in self._styles))
        coming = self.forecast(self.matches.take(later))
        return np.append(rows, later), Predictors(*map(np.concatenate, zip(past, coming, strict=True)))

    def season_at(self, times: Floats) -> Ints:
        """For fixtures that name no season: the latest, until a break that comes long after it began."""
        played = self.matches.take(self.absorbed)
        season = int(played.season.max())
        if not (self.dated and np.isfinite(times).any()):
            return np.full(len(times), season)
        days = np.unique(np.append(times[times > played.time.max()], played.time.max()))
        late = days[1:] > played.time[played.season == season].min() + _LONGEST_SEASON
        return season + np.searchsorted(days[1:][late & (np.diff(days) >= OFF_SEASON)], times, "right")

    @cached_property
    def current(self) -> Bools:
        """For each team, whether it is still taking part."""
        played, season = self.matches.take(self.absorbed), self.filtered.latest.season
        last = self.last_played
        lately = last > last.max() - (YEAR if self.dated else np.inf)
        lately &= season[1:] >= season[LEAGUE] - 1 if not self.dated else True
        since = len(played.time) - np.searchsorted(np.sort(played.time), last, "right")
        left = (season[1:] < season[LEAGUE]) & (2 * since > _ROUNDS_MISSED * np.count_nonzero(lately))
        return np.asarray(lately & ~left)

    @cached_property
    def last_played(self) -> Floats:
        played, last = self.matches.take(self.absorbed), np.full(self.teams, -np.inf)
        np.maximum.at(last, np.append(played.home, played.away), np.tile(played.time, 2))
        return last

    def _latest(self, blocks: Ints) -> Latest:
        """With room for these blocks, some of which may be of teams that were never seen."""
        unseen = Latest.before_any(max(int(blocks.max(initial=0)) - self.teams, 0))
        time, season = self.filtered.latest
        return Latest(np.append(time, unseen.time), np.append(season, unseen.season))

    def _known(self, blocks: Ints) -> Ints:
        """Any block can stand in for an unseen team's, since its first move carries nothing over."""
        return np.where(blocks > self.teams, LEAGUE, blocks)

    def forecast(self, fixtures: Matches) -> Predictors:
        """Each fixture's predictors, with the drift up to its time."""
        blocks, weights = blocks_of(fixtures), weights_of(fixtures, self.params)
        style = (np.repeat(column, len(fixtures.time)) for column in self.style)
        if not blocks.size:
            return Predictors(weights[0], weights[0], fixtures.venue, *style)
        moves = self._latest(blocks).moves(
            blocks.ravel(), np.tile(fixtures.time, 3), np.tile(fixtures.season, 3), self.dated, self.views
        )
        carry, shift, added = transitions(moves, self.params).reshape(3, COMPONENTS, *weights.shape)
        mean, variance = self.filtered.state.moments(self._known(blocks), carry * weights)
        mean, variance = mean + (shift * weights).sum(axis=(0, 1)), variance + (added * weights**2).sum(axis=(0, 1))
        return Predictors(*with_market(mean, variance, fixtures.market, self.params), fixtures.venue, *style)

    def simulate(
        self, fixtures: Matches, draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[Ints, Floats, Floats]]:
        """A few fixtures at a time, with their two scores (fixtures, draws). A draw has one path of ratings."""
        plan = schedule(fixtures, self._latest(blocks_of(fixtures)), self.dated, merge=True, views=self.views)
        blocks, weights = blocks_of(plan.matches), weights_of(plan.matches, self.params)[..., None]
        used = np.unique(blocks)
        paths = self.filtered.state.draw(self._known(used), draws, rng).astype(np.float32)
        carry, shift, added = transitions(plan.moves, self.params)[..., None].astype(np.float32)
        priced = self.forecast(plan.matches)
        alone = self.forecast(plan.matches._replace(market=np.full(len(plan.order), np.nan)))
        narrowing = np.sqrt(priced.variance / np.where(alone.variance > 0, alone.variance, 1))[..., None]
        for step in plan.steps:
            own, move = np.searchsorted(used, step.blocks), step.moves
            noise = rng.standard_normal(paths[:, own].shape, np.float32)
            paths[:, own] = carry[:, move] * paths[:, own] + shift[:, move] + np.sqrt(added[:, move]) * noise
            for wave in step.waves:
                values = (paths[:, np.searchsorted(used, blocks[:, wave])].sum(axis=0) * weights[:, wave]).sum(axis=0)
                values = priced.mean[wave, :, None] + narrowing[wave] * (values - alone.mean[wave, :, None])
                venue = np.repeat(plan.matches.venue[wave], draws)
                values = values.swapaxes(0, 1).reshape(values.shape[1], -1)
                home, away = self.scorelines.draw(values, venue, self.style, rng)
                yield plan.order[wave], home.reshape(-1, draws), away.reshape(-1, draws)

    @cached_property
    def now(self) -> LinkedState:
        """Every block at `at`. A team that has left is as it would be on coming back."""
        state, blocks = copy.deepcopy(self.filtered.state), np.arange(self.teams + 1)
        moves = self.filtered.latest.moves(blocks, self.at, self.season_at(np.array([self.at])), self.dated, self.views)
        moves.entering[1:] = ~self.current
        state.advance(blocks, transitions(moves, self.params))
        return state

    @cached_property
    def standing(self) -> Standing:
        return self._standing(self.now, np.flatnonzero(self.current) + 1)

    def _standing(self, state: LinkedState, among: Ints) -> Standing:
        mean, variance = state.relative(among)
        blocks = np.append(LEAGUE, among)[None]
        own_mean, own_variance = state.moments(blocks, np.ones((COMPONENTS, *blocks.shape, channels(self.params))))
        mean[LEAGUE], variance[LEAGUE] = own_mean[0], own_variance[0]
        return Standing(mean, variance, float(own_mean[0, -1] + 2 * own_mean[1:, -1].mean()))

    def course(self, team: int) -> list[tuple[float, Standing]]:
        """Beliefs just after each time at which a team played. Each holds only the league's block and that team's."""
        (state, plan), found = self._start(), []
        own, seen = [LEAGUE, team + 1], Latest.before_any(self.teams + 1)

        def watch(step: Step) -> None:
            now = plan.matches.take(step.matches)
            for blocks in (now.home + 1, now.away + 1):
                seen.time[blocks], seen.season[blocks] = now.time, now.season
            if (now.played & ((now.home == team) | (now.away == team))).any():
                time, season = seen.time[team + 1], seen.season[team + 1]
                field = np.flatnonzero((seen.season == season) & (seen.time > time - self.params["period"]))
                mean, variance, log_total = self._standing(state, field)
                found.append((float(time), Standing(mean[own], variance[own], log_total)))

        filter_matches(state, plan, self.params, watch)
        return found


def fit_ratings(
    matches: Matches,
    teams: int,
    kind: Kind,
    dated: bool,
    at: float,
    held: Mapping[str, float],
    market: bool,
    views: Views = NO_VIEWS,
) -> RatingRun:
    """On the results before `at`. With every parameter `held`, nothing is fitted or filtered."""
    played = usual_scores(recent(matches.take(matches.played & (matches.time < at)), kind))
    priors, family = priors_of(played, kind, dated, market, bool(len(views.team))), SCORELINES[kind]
    shape = plain_shape(family) | {"draw_odds": 1.0} if issubclass(family, Counted) else {}
    _check_held(held, priors | {name: Prior(plain, 1, "log" if plain else "plain") for name, plain in shape.items()})
    params = fit_dynamics(played, priors, held, dated, views) | {name: held[name] for name in shape if name in held}
    run = RatingRun(kind=kind, dated=dated, teams=teams, matches=matches, views=views, params=params, at=at)
    if issubclass(family, Counted) and shape.keys() - params.keys():  # the filter, which is run once, needs none
        params |= _fitted_shape(family, run, played.time.min())
    return run


def _fitted_shape(family: type[Counted], run: RatingRun, since: float) -> dict[str, float]:
    """On the results since the rule for draws last changed, as shoot-outs also change the other scorelines."""
    recent_results = run.results(since).matches
    results = run.results(recent_results.time[since_new_rule(recent_results)])
    played, count = usual_scores(results.matches), len(results.mean)
    width = follow_width(run.kind, run.params, results, np.searchsorted(played.time, played.time))
    predictors = Predictors(results.mean, results.variance, played.venue, np.ones(count), width)
    params = run.params | fit_shape(family, run.params, predictors, played)
    return {"draw_odds": usual_draw_odds(run.kind, params, results)} | params


def kind_of_params(params: Mapping[str, float]) -> Kind | None:
    """The kind that an earlier result was, since a few more matches may make the scores suggest another."""
    marks: dict[str, Kind] = {"draw_margin": "winners", "score_0_0": "goals", "margin_4": "points"}
    return next((kind for name, kind in marks.items() if name in params), None)


def _check_held(held: Mapping[str, float], priors: Mapping[str, Prior]) -> None:
    for name, value in held.items():
        if name not in priors:
            raise Error(unknown("parameter", name, priors))
        scale, positive = (
            priors[name].scale,
            name.endswith(("half_life", "noise", "period", "blowout", "market_sd", "sds")),
        )
        if scale == "logit" and not 0 <= value <= 1:
            raise Error(f"{name} is {value:g}, but it is a share. Give a number from 0 to 1.")
        if not np.isfinite(value) or (scale == "log" and value < 0) or (positive and value == 0):
            wanted = "" if scale == "plain" else " above 0" if positive else ", 0 or more"
            raise Error(f"{name} is {value:g}, which it cannot be. Give a finite number{wanted}.")
