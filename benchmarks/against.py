"""Time this checkout against another, with no peers, and tell a change from noise."""

import compileall
import math
import statistics
import sys
from pathlib import Path

from harness import duration, measure_apart
from scipy.special import stdtrit

SOURCE = Path(__file__).resolve().parent.parent / "src"
FIGURES = {"seconds": "library", "megabytes": "MB", "command_seconds": "command", "command_megabytes": "command MB"}
LEAST_ROUNDS = 3
# Processes differ from one another more than calls within one do, so time goes to rounds rather than to repeats.
BUDGET = 0.5
# A whole table makes some hundreds of tests, so each is strict.
CONFIDENCE = 0.99
# A smaller change is not reported however sure it is: the layout of memory alone can cause one.
LEAST_CHANGE = 0.03
# Rounds stop early once a change is certain, or one of this size is ruled out.
PRECISION = 0.10


def ratio(rounds, figure):
    """This checkout's figure over the other's: the geometric mean of the rounds, and the ends of its t interval."""
    logs = [math.log(ours[figure] / theirs[figure]) for ours, theirs in rounds]
    centre = statistics.fmean(logs)
    reach = stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2) * statistics.stdev(logs) / math.sqrt(len(logs))
    return math.exp(centre), math.exp(centre - reach), math.exp(centre + reach)


def verdict(centre, low, high):
    if low > 1 and centre > 1 + LEAST_CHANGE:
        return "WORSE"
    return "better" if high < 1 and centre < 1 - LEAST_CHANGE else ""


def settled(rounds):
    """Whether every figure is clearly close to the other checkout's, or clearly far from it."""
    for figure in (figure for figure in FIGURES if figure in rounds[0][0]):
        _, low, high = ratio(rounds, figure)
        close = low > 1 - PRECISION and high < 1 + PRECISION
        far = low > 1 + LEAST_CHANGE or high < 1 - LEAST_CHANGE
        if not (close or far):
            return False
    return True


def alternate(name, size, other, folder, most, command):
    """Pairs of measurements, ours first. The sides take turns to start, so that a drift in the machine cancels."""
    rounds = []
    while len(rounds) < LEAST_ROUNDS or (len(rounds) < most and not settled(rounds)):
        pair = [None, None]
        for side in (0, 1) if len(rounds) % 2 else (1, 0):
            source = (SOURCE, other)[side]
            pair[side] = measure_apart(name, size, folder, source, peers=False, command=command, budget=BUDGET)
            if pair[side] is None:
                return []
            if "error" in pair[side]:
                raise RuntimeError(f"{source}: {pair[side]['error']}")
        rounds.append(pair)
    return rounds


def describe(rounds):
    parts = []
    for figure in (figure for figure in FIGURES if figure in rounds[0][0]):
        centre, low, high = ratio(rounds, figure)
        ours = statistics.median(pair[0][figure] for pair in rounds)
        amount = duration(ours) if figure.endswith("seconds") else f"{ours:.0f}"
        parts.append(f"{FIGURES[figure]} {amount} x{centre:.2f} ({low:.2f}-{high:.2f}) {verdict(centre, low, high)}")
    if rounds[0][0]["yields"] != 1:
        parts.append(f"effective draws x{ratio(rounds, 'yields')[0]:.2f}")
    return " | ".join([*map(str.strip, parts), f"{len(rounds)} rounds"])


def compare(jobs, other, folder, most, command):
    """Print a line for each job and size. Returns whether any failed, or is worse by more than its noise."""
    other = other.resolve()
    if not (other / "truetalent" / "__init__.py").exists():
        sys.exit(f"{other} holds no truetalent package. Give the src folder of a checkout.")
    for source in (SOURCE, other):
        compileall.compile_dir(source, quiet=2)  # or one side's commands might be timed compiling
    print(f"Each ratio is {SOURCE} over {other}, with its {CONFIDENCE:.0%} interval.", file=sys.stderr)
    worse = False
    for name, size in jobs:
        try:
            rounds = alternate(name, size, other, folder, most, command)
        except RuntimeError as error:
            print(f"{name} {size} | FAILED in {error}", flush=True)
            worse = True
            continue
        print(f"{name} {size} | {describe(rounds) if rounds else 'needs --data'}", flush=True)
        figures = [figure for figure in FIGURES if rounds and figure in rounds[0][0]]
        worse |= any(verdict(*ratio(rounds, figure)) == "WORSE" for figure in figures)
    return worse
