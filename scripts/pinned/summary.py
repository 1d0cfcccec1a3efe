"""Differences as a short list, the real ones first."""

from collections import Counter

from pinned.differences import HARMLESS, REAL

MOST_LINES = 25


def summarise(found, cases, everything=False):
    lines = []
    for kind, heading in (REAL | HARMLESS).items():
        chosen = sorted((one for one in found if one.kind == kind), key=lambda one: -one.size)
        if chosen:
            names = {one.path[0] for one in chosen}
            lines += [f"{heading}: {len(chosen):,} in {len(names)} cases"]
            lines += [describe(one) for one in chosen] if everything else largest(chosen, kind)
            lines += [""]
    changed = sorted({one.path[0] for one in found if one.real})
    if not changed:
        return "\n".join([*lines, f"No real change in {cases} cases." if found else f"All {cases} cases are the same."])
    areas = ", ".join(f"{area} {count}" for area, count in Counter(name.split(".")[0] for name in changed).items())
    return "\n".join([*lines, f"Real changes in {len(changed)} of {cases} cases ({areas}). --all lists every one."])


def largest(chosen, kind):
    """One line for each case. A field that is lost or added, or a text that is reworded, gets one for all cases."""
    groups = {}
    for one in chosen:
        key = {"lost": one.detail or one.path[-1], "added": one.path[-1], "text": one.detail}.get(kind, one.path[0])
        groups.setdefault(key, []).append(one)
    most = 3 if kind in ("stream", "rounding") else MOST_LINES
    lines = [describe(first) + (f"  (+{len(rest)} more)" if rest else "") for first, *rest in groups.values()]
    return lines[:most] + ([f"  ... and {len(lines) - most} more lines"] if len(lines) > most else [])


def describe(one):
    size = f"{one.size:8.2g}  " if one.size else ""
    return f"  {size}{' / '.join(map(str, one.path))}{': ' if one.detail else ''}{one.detail}"
