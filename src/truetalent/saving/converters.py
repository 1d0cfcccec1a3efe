"""Results to the structs of the schema and back, attribute by attribute.

A field that only one side has is an error, never a default. A field whose name starts with _ is a cache, and is not
saved.
"""

import dataclasses
import datetime as dt
import math
import os
from importlib import import_module
from typing import Any

import msgspec
import numpy as np
import polars as pl

from truetalent.notes import Note
from truetalent.saving import arrays
from truetalent.saving.schema import base, lines, models, projection, ratings, shrinkage, tables

# Each struct's class, by name, so that loading one kind of result does not import the code of the others.
CLASSES: dict[type[base.Saved], str] = {
    base.Note: "truetalent.notes.Note",
    base.EntityNames: "truetalent.results.names.EntityNames",
    shrinkage.Talent: "truetalent.results.talent.Talent",
    shrinkage.SharedDoubt: "truetalent.shrinkage.mixture.SharedDoubt",
    shrinkage.Workload: "truetalent.shrinkage.trials.Workload",
    shrinkage.RowLuck: "truetalent.shrinkage.luck.RowLuck",
    shrinkage.ConjugateMixture: "truetalent.shrinkage.mixture.ConjugateMixture",
    shrinkage.Regression: "truetalent.results.regression.Regression",
    shrinkage.Counted: "truetalent.io.requests.counted.Counted",
    shrinkage.RatioPrior: "truetalent.shrinkage.term_scales.RatioPrior",
    shrinkage.TermScale: "truetalent.shrinkage.term_scales.TermScale",
    shrinkage.Toward: "truetalent.shrinkage.records.Toward",
    shrinkage.Records: "truetalent.shrinkage.population.Records",
    shrinkage.PlayingTimeTrend: "truetalent.shrinkage.population.PlayingTimeTrend",
    shrinkage.Population: "truetalent.shrinkage.population.Population",
    shrinkage.Condition: "truetalent.shrinkage.conditions.Condition",
    shrinkage.Adjustment: "truetalent.shrinkage.adjustment.Adjustment",
    shrinkage.CaseMix: "truetalent.shrinkage.case_mix.CaseMix",
    shrinkage.OwnRecords: "truetalent.shrinkage.case_mix.OwnRecords",
    shrinkage.LeagueTable: "truetalent.results.leaguetable.LeagueTable",
    models.Fit: "truetalent.results.fit.Fit",
    models.Interval: "truetalent.results.fit.Interval",
    models.Posterior: "truetalent.results.posterior.Posterior",
    models.Formula: "truetalent.language.formulas.formula.Formula",
    models.Predictor: "truetalent.language.formulas.formula.Predictor",
    models.Coefficient: "truetalent.language.formulas.formula.Coefficient",
    models.Dropped: "truetalent.language.formulas.formula.Dropped",
    models.Component: "truetalent.language.formulas.formula.Component",
    models.Levels: "truetalent.model.layout.Levels",
    models.Layout: "truetalent.model.layout.Layout",
    models.History: "truetalent.predict.history.History",
    models.Estimate: "truetalent.optimize.estimate.Estimate",
    models.VariableSet: "truetalent.numerics.ordering.VariableSet",
    models.ConditionalEffects: "truetalent.mixed.conditional_effects.ConditionalEffects",
    models.SpreadNode: "truetalent.fitting.uncertainty.SpreadNode",
    models.Uncertainty: "truetalent.fitting.uncertainty.Uncertainty",
    models.Ceilings: "truetalent.fitting.uncertainty.Ceilings",
    models.BoundaryAdjustment: "truetalent.predict.boundary.BoundaryAdjustment",
    projection.Projection: "truetalent.results.projection.Projection",
    projection.Hurdle: "truetalent.projection.playing_time.Hurdle",
    projection.PlayingTime: "truetalent.projection.playing_time.PlayingTime",
    projection.Snapshot: "truetalent.results.projection.Snapshot",
    projection.PanelReader: "truetalent.projection.reader.PanelReader",
    projection.Covariate: "truetalent.projection.panel.Covariate",
    projection.Panel: "truetalent.projection.panel.Panel",
    projection.FilterRun: "truetalent.projection.filter_run.FilterRun",
    projection.TalentEstimates: "truetalent.projection.filtering.TalentEstimates",
    ratings.MatchReader: "truetalent.ratings.reader.MatchReader",
    ratings.Matches: "truetalent.ratings.matches.Matches",
    ratings.Views: "truetalent.ratings.preseason.Views",
    ratings.RatingRun: "truetalent.ratings.run.RatingRun",
    ratings.Ratings: "truetalent.results.ratings.Ratings",
    ratings.Season: "truetalent.results.season.Season",
    lines.LineReader: "truetalent.projection.lines.reader.LineReader",
    lines.Scaling: "truetalent.projection.lines.terms.Scaling",
    lines.Correction: "truetalent.projection.lines.terms.Correction",
    lines.Part: "truetalent.shrinkage.parts.Part",
    lines.Shares: "truetalent.shrinkage.shares.Shares",
    lines.LineRun: "truetalent.projection.lines.run.LineRun",
    lines.ProjectedLines: "truetalent.results.lines.ProjectedLines",
    lines.Correlations: "truetalent.shrinkage.correlations.Correlations",
    lines.JointPrior: "truetalent.shrinkage.multivariate.JointPrior",
    lines.RegressedLines: "truetalent.results.regressed_lines.RegressedLines",
    tables.LineBacktest: "truetalent.results.line_backtest.LineBacktest",
    tables.Comparison: "truetalent.results.comparison.Comparison",
    tables.Backtest: "truetalent.results.backtest.Backtest",
    tables.MatchBacktest: "truetalent.results.match_backtest.MatchBacktest",
    tables.Stability: "truetalent.results.stability.Stability",
    tables.Simulation: "truetalent.results.simulation.Simulation",
}
_STRUCTS = {name: struct for struct, name in CLASSES.items()}


