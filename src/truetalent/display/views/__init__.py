"""Find a result's view. A module here is named after the result's class, and is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from truetalent.display.views.base import View


def view_of(result: Any) -> "View[Any]":
    name = type(result).__name__
    view: View[Any] = getattr(import_module(f"{__name__}.{name.lower()}"), f"{name}View")(result)
    return view
