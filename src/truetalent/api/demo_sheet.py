"""The demonstration's projection sheet: next season's line for each real hitter, as a fantasy player reads one."""

from typing import Any

import polars as pl

from truetalent.api.project import project
from truetalent.data import BATTING
from truetalent.results.lines import ProjectedLines

STATS = {
    "avg": "h of ab",
    **{name: f"{name} of pa" for name in ("hr", "doubles", "triples", "bb", "hbp", "so")},
    **{name: f"{name} per pa" for name in ("runs", "rbi", "sb")},
}
SCORING = "a point for each base, run, RBI, walk and steal, less one for each strikeout"
_FEWEST = 50  # expected plate appearances, below which nobody would draft a hitter


def project_hitters() -> ProjectedLines:
    options: dict[str, Any] = {"age": "age", "toward": "position", "adjust": "team", "playing_time": "pa"}
    return project(BATTING, entity="player", time="year", stats=STATS, **options)


def fantasy_sheet(projected: ProjectedLines) -> pl.DataFrame:
    """Those who played last season, each with his last team, best first. Totals count the chance of not playing."""
    latest = pl.read_csv(BATTING).filter(pl.col("year") == pl.col("year").max())
    hitters = latest.select("player", "slot", "team", pl.col("age") + 1)
    lines = hitters.hstack(projected.predict(hitters).drop("player"))
    total = {name: pl.col(f"{name}_total") for name in STATS}
    hits, pa = total["avg"], pl.col("playing_time")
    at_bats, bases = hits / pl.col("avg"), hits + total["doubles"] + 2 * total["triples"] + 3 * total["hr"]
    counts = {
        "points": bases + total["runs"] + total["rbi"] + total["bb"] + total["sb"] - total["so"],
        "PA": pa,
        "R": total["runs"],
        **{name.upper(): total[name] for name in ("hr", "rbi", "sb")},
    }
    rates = {"AVG": pl.col("avg"), "OBP": (hits + total["bb"] + total["hbp"]) / pa, "SLG": bases / at_bats}
    others = {"AB": at_bats, "H": hits, "2B": total["doubles"], "3B": total["triples"]}
    others |= {"BB": total["bb"], "SO": total["so"], "PA low": pl.col("playing_time_low")}
    others |= {"PA high": pl.col("playing_time_high"), "HR in 600 PA": 600 * pl.col("hr")}
    ranked = lines.filter(pa >= _FEWEST).sort(counts["points"], descending=True)
    return ranked.select(
        pl.int_range(1, pl.len() + 1).alias("rank"),
        *hitters.columns,
        *(x.round().cast(pl.Int64).alias(name) for name, x in counts.items()),
        *(x.round(3).alias(name) for name, x in rates.items()),
        *(x.round().cast(pl.Int64).alias(name) for name, x in others.items()),
    )
