"""What the command prints and writes."""

import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from truetalent.cli.spelling import as_flags
from truetalent.cli.verbs import Verb
from truetalent.display.document import SHOWN_ROWS
from truetalent.display.files import check_suffix
from truetalent.display.views.base import View
from truetalent.display.wording import printable
from truetalent.errors import Error
from truetalent.io.writing import check_writable, write_table


@dataclass(frozen=True)
class Output:
    json: bool = False
    rows: int = SHOWN_ROWS
    out: str | None = None
    history: str | None = None
    save: str | None = None
    report: str | None = None
    plot: str | None = None
    kind: str | None = None
    name: list[str] | None = None

    @property
    def files(self) -> dict[str, str]:
        named = {"table": self.out, "history": self.history, "saved result": self.save}
        named |= {"report": self.report, "plot": self.plot}
        return {kind: path for kind, path in named.items() if path is not None}

    def check(self, result: str, inputs: list[str]) -> None:
        """Whatever can be found wrong before the work starts."""
        targets = {check_writable(path, inputs) for path in self.files.values()}
        for kind, path in self.files.items():
            check_suffix(path, kind)
        if len(targets) < len(self.files):
            raise Error("Two outputs name the same file. Give each its own.")
        if self.plot is None and (self.kind or self.name):
            raise Error("--kind and --name say what to draw. Also give --plot with a file, such as --plot picture.png.")
        if self.kind and result:
            from truetalent.display.plots import kinds

            kinds(result, self.kind)

    def write(self, view: View[Any]) -> None:
        """The result is saved first, so that a picture that cannot be drawn does not cost the work."""
        if self.save:
            view.result.save(self.save)
        suffix = Path(self.out or "").suffix.lower()
        if self.out and suffix == ".xlsx":
            from truetalent.display.sheets import write_workbook

            write_workbook(view, self.out)
        elif self.out:
            write_table(view.table() if suffix == ".parquet" else view.table_as_text(), self.out)
        if self.history:
            write_table(view.result.history, self.history)
        if self.report:
            from truetalent.display.report import write_report

            write_report(view, self.report)
        if self.plot:
            from truetalent.display.plots import write_plot

            name = self.name and (tuple(self.name) if len(self.name) > 1 else self.name[0])
            write_plot(view.result, self.plot, self.kind, name)

    def text(self, view: View[Any], verb: Verb) -> str:
        if self.json:
            from truetalent.display.strict_json import as_json

            return as_json(view.facts())
        from truetalent.display.terminal import WIDTH, render_text

        width = min(shutil.get_terminal_size().columns, WIDTH) if sys.stdout.isatty() else WIDTH
        written = "".join(f"\nWrote {printable(path)}" for path in self.files.values())
        summary = view.summary()
        summary = replace(summary, notes=[as_flags(note, verb) for note in summary.notes])
        text = render_text(summary, "give --rows N, or --out FILE", self.rows, width)
        return f"{text}\n{written}" if written else text
