"""Serial numbers put a pool's events in order, so that no order depends on a clock."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from msgspec import Meta

# The API server reads a schema's bounds as floats. A larger bound overflows, and then it refuses every value.
Serial = Annotated[int, Meta(ge=0, le=2**53 - 1)]

# This is a time in the year 2112. It leaves room for new serials after a time from a clock that was far off.
_LAST_MIGRATED = 2**52

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def migrated(serial: int | None, time: datetime | None) -> int:
    """A record from before serials takes its time in microseconds, which keeps the order that it had.

    Every new serial is above all that the pool holds, so it follows these whatever the clock says.
    """
    if serial is not None:
        return serial
    microseconds = (time - _EPOCH) // timedelta(microseconds=1) if time else 0
    return min(max(0, microseconds), _LAST_MIGRATED)
