"""Older formats brought up to date, one format at a time.

A migration edits the plain JSON of a file's `result` in place. It imports nothing of the product, and computes no
statistics: where a later version adds a field, the migration gives it the value under which the old numbers stand.
"""

from collections.abc import Callable
from typing import Any

Tree = dict[str, Any]
_FIRST_SEEN = "First seen in the latest update:"  # format 1 had no codes for its notes


def migrate(format: int, kind: str, result: Tree) -> None:
    """From the given format to the newest."""
    for migrations in _MIGRATIONS[format - 1 :]:
        migrations[kind](result)
    if format == 1:
        result["literal_cells"] = True  # it read 7.4 overs and the season 20232024 as plain numbers


def _frames(parent: Tree, *keys: str) -> None:
    """In format 1, a table was a bare list of columns, and a column without options had no such key."""
    for key in keys:
        if parent[key] is not None:
            parent[key] = {"columns": [{"options": []} | column for column in parent[key]]}


def _named(values: list[Any], keys: str) -> Tree:
    """In format 1, a named tuple was a list."""
    return dict(zip(keys.split(), values, strict=True))


def _rename(parent: Tree | None, **new_keys: str) -> None:
    if parent is not None:
        for old, new in new_keys.items():
            parent[new] = parent.pop(old)


def _no_names() -> Tree:
    return {"label": None, "table": {"columns": []}}


def _talent(result: Tree) -> None:
    result["workload"] = None
    for mixture in filter(None, (result["prior"], result["posterior"])):
        _rename(mixture, noise="dispersion")
        mixture |= {"row_luck": None, "shared": None}


def _regression(result: Tree) -> None:
    _frames(result, "labels", "summary", "hierarchy")
    result["counted"]["paired"], result["workload"] = False, None
    result["toward"]["scales"], result["names"] = {}, _no_names()
    _rename(result["records"], known_luck="known_variance")
    result["records"] |= {"row_size": None, "shape": None, "doubt": None}
    swings = [0.0] * len(result["priors"])
    result["summary"]["columns"].append({"name": "swing", "dtype": "float64", "options": [], "values": swings})
    for prior in result["priors"]:
        prior |= {"readings": [], "row_luck": None, "fixed_ballast": False}
        _rename(prior, noise="dispersion", doubt="centre_variance")
        if prior["trend"] is not None:
            trend = _named(prior["trend"], "slope middle fewest most share variance widens")
            # Its line was in the root of trials, which is 1 + half of their Box-Cox transform.
            line = {"slope": trend["slope"] / 2, "middle": 2 * (trend["middle"] - 1), "power": 0.5}
            prior["trend"] = trend | line | {"widens": float(trend["widens"])}


def _model_result(result: Tree) -> None:
    result["formula"], result["averages"] = None, {}


def _posterior(result: Tree) -> None:
    _model_result(result)
    result["divergences"] = 0


def _fit(result: Tree) -> None:
    _model_result(result)
    _rename(result["estimate"], height="log_density", spread="covariance_factor", flat="null_space", doubts="diagnoses")
    _rename(result["group_effects"], slopes="jacobian", families="variable_sets")
    if result["group_effects"]:
        result["group_effects"]["iterative"] = False
    _rename(result["leeway"], spread="covariance_factor")
    _rename(result, leeway="boundary")
    result["uncertainty"] = result["satterthwaite"] = result["saved_ml_loglik"] = None
    result["intervals"] = [_named(interval, "name level low high") for interval in result["intervals"]]


def _projection(result: Tree) -> None:
    _frames(result, "age_curve", "skipped")
    _frames(result["reading"], "entities")
    result["reading"]["counted"]["paired"] = False
    result["reading"]["prior"] = result["reading"]["playing_time"] = result["playing_time_model"] = None
    panel = result["course"]["ledger"]
    panel["terms"] = [_named(term, "role text name column") for term in panel["terms"]]
    panel["proportional"] = False
    _rename(panel, known_luck="known_variance", terms="covariates")
    result["course"]["formulas"] |= _estimate_formulas(result["course"]["method"], panel["luck"])
    result["course"]["formulas"]["worth"] = "1"
    result["course"]["params"] |= {"swing": 0.0, "usual_row": 1.0, "swing_power": 2.0, "clump": 1.0}
    result["course"]["params"] |= {"amount_power": 0.0, "amount_scale": 0.0, "tail": 2.0}
    _rename(result["course"], ledger="panel")
    _rename(result, reading="reader", course="filter_run")
    result["notes"] = [
        {"text": note, "code": "first_seen", "subject": ""} if note.startswith(_FIRST_SEEN) else note
        for note in result["notes"]
    ]
    result["peak_age_interval"], result["names"] = None, _no_names()
    result["projects_trials"] = False
    result["snapshot"] = None  # the file's own formulas and parameters give it, when it is first asked for


def _estimate_formulas(method: str, luck: str) -> dict[str, str]:
    """The last steps to a projection's estimates, which the version that wrote format 1 took in code."""
    link, inverse, unit, size_offset, clipped = {
        "binomial": ("logit", "logistic", "(estimate*(1 - estimate))", 1, "clip({}, 1e-100, 1 - 2e-16)"),
        "poisson": ("log", "exp", "estimate", 0, "clip({}, 1e-100, 1e100)"),
        "normal": ("", "", "1", 0, "{}"),
    }[luck]
    variance = f"doubt*noise*modelled + least_doubt*{unit}"
    formulas = {"variance": f"min({variance}, 0.9*{unit})" if luck == "binomial" else variance}
    if method == "drift":
        low, middle, high = (f"{inverse}(offset + latent_mean + {z}*sqrt(3*latent_variance))" for z in (-1, 0, 1))
        return formulas | {
            "row_offset": f"offset + context + ({link}(level) - {link}(league))",
            "estimate": clipped.format(f"({low} + 4*{middle} + {high}) / 6"),
            "modelled": f"latent_variance*{unit}^2 / noise",
            "reliability": "max(1 - latent_variance / (skill_sd^2 + form_sd^2), 0)",
        }
    size = "tried + ballast"
    if method == "marcel":
        size, formulas["context"] = "(tried + ballast) / 5", "0"
    return formulas | {
        "estimate": clipped.format("talent"),
        "modelled": f"{unit} / ({size} + {size_offset})",
        "reliability": "tried / (tried + ballast)",
    }


_FROM_FORMAT_1: dict[str, Callable[[Tree], None]] = {
    "talent": _talent,
    "regression": _regression,
    "fit": _fit,
    "comparison": lambda result: _frames(result, "scores"),
    "posterior": _posterior,
    "projection": _projection,
    "backtest": lambda result: _frames(result, "summary", "forecasts", "bins", "failed"),
    "stability": lambda result: _frames(result, "points"),
    "simulation": lambda result: _frames(result, "table"),
}
_MIGRATIONS = [_FROM_FORMAT_1]
