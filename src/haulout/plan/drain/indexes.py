"""Lets every drain of a pass share work, such as that of indexing a cluster-wide input."""

import weakref
from collections.abc import Callable
from typing import TypeVar

from haulout.api.meta import Object
from haulout.plan.core.snapshot import Input

T = TypeVar("T", bound=Object)
Index = TypeVar("Index")
Owner = TypeVar("Owner")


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


def once_for_each(build: Callable[[Owner], Index]) -> Callable[[Owner], Index]:
    """Keeps a result for as long as its owner, a Snapshot or a Pass, exists.

    So the result must not refer to the owner, or depend on anything in it that changes, such as a draft.
    """
    kept: dict[int, Index] = {}

    def shared(owner: Owner) -> Index:
        key = id(owner)
        if key not in kept:
            kept[key] = build(owner)
            # This runs before another object can get the same id.
            weakref.finalize(owner, kept.pop, key)
        return kept[key]

    return shared
