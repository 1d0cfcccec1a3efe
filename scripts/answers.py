"""Record the public answers of every verb, and show which of them a change to the code has moved.

    python scripts/answers.py record before.json
    python scripts/answers.py check before.json

It asks whichever `truetalent` Python imports, so PYTHONPATH chooses the checkout. Keep recordings out of the
repository: their last digits belong to one machine and one set of libraries.
"""

import argparse
import json
import os
import re
import sys
from pathlib import Path

# Sums must be added in one order, and printouts wrapped at one width. The libraries read these as they are imported.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
os.environ.update(COLUMNS="100", MPLBACKEND="agg")

from pinned.differences import ROUNDING, differences
from pinned.recording import record
from pinned.summary import summarise


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    verbs = parser.add_subparsers(dest="verb", required=True)
    recording = verbs.add_parser("record", help="run the cases and write their answers")
    comparing = verbs.add_parser("compare", help="list what differs between two recordings")
    checking = verbs.add_parser("check", help="run the cases and compare their answers with a recording")
    for verb in (comparing, checking):
        verb.add_argument("old", type=Path)
        verb.add_argument("--tolerance", type=float, default=ROUNDING, help="the most that counts as rounding")
        verb.add_argument("--all", action="store_true", help="list every difference, not each case's largest")
    for verb in (recording, comparing):
        verb.add_argument("new", type=Path)
    checking.add_argument("--keep", dest="new", type=Path, metavar="FILE", help="write the new answers too")
    for verb in (recording, checking):
        verb.add_argument("--seed", type=int, default=0, help="for the verbs that draw; the inputs stay the same")
    for verb in (recording, comparing, checking):
        verb.add_argument("--only", default="", metavar="PATTERN", help="a pattern that a case's name must match")
    return parser.parse_args()


def read(path, only):
    return {name: answers for name, answers in json.loads(path.read_text()).items() if re.search(only, name)}


def write(path, answers):
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(answers))
    partial.replace(path)


def main():
    options = arguments()
    old = {} if options.verb == "record" else read(options.old, options.only)
    new = read(options.new, options.only) if options.verb == "compare" else record(options.only, options.seed)
    if not old and not new:
        sys.exit(f"No case's name matches {options.only!r}. Try a verb, such as regress or fit.")
    if options.verb != "compare" and options.new:
        write(options.new, new)
    if options.verb != "record":
        found = list(differences(old, new, options.tolerance))
        print(summarise(found, len(old), options.all))
        sys.exit(any(difference.real for difference in found))


if __name__ == "__main__":
    main()
