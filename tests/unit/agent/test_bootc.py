"""What is particular to bootc."""

import base64
import json

import pytest

from haulout.agent.filesystem import Entry
from haulout.agent.ports import TIMED_OUT, Completed
from haulout.api import names
from haulout.api.agent_report import ErrorReason
from haulout.api.external.core import Secret
from haulout.api.meta import LocalReference, ObjectMeta
from haulout.api.release import Release
from haulout.sandbox.hosts.bootc import Generation
from haulout.sandbox.hosts.commands import execute
from haulout.sandbox.hosts.machine import Fate, Timing
from tests.support.direct import DirectCommands
from tests.unit.agent.rig import BOOTC_KINDS, READS, REPOSITORY, Rig, kill_at, started

RUNTIME_AUTH = "/run/ostree/auth.json"
LOGIN = base64.b64encode(b"robot:hunter2").decode()
PULL = {"pull_secret_ref": LocalReference("pull")}


def changes(rig):
    """The commands that changed something."""
    return [argv for argv in rig.machine.commands if READS.isdisjoint(argv)]


def by_hand(rig, *argv):
    process = execute(rig.machine, argv)
    rig.until(lambda: process.result)
    assert process.result.code == 0


def answer(monkeypatch, words, result):
    """Quick commands with all of `words` give `result`, until the returned function is called."""
    run = DirectCommands.run

    async def fake(self, *argv):
        return result if set(words) <= set(argv) else await run(self, *argv)

    monkeypatch.setattr(DirectCommands, "run", fake)
    return monkeypatch.undo


def put_secret(rig, config):
    metadata = ObjectMeta(name="pull", namespace=names.DEFAULT_NAMESPACE)
    rig.api.put(Secret(metadata=metadata, data={".dockerconfigjson": json.dumps(config).encode()}))


@pytest.mark.parametrize("kind", BOOTC_KINDS)
def test_every_bootc_is_locked_and_unlocked_by_ostree_without_the_registry(kind):
    rig = started(kind)
    new = rig.publish()
    desired = rig.prepare(new)
    rig.catalog.outage = "connection refused"
    rig.machine.staged.locked = False
    rig.run(35)
    assert rig.machine.staged.locked
    rig.reboot(desired)
    assert (rig.machine.release, len(rig.machine.pulls)) == (new.id, 1)


@pytest.mark.parametrize("seconds", [95, 110], ids=["bound-images", "finished"])
def test_a_pull_locks_its_image_even_if_the_agent_is_down(seconds):
    rig = started(timing=Timing(download=100))
    rig.desire(rig.publish())
    rig.run(1)
    rig.time += seconds
    rig.machine.advance()
    assert rig.machine.staged
    rig.machine.reboot()
    rig.time += 10
    rig.machine.advance()
    assert (len(rig.machine.boots), rig.machine.release) == (2, rig.installed.id)


def test_a_pull_that_somebody_stops_does_not_count_as_complete():
    rig = started(timing=Timing(download=100))
    rig.desire(rig.publish())
    rig.until(lambda: rig.machine.staged)
    by_hand(rig, "systemctl", "stop", "haulout-stage.service")
    rig.until(lambda: rig.report.error or rig.report.prepared)
    assert (rig.report.prepared, rig.machine.staged) == ("", None)


@pytest.mark.parametrize("trap", ["root_only_keys", "needs_proxy"])
def test_a_pull_reaches_what_an_administrators_shell_reaches(trap):
    rig = started()
    setattr(rig.machine, trap, True)
    rig.machine.files.write("/etc/environment", Entry(b"HTTPS_PROXY=http://proxy.example:3128\n"))
    new = rig.publish()
    rig.prepare(new)
    assert rig.machine.staged_release == new.id


