"""Time every job beside its peers, and print the table of docs/benchmarks.md. Or time it against another checkout."""

import argparse
import importlib
import json
import pkgutil
import re
import sys
from pathlib import Path

from against import compare
from harness import JOBS, duration, measure, measure_apart

HERE = Path(__file__).parent
HEADER = ["Job", "Size", "Library", "MB", "Command", "MB", "Fastest correct peer", "Ratio", "Target", "Other peers"]


def cells(name, size, row):
    task = JOBS[name]
    if "error" in row:
        return [task.title, size, f"failed: {row['error']}"]
    correct = {peer: found for peer, found in row["peers"].items() if found["verdict"] == "agrees"}
    fastest = min(correct, key=lambda peer: correct[peer]["ratio"], default=None)
    race = ["", "", ""]
    if fastest:
        ratio = correct[fastest]["ratio"]
        target = f"{task.target:.2g}{'' if ratio >= task.target else ', **missed**'}" if task.target else ""
        taken, shown = duration(correct[fastest]["seconds"]), f"{ratio:.{2 if ratio < 2 else 1}f}"
        if correct[fastest]["stopped"]:
            taken, shown = f"stopped after {taken}", f"over {shown}"
        race = [f"{fastest}, {taken}", shown, target]
    others = [
        f"{peer} {duration(found.get('seconds'))}" + ("" if peer in correct else f" ({found['verdict']})")
        for peer, found in row["peers"].items()
        if peer != fastest
    ]
    amount = task.sizes[size]
    memory = [f"{row[key]:.0f}" if key in row else "" for key in ("megabytes", "command_megabytes")]
    return [
        task.title if size == next(iter(task.sizes)) else "",
        f"{amount:,}" if isinstance(amount, int) else amount if isinstance(amount, str) else size,
        *(duration(row["seconds"]), memory[0], duration(row.get("command_seconds")), memory[1]),
        *race,
        "; ".join(others),
    ]


def line(parts):
    return "| " + " | ".join(parts) + " |"


def table(rows):
    lines, area = [], None
    for name, task in JOBS.items():
        for size in (size for size in task.sizes if f"{name} {size}" in rows):
            if area != (area := name.partition(".")[0]):
                title = sys.modules[task.make.__module__].__doc__.splitlines()[0].rstrip(".")
                lines += ["", f"### {title}", "", line(HEADER), line(["---"] * len(HEADER))]
            lines.append(line(cells(name, size, rows[f"{name} {size}"])))
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of real tables; without it, the jobs make their own")
    parser.add_argument("--only", default="", help="a pattern that 'area.job size' must match")
    parser.add_argument("--results", type=Path, help="a JSON file to add the measurements to")
    parser.add_argument("--page", type=Path, help="a Markdown file whose marked table is replaced")
    parser.add_argument("--list", action="store_true", help="only name the jobs and sizes that match")
    parser.add_argument("--against", type=Path, metavar="SRC", help="another checkout's src, to time in place of peers")
    parser.add_argument("--rounds", type=int, default=8, help="with --against, the most turns that each side gets")
    parser.add_argument("--no-command", action="store_true", help="time the library alone")
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for module in pkgutil.iter_modules([HERE / "jobs"]):
        if not options.one or options.one["name"].startswith(module.name + "."):
            importlib.import_module(f"jobs.{module.name}")
    if options.one:
        print("\n" + json.dumps(measure(**options.one, folder=options.data)))
        return
    wanted = [(name, size) for name, task in JOBS.items() for size in task.sizes]
    wanted = [pair for pair in wanted if re.search(options.only, " ".join(pair))]
    if not wanted:
        parser.error(f"no job matches {options.only!r}; --list names them")
    if options.list:
        print(*map(" ".join, wanted), sep="\n")
        return
    if options.against:
        if options.results or options.page:
            parser.error("--results and --page are for the table of peers, not for --against")
        sys.exit(compare(wanted, options.against, options.data, options.rounds, not options.no_command))
    rows = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    for name, size in wanted:
        if row := measure_apart(name, size, options.data, command=not options.no_command):
            rows[f"{name} {size}"] = row
            print(line([name, *cells(name, size, row)[1:]]), file=sys.stderr)
            if options.results:
                options.results.write_text(json.dumps(rows, indent=1))
    if options.page:
        before, _, after = options.page.read_text().split("<!-- table -->\n")
        options.page.write_text("<!-- table -->\n".join([before, table(rows) + "\n", after]))
    else:
        print(table(rows))


if __name__ == "__main__":
    main()
