"""The simulated machines have the traps of the real ones. Other tests are worth only as much as that."""

import json

import pytest

from haulout.agent.filesystem import Entry
from haulout.sandbox.hosts.commands import execute
from haulout.sandbox.hosts.machine import POISON, Fate, Power, Why
from tests.unit.agent.rig import REPOSITORY, Rig


class Console(Rig):
    """A machine with no agent."""

    def wait(self, seconds=30):
        self.time += seconds
        self.machine.advance()

    def type(self, line):
        process = execute(self.machine, line.split())
        self.wait()
        return process.result

    def status(self):
        return json.loads(self.type("bootc status --format=json").out)["status"]

    def post(self, action):
        reply = self.machine.request("POST", f"/actions/{action}")
        self.wait()
        return reply.status


@pytest.mark.parametrize(
    ("lines", "boots"),
    [
        (["bootc switch {new}"], "new"),
        # As bootc-operator writes them, with each value in a word of its own.
        (
            ["systemd-run --wait --unit a.service bootc switch {new}", "bootc status --format-version 1"],
            "new",
        ),
        (["bootc switch {new}", "bootc upgrade --download-only"], "old"),
        (["bootc switch {new}", "ostree admin lock-finalization", "bootc upgrade"], "new"),
        (["bootc switch {new}", "bootc upgrade --download-only", "bootc upgrade --from-downloaded"], "new"),
        (["bootc switch {new}", "ostree admin lock-finalization"], "old"),
        (["bootc switch {new}", "ostree admin undeploy 0"], "old"),
        (["bootc switch {tag}"], "old"),
        (["bootc upgrade"], "new"),
        (["bootc switch --apply {new}", "bootc rollback"], "old"),
        (["bootc switch --apply {new}", "bootc rollback", "bootc rollback"], "new"),
        (["bootc switch --apply {new}", "bootc switch {old}", "bootc rollback", "bootc rollback"], "new"),
        (["bootc switch --apply {new}", "bootc rollback", "ostree admin undeploy 0"], "new"),
        (["bootc switch --apply {new}", "ostree admin set-default 1"], "old"),
        (["bootc switch --apply {new}", "ostree admin set-default 0", "ostree admin set-default 0"], "new"),
    ],
)
def test_what_a_clean_reboot_starts(lines, boots):
    host = Console()
    releases = {"old": host.installed, "new": host.publish()}
    images = {name: release.image for name, release in releases.items()}
    for line in lines:
        assert host.type(line.format(tag=f"{REPOSITORY}:stable", **images)).code <= 0
    assert host.machine.next_release == releases[boots].id
    host.type("systemctl reboot")
    assert (host.machine.release, host.status()["staged"]) == (releases[boots].id, None)


@pytest.mark.parametrize(
    ("kind", "line", "code"),
    [
        ("BOOTC_1_16", "bootc upgrade --from-downloaded", 1),
        ("BOOTC_1_16", "bootc rollback", 1),
        ("BOOTC_1_16", "bootc upgrade --download-only --apply", 2),
        ("BOOTC_1_16", "systemd-run --pipe bootc status", 1),
        ("BOOTC_1_16", f"bootc switch --download-only {REPOSITORY}", 2),
        ("BOOTC_1_7", "bootc upgrade --download-only", 2),
        ("BOOTC_1_1", "bootc upgrade --soft-reboot=auto", 2),
        ("NO_LOCK", "ostree admin lock-finalization --help", 1),
    ],
)
def test_what_a_host_refuses(kind, line, code):
    assert Console(kind).type(line).code == code


def test_a_power_cut_loses_even_an_unlocked_image():
    host = Console()
    host.type(f"bootc switch {host.publish().image}")
    host.machine.power_cut()
    host.wait()
    assert [(boot.why, boot.release) for boot in host.machine.boots[1:]] == [
        (Why.POWER_CUT, host.installed.id)
    ]


def test_status_waits_for_a_switch_and_is_empty_in_a_container():
    host = Console()
    execute(host.machine, ["bootc", "switch", host.publish().image])
    status = execute(host.machine, ["bootc", "status", "--format=json"], in_container=True)
    assert status.result is None
    host.wait()
    assert (status.result.code, json.loads(status.result.out)["status"]["booted"]) == (0, None)