def test_an_idle_agent_runs_bootc_only_when_the_deployments_change():
    rig = started()
    rig.machine.commands.clear()
    rig.run(600)
    assert [argv for argv in rig.machine.commands if argv[0] == "bootc"] == []
    theirs = rig.publish()
    by_hand(rig, "bootc", "switch", theirs.image)
    rig.run(35)
    assert theirs.matches(rig.report.staged)


def test_commands_that_prune_run_outside_the_pod():
    rig = started()
    rig.prepare(rig.publish())
    rig.end_attempt()
    rig.grant(rig.prepare(rig.publish(Fate.BOOT_LOADER)))
    rig.run(60)
    for verb in ("undeploy", "set-default"):
        assert [argv[0] for argv in rig.machine.commands if verb in argv] == ["systemd-run", "ostree"]


@pytest.mark.parametrize("probe", ["SoftRebootsCount", "is-system-running", "busctl"])
def test_a_probe_that_the_host_does_not_know_stops_no_update(monkeypatch, probe):
    answer(monkeypatch, [probe], Completed(1, err="unknown option"))
    rig = started()
    new = rig.publish()
    desired = rig.prepare(new)
    assert rig.machine.next_release == rig.installed.id
    rig.reboot(desired)
    assert rig.machine.release == new.id


def test_a_probe_that_hangs_once_does_not_put_off_the_download(monkeypatch):
    rig = started()
    recover = answer(monkeypatch, ["ostree", "--help"], Completed(TIMED_OUT))
    rig.kill()
    desired = rig.desire(rig.publish())
    rig.run(1)
    recover()
    rig.until(lambda: rig.report.prepared == desired.id)
    assert rig.machine.staged.locked


def test_a_lost_count_of_soft_reboots_is_no_new_boot(monkeypatch):
    rig = started()
    rig.reboot(rig.prepare(rig.publish()), soft=True)
    before = rig.report
    answer(monkeypatch, ["SoftRebootsCount"], Completed(1, err="Failed to connect to bus"))
    rig.kill()
    rig.run(60)
    assert (rig.report.boot, rig.report.claim) == (before.boot, before.claim)


@pytest.mark.parametrize("kind", BOOTC_KINDS)
def test_an_index_that_turns_out_to_hold_the_running_image_needs_no_reboot(kind):
    rig = started(kind)
    unread = Release(rig.installed.image, rig.installed.digest)  # The controller could not read the index.
    rig.prepare(unread)
    assert unread.matches(rig.report.booted)
    assert rig.machine.staged is None

    rig.end_attempt()
    rig.machine.reboot()
    rig.run(60)
    assert unread.matches(rig.report.booted)
    rig.update(rig.publish())
    assert not unread.matches(rig.report.booted)


@pytest.mark.parametrize("architecture", ["amd64", "arm64"])
def test_it_reports_the_digest_of_its_architecture(architecture):
    rig = started(architecture=architecture)
    assert rig.report.booted == Release(
        f"{REPOSITORY}:stable", rig.machine.booted.image.children[architecture]
    )

    new = rig.publish()
    rig.update(Release(new.image, new.digest))  # The controller could not read the index.
    assert rig.report.booted.image == new.image
    assert rig.report.booted.digest in new.children


def test_it_keeps_the_signature_mode_even_if_the_image_was_staged_without():
    rig = started(signature="containerPolicy")
    new = rig.publish()
    by_hand(rig, "bootc", "switch", new.image)
    rig.update(new)
    assert (rig.machine.release, rig.machine.booted.signature) == (new.id, "containerPolicy")


@pytest.mark.parametrize(
    ("kind", "kernel", "soft"),
    [
        ("BOOTC_1_16", "6.12", True),
        ("BOOTC_1_7", "6.12", False),
        ("BOOTC_1_16", "6.13", False),
        ("BOOTC_1_1", "6.12", False),
    ],
)
def test_a_reboot_is_soft_where_host_and_image_allow(kind, kernel, soft):
    rig = started(kind)
    first, new = rig.report.boot, rig.publish(kernel=kernel)
    rig.reboot(rig.prepare(new), soft=True)
    assert (rig.machine.release, rig.machine.boots[-1].soft) == (new.id, soft)
    assert (rig.report.boot == f"{first}/1") == soft
    assert rig.report.claim.boots_since == 1


