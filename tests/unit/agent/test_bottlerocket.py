"""What is particular to Bottlerocket."""

import pytest

from haulout.agent.ports import Reply
from haulout.api.agent_report import ErrorReason
from haulout.sandbox.hosts.bottlerocket import Update
from haulout.sandbox.hosts.machine import Fate, Power, Timing
from tests.unit.agent.rig import Rig, kill_at, started


@pytest.fixture
def rig():
    return started("BOTTLEROCKET")


def test_it_reports_what_is_offered_with_nothing_desired(rig):
    versions = [rig.publish().id for _ in range(20)]
    rig.publish(wave=1)
    rig.run(130)
    assert rig.report.offered == tuple(reversed(versions))[:16]
    assert rig.machine.inactive is None


def test_a_version_older_than_those_reported_can_be_installed(rig):
    oldest, *_ = [rig.publish() for _ in range(20)]
    rig.update(oldest)
    assert rig.machine.release == oldest.id


@pytest.mark.parametrize("own", ["latest", "v1.1.0"])
def test_it_pins_the_version_and_gives_the_setting_back(rig, own):
    rig.machine.settings["version-lock"] = own
    before = dict(rig.machine.settings)
    first, second, _newest = rig.publish(), rig.publish(), rig.publish()
    rig.update(first)
    rig.update(second)
    assert (rig.machine.release, rig.machine.settings["version-lock"]) == (second.id, f"v{second.id}")
    rig.release()
    assert rig.machine.settings == before


def test_a_lock_that_somebody_set_after_ours_stays(rig):
    rig.update(rig.publish())
    rig.machine.settings["version-lock"] = "v7.0.0"
    rig.release()
    assert rig.machine.settings["version-lock"] == "v7.0.0"


def test_a_host_waits_for_its_wave(rig):
    new = rig.publish(wave=1)
    desired = rig.desire(new)
    rig.run(3000)
    assert (rig.report.error.reason, rig.machine.inactive) == (ErrorReason.NOT_YET_OFFERED, None)
    assert rig.machine.calls.count(("PATCH", "/settings")) == 2

    rig.updates[new.id] = rig.updates[rig.installed.id]
    rig.until(lambda: rig.report.prepared == desired.id)
    assert (rig.report.error, rig.machine.settings["ignore-waves"]) == (None, False)


def test_it_refreshes_until_the_lock_has_reached_the_configuration():
    rig = started("BOTTLEROCKET")
    wanted, _newest = rig.publish(), rig.publish()
    rig.machine.timing = Timing(configure=1.5)
    rig.update(wanted)
    assert rig.machine.release == wanted.id
    assert [report.error for report in rig.reports if report.error] == []


def test_a_lock_changed_during_the_download_is_noticed(rig):
    wanted, other = rig.publish(), rig.publish()
    rig.desire(wanted)
    rig.until(lambda: ("POST", "/actions/prepare-update") in rig.machine.calls)
    rig.machine.request("PATCH", "/settings", f'{{"updates": {{"version-lock": "v{other.id}"}}}}'.encode())
    rig.machine.request("POST", "/tx/commit_and_apply")
    rig.until(lambda: rig.report.error)
    assert (rig.machine.inactive, rig.report.prepared) == (other.id, "")

    rig.update(wanted)
    assert rig.machine.release == wanted.id


def test_a_new_agent_takes_over_a_download():
    rig = started("BOTTLEROCKET", timing=Timing(download=100))
    desired = rig.desire(rig.publish())
    rig.run(20)
    rig.kill()
    rig.until(lambda: rig.report.prepared == desired.id)
    assert rig.machine.calls.count(("POST", "/actions/prepare-update")) == 1


def test_a_failed_download_is_shown_and_retried(rig):
    rig.machine.failing["prepare"] = "Failed to fetch the root image"
    desired = rig.desire(rig.publish())
    rig.run(60)
    assert rig.report.error.reason == ErrorReason.STAGING_FAILED
    assert "root image" in rig.report.error.message
    rig.machine.failing.clear()
    rig.until(lambda: rig.report.prepared == desired.id)


def test_a_failed_activation_is_renounced(rig):
    desired = rig.prepare(rig.publish())
    rig.machine.failing["activate"] = "Failed to write the partition table"
    rig.grant(desired)
    rig.run(10)
    assert (rig.report.claim.renounced, rig.machine.requests) == (True, [])
    assert "partition table" in rig.report.claim.explanation


def test_an_update_server_that_is_down_is_one_steady_error(rig):
    rig.machine.failing["refresh"] = "Failed to fetch timestamp.json"
    rig.run(1000)
    (report,) = rig.reports
    assert (report.error.reason, report.offered) == (ErrorReason.HOST_ERROR, (rig.installed.id,))
    rig.machine.failing.clear()
    rig.run(130)
    assert rig.report.error is None


def test_a_reboot_that_outruns_its_answer_is_asked_for_once(rig):
    rig.machine.dies_before_reply = True
    new = rig.publish()
    rig.update(new)
    assert (rig.machine.release, len(rig.machine.requests), len(rig.reports)) == (new.id, 1, 3)