def class_of(struct: type[base.Saved]) -> Any:
    module, _, name = CLASSES[struct].rpartition(".")
    return getattr(import_module(module), name)


def saved_fields(cls: Any) -> list[str]:
    """The fields of a dataclass or a named tuple, without its caches."""
    names = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else cls._fields
    return [name for name in names if not name.startswith("_")]


def to_saved(value: Any) -> Any:
    """A result, or any part of one, in the schema's types. Numbers that JSON lacks become "inf", "-inf" and "nan"."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or (isinstance(value, str | int) and not isinstance(value, Note)):
        return value
    if isinstance(value, np.ndarray):
        return arrays.save_array(value)
    if isinstance(value, pl.DataFrame):
        return arrays.save_frame(value)
    if isinstance(value, dt.date | os.PathLike):
        return str(value)
    if isinstance(value, dict):
        return {str(key): to_saved(item) for key, item in value.items()}
    cls = type(value)
    if struct := _STRUCTS.get(f"{cls.__module__}.{cls.__name__}"):
        return struct(**{name: to_saved(getattr(value, name)) for name in saved_fields(cls)})
    if cls in (list, tuple):
        only_labels = set(map(type, value)) <= {str, int}  # there may be millions
        return list(value) if only_labels else [to_saved(item) for item in value]
    raise TypeError(f"{cls.__name__} has no saved form. Give it a struct in the schema, and list it in CLASSES.")


def from_saved(value: Any) -> Any:
    """The inverse of `to_saved`, for what has been checked against the schema."""
    if isinstance(value, base.Array):
        return arrays.load_array(value)
    if isinstance(value, base.Frame):
        return arrays.load_frame(value)
    if isinstance(value, base.Saved):
        return class_of(type(value))(**from_saved(msgspec.structs.asdict(value)))
    if isinstance(value, dict):
        return {key: from_saved(item) for key, item in value.items()}
    if isinstance(value, list) and any(issubclass(cls, base.Saved) for cls in set(map(type, value))):
        return [from_saved(item) for item in value]
    return value