def test_etc_is_merged_on_the_way_forward_and_returns_as_it_was_on_the_way_back():
    host = Console(etc={"/etc/default": "old", "/etc/edited": "old"})
    new = host.publish(etc={"/etc/default": "new", "/etc/edited": "new"})
    host.type(f"bootc switch {new.image}")
    host.machine.files.write("/etc/edited", Entry(b"local"))
    host.type("systemctl reboot")
    assert host.etc() == {"/etc/default": "new", "/etc/edited": "local"}
    host.machine.files.write("/etc/later", Entry())
    host.type("bootc rollback --apply")
    assert host.etc() == {"/etc/default": "old", "/etc/edited": "local"}


def test_a_soft_reboot_keeps_the_boot_id_and_run():
    host = Console()
    before = host.machine.boot_id
    host.type(f"bootc switch --soft-reboot=auto --apply {host.publish().image}")
    assert (host.machine.boot_id, host.type("systemctl show -P SoftRebootsCount").out) == (before, "1\n")
    assert host.machine.files.read("/run/reboot-required")


@pytest.mark.parametrize(
    ("fate", "whys", "arrives", "power", "healthy"),
    [
        (Fate.GREENBOOT, [Why.REQUESTED, *[Why.GREENBOOT] * 4], False, Power.UP, True),
        (Fate.BOOT_LOADER, [Why.REQUESTED], False, Power.UP, True),
        (Fate.FINALIZATION, [Why.REQUESTED], False, Power.UP, True),
        (Fate.HANG, [Why.REQUESTED], True, Power.HUNG, False),
        (Fate.UNHEALTHY, [Why.REQUESTED], True, Power.UP, False),
        (Fate.KUBELET, [Why.REQUESTED], True, Power.UP, False),
        (Fate.CRASH, [Why.REQUESTED, Why.CRASH], True, Power.UP, True),
    ],
)
def test_each_fate(fate, whys, arrives, power, healthy):
    host = Console()
    machine, bad = host.machine, host.publish(fate)
    host.type(f"bootc switch --apply {bad.image}")
    assert [boot.why for boot in machine.boots[1:]] == whys
    assert (machine.release == bad.id, machine.power, machine.healthy) == (arrives, power, healthy)
    assert machine.rollback_queued == (fate is Fate.BOOT_LOADER)


def test_greenboot_queues_a_downgrade_after_a_reboot_with_a_locked_image():
    host = Console()
    host.machine.has_greenboot = True
    host.type(f"bootc switch --apply {host.publish().image}")
    host.type(f"bootc switch {host.publish().image}")
    host.type("ostree admin lock-finalization")
    host.type("systemctl reboot")
    assert host.machine.next_release == host.installed.id != host.machine.release


def test_a_soft_reboot_enters_a_deployment_whose_finalization_failed():
    host = Console()
    host.type(f"bootc switch --soft-reboot=auto --apply {host.publish(Fate.FINALIZATION).image}")
    assert host.machine.power is Power.HUNG


def test_a_file_can_make_a_host_unhealthy():
    host = Console()
    host.machine.files.write("/etc/bad.conf", Entry(POISON.encode()))
    host.type("systemctl reboot")
    assert not host.machine.healthy


def test_bottlerocket_answers_at_once_locks_and_forgets():
    host = Console("BOTTLEROCKET")
    machine, new = host.machine, host.publish()
    assert machine.request("GET", "/updates/status").status == 404
    assert machine.request("POST", "/tx/commit_and_apply").status == 422
    assert host.post("prepare-update") == 409

    assert machine.request("POST", "/actions/refresh-updates").status == 204
    assert machine.request("GET", "/updates/status").status == 423
    assert host.post("prepare-update") == 423

    assert (host.post("prepare-update"), machine.next_release) == (204, host.installed.id)
    assert (host.post("activate-update"), host.post("prepare-update")) == (204, 409)
    machine.power_cut()
    host.wait()
    assert (machine.release, machine.request("GET", "/updates/status").status) == (new.id, 404)