@pytest.mark.parametrize("kind", ["BOOTC_1_16", "BOOTC_1_7"])
def test_a_change_of_selinux_policy_is_a_full_reboot(kind):
    rig = started(kind)
    rig.reboot(rig.prepare(rig.publish(selinux_policy="new")), soft=True)
    assert not rig.machine.boots[-1].soft


def test_a_soft_reboot_that_somebody_else_prepared_is_not_entered():
    rig = started()
    by_hand(rig, "bootc", "switch", "--soft-reboot=auto", rig.publish().image)
    new = rig.publish()
    desired = rig.prepare(new)
    assert rig.machine.next_root is None
    rig.reboot(desired)
    assert (rig.machine.release, rig.machine.boots[-1].soft) == (new.id, False)


def test_a_next_root_whose_deployment_is_gone_is_unmounted():
    rig = started()
    by_hand(rig, "bootc", "switch", "--soft-reboot=auto", rig.publish().image)
    by_hand(rig, "bootc", "switch", rig.publish().image)
    rig.prepare(rig.publish())
    assert rig.machine.next_root is None


def test_a_soft_reboot_that_cannot_be_prepared_is_a_full_one():
    rig = started()
    rig.machine.legacy_root = True
    new = rig.publish()
    rig.reboot(rig.prepare(new), soft=True)
    assert (rig.machine.release, rig.machine.boots[-1].soft) == (new.id, False)


def test_a_renounced_soft_reboot_does_not_lie_in_wait():
    rig = started()
    rig.machine.refuses_reboots = True
    rig.grant(rig.prepare(rig.publish()), soft=True)
    rig.run(5)
    rig.machine.reboot()
    rig.run(10)
    assert (rig.machine.release, rig.machine.boots[-1].soft) == (rig.installed.id, False)


@pytest.mark.parametrize(
    ("trap", "value", "words"),
    [
        ("is_bootc", False, "not a bootc host"),
        ("layered", True, "build them into an image, switch to it, and then"),
        ("read_only", True, "read-only"),
        ("composefs", True, "composefs"),
        ("generation", Generation.NO_LOCK, "older than 2023.8"),
        ("signature", {"ostreeRemote": "fedora"}, "ostree remote"),
        *(
            ("active_units", {active}, f"`systemctl mask --now {masked}`")
            for active, masked in [
                ("bootc-fetch-apply-updates.timer", "bootc-fetch-apply-updates.timer"),
                ("bootc-fetch-apply-updates.service", "bootc-fetch-apply-updates.timer"),
                ("zincati.service", "zincati.service"),
                ("rpm-ostreed-automatic.timer", "rpm-ostreed-automatic.timer"),
            ]
        ),
    ],
)
def test_a_refused_host_is_not_updated_and_only_a_bootc_host_is_rebooted(trap, value, words):
    rig = Rig()
    setattr(rig.machine.booted if trap == "signature" else rig.machine, trap, value)
    rig.run(5)
    rig.grant(rig.desire(rig.publish()))
    rig.run(60)
    assert (rig.report.error.reason, changes(rig)) == (ErrorReason.REFUSED, [])
    assert words in rig.report.error.message

    rig.grant()
    rig.run(60)
    assert len(rig.machine.requests) == (trap != "is_bootc")
    rig.release()


def test_a_host_of_the_machine_config_operator_is_refused():
    rig = started()
    rig.machine.files.write("/etc/machine-config-daemon/currentconfig", Entry(b"{}"))
    rig.run(35)
    assert "`external` pool" in rig.report.error.message


