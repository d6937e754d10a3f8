"""Signatures, the bounds of a history, and the chart of a large rollout."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from msgspec.structs import replace
from rich.console import Console

from haulout.api import limits
from haulout.api.history import Disruption, History, HostWithHistory, encoded
from haulout.api.host import (
    NOTE_LENGTH,
    ORIGINS,
    STEP_STARTS,
    Attempt,
    Cause,
    HostSpec,
    Origin,
    Step,
    StepStart,
)
from haulout.api.meta import ManagedMeta, ObjectMeta
from haulout.api.patch import merged
from haulout.api.policy import QuarantinedRelease, QuarantineSpec
from haulout.api.release import Goal, Release
from haulout.api.requester import Requester, Signature
from haulout.cli.views.timeline import render_timeline
from haulout.operations.disruptions import disruptions_of
from haulout.operations.timeline import timeline
from haulout.plan.hosts.history import host_patch
from haulout.plan.model.requesters import requester_of

START = datetime(2030, 1, 7, tzinfo=UTC)
SPEC = HostSpec("workers", "bootc", "node", START)
SIGNED = Signature("alice", "uid", "3", "token", "two\nlines")


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("topic", "signature", "believed"),
    [
        ("reboot", SIGNED, True),
        ("reboot", SIGNED._replace(value="another"), False),
        ("reboot", SIGNED._replace(uid="before a restore"), False),
        ("reboot", SIGNED._replace(uid="", generation=""), False),
        *[("reboot", SIGNED._replace(generation=other), False) for other in ("2", "4", "03", " 3", "")],
        ("create", SIGNED._replace(uid="", generation=""), True),
        ("create", SIGNED._replace(uid="unchecked", generation=""), False),
    ],
)
def test_only_a_signature_that_the_policy_checks_is_believed(topic, signature, believed):
    meta = ManagedMeta("x", uid="uid", generation=3, annotations=signature.annotation(topic))
    found = requester_of(QuarantinedRelease(metadata=meta, spec=QuarantineSpec()), topic, "token", ("spec",))
    assert found == (Requester("alice", reason="two\nlines") if believed else Requester())


def stored(host, spec, now):
    return msgspec.convert(
        merged(msgspec.to_builtins(host), host_patch(host, spec, now, ())), HostWithHistory
    )


def only_entry(host):
    [found] = disruptions_of(host, START)
    return found.entry


def test_the_largest_attempt_fits_its_entry():
    word = "\0" * 320  # JSON needs six characters for each.
    origin = Origin(word, Requester(word, word, word[: limits.REASON_LENGTH]))
    attempt = Attempt(
        "a",
        Cause.UPDATE,
        Step.SOAKING,
        START,
        START,
        "uid",
        Goal(Release(digest=word), revision=word),
        origins=(origin,) * ORIGINS,
        earlier_steps=(StepStart(Step.REMEDIATING, START),) * STEP_STARTS,
        note="\0" * NOTE_LENGTH,
    )
    host = HostWithHistory(metadata=ObjectMeta("n", uid="uid"), spec=replace(SPEC, attempt=attempt))
    assert only_entry(stored(host, SPEC, START)).origins == attempt.origins


def test_an_attempt_with_very_many_steps_keeps_its_first_and_its_latest():
    attempt = Attempt("a", Cause.REPAIR, Step.DRAINING, START, START, "uid")
    host = HostWithHistory(metadata=ObjectMeta("n", uid="uid"), spec=replace(SPEC, attempt=attempt))
    for second in range(1, 100):
        host = stored(
            host, replace(host.spec, attempt=replace(host.spec.attempt, since=at(second))), at(second)
        )
    entry = only_entry(stored(host, replace(host.spec, attempt=None), at(100)))
    assert [step.at for step in entry.steps] == [START, *map(at, range(101 - STEP_STARTS, 100))]
    assert entry.omitted_steps == 100 - STEP_STARTS


def test_an_attempt_from_a_backup_is_not_recorded_as_a_success():
    attempt = Attempt("a", Cause.UPDATE, Step.SOAKING, START, START, "old")
    host = HostWithHistory(metadata=ObjectMeta("n", uid="new"), spec=replace(SPEC, attempt=attempt))
    assert only_entry(stored(host, SPEC, at(1))).result == "Voided"


def updated(name, start, drain, reboot=120, soak=60):
    times = [start, start + drain, start + drain + reboot]
    steps = tuple(map(StepStart, (Step.DRAINING, Step.REBOOTING, Step.SOAKING), map(at, times)))
    entry = Disruption(
        1, Cause.UPDATE, at(start), steps, at(times[-1] + soak), "Succeeded", revision="r", rollout=1
    )
    return HostWithHistory(metadata=ObjectMeta(name), spec=SPEC, history=History({"1": encoded(entry)}))


def drawn(hosts, width=80, *, every_host=False):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(render_timeline("workers", timeline(hosts, START), width, every_host=every_host))
    print(capture.get())
    return capture.get().splitlines()


@pytest.mark.parametrize("name", ["node-{:03}", "ip-10-0-1-{:03}.eu-central-1.compute.internal"])
@pytest.mark.parametrize("width", [80, 132])
def test_hundreds_of_hosts_fit_a_screen_and_the_slow_drain_stands_out(name, width):
    hosts = [updated(name.format(n), n // 10 * 200, 1500 if n == 123 else 20) for n in range(400)]
    lines = drawn(hosts, width)
    assert len(lines) < 50
    assert max(map(len, lines)) <= width
    assert [line.split()[1] for line in lines if line.startswith("hosts") and "*" in line] == ["121-140"]
    assert ["drain", "12%", "20s", "25m*", name.format(123)] in [line.split() for line in lines]
    assert sum("▒" * 30 in line for line in lines) == 1

    lines = drawn(hosts, width, every_host=True)
    assert {name.format(n) for n in range(400)} <= {line.split()[0] for line in lines if line.strip()}
    assert sum(any(mark in line for mark in "▒█░") for line in lines) == 400 + 1  # with the legend


@pytest.mark.parametrize("times", [(0, 0, 0), (-50, 10, 10), (-500, 10, 10), (90 * 86400, 1, 1)])
def test_a_rollout_is_drawn_whatever_its_clock_did(times):
    assert any(line.startswith("node ") for line in drawn([updated("node", 0, *times)]))


@pytest.mark.parametrize(
    ("results", "in_the_round"),
    [
        (["Succeeded", "Succeeded"], [2]),
        (["FellBack", "Succeeded"], [2]),
        (["GivenBack", "Succeeded"], [1, 2]),
        (["Succeeded", "GivenBack"], [2]),
        (["FellBack", "GivenBack"], [1, 2]),
        (["FellBack", "FellBack", "GivenBack", "GivenBack"], [2, 3, 4]),
    ],
)
def test_a_round_of_package_updates_has_a_hosts_latest_reboot_unless_that_ended_an_earlier_round(
    results, in_the_round
):
    entries = {}
    for number, result in enumerate(results, 1):
        steps = (StepStart(Step.DRAINING, at(100 * number)),)
        entry = Disruption(number, Cause.PACKAGE_UPDATE, steps[0].at, steps, at(100 * number + 50), result)
        entries[str(number)] = encoded(entry)
    host = HostWithHistory(metadata=ObjectMeta("n"), spec=SPEC, history=History(entries))
    (lane,) = timeline([host], at(1000)).lanes
    assert sorted(each.entry.number for each in lane.disruptions) == in_the_round
