"""Write a curve's model text from its parts, and keep the attempts that a visitor has made."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from truetalent.app.tasks import Values
from truetalent.errors import listed, plural

KNOTS = 3  # past which the search is slow, and a smooth in the model text serves better
ATTEMPTS = 6  # the latest are kept


class Shape(NamedTuple):
    """One attempt. Its fields are the page's own."""

    knots: int = 0
    cap: bool = False
    floor: bool = False
    group: str = ""
    model: str = ""  # text that the visitor edited, which stands in for the rest

    @classmethod
    def of(cls, values: Values) -> "Shape":
        if model := values.get("model", "").replace("\r\n", "\n").strip():
            return cls(model=model)
        knots = next((count for count in range(KNOTS + 1) if str(count) == values.get("knots")), 0)
        return cls(knots, bool(values.get("cap")), bool(values.get("floor")), values.get("group", ""))

    def values(self) -> Values:
        return {name: "1" if value is True else str(value or "") for name, value in self._asdict().items()}

    @property
    def words(self) -> str:
        if self.model:
            return "Your own text"
        words = (plural(self.knots, "knot"), "a cap", "a floor", f"an effect of {self.group}")
        parts = list(compress(words, (self.knots, self.cap, self.floor, self.group)))
        return f"A line with {listed(parts)}" if parts else "A straight line"


def attempts(values: Values) -> list[Shape]:
    """In the order in which they were first made, with the present one among them."""
    earlier = [Shape.of(dict(parse_qsl(one))) for one in values.get("tried", "").split()]
    present = Shape.of(values)
    shapes = list(dict.fromkeys([*earlier, present]))
    return [shape for shape in shapes if shape == present or shape in shapes[-ATTEMPTS:]]


def as_tried(shapes: list[Shape]) -> str:
    filled = ({name: value for name, value in shape.values().items() if value} for shape in shapes)
    return " ".join(urlencode(values or {"knots": 0}) for values in filled)


def model_text(shape: Shape, kind: str, y: str, size: str, x: str, group: str, free: Callable[[str], str]) -> str:
    """The columns come as operands. `free` respells a name of ours until no column has it."""
    curve, luck, effect, spread = map(free, ("curve", "luck", "shift", "spread"))
    line = f"{free('base')} + {free('slope')}*{x}"
    for i in range(1, shape.knots + 1):
        line += f" + {free(f'bend{i}')}*max({x} - {free(f'knot{i}')}, 0)"
    limits = {"max": free("lowest")} if shape.floor else {}
    limits |= {"min": free("highest")} if shape.cap else {}
    centre = curve
    for function, limit in limits.items():
        centre = f"{function}({centre}, {limit})"
    centre += f" + {effect}[{group}]" if group else ""
    link, outcome = {
        "trials": ("logistic", f"Binomial({size or 1}, logistic({centre}))"),
        "count": ("exp", f"Poisson({f'{size}*' if size else ''}exp({centre}))"),
        "value": ("", f"Normal({centre}, {luck}{f'/sqrt({size})' if size else ''})"),
    }[kind]
    lines = [f"{curve} = {line}", f"{y} ~ {outcome}"]
    lines += [f"{effect}[{group}] ~ Normal(0, {spread})"] if group else []
    lines += [f"{free(f'{limit}_rate')} = {link}({limit})" for limit in limits.values() if link]
    return "\n".join(lines)
