"""Claiming a grant over a network that loses replies and a watch that lags, and the agent's own record."""

import errno

import pytest

from haulout.agent.filesystem import Entry
from haulout.api.agent_report import ErrorReason
from haulout.api.host import ManagedHost
from haulout.api.release import File
from haulout.kube.interface import ApiError
from haulout.sandbox.hosts.machine import Fate, Power, Timing
from tests.unit.agent.rig import NODE, finish, kill_at, managed_host, started

STATE = "/var/lib/haulout/state.json"
MOTD = File("/etc/motd", "hello\n")


def fail_once(rig, moment, error):
    def tap(now, arguments):
        if now == moment:
            rig.tap = lambda *_: None
            raise error

    rig.tap = tap


def test_a_grant_replayed_after_its_withdrawal_does_nothing():
    rig = started()
    rig.grant(rig.prepare(rig.publish(), MOTD))
    stale = rig.host
    rig.set(grant=None)
    rig.view = lambda: stale
    rig.run(120)
    rig.view = lambda: rig.host
    rig.run(120)
    assert (rig.report.claim, rig.machine.requests, rig.etc()) == (None, [], {})
    assert rig.machine.next_release == rig.installed.id


@pytest.mark.parametrize("moment", ["before patch", "after patch"], ids=["request", "reply"])
def test_a_claim_whose_request_or_reply_is_lost_still_gives_one_reboot(moment):
    rig = started()
    new = rig.publish()
    desired = rig.prepare(new)
    fail_once(rig, moment, ApiError(0, "no reply"))
    grant = rig.grant(desired)
    rig.step()
    assert rig.machine.requests == []
    rig.run(120)
    assert (rig.machine.requests, rig.machine.release, len(rig.reports)) == ([grant.boot], new.id, 3)


def test_a_claim_that_landed_unnoticed_is_renounced_if_the_grant_has_gone():
    rig = started()
    desired = rig.prepare(rig.publish())
    fail_once(rig, "after patch", ApiError(0, "no reply"))
    rig.grant(desired)
    rig.step()
    rig.set(grant=None)
    rig.run(60)
    assert (rig.report.claim.renounced, rig.machine.requests) == (True, [])


@pytest.mark.parametrize("kind", ["BOOTC_1_16", "BOOTC_1_1"])
def test_a_grant_that_goes_before_the_request_is_undone(kind):
    rig = started(kind)
    desired = rig.prepare(rig.publish(), MOTD)
    kill_at(rig, "before run", "reboot", then=lambda: rig.set(grant=None))
    rig.grant(desired)
    rig.until(lambda: rig.report.claim and rig.report.claim.renounced, seconds=60)
    assert "withdrawn" in rig.report.claim.explanation
    assert (rig.etc(), rig.machine.next_release, rig.machine.requests) == ({}, rig.installed.id, [])


def test_a_claim_is_void_on_an_object_that_replaced_its_own():
    rig = started()
    desired = rig.prepare(rig.publish())
    kill_at(rig, "before run", "--unlock")
    rig.grant(desired)
    rig.step()
    copy = rig.host.spec
    rig.api.remove(ManagedHost, NODE)
    rig.api.put(managed_host())
    rig.set(desired=copy.desired, grant=copy.grant)
    rig.run(120)
    assert (rig.report.claim.renounced, rig.machine.requests) == (True, [])


def test_an_earlier_grant_of_this_boot_cannot_come_back():
    rig = started()
    rig.machine.refuses_reboots = True
    first = rig.grant()
    rig.run(5)
    second = rig.grant()
    rig.run(5)
    rig.machine.refuses_reboots = False
    rig.set(grant=first)
    rig.run(120)
    assert (rig.report.claim.grant, rig.machine.requests) == (second.id, [])


def test_a_host_that_is_already_shutting_down_claims_nothing():
    rig = started(timing=Timing(shutdown=60))
    desired = rig.prepare(rig.publish())
    rig.machine.reboot()
    rig.grant(desired)
    rig.run(120)
    assert (rig.report.claim, rig.machine.release) == (None, rig.installed.id)


def test_a_lagging_watch_causes_no_second_write():
    rig = started()
    rig.desire(rig.installed)
    stale = rig.host
    rig.view = lambda: stale
    patches = []
    rig.tap = lambda moment, arguments: moment == "before patch" and patches.append(arguments)
    rig.run(120)
    assert len(patches) == 1


def test_activation_needs_neither_registry_nor_revision():
    rig = started("BOOTC_1_16")
    new = rig.publish()
    desired = rig.prepare(new, MOTD)
    rig.catalog.outage = "no route to host"
    rig.api.remove("HostRevision", desired.goal.revision)
    rig.kill()
    rig.reboot(desired)
    assert (rig.machine.release, rig.etc()) == (new.id, {MOTD.path: MOTD.content})


def test_a_fallback_is_cleaned_up_with_no_api_server():
    rig = started()
    rig.grant(rig.prepare(rig.publish(Fate.BOOT_LOADER), MOTD))
    rig.until(lambda: rig.machine.power is Power.BOOTING)
    rig.time += 10
    rig.machine.advance()
    assert rig.machine.rollback_queued

    finish(rig.new_agent().guard())
    assert (rig.machine.rollback_queued, rig.etc()) == (False, {})


def test_nothing_is_claimed_that_cannot_be_recorded():
    rig = started()
    desired = rig.prepare(rig.publish())

    def full_disk(moment, arguments):
        if moment == "before write":
            raise OSError(errno.ENOSPC, "No space left on device", arguments[0])

    rig.tap = full_disk
    rig.grant(desired)
    rig.run(120)
    assert (rig.report.claim, rig.machine.requests) == (None, [])
    assert "No space left" in rig.report.error.message


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "damaged"), (b"\xff{", "damaged"), (b'{"format": 2, "content": {"new": 1}}', "has format 2")],
)
def test_a_record_that_cannot_be_read_stops_the_agent_with_a_reason(content, words):
    rig = started()
    rig.machine.files.write(STATE, Entry(content))
    rig.kill()
    rig.grant()
    rig.run(120)
    assert (rig.report.error.reason, rig.machine.requests) == (ErrorReason.HOST_ERROR, [])
    assert words in rig.report.error.message
    assert rig.machine.files.read(STATE).data == content


def test_a_lost_record_does_not_revive_a_claimed_grant():
    rig = started()
    rig.machine.ignores_reboots = True
    rig.grant()
    rig.run(5)
    rig.machine.files.remove(STATE)
    rig.kill()
    rig.run(300)
    assert (len(rig.machine.requests), rig.report.claim.renounced) == (1, True)
