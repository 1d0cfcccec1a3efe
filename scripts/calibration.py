"""Check every verb's defaults against known truth: python scripts/calibration.py [--only PATTERN] [--write]"""

import argparse
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from calibrating.designs import designs
from calibrating.page import write
from calibrating.scores import COVERAGES, score


def one_line(found):
    shown = [f"{name} {found.measures[name].value:.1%}" for name in COVERAGES if name in found.measures]
    if found.measures:
        shown += [f"bias {found.measures['bias'].value:+.2f}", f"odds {found.odds.value:+.3f}"]
    faults = "".join(f"\n    FAULT: {fault}" for fault in found.faults)
    return f"{found.design.name} ({found.leagues} leagues): {', '.join(shown)}{faults}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression that designs' names must match")
    parser.add_argument("--designs", type=int, default=100, help="how many to draw at random")
    parser.add_argument("--seed", type=int, default=0, help="of the random designs, and of their leagues")
    parser.add_argument("--effort", type=float, default=1.0, help="a multiple of the usual number of leagues")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--write", action="store_true", help="write docs/calibration.md")
    arguments = parser.parse_args()

    chosen = [design for design in designs(arguments.designs, arguments.seed) if re.search(arguments.only, design.name)]
    scores = []
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        for found in pool.map(partial(score, effort=arguments.effort, seed=arguments.seed), chosen):
            print(one_line(found), flush=True)
            scores.append(found)
    if arguments.write:
        write(scores, arguments.seed, arguments.effort)
    faulty = sum(bool(found.faults) for found in scores)
    print(f"{faulty} of {len(scores)} designs have a fault.")
    return bool(faulty)


if __name__ == "__main__":
    sys.exit(main())