def policy(default, **docker):
    transports = {"docker": {scope: [{"type": rule}] for scope, rule in docker.items()}}
    return Entry(json.dumps({"default": [{"type": default}], "transports": transports}).encode())


@pytest.mark.parametrize("path", ["/etc/containers/policy.json", "/usr/share/containers/policy.json"])
@pytest.mark.parametrize(
    ("own", "coreos", "stages"),
    [
        (policy("insecureAcceptAnything", other="insecureAcceptAnything"), True, True),
        (policy("insecureAcceptAnything"), False, False),
        (policy("insecureAcceptAnything", ours="sigstoreSigned"), True, False),
        (policy("reject", ours="sigstoreSigned"), False, True),
        (Entry(b"{not json"), True, False),
    ],
    ids=["stock-coreos", "no-strict-policy", "own-rules", "strict", "damaged"],
)
def test_a_host_that_enforces_signatures_stages_or_is_refused_by_name(path, own, coreos, stages):
    rig = started(signature="containerPolicy")
    rig.machine.files.write(path, own)
    if coreos:
        rig.machine.files.write("/usr/lib/coreos/coreos-containers-policy.json", policy("reject"))
    desired = rig.desire(rig.publish())
    rig.run(60)
    if stages:
        assert (rig.report.prepared, rig.machine.staged.signature) == (desired.id, "containerPolicy")
    else:
        assert (rig.report.error.reason, rig.machine.pulls) == (ErrorReason.REFUSED, [])
        assert path in rig.report.error.message


def test_the_update_timer_finds_nothing_of_ours_to_apply():
    rig = started()
    rig.prepare(rig.publish())
    rig.machine.active_units.add("bootc-fetch-apply-updates.timer")
    rig.run(35)
    rig.machine.fire_timer()
    rig.run(35)
    assert (len(rig.machine.boots), rig.report.prepared) == (1, "")


def test_it_unstages_its_own_image_and_nobody_elses():
    rig = started()
    rig.prepare(rig.publish())
    rig.end_attempt()
    assert (rig.machine.staged, rig.report.staged) == (None, None)
    assert rig.machine.files.read("/run/reboot-required") is None

    rig.prepare(rig.publish())
    theirs = rig.publish()
    rig.machine.stage(theirs.image, rig.catalog.look_up(theirs.image), None, locked=False)
    rig.end_attempt()
    rig.release()
    assert (rig.machine.next_release, rig.report.armed) == (theirs.id, False)


def test_disarming_spares_a_rollback_that_an_administrator_queued():
    rig = started()
    rig.update(rig.publish())
    rig.prepare(rig.publish())
    by_hand(rig, "bootc", "rollback")
    rig.end_attempt()
    assert rig.machine.next_release == rig.installed.id


@pytest.mark.parametrize("kind", BOOTC_KINDS)
@pytest.mark.parametrize("command", ["switch", "rollback"])
def test_a_plain_reboot_applies_nobody_elses_change_either(kind, command):
    rig = started(kind)
    running = rig.publish()
    rig.update(running)
    rig.publish()
    by_hand(rig, "bootc", command, *[f"{REPOSITORY}:stable"] * (command == "switch"))
    rig.reboot()
    assert rig.machine.release == running.id


def test_an_image_swapped_in_after_the_unlock_is_not_booted():
    rig = started()
    desired, theirs = rig.prepare(rig.publish()), rig.publish()

    def swap(moment, arguments):
        if moment == "after run" and "--unlock" in arguments:
            rig.machine.stage(theirs.image, rig.catalog.look_up(theirs.image), None, locked=False)

    rig.tap = swap
    rig.grant(desired)
    rig.run(5)
    assert "no longer staged" in rig.report.claim.explanation
    assert rig.machine.requests == []


