"""Lets every drain of a pass share the work of indexing a cluster-wide input."""

from collections.abc import Callable
from typing import TypeVar

from haulout.api.meta import Object
from haulout.plan.core.snapshot import Input

T = TypeVar("T", bound=Object)
Index = TypeVar("Index")


def once_per_input(build: Callable[[Input[T]], Index]) -> Callable[[Input[T]], Index]:
    """Keeps the latest result. An Input never changes, so its identity stands for its content."""
    latest: tuple[Input[T], Index] | None = None

    def index(found: Input[T]) -> Index:
        nonlocal latest
        kept = latest
        if kept is None or kept[0] is not found:
            kept = latest = found, build(found)
        return kept[1]

    return index
