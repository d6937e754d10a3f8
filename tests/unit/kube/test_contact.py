from datetime import UTC, datetime, timedelta

from haulout.kube.contact import Contact

START = datetime(2026, 1, 5, tzinfo=UTC)


class Clock:
    def __init__(self):
        self.seconds, self.step = 0, 0

    def __call__(self):
        return START + timedelta(seconds=self.seconds + self.step)


def state(contact):
    times = (at and (at - START).total_seconds() for at in (contact.lost_at, contact.regained_at))
    return (contact.is_lost, *times)


def fail_for(seconds, contact, clock):
    contact.lost()
    clock.seconds += seconds
    contact.reached()


def test_only_failures_that_last_are_an_outage():
    contact = Contact(clock := Clock())
    contact.reached()
    for _ in range(10):
        fail_for(4, contact, clock)
    assert state(contact) == (False, None, None)

    contact.lost()
    assert state(contact) == (False, None, None)
    clock.seconds = 100
    assert state(contact) == (True, 40, 100)
    fail_for(20, contact, clock)
    assert state(contact) == (False, 40, 120)

    fail_for(1, contact, clock)
    assert state(contact) == (False, 40, 120)


def test_a_step_of_the_clock_neither_makes_nor_hides_an_outage():
    clock = Clock()
    contact = Contact(clock, lambda: clock.seconds)
    contact.reached()
    contact.lost()
    clock.step = 3600
    fail_for(1, contact, clock)
    assert state(contact) == (False, None, None)

    contact.lost()
    clock.step = 0
    fail_for(60, contact, clock)
    assert state(contact) == (False, 1, 61)
