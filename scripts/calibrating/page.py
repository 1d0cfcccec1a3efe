"""Write the manual's page on calibration from a run's scores."""

import textwrap
from pathlib import Path

import numpy as np

from . import scores as limits
from .designs import HARD

PAGE = Path(__file__).parent.parent.parent / "docs" / "calibration.md"
TEXT = """
# Calibration

Do the 95% intervals hold the truth 95% of the time, and do stated chances come true? This page asks that of every verb's defaults, on {designs} designs of simulated leagues whose truth is known: {hard} chosen as hard, and the rest drawn at random. {verdict} [Accuracy](accuracy.md) has the results on real data.

| Verb | Designs | Leagues | All | Top tenth | Largest tenth | Least in a design | Most in a design |
|---|---|---|---|---|---|---|---|
{summary}

The first three are the mean coverage of true rates over the designs. The last two include sampling error.

## Designs that miss a limit

{faults}

Two kinds of miss have a known cause. With one total for each entity, play on merit cannot be told from play that luck bought, so `regress` follows [only part of that trend](mathematics.md#playing-time) and rates those who play little too highly. And a design with under ten entities and few events can miss on odds, as an exact posterior with vague priors also does.

## Method

`python scripts/calibration.py --seed {seed} --effort {effort:g} --write` wrote this page. Another seed draws other designs and leagues. The tests run a few small designs. Leagues are simulated with NumPy alone.

| What varies | Values |
|---|---|
| Luck | Binomial and Poisson at several rates, normal, and skewed positive amounts; with or without a *swing* that moves a whole row |
| Size | 3 to 1,000 entities x 1 to 30 rows; even, uneven or very uneven trials; a typical record's reliability from 0.2 to 0.9 |
| Talent's shape | Normal, skewed, heavy-tailed, two kinds, or no spread. For `fit` and `sample` it is normal, as their model says |
| Playing time | By chance; on *merit*, where the better play more; or *stopping* at a count of events |
| Structure | A `toward` term; crossed or nested effects, or slopes; form, ageing or opponents |

| Measure | Limit |
|---|---|
| Coverage of true rates: of all, of the tenth estimated highest, and of the tenth with most trials | At least {least:.0%} |
| Coverage of a model's effects, its slope and its spread | At least {least:.0%} |
| Coverage of all, with real spread among {many} entities or more | At most {most:.1%} |
| Bias: the mean error, in sds of the stated intervals | Within {bias:g} |
| Odds: the stated less the true chance of passing a line, in five bands of stated chances | Within {odds:g} |

A design misses a limit if it is over {errors} standard errors past it, or if any league is refused. The errors take leagues as the independent units. A slope or a spread is seen once a league, so only a gross fault shows there.

## Every design

| Design | Leagues | All | Top tenth | Largest tenth | Effects | Slope | Spread | Bias | Odds |
|---|---|---|---|---|---|---|---|---|---|
{rows}
"""  # noqa: E501


def row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def summary_row(verb, scores):
    def coverages(name):
        return [found.measures[name].value for found in scores if found.measures]

    means = [np.mean(coverages(name)) for name in ("all", "top tenth", "largest")]
    shares = [f"{share:.1%}" for share in (*means, min(coverages("all")), max(coverages("all")))]
    return row(f"`{verb}`", len(scores), f"{sum(found.leagues for found in scores):,}", *shares)


def design_row(found):
    measures = found.measures
    shares = [f"{measures[name].value:.1%}" if name in measures else "" for name in limits.COVERAGES]
    errors = [f"{measures['bias'].value:+.2f}", f"{found.odds.value:+.3f}"] if measures else ["", ""]
    return row(found.design.name, found.leagues, *shares, *errors)


def write(scores, seed, effort):
    scores = sorted(scores, key=lambda found: found.design.name)
    verbs = {verb: [found for found in scores if found.design.verb == verb] for verb in limits.LEAGUES}
    faulty = [row(found.design.name, "; ".join(found.faults)) for found in scores if found.faults]
    text = TEXT.format(
        designs=len(scores),
        hard=len(HARD),
        verdict=f"{len(scores) - len(faulty)} meet every limit.",
        summary="\n".join(summary_row(verb, own) for verb, own in verbs.items() if own),
        faults="\n".join([row("Design", "Miss"), "|---|---|", *faulty]) if faulty else "None.",
        rows="\n".join(map(design_row, scores)),
        seed=seed,
        effort=effort,
        least=limits.LEAST_COVERAGE,
        most=limits.MOST_COVERAGE,
        many=limits.MANY_ENTITIES,
        bias=limits.MOST_BIAS,
        odds=limits.MOST_ODDS_GAP,
        errors=limits.STANDARD_ERRORS,
    )
    lines = [line if line.startswith("|") else textwrap.fill(line, 120) for line in text.strip().splitlines()]
    PAGE.write_text("\n".join(lines) + "\n")
