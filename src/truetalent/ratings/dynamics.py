"""How ratings change with time.

There are two filters, side by side in a batch: one for the log ratio of the two sides' scores (or the log-odds of a
win), and one for the log of their total. In each, a team is a slow and a fast Ornstein-Uhlenbeck process: its skill and
its form. The league is a random walk and a form of its own, which are the home edge in the first filter and the level
of scoring in the second.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.ratings.matches import Matches
from truetalent.ratings.schedule import Moves

Params = Mapping[str, Any]  # numbers, or for a batch of filters an array of each

COMPONENTS = 2


def channels(params: Params) -> int:
    """Winners alone have no total."""
    return 2 if "level" in params else 1


def weights_of(matches: Matches, params: Params) -> Floats:
    """(3, matches, batch): the weights of the league, the home side and the away side."""
    weights = np.ones((3, len(matches.time), channels(params)))
    weights[0, :, 0], weights[2, :, 0] = matches.venue, -1
    return np.repeat(weights, np.size(params["skill_sd"]), axis=2)


def _pulled(move: Floats, weight: Floats, mean: Floats | float, sd: Floats) -> Floats:
    """A move, and then a step by some share of the way toward a normal with this mean and sd."""
    kept = 1 - weight
    return np.stack([kept * move[0], kept * move[1] + weight * mean, kept**2 * move[2] + (1 - kept**2) * sd**2])


def transitions(moves: Moves, params: Params) -> Floats:
    """(3, components, moves, batch): what is carried over each move, the shift, and the variance that is added."""
    p = {name: np.atleast_1d(value) for name, value in params.items()}
    gap = moves.gap[:, None]
    new_season, entering, league, view = (column[:, None] for column in moves[1:])
    first = np.isinf(gap)

    def fading(sd: Floats, half_life: Floats, carry: Floats | float = 1.0) -> Floats:
        kept = np.exp2(-gap / half_life) * np.where(new_season, carry, 1)
        return np.stack([kept, 0 * kept, sd**2 * (1 - kept**2)])

    def entered(usual: Floats, mean: Floats | float, sd: Floats) -> Floats:
        kept = np.where(first, 0, p["return_carry"])
        entry = np.stack([kept * usual[0], (1 - kept) * mean, kept**2 * usual[2] + (1 - kept**2) * sd**2])
        return np.where(entering, entry, usual)

    def walking(start: Floats, sd: Floats, drift: Floats, jump: Floats | float = 0.0) -> Floats:
        added = np.where(first, sd**2, drift**2 * np.where(first, 0, gap) / p["period"] + new_season * jump**2)
        return np.stack(np.broadcast_arrays(~first, first * start, added))

    settled = p["skill_drift"] * np.sqrt(p["skill_half_life"] / p["period"] / np.log(4))  # its sd in the long run
    skill = fading(settled, p["skill_half_life"])
    skill[2] = np.where(first, p["skill_sd"] ** 2, skill[2] + new_season * p["skill_jump"] ** 2)
    form = fading(p["form_sd"], p["form_half_life"], p["form_carry"])
    teams = [entered(skill, p["newcomer_mean"], p["newcomer_sd"]), entered(form, p["newcomer_form"], p["form_sd"])]
    if "preseason_weight" in p:  # of a newcomer, the view is all that is known
        weight = ~np.isnan(view) * np.where(first | entering, 1, p["preseason_weight"])
        viewed = [p["preseason_scale"] * np.nan_to_num(view), 0], [p["preseason_sd"], p["form_sd"]]
        teams = [_pulled(move, weight, mean, sd) for move, mean, sd in zip(teams, *viewed, strict=True)]
    edge = [walking(p["home_edge"], p["home_sd"], p["home_drift"]), fading(p["home_form_sd"], p["league_half_life"])]
    both = [np.where(league, np.stack(edge, axis=1), np.stack(teams, axis=1))]
    if channels(params) == 2:
        pace = fading(p["pace_sd"], p["skill_half_life"])
        form = fading(p["pace_form_sd"], p["pace_half_life"], p["form_carry"])
        teams = [entered(pace, p["newcomer_pace"], p["pace_sd"]), entered(form, 0.0, p["pace_form_sd"])]
        level = [
            walking(p["level"], p["level_sd"], p["level_drift"], p["level_drift"]),
            fading(p["level_form_sd"], p["league_half_life"]),
        ]
        both.append(np.where(league, np.stack(level, axis=1), np.stack(teams, axis=1)))
    return np.concatenate(both, axis=-1)
