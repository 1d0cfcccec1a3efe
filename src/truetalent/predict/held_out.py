"""The log scores of many folds' held-out rows in one pass, each row under its own fold's estimates and errors."""

from collections.abc import Sequence

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.fitting.folds import FoldFit
from truetalent.language.graph import PARAMETER, REAL
from truetalent.model.problem import Problem
from truetalent.predict.delta_method import DeltaMethod, Slopes
from truetalent.predict.linear_predictors import SharedScale
from truetalent.predict.linearisation import Linearisation, linearise
from truetalent.predict.model_predictive import ModelPredictive
from truetalent.predict.outcomes import Values
from truetalent.predict.predictive import LOG_SCORE
from truetalent.predict.queries import NewRows, OutcomeLine, Query, in_row
from truetalent.predict.unknowns import NormalApproximation

_ROWS = 8_192  # in a block, which keeps its arrays in cache


class _Folds:
    """Each array has a leading axis of folds. `first` stands for them all in what they have alike."""

    def __init__(self, problem: Problem, fits: Sequence[FoldFit]) -> None:
        self.first = NormalApproximation(problem.model, problem.layout, fits[0].estimate, None, fits[0].uncertainty)
        self.centres = np.array([fit.uncertainty.centre for fit in fits])
        self.factors = np.array([fit.uncertainty.covariance_factor for fit in fits])
        self.dfs = np.array([fit.uncertainty.residual_df for fit in fits])


class _DeltaByFold(DeltaMethod):
    """`places` are those of parameters as well as of levels, and `own` is each row's fold."""

    def __init__(self, linearisation: Linearisation, folds: _Folds, own: Ints, data: Values, places: Values) -> None:
        self.folds, self.own = folds, own
        values = data | {node: folds.centres[own, place] for node, place in places.items()}
        super().__init__(linearisation, folds.first, values, places, len(own))

    def along(self, moves: Floats, slopes: Slopes, absolute: bool = False) -> Floats:
        """The only moves are the errors, since no fold has rivals, nodes or an undetermined direction."""
        factors = self.folds.factors
        flat, change = factors.reshape(-1, factors.shape[2]), np.zeros((self.rows, factors.shape[2]))
        for by, slope in slopes.items():
            change += slope[:, None] * flat.take(self.own * factors.shape[1] + self.places[by], axis=0)
        return change.T

    def _degrees_of_freedom(self, variances: Floats) -> tuple[dict[int, Floats], list[SharedScale]]:
        (students, scales), df = super()._degrees_of_freedom(variances), self.folds.dfs[self.own]
        return dict.fromkeys(students, df), [scale._replace(df=df) for scale in scales]


def held_out_scores(problem: Problem, fits: Sequence[FoldFit], held: Sequence[Ints]) -> Floats:
    """For the rows that each fit `held` out, end to end. They are what each fit's own `Predictor` would give."""
    model, folds = problem.model, _Folds(problem, fits)
    own = np.repeat(np.arange(len(fits)), [len(rows) for rows in held])
    new = NewRows(model, problem.layout, problem.data.take(np.concatenate(held)), working=True)
    lines = tuple(OutcomeLine(line.outcomes, line.distribution.proper()) for line in model.likelihoods)
    scores = np.full(len(own), np.nan)
    for query, alike in new.cases(Query(lines, ()), np.arange(len(own)), chance=False):
        linearisation, nodes = linearise(query, REAL, drawn=False), in_row(query.roots)
        parameters = {node: problem.layout.places[node.label] for node in nodes if node.op is PARAMETER}
        for rows in np.split(alike, range(_ROWS, len(alike), _ROWS)):
            values = {node: new.values[node][rows] for node in nodes if node in new.values}
            places = parameters | {node: x for node, x in values.items() if node.unknowns}
            with np.errstate(all="ignore"):
                predictors = _DeltaByFold(linearisation, folds, own[rows], values, places).predictors()
                (scores[rows],) = ModelPredictive(linearisation, rows, predictors).answer([LOG_SCORE])
    return scores
