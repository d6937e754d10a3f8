"""Waiting for guests, which are slow, and are slowed further by being asked."""

import time

_PATIENCE_SECONDS = 1500
_PAUSE_SECONDS = 2


def until(what, check):
    """Returns the first true result of `check`. A failed assertion in it means "not yet"."""
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        try:
            if result := check():
                print(f"{time.strftime('%X')} {what}, after {time.monotonic() - started:.0f} s", flush=True)
                return result
        except AssertionError as error:
            result = error
        assert time.monotonic() < started + _PATIENCE_SECONDS, f"gave up waiting until {what}: {result}"
        time.sleep(_PAUSE_SECONDS)
