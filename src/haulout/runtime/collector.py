"""Keeps Python's garbage collector out of the way while a plan is made."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Planning keeps nearly all that it allocates until it ends, so collections in its midst find little."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
