"""Remember a short-lived function's answers."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Answer = TypeVar("Answer")


def memoised(function: Callable[[*Arguments], Answer]) -> Callable[[*Arguments], Answer]:
    """As `functools.cache`, which takes twenty times as long to set up: a small fit makes some twenty of these."""
    answers: dict[tuple[*Arguments], Answer] = {}

    def remembering(*arguments: *Arguments) -> Answer:
        if arguments not in answers:
            answers[arguments] = function(*arguments)
        return answers[arguments]

    return remembering
