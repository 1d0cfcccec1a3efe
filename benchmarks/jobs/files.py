"""Reading large files, each as a whole process."""

import re
import sys

import numpy as np
import polars as pl
from harness import COMMAND, Contest, job, process

CHUNK = 2_500_000
BARE = """
import sys, polars as pl
table = pl.{reader}(sys.argv[1])
print(table.group_by("player").agg(pl.col("made", "tried").sum()).lazy().collect(engine="streaming")["tried"].sum())
"""


def games(rows, entities):
    """A shuffled game log, in chunks."""
    rng = np.random.default_rng(7)
    names = pl.Series([f"player {i}" for i in range(entities)])
    talent, teams = rng.beta(90, 160, entities), pl.Series([f"T{i:02}" for i in range(30)])
    for start in range(0, rows, CHUNK):
        who = rng.integers(entities, size=min(CHUNK, rows - start))
        tried = rng.poisson(4, len(who))
        made, season = rng.binomial(tried, talent[who]), rng.integers(2000, 2025, len(who))
        yield pl.DataFrame(
            {"player": names[who], "team": teams[who % 30], "season": season, "made": made, "tried": tried}
        )


def contest(path, reader):
    options = ["--entity", "player", "--successes", "made", "--trials", "tried"]
    return Contest(
        lambda: process(*COMMAND, "regress", path, *options),
        {"Polars read and group-by": lambda: process(sys.executable, "-c", BARE.format(reader=reader), path)},
        lambda ours, theirs: int(theirs) in {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", ours)},
    )


@job({"small": 500_000, "usual": 5_000_000, "ten times": 50_000_000}, target=1 / 1.5)
def large_csv(size, folder, scratch):
    """The regress command on a clean CSV of 5,000 players"""
    with (scratch / "games.csv").open("wb") as file:
        for i, chunk in enumerate(games(size, 5_000)):
            chunk.write_csv(file, include_header=i == 0)
    return contest(scratch / "games.csv", "read_csv")


@job({"small": 1_000_000, "usual": 10_000_000, "ten times": 100_000_000}, target=None, raced=("usual", "ten times"))
def large_parquet(size, folder, scratch):
    """The regress command on Parquet files, with an entity for every 100 rows"""
    for i, chunk in enumerate(games(size, size // 100)):
        chunk.write_parquet(scratch / f"games{i}.parquet")
    return contest(scratch / "games*.parquet", "scan_parquet")