def test_a_switch_that_fails_after_staging_leaves_nothing_and_is_really_retried():
    rig = started("BOOTC_1_16")
    rig.machine.bound_images_fail = True
    desired = rig.desire(rig.publish())
    rig.until(lambda: rig.report.error)
    assert (rig.report.error.reason, rig.machine.staged) == (ErrorReason.STAGING_FAILED, None)
    rig.run(60)
    assert rig.report.prepared == ""

    rig.machine.bound_images_fail = False
    rig.until(lambda: rig.report.prepared == desired.id)
    assert rig.report.error is None


def test_a_new_agent_stops_the_pull_that_the_last_one_left():
    rig = started("BOOTC_1_16", timing=Timing(download=100))
    rig.desire(rig.publish())
    rig.run(10)
    rig.kill()
    rig.end_attempt()
    assert rig.report.error is None
    rig.run(200)
    assert rig.machine.staged is None


def test_a_staging_error_backs_off_and_keeps_its_words():
    rig = started()
    rig.desire(rig.publish())
    rig.always = lambda: setattr(
        rig.catalog, "outage", f"GET https://cdn.example/blob?sig=SECRET: read tcp :{int(rig.time)}: reset"
    )
    rig.always()
    rig.run(3600)
    (report,) = rig.reports
    assert report.error.reason == ErrorReason.STAGING_FAILED
    assert "cdn.example/blob" in report.error.message
    assert "SECRET" not in report.error.message
    assert 10 < len(rig.machine.pulls) < 20


@pytest.mark.parametrize(
    ("fate", "words"),
    [(Fate.FINALIZATION, "No space left"), (Fate.GREENBOOT, "kubelet.sh"), (Fate.BOOT_LOADER, "boot loader")],
)
def test_a_fallback_is_explained_by_the_host(fate, words):
    rig = started()
    rig.grant(rig.prepare(rig.publish(fate)))
    rig.run(60)
    assert words in rig.report.claim.explanation


def test_a_rollback_that_an_administrator_queues_after_an_unplanned_reboot_stays():
    rig = started()
    rig.machine.has_greenboot = True
    rig.update(rig.publish())
    rig.prepare(rig.publish())
    rig.machine.reboot()
    rig.run(120)
    rig.end_attempt()
    by_hand(rig, "bootc", "rollback")
    rig.run(120)
    assert rig.machine.next_release == rig.installed.id


@pytest.mark.parametrize(
    ("what", "mode", "blocks"),
    [("sleep:shutdown", "block", True), ("shutdown", "block-weak", False), ("sleep", "block", False)],
)
def test_a_block_inhibitor_is_reported_and_no_grant_is_claimed_under_it(what, mode, blocks):
    rig = started()
    desired = rig.prepare(rig.publish())
    rig.machine.inhibitors.append((what, "fwupd", "Writing\x1b firmware", mode))
    rig.grant(desired)
    rig.run(60)
    assert rig.report.inhibitor == ("fwupd (Writing firmware)" if blocks else "")
    assert (rig.report.claim is None) == blocks
    rig.machine.inhibitors.clear()
    rig.run(60)
    assert (rig.report.inhibitor, len(rig.machine.requests)) == ("", 1)


@pytest.mark.parametrize(
    ("accident", "words"), [("full disk", "No space left"), ("power cut", "power was cut")]
)
def test_a_failure_on_the_way_back_to_the_previous_image_is_not_explained_as_a_rollback(accident, words):
    rig = started()
    rig.update(rig.publish())
    desired = rig.prepare(rig.installed)
    if accident == "full disk":
        rig.machine.fates[rig.installed.id] = Fate.FINALIZATION
    else:
        kill_at(rig, "after run", "reboot", then=rig.machine.power_cut)
    rig.reboot(desired)
    assert words in rig.report.claim.explanation


def test_a_power_cut_is_explained_as_one():
    rig = started()
    desired = rig.prepare(rig.publish())
    kill_at(rig, "after run", "reboot", then=rig.machine.power_cut)
    rig.reboot(desired)
    assert "power was cut" in rig.report.claim.explanation


