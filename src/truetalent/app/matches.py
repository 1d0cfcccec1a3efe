"""In the worker: one team's rating, and its chances against another."""

from typing import TYPE_CHECKING, Any

import polars as pl

from truetalent.app.fields import given
from truetalent.app.questions import TEAM
from truetalent.app.tasks import Answer, Values
from truetalent.display import wording as w
from truetalent.errors import Error, concerning

if TYPE_CHECKING:
    from truetalent.results.ratings import Ratings


def team(ratings: "Ratings", name: Any, values: Values) -> Answer:
    """Unless another is chosen, the opponent is the best of the rest."""
    table, typed = ratings.current, given(TEAM.fields, values)
    place = table["team"].to_list().index(name)
    others = {w.label(other): other for other in table["team"] if other != name}
    opponent = typed.get("opponent") or next(iter(others), "")
    if opponent not in others:
        raise Error("Choose a team from the table.", about="opponent")
    row, number = table.row(place, named=True), w.scale(table["high"] - table["low"], digits=2)
    doubt = f"{w.width(ratings.level)}: {number(row['low'])} to {number(row['high'])}"
    sentences = [f"{w.label(name)} is rated {number(row['rating'])} ({doubt}), number {place + 1} of {len(table):,}."]

    away = typed.get("ground") == "away"
    us, them = ("away", "home") if away else ("home", "away")
    sides = [others[opponent], name] if away else [name, others[opponent]]
    fixture = pl.DataFrame([sides], schema=list(ratings.reader.sides), orient="row")
    forecast = ratings.predict(fixture).row(0, named=True)
    chances = {"win": forecast[f"{us}_win"], "draw": forecast["draw"], "lose": forecast[f"{them}_win"]}
    ground = "Against" if not ratings.reader.hosted else "Away to" if away else "At home to"
    listed = ", ".join(f"{result} {w.percent(chance, 1)}" for result, chance in chances.items() if chance)
    sentences.append(f"{ground} {opponent}: {listed}.")
    if f"{us}_expected" in forecast:
        ours, theirs = (w.figure(forecast[f"{side}_expected"]) for side in (us, them))
        sentences.append(f"On average it would score {ours}, and give up {theirs}.")
    if "line" in typed:
        if f"{us}_expected" not in forecast:
            raise Error("These matches have no scores, so leave this blank.", about="line")
        with concerning("line"):
            odds = ratings.odds(fixture, outcome="total", line=typed["line"]).row(0, named=True)
        ways = ", ".join(f"{way} {w.percent(odds[way], 1)}" for way in ("over", "under", "push") if odds[way])
        sentences.append(f"The total score against a line of {typed['line']}: {ways}.")
    return Answer(w.label(name), sentences, "", [], opponents=sorted(others), filled={"opponent": opponent})
