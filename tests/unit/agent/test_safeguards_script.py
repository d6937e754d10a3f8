"""The real `safeguards.sh` in a real shell, on the files that the real agent wrote to a scratch root.

Its PATH holds a few file utilities, and stand-ins for every program that could act on this machine.
"""

import dataclasses
import json
import os
import shutil
import subprocess
import time

import pytest

from haulout.agent.filesystem import Entry, HostRoot
from haulout.api.host import Revert
from haulout.api.release import File
from haulout.sandbox.hosts.commands import execute
from haulout.sandbox.hosts.machine import Power
from tests.unit.agent.rig import started

UTILITIES = ("sh", "cat", "chmod", "cp", "cut", "date", "grep", "mkdir", "mv", "rm", "stat", "touch")
STAND_INS = {
    "ostree": '[ "$2" = status ] && exec cat "$HOST/deployments"; [ ! -e "$HOST/read-only" ]',
    "systemctl": """case "$*" in
        *SoftRebootsCount) cat "$HOST/soft-reboots" ;;
        *LoadState*) [ ! -e "$HOST/greenboot" ] || echo loaded ;;
        is-system-running) cat "$HOST/state" ;;
        list-jobs*) cat "$HOST/jobs" ;;
        reboot) [ ! -e "$HOST/no-logind" ] ;;
    esac""",
    "journalctl": "echo 'kubelet: bad flag'",
    "unshare": 'shift; exec "$@"',
    "busctl": 'cat "$HOST/inhibitors"',
    "sleep": 'echo >"$HOST/inhibitors"; . "$HOST/meanwhile"',
    "mount": "",
    "sync": "",
    "grub2-editenv": "",
}
AWKWARD = "/etc/a b/$(touch x) 'y' *\\ "
BEFORE = {
    "/etc/changed": Entry(b"old", 0o640),
    "/etc/link": Entry(b"../usr/share/zone", 0o777, "link"),
    "/etc/default": Entry(b"default"),
    AWKWARD: Entry(b"old"),
}
FILES = (*(File(path, "default") for path in BEFORE), File("/etc/added.d/new", "default"))


def inhibitors(mode):
    rows = [["sleep", "other", "", "block", 0, 1], ["sleep:shutdown", 'a "b" ]', '","block",', mode, 0, 2]]
    return json.dumps({"type": "a(ssssuu)", "data": [rows]}, separators=(",", ":"))


class Host:
    """Stopped just after the agent asked for the reboot."""

    def __init__(self, folder, *, new_image):
        self.folder, self.root = folder, folder / "root"
        self.root.mkdir()
        self.disk = HostRoot(self.root)
        rig = started(files=self.disk, etc={"/etc/default": "default"})
        for path, entry in BEFORE.items():
            self.disk.write(path, entry)
        self.machine = machine = rig.machine
        self.before = machine.etc()
        rig.grant(rig.prepare(rig.publish() if new_image else rig.installed, *FILES), revert=Revert(60, 600))
        rig.until(lambda: machine.power is Power.STOPPING)
        self.old, self.new = machine.booted, machine.staged
        self.update = self.root / "var/lib/haulout/update"
        (folder / "bin").mkdir()
        for name in UTILITIES:
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name, body in STAND_INS.items():
            (folder / "bin" / name).write_text(f'#!/bin/sh\necho "{name} $*" >>"$HOST/calls"\n{body}\n')
            (folder / "bin" / name).chmod(0o755)
        self.say(state="running", jobs="", soft_reboots="0", inhibitors=inhibitors("delay"), meanwhile="")

    def say(self, **answers):
        for name, text in answers.items():
            (self.folder / name.replace("_", "-")).write_text(f"{text}\n")

    def finalize(self):
        self.machine.entries, self.machine.staged = [self.new, self.old], None

    def boot(self):
        self.disk.write("/proc/sys/kernel/random/boot_id", Entry(b"another\n"))
        if self.new:
            self.finalize()
            self.machine.booted = self.new

    def run(self, verb):
        """Returns the calls that would have changed a real host."""
        self.say(calls="", deployments=execute(self.machine, ["ostree", "admin", "status"]).result.out)
        environment = {"PATH": str(self.folder / "bin"), "HOST": str(self.folder)}
        command = [self.folder / "bin/sh", self.update / "safeguards.sh", verb]
        done = subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True)
        assert done.stderr == ""
        calls = (self.folder / "calls").read_text().replace(str(self.root), "").splitlines()
        words = {"set-default", "reboot", "stop", "start", "unset"}
        return [call for call in calls if words & set(call.split()) and not call.startswith("unshare")]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path, new_image=True)


