"""Score each way in which columns could be an outcome and its size.

A score is a sum of points, roughly log odds. The data give most of them: an outcome grows in proportion to its size,
scatters about as luck would, and may be confirmed by a column of their ratios. Names add the rest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from truetalent.arrays import Floats
from truetalent.io.requests.rates import last_place, scale_fit
from truetalent.io.suggesting import vocabulary as v
from truetalent.io.suggesting.columns import MOST, Column
from truetalent.language.syntax import quoted

_ROWS = 600  # on which a pair of columns is weighed; every sampled row must still obey its rules
_RATIO_ROWS = 40  # on which a column is compared with every ratio of two others
_RARE = 20  # a mean below which whole numbers that start at 0, and are skewed, are taken for counts
_MONEY = 1000  # a mean above which losses are sums of money, and not defeats
_Z95 = 1.96


@dataclass(frozen=True)
class Outcome:
    score: float
    keywords: dict[str, str]
    columns: tuple[Column, ...]  # the outcome first
    by_row: bool = False  # whether rows have no size, so that an entity needs several


def outcomes(columns: list[Column], entity: Column | None) -> list[Outcome]:
    """The likeliest first, of columns that no likelier one uses. `entity` is the likeliest that repeats."""
    numbers = [column for column in columns if column.measured]
    ratios = _ratios(numbers)
    found = [
        *_pairs(columns),
        *_counts(numbers, ratios),
        *_per_game(numbers),
        *_wins_and_losses(numbers),
        *_rates([column for column in numbers if column not in ratios.values()]),
        *_estimates(numbers),
        *_loss_ratios(numbers),
        *_averages(numbers, ratios),
        *(_rows(numbers, entity) if entity else ()),
    ]
    names = {frozenset(v.words_of(column.name).split()) for column in numbers}
    found = [outcome for outcome in found if not _mismatched(outcome, names)]
    best: list[Outcome] = []
    for outcome in sorted(found, key=lambda outcome: -outcome.score):
        if not any(outcome.columns[0] in better.columns for better in best):
            best.append(outcome)
    return best


def _mismatched(outcome: Outcome, names: set[frozenset[str]]) -> bool:
    """Whether it takes one period's outcome with another's size, as losses 2021 with premium 2022."""
    own, size = (frozenset(v.words_of(column.name).split()) for column in (outcome.columns[0], outcome.columns[-1]))
    own_period, size_period = (frozenset(filter(str.isdigit, words)) for words in (own, size))
    twin = size - size_period | own_period
    return bool(own_period and size_period) and twin in names and twin not in (own, size)


def _outcome(score: float, by_row: bool = False, **roles: Column) -> Outcome:
    """With the points that any reading loses: for blanks, for standing far to the right, and for being an attribute."""
    used = tuple(roles.values())
    score -= sum(2 * (1 - column.filled) + 5 * column.says(v.ATTRIBUTE) for column in used)
    score -= 2 * used[0].designed + 0.15 * used[0].place ** 0.5
    return Outcome(score, {keyword: column.name for keyword, column in roles.items()}, used, by_row)


def _both(outcome: Column, size: Column) -> tuple[Floats, Floats]:
    step = 1 + len(size.values) // _ROWS
    y, n = outcome.values[::step], size.values[::step]
    rows = np.isfinite(y) & (n > 0)
    return y[rows], n[rows]


def _correlation(x: Floats, y: Floats) -> float:
    """Shrunk toward 0 where rows are few."""
    x, y = x - x.mean(), y - y.mean()
    scale = float(np.sqrt((x @ x) * (y @ y)))
    return float(x @ y) / scale * len(x) / (len(x) + 3) if scale else 0.0


def _ratios(numbers: list[Column]) -> dict[tuple[Column, Column], Column]:
    """The pairs whose ratio the table itself prints, with the column that does."""
    sizes = [column for column in numbers if column.known.min() >= 0]
    if not sizes:
        return {}
    rows = np.unique(np.linspace(0, len(sizes[0].values) - 1, _RATIO_ROWS).astype(int))
    values = np.array([column.values[rows] for column in sizes])
    with np.errstate(all="ignore"):
        quotients = values[:, None] / values
    found = {}
    for rate in (column for column in sizes if not column.whole):
        shown = rate.values[rows]
        telling = (shown > 0) & (shown != 1)
        if len(np.unique(shown[telling])) < 3:
            continue
        for scale in (1, 100):
            close = abs(scale * quotients[..., telling] - shown[telling]) <= 0.6 * last_place(shown[telling])
            for i, j in np.argwhere(close.mean(axis=2) >= 0.9):
                if rate not in (sizes[i], sizes[j]):
                    found[sizes[i], sizes[j]] = rate
    return found


def _pairs(columns: list[Column]) -> Iterator[Outcome]:
    for column in columns:
        if column.kind == "pairs" and column.known.min() >= 0:
            yield _outcome(9, successes=column)


def _counts(numbers: list[Column], ratios: dict[tuple[Column, Column], Column]) -> Iterator[Outcome]:
    """Successes of trials, and counts in an exposure."""
    batting = any(column.says(v.AT_BAT) for column in numbers)
    scores = [c for c in numbers if c.says(v.POINTS) or (batting and v.words_of(c.name) == "r")]
    sizes = [column for column in numbers if column.known.min() >= 0 and not column.binary]
    sizes = [size for size in sizes if size not in scores or not batting]
    if any(column.says(v.PLAYED) for column in numbers):
        sizes = [size for size in sizes if v.words_of(size.name) != "g"]
    for outcome in (column for column in numbers if column.whole and column.distinct > 1 and not column.binary):
        for size in sizes:
            y, n = _both(outcome, size)
            if size is outcome or len(y) < 3 or not y.any() or np.mean(y == n) > 0.9:
                continue
            nested = size.whole and not (outcome.values > size.values).any()
            in_games = size.says(v.GAMES) and not (outcome.says(v.WINS) or outcome.says(v.LOSSES))
            timed = in_games or (size.says(v.EXPOSURE) and not size.says(v.TRIALS))
            scored = outcome in scores
            bounded = nested and not timed and not scored
            if outcome.says(v.AT_BAT) or (scored and not (timed or size.says(v.TRIALS))):
                continue  # a size is no outcome, and points are scored in a time or in some tries
            if not bounded and ((size.values == 0) & (outcome.values > 0)).mean() > 1 - MOST:
                continue
            named = _named_pair(outcome, size)
            if not bounded and named <= 0 and size.whole and (y >= n).all():  # trials per success
                continue
            # A plain name is believed where mixed kinds of row, or a wide talent, hide the growth.
            score = named + max(_as_luck(y, n, bounded), 0 if named >= 3 else -np.inf)
            score += 3 * ((outcome, size) in ratios) * (1 if bounded else 0.4)
            score += 0.7 * (abs(outcome.place - size.place) == 1) - 3 * _are_failures(outcome, size, numbers)
            if bounded:
                yield _outcome(score + 1, successes=outcome, trials=size)
            else:
                yield _outcome(score - (0 if timed else 1.5), count=outcome, exposure=size)


def _are_failures(outcome: Column, size: Column, numbers: list[Column]) -> bool:
    """Whether these are what the column before them leaves of the trials."""
    before = (column for column in numbers if column.place == outcome.place - 1)
    return any(np.mean(column.values + outcome.values == size.values) > MOST for column in before)


def _as_luck(y: Floats, n: Floats, bounded: bool) -> float:
    """Points for growing with the size, and for scattering as luck and a modest spread of talent would."""
    rate = y.sum() / n.sum()
    luck = n * rate * (1 - rate if bounded else 1)
    dispersion = float(((y - rate * n) ** 2).sum() / luck.sum())
    talent = max(dispersion - 1, 0) * luck.sum() / ((rate * n) ** 2).sum()  # its variance, over the rate's square
    if bounded:
        talent /= min(1, ((1 - rate) / rate) ** 2)
    steady = n.std() < 0.1 * n.mean()  # so that growth cannot be seen
    growth = (0.7 if bounded else 0.2) if steady else _correlation(np.sqrt(y), np.sqrt(n))
    score = 4 * growth - 1.5 * min(talent**0.5, 2) - 0.4 * np.log(max(dispersion / 4, 1))
    return float(score - 2 * (dispersion < 0.4) - 1.5 * (bounded and rate > 0.8) - (y.mean() < 1))


def _named_pair(outcome: Column, size: Column) -> float:
    last = tuple(v.words_of(column.name).rpartition(" ")[2] for column in (outcome, size))
    if last in v.USUAL_PAIRS:
        return 5 - 0.2 * v.USUAL_PAIRS.index(last)
    if v.made_and_attempted(outcome.name, size.name):
        return 4.5
    event = outcome.says(v.SUCCESSES) or outcome.says(v.COUNTS)
    a_size = not event and (outcome.says(v.TRIALS) or outcome.says(v.EXPOSURE))
    sized = size.says(v.TRIALS) or size.says(v.EXPOSURE)
    return 1.5 * event + 1.5 * sized - 2 * a_size + 0.5 * v.share_a_word(outcome.name, size.name)


def _per_game(numbers: list[Column]) -> Iterator[Outcome]:
    """Averages of makes and attempts, which the games turn back into totals."""
    games = next((column for column in numbers if column.whole and column.says(v.GAMES)), None)
    for made, tried in permutations([column for column in numbers if not column.whole] if games else [], 2):
        if games and (named := _named_pair(made, tried)) > 3 and not (made.values > tried.values).any():
            plain = _outcome(named + 3, successes=made, trials=tried)
            totals = {role: f"{quoted(name)} * {quoted(games.name)}" for role, name in plain.keywords.items()}
            yield Outcome(plain.score, totals, plain.columns)


def _wins_and_losses(numbers: list[Column]) -> Iterator[Outcome]:
    """Two counts that are named so, or whose sum is all but constant."""
    for wins, losses in permutations([column for column in numbers if column.whole and column.distinct > 2], 2):
        named = wins.says(v.WINS) and losses.says(v.LOSSES)
        if not 0 < losses.place - wins.place <= (2 if named else 1):
            continue
        y, n = _both(wins, losses)
        opposed = len(y) > 2 and (y + n).std() < 0.25 * min(y.std(), n.std())
        if named or opposed:
            yield _outcome(3 + 4.5 * named + 3 * opposed, successes=wins, failures=losses)


def _rates(numbers: list[Column]) -> Iterator[Outcome]:
    """A rate that whole numbers of successes in these trials would give, more often than chance allows."""
    # Any rate of a round number of trials is whole, and proves nothing.
    sizes = [
        column for column in numbers if column.whole and not column.binary and np.mean(column.known % 100 > 0) > 0.5
    ]
    for rate in (c for c in numbers if not c.whole and c.known.min() >= 0 and c.known.max() <= 100):
        if rate.says(v.POINTS_PER_TRY) or (rate.says(v.POINTS) and not rate.says(v.SHARE)):
            continue
        scale = 1 if rate.known.max() <= 1 else 100
        for size in sizes:
            y, n = _both(rate, size)
            inside = (y > 0) & (y < scale)
            if inside.sum() < 3 or len(np.unique(y)) < 3:
                continue
            fit = scale_fit(y[inside], n[inside], scale)
            named = rate.says(v.SHARE) and size.says(v.TRIALS)
            if fit.proved or (named and fit.share >= MOST):
                yield _outcome(3.5 + 3 * fit.proved + rate.says(v.SHARE) + size.says(v.TRIALS), rate=rate, trials=size)


def _estimates(numbers: list[Column]) -> Iterator[Outcome]:
    """A value beside its standard error, its variance, its interval, or its sd and the size of its sample."""
    sizes = [column for column in numbers if column.whole and column.says(v.TRIALS)]
    for value, other in permutations([column for column in numbers if column.distinct > 2], 2):
        gap = other.place - value.place
        if abs(gap) > 3 or value.binary or any(map(value.says, (v.ERROR, v.VARIANCE, v.DEVIATION, v.LOW, v.HIGH))):
            continue
        score = 2 * (gap == 1) + value.says(v.VALUE) + (value.known.min() < 0) - value.whole
        name, error = quoted(other.name), None
        high = next((c for c in numbers if c.place == other.place + 1 and c.says(v.HIGH)), None)
        if high and other.says(v.LOW) and not ((value.values < other.values) | (value.values > high.values)).any():
            error = f"({quoted(high.name)} - {name}) / {2 * _Z95}"
        elif other.known.min() <= 0:
            continue
        elif other.says(v.ERROR):
            error = other.name
        elif other.says(v.VARIANCE) and not other.whole:
            error = f"sqrt({name})"
        elif other.says(v.DEVIATION) and sizes:
            size = min(sizes, key=lambda column: abs(column.place - value.place - 0.5))
            error = f"{name} / sqrt({quoted(size.name)})"
        elif gap == 1 and value.known.min() < 0 and not other.whole:
            y, se = _both(value, other)
            if len(y) > 2 and 0.7 < np.std((y - np.median(y)) / se) < 4:
                yield _outcome(1.5 + 3 * _correlation(abs(y - np.median(y)), se), value=value, se=other)
        if error:
            plain = _outcome(6.5 + score, value=value)
            yield Outcome(plain.score, plain.keywords | {"se": error}, (value, other))


def _loss_ratios(numbers: list[Column]) -> Iterator[Outcome]:
    """Money lost for each unit of premium or payroll. The total alone would only rank risks by their size."""
    for loss in (column for column in numbers if column.says(v.LOST_MONEY) and column.known.mean() > _MONEY):
        for volume in (column for column in numbers if column.says(v.VOLUME) and column is not loss):
            y, n = _both(loss, volume)
            if len(y) > 2 and (growth := _correlation(np.sqrt(abs(y)), np.sqrt(n))) > 0:
                plain = _outcome(3 + 4 * growth, value=loss, weight=volume)
                ratio = {"value": f"{quoted(loss.name)} / {quoted(volume.name)}"}
                yield Outcome(plain.score, plain.keywords | ratio, plain.columns)


def _averages(numbers: list[Column], ratios: dict[tuple[Column, Column], Column]) -> Iterator[Outcome]:
    """A value that scatters less where its weight is greater, and does not grow with it as a total would."""
    sizes = [column for column in numbers if column.known.min() >= 0 and column.distinct > 2]
    parts = {rate: size for (_, size), rate in ratios.items()}
    for value in (column for column in numbers if column.distinct > 2):
        for size in sizes:
            named = size.says(v.WEIGHT) or size.says(v.TRIALS) or size.says(v.EXPOSURE)
            if size is value or not (size.whole or named) or (value.whole and not value.says(v.VALUE)):
                continue
            y, n = _both(value, size)
            if len(y) < 3 or parts.get(value, size) is not size:
                continue
            funnel = -_correlation(np.sqrt(abs(y - np.median(y))), np.log(n))
            if named or funnel > 2 / len(y) ** 0.5:
                score = 0.5 + 4 * funnel + 1.5 * named + 1.5 * value.says(v.VALUE) - 2 * (value in parts)
                yield _outcome(score - 2 * max(_correlation(y, n) - 0.5, 0), value=value, weight=size)


def _rows(numbers: list[Column], entity: Column) -> Iterator[Outcome]:
    """One trial or one measurement to a row. An outcome changes within an entity, and from each row to the next."""
    for column in numbers:
        if column is entity or column.distinct < 2 or (within := column.varies_within(entity)) < 0.02:
            continue
        runs = max(_correlation(column.known[1:], column.known[:-1]) - (1 - within), 0)
        score = 0.5 * (column is numbers[-1]) - 3 * runs - 3 * column.says(v.SETTING)
        if column.binary:
            yield _outcome(score + 3.5 + 3 * column.says(v.SUCCESSES), True, successes=column)
        elif column.whole and column.known.min() == 0 and (column.says(v.COUNTS) or column.says(v.SUCCESSES)):
            yield _outcome(score + 3, True, count=column)
        elif column.whole and column.known.min() == 0 and np.median(column.known) < column.known.mean() < _RARE:
            yield _outcome(score + 2.5, True, count=column)
        elif not column.says(v.PERIOD):
            talent = min(2 * max(1 - within, 0), 0.5)
            yield _outcome(score + 1.5 + talent + 1.5 * column.says(v.VALUE) - 0.5 * column.whole, True, value=column)