def test_a_queued_rollback_that_cannot_be_cancelled_shows_as_armed():
    rig = started()
    rig.grant(rig.prepare(rig.publish(Fate.BOOT_LOADER)))
    rig.until(lambda: not rig.machine.running)
    rig.machine.read_only = True
    rig.run(60)
    assert rig.report.armed
    rig.machine.read_only = False
    rig.run(60)
    assert (rig.report.armed, rig.machine.rollback_queued) == (False, False)
    assert rig.machine.files.read("/run/reboot-required") is None


def test_a_status_that_hangs_keeps_the_last_facts():
    rig = started(timing=Timing(download=100))
    before = rig.report
    execute(rig.machine, ["bootc", "switch", rig.publish().image])
    rig.kill()
    rig.run(60)
    assert (rig.report.booted, rig.report.error.reason) == (before.booted, ErrorReason.HOST_ERROR)
    rig.run(100)
    assert rig.report.error is None


@pytest.mark.parametrize("own_path", [RUNTIME_AUTH, "/etc/ostree/auth.json", "/usr/lib/ostree/auth.json"])
def test_the_pull_secret_hides_none_of_the_hosts_logins_and_is_removed(own_path):
    rig = started()
    own = Entry(json.dumps({"auths": {"other.example": {"auth": "b3du"}}, "credHelpers": {}}).encode(), 0o640)
    rig.machine.files.write(own_path, own)
    put_secret(rig, {"auths": {"*.example": {"username": "robot", "password": "hunter2"}}})
    rig.prepare(rig.publish(auth=LOGIN), **PULL)
    written = rig.machine.files.read(RUNTIME_AUTH)
    auths = {"other.example": {"auth": "b3du"}, REPOSITORY: {"auth": LOGIN}}
    assert (json.loads(written.data), written.mode) == ({"auths": auths, "credHelpers": {}}, 0o600)

    rig.kill()
    rig.release()
    assert rig.machine.files.read(RUNTIME_AUTH) == (own if own_path == RUNTIME_AUTH else None)


def test_the_pull_secret_wins_over_a_credential_helper_for_its_registry():
    rig = started()
    helpers = {"registry.example": "cloud", "other.example": "cloud"}
    rig.machine.files.write("/etc/ostree/auth.json", Entry(json.dumps({"credHelpers": helpers}).encode()))
    put_secret(rig, {"auths": {"registry.example": {"auth": LOGIN}}})
    rig.prepare(rig.publish(auth=LOGIN), **PULL)
    assert json.loads(rig.machine.files.read(RUNTIME_AUTH).data)["credHelpers"] == {"other.example": "cloud"}


def test_logins_that_the_host_renewed_meanwhile_stay():
    rig = started()
    put_secret(rig, {"auths": {"registry.example": {"auth": LOGIN}}})
    rig.prepare(rig.publish(auth=LOGIN), **PULL)
    renewed = Entry(b'{"auths": {}}')
    rig.machine.files.write(RUNTIME_AUTH, renewed)
    rig.release()
    assert rig.machine.files.read(RUNTIME_AUTH) == renewed


def test_a_mended_pull_secret_is_picked_up():
    rig = started()
    desired = rig.desire(rig.publish(auth=LOGIN), **PULL)
    rig.run(1)
    assert rig.report.error.message == "there is no Secret pull in namespace haulout-system"

    put_secret(rig, {"auths": {"registry.example": {"username": "robot", "password": "wrong"}}})
    rig.until(lambda: "authentication required" in rig.report.error.message)

    rig.api.remove(Secret, "haulout-system/pull")
    put_secret(rig, {"auths": {"registry.example": {"auth": LOGIN}}})
    rig.until(lambda: rig.report.prepared == desired.id)
    assert LOGIN.encode() not in rig.machine.files.read("/var/lib/haulout/state.json").data