def test_the_shutdown_gives_the_old_deployment_its_files_and_the_new_one_what_ostree_would_drop(host):
    host.finalize()
    host.say(jobs="7 soft-reboot.target start waiting")
    assert host.run("shutdown") == []
    assert host.machine.etc() == host.before
    new_etc = host.root / f"sysroot/ostree/deploy/default/deploy/{host.new.name}/etc"
    assert {path.name: path.read_text() for path in new_etc.iterdir()} == {"default": "default"}


@pytest.mark.parametrize("still_staged", [False, True])
@pytest.mark.parametrize("soft", [False, True])
def test_a_soft_reboot_after_a_failed_finalization_becomes_a_full_one(host, soft, still_staged):
    host.machine.staged = host.new if still_staged else None
    host.say(jobs="7 soft-reboot.target start waiting" * soft)
    assert host.run("shutdown") == ["systemctl --force reboot"] * soft
    assert host.machine.etc() == host.before


def test_the_revert_makes_the_old_deployment_the_default_and_reboots_once(host):
    host.boot()
    assert host.run("revert") == ["ostree admin set-default 1", "systemctl reboot"]
    assert "sleep" not in (host.folder / "calls").read_text()
    assert (host.update / "kubelet.log").read_text() == "kubelet: bad flag\n"
    assert not [path for path in host.machine.etc() if "haulout" in path]
    assert host.run("revert") == []


def test_the_revert_knows_a_soft_reboot_for_a_new_boot(host):
    host.finalize()
    host.machine.booted = host.new
    assert host.run("revert") == []
    host.say(soft_reboots="1")
    assert host.run("revert")[-1] == "systemctl reboot"


def test_the_revert_does_not_undo_a_rollback_that_greenboot_has_queued(host):
    host.boot()
    host.machine.swap_entries()
    host.say(greenboot="")
    host.disk.write("/boot/grub2/grubenv", Entry())
    assert host.run("revert") == [
        "systemctl stop greenboot-healthcheck.service",
        "grub2-editenv /boot/grub2/grubenv unset greenboot_next_deployment_id fallback boot_counter",
        "systemctl reboot",
    ]


def test_the_revert_of_files_alone_puts_them_back(tmp_path):
    host = Host(tmp_path, new_image=False)
    host.boot()
    assert (host.run("revert"), host.machine.etc()) == (["systemctl reboot"], host.before)


def test_the_revert_of_files_does_not_start_an_image_that_has_been_queued_meanwhile(tmp_path):
    host = Host(tmp_path, new_image=False)
    host.boot()
    host.machine.entries.insert(0, dataclasses.replace(host.old, serial=1))
    assert host.run("revert") == ["ostree admin set-default 1", "systemctl reboot"]
    assert host.machine.etc() == host.before


@pytest.mark.parametrize(
    ("meanwhile", "reverts"),
    [(":", True), ('rm "{update}/armed"', False), ('touch -d "1 hour ago" "{update}/settings"', False)],
    ids=["nothing", "confirmed", "too old"],
)
def test_the_revert_waits_for_an_inhibitor_and_then_decides_again(host, meanwhile, reverts):
    host.boot()
    host.say(inhibitors=inhibitors("block"), meanwhile=meanwhile.format(update=host.update))
    assert host.run("revert") == ["ostree admin set-default 1", "systemctl reboot"] * reverts
    assert "sleep 10" in (host.folder / "calls").read_text()


def test_the_revert_reboots_without_logind(host):
    host.boot()
    host.say(no_logind="")
    assert host.run("revert")[-1] == "systemctl start --no-block reboot.target"


def test_a_revert_that_fails_does_not_reboot_and_is_finished_in_the_next_boot(host):
    host.boot()
    host.say(read_only="", greenboot="")
    host.disk.write("/boot/grub2/grubenv", Entry())
    assert host.run("revert")[1:] == ["ostree admin set-default 1"], "greenboot's variables must stay"
    (host.folder / "read-only").unlink()
    assert host.run("revert")[-1] == "systemctl reboot"


@pytest.mark.parametrize("why", ["confirmed", "removed", "too old", "shutting down", "another deployment"])
def test_when_the_revert_does_nothing(host, why):
    host.boot()
    match why:
        case "confirmed":
            (host.update / "armed").unlink()
        case "removed":
            (host.update / "settings").unlink()
        case "too old":
            os.utime(host.update / "settings", (time.time() - 700,) * 2)
        case "shutting down":
            host.say(state="stopping")
        case "another deployment":
            host.new.serial += 1
    assert host.run("revert") == []
