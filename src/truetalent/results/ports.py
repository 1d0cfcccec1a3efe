"""What a result needs of the layers above it, as a protocol. The package's root connects the implementation."""

from os import PathLike
from typing import Any, Protocol


class Outputs(Protocol):
    """Each is described at the method of `Result` that calls it."""

    def save(self, result: Any, path: str | PathLike[str]) -> None: ...

    def plot(self, result: Any, kind: str | None, name: Any, ax: Any) -> Any: ...

    def report(self, result: Any, path: str | PathLike[str]) -> None: ...

    def workbook(self, result: Any, path: str | PathLike[str]) -> None: ...

    def text(self, result: Any) -> str: ...

    def html(self, result: Any) -> str: ...


outputs: Outputs


def connect(implementation: Outputs) -> None:
    global outputs
    outputs = implementation
