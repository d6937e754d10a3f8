"""Brupop's cron schedules as windows. The dialect is that of Rust's `cron` crate, in UTC."""

import re
from itertools import groupby
from typing import NamedTuple

from haulout.api import limits
from haulout.api.pool import Day, Window

_DAYS: tuple[Day, ...] = ("Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat")
_MINUTES_A_DAY = 24 * 60
HOURS_AFTER_A_MOMENT = 4
"""Brupop starts at a moment and goes on until every host is updated, but a window needs an end."""
_SHORTHANDS = {
    "@hourly": "0 0 * * * *",
    "@daily": "0 0 0 * * *",
    "@weekly": "0 0 0 * * Sun",
    "@monthly": "0 0 0 1 * *",
    "@yearly": "0 0 0 1 1 *",
}
_TERM = re.compile(r"(?:[*?]|(\w{1,9})(?:-(\w{1,9}))?)(?:/([0-9]{1,4}))?", re.ASCII)


class _Field(NamedTuple):
    name: str
    least: int
    most: int
    words: str = ""
    """The names of its values, from the least."""

    @property
    def everything(self) -> set[int]:
        return set(range(self.least, self.most + 1))

    def parse(self, text: str) -> set[int]:
        values: set[int] = set()
        for term in text.split(","):
            if not (match := _TERM.fullmatch(term)):
                raise ValueError(f"{term!r} is not a valid {self.name}")
            start, end, step = match.groups()
            first = self._value(start) if start else self.least
            last = self._value(end) if end else first if start and not step else self.most
            if last < first or int(step or 1) == 0:
                raise ValueError(f"{term!r} is not a valid range for the {self.name}")
            values.update(range(first, last + 1, int(step or 1)))
        return values

    def _value(self, text: str) -> int:
        if text.isdecimal() and self.least <= int(text) <= self.most:
            return int(text)
        for value, word in enumerate(self.words.split(), self.least):
            if len(text) >= 3 and word.startswith(text.lower()):
                return value
        raise ValueError(f"{text!r} is not a valid {self.name}, which runs from {self.least} to {self.most}")


_FIELDS = (
    _Field("second", 0, 59),
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field(
        "month",
        1,
        12,
        "january february march april may june july august september october november december",
    ),
    # Unlike in Unix cron, Sunday is 1.
    _Field("day of the week", 1, 7, "sunday monday tuesday wednesday thursday friday saturday"),
    _Field("year", 1970, 2100),
)


class _Schedule(NamedTuple):
    seconds: set[int]
    minutes: list[int]
    """Since midnight, in order."""
    weekdays: set[int]
    """Sunday is 0."""

    def days(self, later: int = 0) -> tuple[Day, ...]:
        """Its days, or those that many days later, from Monday on. It is empty for every day."""
        chosen = tuple(_DAYS[day % 7] for day in range(1, 8) if (day - later) % 7 in self.weekdays)
        return chosen if len(chosen) < 7 else ()


def _parse(expression: str) -> _Schedule:
    texts = _SHORTHANDS.get(expression.strip(), expression).split()
    if len(texts) not in (6, 7):
        raise ValueError("it does not have 6 or 7 fields, starting with the seconds")
    values = [field.parse(text) for field, text in zip(_FIELDS, [*texts, "*"], strict=False)]
    seconds, minutes, hours, _, _, weekdays, _ = values
    for index in (3, 4, 6):
        if values[index] != _FIELDS[index].everything:
            raise ValueError(f"it depends on the {_FIELDS[index].name}, and windows repeat weekly")
    of_the_day = sorted(hour * 60 + minute for hour in hours for minute in minutes)
    return _Schedule(seconds, of_the_day, {day - 1 for day in weekdays})


def names_moments(expression: str) -> bool:
    """To Brupop, a schedule is a span of time if it matches two seconds in a row. Raises ValueError."""
    seconds = _parse(expression).seconds
    return not any(second + 1 in seconds for second in seconds)


def windows_from_moments(expression: str) -> list[Window]:
    """Windows that open at its moments; none if they would never close. Raises ValueError."""
    schedule = _parse(expression)
    length = HOURS_AFTER_A_MOMENT * 60
    minutes = sorted({moment + later for moment in schedule.minutes for later in range(length)})
    week = 7 * _MINUTES_A_DAY
    if len({(day * _MINUTES_A_DAY + at) % week for day in schedule.weekdays for at in minutes}) == week:
        return []
    windows = []
    for start, end in _spans(minutes):
        # A window lasts a day at most, so the rest of a longer span opens on the next day.
        for later, opens in enumerate(range(start, end, _MINUTES_A_DAY)):
            closes = min(end, opens + _MINUTES_A_DAY)
            windows.append(Window(time_of_day(opens), time_of_day(closes), schedule.days(later)))
    return windows


def windows_of(expression: str) -> list[Window]:
    """Exactly the minutes that it matches; none for always. Raises ValueError if windows cannot say that."""
    if names_moments(expression):
        raise ValueError("it names moments at which to start, not spans of time")
    schedule = _parse(expression)
    days, spans = schedule.days(), _spans(schedule.minutes)
    # With only some days, the hours after midnight belong to the same day and stay a window of their own.
    if not days and spans[0][0] == 0 and spans[-1][1] == _MINUTES_A_DAY:
        spans = [*spans[1:-1], (spans[-1][0], spans[0][1])] if len(spans) > 1 else []
    if len(spans) > limits.WINDOWS:
        raise ValueError(f"it would take {len(spans)} windows, and a pool has at most {limits.WINDOWS}")
    return [Window(time_of_day(start), time_of_day(end), days) for start, end in spans]


def time_of_day(minute: int) -> str:
    return f"{minute // 60 % 24:02}:{minute % 60:02}"


def _spans(minutes: list[int]) -> list[tuple[int, int]]:
    runs = (list(run) for _, run in groupby(enumerate(minutes), lambda pair: pair[1] - pair[0]))
    return [(run[0][1], run[-1][1] + 1) for run in runs]