def test_a_host_that_hung_comes_back_on_its_old_partitions(rig):
    rig.grant(rig.prepare(rig.publish(Fate.HANG)))
    rig.until(lambda: rig.machine.power is Power.HUNG)
    rig.machine.power_cut()
    rig.run(10)
    assert rig.report.booted == rig.installed
    assert "old partitions" in rig.report.claim.explanation


def test_a_reboot_that_is_already_on_its_way_is_not_renounced(rig, monkeypatch):
    # The kubelet delays the shutdown, and meanwhile the API goes on answering.
    rig.machine.timing = Timing(shutdown=120)
    monkeypatch.setattr("haulout.sandbox.hosts.bottlerocket._API_OUTLIVES_REQUEST_SECONDS", 120)
    new, request = rig.publish(), rig.machine.request
    desired = rig.prepare(new)

    def refuse_a_second(method, path, body=b""):
        if path == "/actions/reboot" and rig.machine.power is Power.STOPPING:
            return Reply(500, "Failed to reboot, exit code: 1, stderr: Action reboot already in progress")
        return request(method, path, body)

    monkeypatch.setattr(rig.machine, "request", refuse_a_second)
    kill_at(rig, "after request", "/actions/reboot")
    rig.reboot(desired)
    assert (rig.machine.release, rig.report.claim.renounced) == (new.id, False)


def test_nothing_is_prepared_while_the_repository_is_down(rig):
    desired = rig.prepare(rig.publish())
    rig.reports.clear()
    rig.machine.repository_down = True
    rig.run(130)
    rig.kill()
    rig.grant(desired)
    rig.run(1000)
    (report,) = rig.reports
    assert (report.prepared, report.claim, report.error.reason) == ("", None, ErrorReason.STAGING_FAILED)
    assert "timestamp.json" in report.error.message

    rig.set(grant=None)
    rig.machine.repository_down = False
    rig.until(lambda: rig.report.prepared == desired.id)
    assert (rig.report.error, rig.machine.calls.count(("POST", "/actions/prepare-update"))) == (None, 1)


def test_an_agent_that_starts_during_a_refresh_goes_on_watching_the_repository(rig):
    desired = rig.prepare(rig.publish())
    kill_at(rig, "after request", "/actions/refresh-updates")
    rig.run(200)
    assert rig.report.prepared == desired.id
    rig.machine.repository_down = True
    rig.run(130)
    assert rig.report.prepared == ""


def test_an_activation_that_finds_the_repository_down_is_not_offered_again(rig):
    desired = rig.prepare(rig.publish())
    rig.machine.repository_down = True
    rig.grant(desired)
    rig.until(lambda: rig.report.claim and rig.report.claim.renounced)
    assert (rig.report.prepared, rig.report.armed) == ("", False)


def test_a_host_that_cannot_be_disarmed_says_so_until_it_is(rig):
    new = rig.publish()
    rig.grant(rig.prepare(new))
    rig.machine.refuses_reboots = True
    rig.until(lambda: rig.machine.inactive_is_next)
    rig.machine.repository_down = True
    rig.reports.clear()
    rig.run(1000)
    undoing, report = rig.reports
    assert "refused to reboot" in undoing.claim.explanation
    assert (report.armed, report.claim.renounced) == (True, False)
    assert f"cannot be disarmed, so any reboot applies {new.id}" in report.error.message

    rig.machine.repository_down = False
    rig.until(lambda: rig.report.claim.renounced, seconds=60)
    assert (rig.report.armed, rig.report.error, rig.machine.next_release) == (False, None, rig.installed.id)


def test_a_download_that_wrote_nothing_is_not_prepared(rig):
    new = rig.publish()
    desired = rig.desire(new)
    rig.until(lambda: ("POST", "/actions/prepare-update") in rig.machine.calls)
    rig.updates[new.id] = Update(wave=1)
    rig.run(600)
    assert (rig.machine.inactive, rig.report.prepared) == (None, "")
    assert rig.report.error.reason == ErrorReason.NOT_YET_OFFERED

    rig.updates[new.id] = Update()
    rig.until(lambda: rig.report.prepared == desired.id)
    assert rig.machine.inactive == new.id


def test_a_variant_without_in_place_updates_is_refused_and_can_still_reboot():
    rig = Rig("BOTTLEROCKET")
    rig.machine.updates_in_place = False
    rig.run(5)
    rig.desire(rig.publish())
    rig.kill()
    rig.run(1000)
    (report,) = rig.reports
    assert report.error.reason == ErrorReason.REFUSED
    assert "in-place updates" in report.error.message
    rig.reboot()
    assert rig.report.error == report.error


def test_it_reads_no_settings_but_those_of_updates(rig, monkeypatch):
    request, bodies = rig.machine.request, []

    def overhear(method, path, body=b""):
        reply = request(method, path, body)
        bodies.append(reply.body)
        return reply

    assert "bootstrap-token" in request("GET", "/settings").body
    monkeypatch.setattr(rig.machine, "request", overhear)
    rig.update(rig.publish())
    rig.release()
    assert any("version-lock" in body for body in bodies)
    assert not any("bootstrap-token" in body for body in bodies)
