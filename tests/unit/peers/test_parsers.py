from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haulout.api.durations import exact_seconds
from haulout.api.pool import Window
from haulout.compat.cron import windows_from_moments, windows_of

seeded = settings(derandomize=True, database=None, deadline=None)
UNITS = {
    "h": 3600,
    "m": 60,
    "s": 1,
    "ms": Fraction(1, 10**3),
    "µs": Fraction(1, 10**6),
    "ns": Fraction(1, 10**9),
}
DAYS = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"]
DAY, WEEK = 1440, 7 * 1440


@seeded
@given(st.lists(st.tuples(st.integers(0, 999_999), st.sampled_from(list(UNITS))), min_size=1, max_size=6))
def test_a_duration_is_the_sum_of_its_terms(terms):
    text = "".join(f"{hundredths // 100}.{hundredths % 100:02}{unit}" for hundredths, unit in terms)
    assert exact_seconds(text) == sum(Fraction(hundredths, 100) * UNITS[unit] for hundredths, unit in terms)


@pytest.mark.parametrize(
    "text", ["", "300", "1d", "-5m", "5m ", "5m\n", ".h", "٣s", "9999999h", "1" * 5000 + "s"]
)
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        exact_seconds(text)


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), (".5h", 1800), ("+1.m", 60), ("1000000\u03bcs", 1)])
def test_the_rarer_forms_that_go_takes(text, seconds):
    assert exact_seconds(text) == seconds


@st.composite
def cron_field(draw, least, most, names=None):
    """Its text, and the values that it stands for."""
    texts, values = [], set()
    for _ in range(draw(st.integers(1, 2))):
        first, last = sorted(draw(st.tuples(st.integers(least, most), st.integers(least, most))))
        step = draw(st.integers(2, 6))
        spell = (lambda value: names[value - least]) if names and draw(st.booleans()) else str
        forms = [
            ("*", range(least, most + 1)),
            (spell(first), [first]),
            (f"{spell(first)}-{spell(last)}", range(first, last + 1)),
            (f"{first}/{step}", range(first, most + 1, step)),
            (f"{first}-{last}/{step}", range(first, last + 1, step)),
        ]
        text, meant = draw(st.sampled_from(forms))
        texts.append(text)
        values.update(meant)
    return ",".join(texts), values


def open_minutes(windows):
    minutes = set()
    for window in windows:
        start, end = (int(time[:2]) * 60 + int(time[3:]) for time in (window.start, window.end))
        for midnight in (DAYS.index(day) * DAY for day in window.days or DAYS):
            minutes.update((midnight + at) % WEEK for at in range(start, end if end > start else end + DAY))
    return minutes if windows else set(range(WEEK))


@seeded
@given(cron_field(0, 59), cron_field(0, 23), cron_field(1, 7, DAYS))
def test_windows_are_open_exactly_when_the_schedule_matches(minutes, hours, days):
    expression = f"* {minutes[0]} {hours[0]} * * {days[0]} *"
    daily = {hour * 60 + minute for hour in hours[1] for minute in minutes[1]}
    if sum(minute - 1 not in daily for minute in daily) > 33:
        with pytest.raises(ValueError, match="at most 32"):
            windows_of(expression)
    else:
        assert open_minutes(windows_of(expression)) == {
            (day - 1) * DAY + at for day in days[1] for at in daily
        }


@settings(seeded, max_examples=30)
@given(st.integers(0, 59), cron_field(0, 23), cron_field(1, 7, DAYS))
def test_each_moment_opens_a_window_of_four_hours(minute, hours, days):
    moments = [(day - 1) * DAY + hour * 60 + minute for day in days[1] for hour in hours[1]]
    windows = windows_from_moments(f"0 {minute} {hours[0]} * * {days[0]}")
    expected = {(moment + later) % WEEK for moment in moments for later in range(240)}
    assert open_minutes(windows) == expected
    assert bool(windows) == (len(expected) < WEEK)


@pytest.mark.parametrize(
    ("expression", "windows"),
    [
        ("@weekly", [Window("00:00", "04:00", ("Sun",))]),
        ("0 30 22 * * Sat", [Window("22:30", "02:30", ("Sat",))]),
        ("0 0 * * * Sat", [Window("00:00", "00:00", ("Sat",)), Window("00:00", "03:00", ("Sun",))]),
    ],
)
def test_moments_as_people_write_them(expression, windows):
    assert windows_from_moments(expression) == windows


@seeded
@given(st.lists(st.just("*") | st.text("*?,-/0159MonSat", min_size=1, max_size=5), min_size=5, max_size=6))
def test_any_schedule_gives_windows_that_open_or_a_value_error(fields):
    with suppress(ValueError):
        assert open_minutes(windows_of(" ".join(["*", *fields])))


@pytest.mark.parametrize(
    ("expression", "windows"),
    [
        ("* * * * * * *", []),
        ("* * 18-23,0-5 ? * *", [Window("18:00", "06:00")]),
        ("* * 10-12 * * 2", [Window("10:00", "13:00", ("Mon",))]),
        ("* * * * * saturday,SUN *", [Window("00:00", "00:00", ("Sat", "Sun"))]),
    ],
)
def test_schedules_as_people_write_them(expression, windows):
    assert windows_of(expression) == windows


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("0 0 10 * * Mon *", "moments"),
        ("* * * 1-7 * * *", "day of the month"),
        ("* * * * Jan-Nov * *", "month"),
        ("* * * * * * 2031", "year"),
        ("0 3 * * *", "6 or 7 fields"),
        ("* * 22-4 * * * *", "range"),
        ("* * * * * 0 *", "from 1 to 7"),
        ("* */0 * * * * *", "range"),
    ],
)
def test_schedules_that_are_no_window(expression, cause):
    with pytest.raises(ValueError, match=cause):
        windows_of(expression)
