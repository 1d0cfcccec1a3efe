"""Settings that are measured on a fitted stage's own formulas, such as the range within which each is then kept."""

from collections.abc import Iterable

import numpy as np

from truetalent.arrays import Floats
from truetalent.numerics.codes import number_rows, run_starts
from truetalent.projection.filtering import FormulaEvaluator
from truetalent.projection.specification import CAREER_SHAPE, ProjectionSpec, age_basis
from truetalent.projection.writer import TINY

_MEDIAN_ERROR = 1.86  # a median's standard error, in median absolute deviations over the root of the count


def range_names(ranged: Iterable[str]) -> list[str]:
    return [f"{name}_{end}" for name in ranged for end in ("low", "high")]


def measured_names(spec: ProjectionSpec) -> list[str]:
    return ["mix_pace", "newcomer_mean", *range_names(spec.ranged), *(CAREER_SHAPE if _centre_ages(spec) else ())]


def _centre_ages(spec: ProjectionSpec) -> bool:
    """Whether the prior's terms go on moving a talent that is well known, and so are part of a career's shape."""
    return spec.latent and "age" in spec.panel.rows


def _career_shape(evaluator: FormulaEvaluator) -> dict[str, float]:
    """The age curve that `centre` follows within entities, as they gain experience and playing time."""
    _, entity = np.unique(evaluator.rows["entity"], return_inverse=True)
    n, columns = evaluator["n"], np.column_stack([age_basis(evaluator["years"]), evaluator["centre"]])
    means = np.column_stack([np.bincount(entity, n * x) for x in columns.T]) / (np.bincount(entity, n)[:, None] + TINY)
    within = (columns - means[entity]) * np.sqrt(n)[:, None]
    return dict(zip(CAREER_SHAPE, np.linalg.lstsq(within[:, :-1], within[:, -1])[0].tolist(), strict=True))


def mix_pace(evaluator: FormulaEvaluator) -> float:
    """The steady part of the change in who plays, for each unit of the league's `clock`: its median over periods.

    That is shrunk to 0 as far as the periods disagree, so that one sudden change does not pass for a steady one.
    """
    time = evaluator.dated("time")
    share = evaluator.date_totals("time_share") * (time >= evaluator.params["opening"])
    periods, _ = number_rows((time - time.min()) // evaluator.params["period"])
    steps, gains = (np.bincount(periods, share * evaluator.dated(name)) for name in ("mix_step", "gain"))
    paces = steps[gains > 0] / gains[gains > 0]
    if not len(paces) or not (pace := float(np.median(paces))):
        return 0.0
    error = _MEDIAN_ERROR * float(np.median(np.abs(paces - pace))) / len(paces) ** 0.5
    return pace * max(1 - (error / pace) ** 2, 0)


def present_mix(evaluator: FormulaEvaluator) -> Floats:
    """What those who play on each date add to the link of the league's rate, less the steady part of that."""
    step, gain, mix, clock = map(evaluator.dated, ("mix_step", "gain", "mix", "clock"))
    return np.asarray(mix + step / np.maximum(gain, TINY) - mix_pace(evaluator) * clock)


def talent_settings(spec: ProjectionSpec, evaluator: FormulaEvaluator) -> dict[str, float]:
    """The shape of a career, and the average newcomer's distance from the league on the link scale."""
    settings = _career_shape(evaluator) if _centre_ages(spec) else {}
    debuts = run_starts(evaluator.rows["entity"])
    late = debuts[evaluator["time"][debuts] >= evaluator.params["opening"]]
    debuts = late if len(late) else debuts
    distance = evaluator[spec.debut][debuts] - spec.family.link(evaluator["league"][debuts])
    return settings | {"newcomer_mean": float(distance.mean())}
