"""In the worker: a result's tables, cut to what a visitor needs and given plain headings. Downloads hold the rest."""

from dataclasses import replace
from typing import Any

import polars as pl

from truetalent.app.words import plain, with_plain_headings
from truetalent.display import wording as w
from truetalent.display.document import Block, Code, Summary, TableBlock
from truetalent.display.views.base import View

_RANGE = "Low to High is where it probably lies, 19 times in 20."
_KEYS = {
    "talent": f"True talent is the record with its luck taken out. {_RANGE} Trust is the weight given to the record. "
    "The average trials that are added to each record are its ballast: a record of that size is trusted by half.",
    "next": f"Talent is what to expect from now on. {_RANGE} Trust is the weight given to the record.",
    "ratings": f"{_RANGE} Attack and defence are how many more than average a team scores, and fewer it gives up.",
    "check": "Typical miss is how far a prediction was from what happened, with large misses and large samples "
    "counting for more. Without luck is the same with the later sample's own luck taken out. In range is how "
    "often the result fell inside the method's range, which should be near 95%.",
    "check-ratings": "Miss is how far the chances were from the result (the ranked probability score). Lower wins.",
}
_BETS = (
    "Expected is the profit that the ratings claimed, and Return is what came, as shares of what was staked. "
    "The best of several rows flatters, so judge by the first."
)
_FORECASTERS = {"ratings": "The ratings", "elo": "Elo", "mean": "Every match alike", "market": "The bookmaker"}
_SCORES = {"method": "Method", "rmse": "Typical miss", "talent_rmse": "Without luck", "coverage": "In range"}
_SCORES |= {"tied": "Best, or tied"}


def entities_table(page: str, view: View[Any], summary: Summary) -> TableBlock | None:
    """The table whose rows each have a page of their own."""
    if page not in ("talent", "next", "ratings"):
        return None
    tables = [block for block in summary.blocks if isinstance(block, TableBlock)]
    block = next(block for block in reversed(tables) if block.attribute in ("table", "current"))
    return replace(block, frame=view.first_sheet()) if page == "next" else block


def arranged(page: str, view: View[Any], summary: Summary) -> tuple[TableBlock | None, list[Block]]:
    """The table of entities, if there is one, and the blocks that follow it."""
    if main := entities_table(page, view, summary):
        others = [b for b in summary.blocks if isinstance(b, TableBlock) and b.attribute != main.attribute]
        return _entities(page, main, view), [_KEYS[page], *map(with_plain_headings, others)]
    if page == "check":
        scores = next(block for block in summary.blocks if isinstance(block, TableBlock))
        return None, [with_plain_headings(replace(scores, frame=scores.frame[list(_SCORES)]), _SCORES), _KEYS[page]]
    if page == "check-ratings":
        return None, _match_scores([block for block in summary.blocks if isinstance(block, TableBlock)])
    blocks: list[Block] = []
    for block in summary.blocks:
        if isinstance(block, TableBlock):
            blocks.append(with_plain_headings(block))
        elif not isinstance(block, Code):  # the model's text has a box of its own
            blocks.append(plain(block))
    return None, blocks


def _entities(page: str, block: TableBlock, view: View[Any]) -> TableBlock:
    block = block.answer_first()
    if page != "talent":
        own = {"team": "Team"} if page == "ratings" else {"talent": "Talent"}
        return with_plain_headings(block, own | {"last_seen": "Last seen"})
    names = block.frame.columns
    # The link is on the first cell, so the entity goes before its population.
    wanted = [*view.result.entity, *names[: names.index("high") + 1], "observed"]
    first = [name for name in dict.fromkeys(wanted) if name in names]
    frame = block.frame[[*first, *(name for name in names if name not in (*first, "prior"))]]
    return with_plain_headings(replace(block, frame=frame), view.result.counted.given)


def _match_scores(tables: list[TableBlock]) -> list[Block]:
    scores, *bets = tables
    frame = scores.frame.select(pl.col("method").replace(_FORECASTERS), "rps")
    blocks: list[Block] = [with_plain_headings(replace(scores, frame=frame), {"rps": "Miss"}), _KEYS["check-ratings"]]
    for table in bets:
        blocks += [with_plain_headings(table), _BETS]
    return blocks


def comparison_table(scores: pl.DataFrame) -> TableBlock:
    shown = scores.select(
        pl.col("model").alias("Attempt"),
        pl.col("gap").abs().alias("Points behind"),
        pl.col("gap_se").alias("Give or take"),
    )
    return TableBlock(shown, formats=dict.fromkeys(shown.columns[1:], w.fixed(1)))
