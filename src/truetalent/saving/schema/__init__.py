"""Format 2 of a saved result, field by field. It imports nothing of the product, so no other edit can change it.

Every field is required and no other is allowed, so a file never loads with a silent default. A struct's attributes are
those of the class that `converters.CLASSES` pairs it with, where each is described. To rename one in the code without
changing the file, keep its old key: `new: float = msgspec.field(name="old")`.
"""

from truetalent.saving.schema import base, lines, models, projection, ratings, shrinkage, tables

FORMAT = 2

KINDS: dict[str, type[base.Result]] = {
    "talent": shrinkage.Talent,
    "regression": shrinkage.Regression,
    "league table": shrinkage.LeagueTable,
    "fit": models.Fit,
    "comparison": tables.Comparison,
    "posterior": models.Posterior,
    "projection": projection.Projection,
    "regressed lines": lines.RegressedLines,
    "projected lines": lines.ProjectedLines,
    "ratings": ratings.Ratings,
    "season": ratings.Season,
    "backtest": tables.Backtest,
    "line backtest": tables.LineBacktest,
    "match_backtest": tables.MatchBacktest,
    "stability": tables.Stability,
    "simulation": tables.Simulation,
}
