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
from truetalent.saving import arrays, schema

# Each struct's class, by name, so that loading one kind of result does not import the code of the others.
CLASSES: dict[type[schema.Saved], str] = {
    schema.Note: "truetalent.notes.Note",
    schema.EntityNames: "truetalent.results.names.EntityNames",
    schema.Talent: "truetalent.results.talent.Talent",
    schema.SharedDoubt: "truetalent.shrinkage.mixture.SharedDoubt",
    schema.Workload: "truetalent.shrinkage.trials.Workload",
    schema.RowLuck: "truetalent.shrinkage.luck.RowLuck",
    schema.ConjugateMixture: "truetalent.shrinkage.mixture.ConjugateMixture",
    schema.Regression: "truetalent.results.regression.Regression",
    schema.Counted: "truetalent.io.requests.counted.Counted",
    schema.RatioPrior: "truetalent.shrinkage.term_scales.RatioPrior",
    schema.TermScale: "truetalent.shrinkage.term_scales.TermScale",
    schema.Toward: "truetalent.shrinkage.records.Toward",
    schema.Records: "truetalent.shrinkage.population.Records",
    schema.PlayingTimeTrend: "truetalent.shrinkage.population.PlayingTimeTrend",
    schema.Population: "truetalent.shrinkage.population.Population",
    schema.Condition: "truetalent.shrinkage.conditions.Condition",
    schema.Adjustment: "truetalent.shrinkage.adjustment.Adjustment",
    schema.CaseMix: "truetalent.shrinkage.case_mix.CaseMix",
    schema.OwnRecords: "truetalent.shrinkage.case_mix.OwnRecords",
    schema.LeagueTable: "truetalent.results.leaguetable.LeagueTable",
    schema.Fit: "truetalent.results.fit.Fit",
    schema.Interval: "truetalent.results.fit.Interval",
    schema.Posterior: "truetalent.results.posterior.Posterior",
    schema.Formula: "truetalent.language.formulas.formula.Formula",
    schema.Predictor: "truetalent.language.formulas.formula.Predictor",
    schema.Coefficient: "truetalent.language.formulas.formula.Coefficient",
    schema.Dropped: "truetalent.language.formulas.formula.Dropped",
    schema.Component: "truetalent.language.formulas.formula.Component",
    schema.Levels: "truetalent.model.layout.Levels",
    schema.Layout: "truetalent.model.layout.Layout",
    schema.History: "truetalent.predict.history.History",
    schema.Estimate: "truetalent.optimize.estimate.Estimate",
    schema.VariableSet: "truetalent.numerics.ordering.VariableSet",
    schema.ConditionalEffects: "truetalent.mixed.conditional_effects.ConditionalEffects",
    schema.SpreadNode: "truetalent.fitting.uncertainty.SpreadNode",
    schema.Uncertainty: "truetalent.fitting.uncertainty.Uncertainty",
    schema.Ceilings: "truetalent.fitting.uncertainty.Ceilings",
    schema.BoundaryAdjustment: "truetalent.predict.boundary.BoundaryAdjustment",
    schema.Projection: "truetalent.results.projection.Projection",
    schema.Hurdle: "truetalent.projection.playing_time.Hurdle",
    schema.PlayingTime: "truetalent.projection.playing_time.PlayingTime",
    schema.Snapshot: "truetalent.results.projection.Snapshot",
    schema.PanelReader: "truetalent.projection.reader.PanelReader",
    schema.Covariate: "truetalent.projection.panel.Covariate",
    schema.Panel: "truetalent.projection.panel.Panel",
    schema.FilterRun: "truetalent.projection.filter_run.FilterRun",
    schema.TalentEstimates: "truetalent.projection.filtering.TalentEstimates",
    schema.MatchReader: "truetalent.ratings.reader.MatchReader",
    schema.Matches: "truetalent.ratings.matches.Matches",
    schema.Views: "truetalent.ratings.preseason.Views",
    schema.RatingRun: "truetalent.ratings.run.RatingRun",
    schema.Ratings: "truetalent.results.ratings.Ratings",
    schema.Season: "truetalent.results.season.Season",
    schema.LineReader: "truetalent.projection.lines.reader.LineReader",
    schema.Scaling: "truetalent.projection.lines.terms.Scaling",
    schema.Correction: "truetalent.projection.lines.terms.Correction",
    schema.Shares: "truetalent.shrinkage.shares.Shares",
    schema.LineRun: "truetalent.projection.lines.run.LineRun",
    schema.ProjectedLines: "truetalent.results.lines.ProjectedLines",
    schema.Correlations: "truetalent.shrinkage.correlations.Correlations",
    schema.JointPrior: "truetalent.shrinkage.multivariate.JointPrior",
    schema.RegressedLines: "truetalent.results.regressed_lines.RegressedLines",
    schema.LineBacktest: "truetalent.results.line_backtest.LineBacktest",
    schema.Comparison: "truetalent.results.comparison.Comparison",
    schema.Backtest: "truetalent.results.backtest.Backtest",
    schema.MatchBacktest: "truetalent.results.match_backtest.MatchBacktest",
    schema.Stability: "truetalent.results.stability.Stability",
    schema.Simulation: "truetalent.results.simulation.Simulation",
}
_STRUCTS = {name: struct for struct, name in CLASSES.items()}


def class_of(struct: type[schema.Saved]) -> Any:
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
    if isinstance(value, schema.Array):
        return arrays.load_array(value)
    if isinstance(value, schema.Frame):
        return arrays.load_frame(value)
    if isinstance(value, schema.Saved):
        return class_of(type(value))(**from_saved(msgspec.structs.asdict(value)))
    if isinstance(value, dict):
        return {key: from_saved(item) for key, item in value.items()}
    if isinstance(value, list) and any(issubclass(cls, schema.Saved) for cls in set(map(type, value))):
        return [from_saved(item) for item in value]
    return value
