"""--ranks and --flag: tables that are drawn from a result's joint posterior, and shown in its place."""

from typing import Any

import truetalent as tt
from truetalent.display.views.base import View
from truetalent.display.views.ranking import RankingView
from truetalent.errors import listed
from truetalent.results.ranking import FDR, Ranked, check_flags, field_of, flags_of, ranks_of


def check(asked: dict[str, Any], read: dict[str, Any]) -> None:
    """Whatever can be found wrong before the work starts. `read` are the flags that read a model."""
    if read:
        raise tt.Error(f"--{next(iter(asked))} and --{next(iter(read))} ask for different tables. Give one at a time.")
    if unused := [f"--{name}" for name in asked if name not in ("ranks", "flag") and not _applies(name, asked)]:
        raise tt.Error(
            f"{listed(unused)} would do nothing. Add {'--flag' if 'ranks' in asked else '--ranks or --flag'}."
        )
    check_flags(asked.get("fdr", FDR), asked.get("threshold"))


def _applies(name: str, asked: dict[str, Any]) -> bool:
    return "flag" in asked or ("ranks" in asked and name not in ("fdr", "threshold"))


def rank(view: View[Any], asked: dict[str, Any], call: dict[str, Any]) -> RankingView:
    result = view.result
    if not isinstance(result, Ranked):
        raise tt.Error(f"A {type(result).__name__} has no entities to compare. Leave out --ranks and --flag.")
    field = field_of(result, asked.get("of"), asked.get("lower_is_better"))
    columns = {"estimate": field.estimates} | (ranks_of(field, result.level) if "ranks" in asked else {})
    if "flag" in asked:
        columns |= flags_of(field, asked.get("fdr", FDR), asked.get("threshold"))
    return RankingView(result, field, field.table(columns), call | asked)
