"""What a verb asks of a table: as the user wrote it, and parsed against that table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from truetalent.errors import DataError
from truetalent.io.cells.labels import Levels
from truetalent.io.readers.source import Source
from truetalent.io.repair.ledger import Uses
from truetalent.io.repair.repaired import RepairedTable
from truetalent.io.requests.columns import InMemory
from truetalent.io.requests.counted import Counted, Side
from truetalent.io.requests.expressions import inside_factor, names_of, parse
from truetalent.io.requests.ratios import ratio_of, sample_key
from truetalent.io.requests.spellings import unmatched_text_notes
from truetalent.io.requests.translate import ORDERINGS, columns_of, levels_of
from truetalent.io.table import Table, is_pattern
from truetalent.language.functions import at_most, filled
from truetalent.language.graph import COLUMN, TEXT, Node, walk
from truetalent.language.syntax import quoted

KnownLabels = Mapping[str, Levels]


@dataclass(frozen=True, kw_only=True)
class Request:
    """Each text is a column or an expression, and is also the key under which its values come back."""

    counted: Counted | None = None  # asks for outcomes y of sizes n, validated
    entity: Sequence[str] = ()  # the labels that say whose record a row is
    labels: Sequence[str] = ()
    shown: Sequence[str] = ()  # labels that are only shown, and so are taken as they stand
    numbers: Sequence[str | Node] = ()
    terms: Sequence[str] = ()  # each is a label if it holds text or is factor(x), and otherwise a number
    ratios: Sequence[str] = ()  # those of the terms or numbers that, if they are ratios, are to come with their samples
    where: str | None = None
    every_row: bool = False  # for predictions: only `where` leaves rows out, and any cell may be blank
    unplayed: bool = False  # whether the outcome may be blank
    optional: Sequence[str] = ()  # those of the numbers that may be blank
    prior: str | None = None  # one of those: a row that has it may have no record at all
    unexposed: bool = False  # whether a count may have no exposure, as runs allowed in no innings have
    known: KnownLabels = field(default_factory=dict)  # fitted labels, whose spelling these rows are to take
    remembered: Mapping[str, float] = field(default_factory=dict)  # as in Counted, which brings its own


class Query:
    """A request as graph nodes on one table's columns."""

    def __init__(self, source: Source, request: Request) -> None:
        self.source, self.request = source, request
        texts = names_of([*request.entity, *request.labels, *request.terms])
        self.factors = {text: inner for text in texts if (inner := inside_factor(source, text))}
        known = {*request.known, *self.factors}
        words = [term for term in request.terms if term in known or _is_text(source, parse(source, term))]
        self.numeric_terms = [term for term in request.terms if term not in words]
        self.numbers: dict[str | Node | Side, Node] = {}
        self.remembered = dict(request.remembered)  # it fills as each mean() and sd() outside the filter is met
        if request.counted:
            self.numbers.update(zip(Side, request.counted.nodes(source), strict=True))
            self.remembered |= request.counted.remembered
        for text in (*request.numbers, *self.numeric_terms):
            self.numbers[text] = parse(source, text)
        for term in request.ratios:
            if term in self.numbers and (ratio := ratio_of(source, term)):
                self.numbers |= {term: parse(source, ratio.value), sample_key(term): parse(source, ratio.sample)}
        labels = names_of([*request.entity, *request.labels, *words, *request.shown])
        self.labels = {text: parse(source, self.factors.get(text, text)) for text in labels}
        self.where = None if request.where is None else parse(source, request.where)
        if name := next(filter(is_pattern, self.labels), None):
            raise DataError(f"A column of labels cannot be called {name!r}. Rename it.")
        kept = [node for key, node in self.numbers.items() if not isinstance(key, Side)]
        _check_no_order_is_needed(source, [*kept, *self.labels.values()])

        roots = [*self.labels.values(), *self.numbers.values(), *filter(None, [self.where])]
        self.columns = columns_of(roots)
        grouping = [node for text, node in self.labels.items() if text not in request.shown]
        self.label_columns = list(dict.fromkeys(node.label for node in grouping if node.op is COLUMN))
        self.notes = [] if request.every_row and not self.where else unmatched_text_notes(source, roots)
        sides = [self.numbers[side] for side in (Side.SIZE, Side.OUTCOME) if side in self.numbers]
        measured = list(dict.fromkeys(name for node in (*sides, *self.numbers.values()) for name in columns_of([node])))
        filtered = columns_of([self.where]) if self.where else []
        entity = columns_of([self.labels[text] for text in names_of(request.entity)])
        self.uses = Uses(self.columns, self.label_columns, measured, filtered, entity)

    def repair(self, table: Table, first: Table | None = None) -> RepairedTable:
        if not len(table.rows):
            raise DataError("The table has no rows. Give one with data under its header.")
        return RepairedTable(table, self.uses, first)


def _check_no_order_is_needed(source: Source, terms: list[Node]) -> None:
    """A result works its terms out again on new rows, whose plain text would be compared in alphabetical order."""
    for node in walk(terms):
        sides = {side.op: side.label for side in node.args} if node.op in ORDERINGS else {}
        if sides.keys() == {COLUMN, TEXT}:
            name, text = sides[COLUMN], sides[TEXT]
            levels = levels_of(source.sample([name]).column(name).dtype)
            if text in levels and levels != sorted(levels):
                place, equal = levels.index(text), node.op is at_most
                chosen = levels[: place + equal] if node.args[0].op is COLUMN else levels[place + (not equal) :]
                raise DataError(
                    f"{name} has an order of its own, which new rows may not bring with them. "
                    f"In a model or a term, name the categories instead: {quoted(name)} in {chosen}."
                )


def _is_text(source: Source, node: Node) -> bool:
    if node.op is COLUMN:
        return source.is_text(node.label)
    return node.op is filled and InMemory(source.sample(columns_of([node]))).translator.is_text(node)
