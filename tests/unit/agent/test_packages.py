"""The `packages` driver on simulated hosts."""

import pytest

from haulout.agent.drivers.packages import queries, rebooters, signals
from haulout.agent.drivers.packages.host_files import HostFiles
from haulout.agent.drivers.packages.managers import Managers
from haulout.agent.filesystem import Entry
from haulout.agent.ports import Completed
from haulout.api.agent_report import ErrorReason
from haulout.api.packages import LISTED_PACKAGES, Sentinel
from haulout.sandbox.hosts.machine import Fate
from haulout.sandbox.hosts.programs.packages import PackageHost
from tests.unit.agent.rig import PACKAGE_KINDS, started

every_kind = pytest.mark.parametrize("kind", PACKAGE_KINDS)
flagging_kinds = pytest.mark.parametrize("kind", [kind for kind in PACKAGE_KINDS if kind != "BARE_DEBIAN"])
NEW = "6.12.10-1"


def seen(rig, seconds=35):
    rig.run(seconds)
    return rig.report.packages


def put(rig, path, text=""):
    rig.machine.files.write(path, Entry(text.encode()))


def runs_of(rig, program):
    return sum(command[0] == program for command in rig.machine.commands)


@every_kind
def test_a_new_kernel_asks_for_one_reboot(kind):
    rig = started(kind)
    assert (seen(rig).reboot_needed, seen(rig).next_kernel) == ("No", rig.installed.id)

    rig.machine.install_kernel(NEW)
    asked = seen(rig)
    assert (asked.reboot_needed, asked.next_kernel, asked.never_cleared) == ("Yes", NEW, False)
    assert asked.packages == {"DNF": ("kernel",), "SUS": ()}.get(kind[:3], (f"linux-image-{NEW}",))

    rig.reboot(kernel=NEW)
    assert (rig.report.booted.version, seen(rig).reboot_needed, rig.report.error) == (NEW, "No", None)


@every_kind
def test_a_kernel_that_fell_back_shows_as_still_the_next(kind):
    rig = started(kind)
    rig.machine.install_kernel(NEW, Fate.BOOT_LOADER)
    rig.run(35)
    rig.reboot(kernel=NEW)
    assert (rig.report.booted, rig.report.packages.next_kernel) == (rig.installed, NEW)
    assert rig.report.packages.reboot_needed == "No" or rig.report.packages.never_cleared


@every_kind
def test_neither_a_wait_nor_a_restart_writes(kind):
    rig = started(kind)
    rig.machine.install_kernel(NEW)
    rig.run(35)
    rig.reports.clear()
    rig.kill()
    rig.run(600)
    assert rig.reports == []


def test_debian_without_a_flag_or_a_known_boot_loader_does_not_say_no():
    rig = started("BARE_DEBIAN")
    put(rig, "/proc/cmdline", "root=/dev/vda1\n")
    assert (seen(rig).reboot_needed, seen(rig).next_kernel) == ("No", "")
    rig.machine.install_kernel(NEW)
    assert seen(rig).reboot_needed == "Unknown"
    assert "install unattended-upgrades" in seen(rig).signal


def test_debian_without_a_flag_notices_a_kernel_that_was_replaced_under_its_name():
    rig = started("BARE_DEBIAN")
    rig.kill()
    rig.machine.install_kernel(rig.installed.id)
    assert seen(rig).reboot_needed == "Yes"
    rig.reboot()
    assert seen(rig).reboot_needed == "No"


@pytest.mark.parametrize(
    ("release", "needed"), [("ID=flatcar\nID_LIKE=coreos", "No"), ("ID=arch", "Unknown"), ("", "Unknown")]
)
def test_other_distributions(release, needed):
    rig = started("DEBIAN")
    put(rig, "/usr/lib/os-release", release)
    assert seen(rig).reboot_needed == needed
    put(rig, "/run/reboot-required")
    assert seen(rig).reboot_needed == "Yes"


def test_the_list_of_packages_is_bounded_and_holds_only_names():
    rig = started("DEBIAN")
    put(rig, "/run/reboot-required")
    put(
        rig, "/run/reboot-required.pkgs", "".join(f"p{n}\np{n}\n" for n in range(40)) + f"\x1b[2J {'x' * 400}"
    )
    report = seen(rig)
    assert (len(report.packages), report.more_packages) == (LISTED_PACKAGES, 40 - LISTED_PACKAGES)


@pytest.mark.parametrize("kind", ["DNF4", "DNF5"])
@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("Error: rpmdb open failed", "rpmdb open failed"),
        ("No such command: needs-restarting.", "install dnf-plugins-core"),
        ('Unknown argument "needs-restarting" for command "dnf5".', "dnf5-plugins"),
    ],
)
def test_an_error_of_dnf_is_not_yes(kind, error, words):
    rig = started(kind)
    rig.machine.dnf_error = error
    rig.machine.install("glibc")
    assert seen(rig).reboot_needed == "Unknown"
    assert words in seen(rig).signal
    rig.machine.dnf_error = ""
    assert seen(rig, signals.COMMAND_SECONDS).packages == ("glibc",)


def test_dnf_is_asked_hourly_and_after_a_transaction_but_not_during_one():
    rig = started("DNF4")
    rig.run(signals.DNF_SECONDS + 60)
    assert runs_of(rig, "dnf") == 2
    rig.machine.hold_lock()
    rig.machine.install("glibc")
    assert (seen(rig, 300).reboot_needed, runs_of(rig, "dnf")) == ("No", 2)
    rig.machine.release_lock()
    assert (seen(rig, 300).reboot_needed, runs_of(rig, "dnf")) == ("Yes", 3)


def test_a_command_that_waits_for_the_package_manager_says_so():
    rig = started("DEBIAN")
    rig.machine.hold_lock()
    rig.set(sentinel=Sentinel(command=("true",)))
    report = seen(rig)
    assert ("until the package manager has finished" in report.signal, report.pending) == (True, True)


def test_a_path_replaces_the_distributions_signal_and_is_resolved_within_the_host():
    rig = started("DEBIAN")
    rig.machine.install()
    rig.set(sentinel=Sentinel(path="/var/run/mine"))
    assert seen(rig).reboot_needed == "No"
    put(rig, "/run/mine")
    assert seen(rig).reboot_needed == "Yes"


@pytest.mark.parametrize(
    "sentinel",
    [
        Sentinel(),
        Sentinel(path="run"),
        Sentinel(path="/run\0"),
        Sentinel(path="/proc/cmdline/below"),
        Sentinel(path="/run", command=("true",)),
        Sentinel(command=("missing",)),
        Sentinel(command=("true", "\0")),
    ],
)
def test_a_bad_sentinel_is_unknown(sentinel):
    rig = started("DEBIAN")
    rig.set(sentinel=sentinel)
    assert (seen(rig).reboot_needed, rig.report.error) == ("Unknown", None)


@pytest.mark.parametrize(("code", "needed"), [(0, "Yes"), (1, "No"), (2, "Unknown"), (143, "Unknown")])
def test_a_command_gets_its_words_as_they_are_and_answers_by_its_exit_code(code, needed):
    rig, calls = started("DEBIAN"), []
    rig.machine.programs["check"] = lambda arguments: calls.append(arguments) or Completed(code, "secret")
    rig.set(sentinel=Sentinel(command=("check", "$HOME", "${A} $$; b")))
    report = seen(rig, 2 * signals.COMMAND_SECONDS - 10)
    assert (report.reboot_needed, calls) == (needed, [["$HOME", "${A} $$; b"]] * 2)
    assert "secret" not in report.signal


def test_a_command_that_hangs_is_ended_and_holds_up_nothing():
    rig = started("DEBIAN")
    rig.machine.programs["hang"] = lambda _: None
    rig.set(sentinel=Sentinel(command=("hang",)))
    assert seen(rig, 10).pending
    rig.kill()
    report = seen(rig, queries.LIMIT_SECONDS + 10)
    assert ("did not end in" in report.signal, report.pending) == (True, False)
    rig.until(lambda: rig.machine.units)
    began = rig.time
    rig.reboot()
    assert rig.time - began < 10


def test_the_answer_of_one_command_is_not_taken_for_anothers():
    rig = started("DEBIAN")
    rig.machine.programs["hang"] = lambda _: None
    for command, needed in (("true", "Yes"), ("hang", "Unknown"), ("false", "No")):
        rig.set(sentinel=Sentinel(command=(command,)))
        assert seen(rig, 1).reboot_needed == needed


@flagging_kinds
def test_a_signal_that_survives_the_reboot_never_cleared(kind):
    rig = started(kind)
    rig.machine.signal_stays = True
    rig.machine.install()
    rig.run(35)
    rig.reboot()
    assert rig.report.packages.never_cleared
    rig.kill()
    assert seen(rig).never_cleared

    rig.machine.install_kernel(NEW)
    assert (seen(rig).reboot_needed, seen(rig).never_cleared) == ("Yes", False)


@flagging_kinds
def test_an_unrelated_package_does_not_renew_a_signal_that_survived(kind):
    rig = started(kind)
    rig.machine.signal_stays = True
    rig.machine.install()
    rig.run(35)
    rig.reboot()
    rig.machine.install("vim", needs_reboot=False)
    assert seen(rig).never_cleared


@every_kind
def test_a_request_made_before_the_agent_starts_is_new(kind):
    rig = started(kind)
    rig.machine.install_kernel(NEW)
    rig.run(35)
    rig.machine.listeners.append(lambda machine: machine.power == "up" and machine.install_kernel("7.0.1-1"))
    rig.reboot()
    assert (rig.report.packages.reboot_needed, rig.report.packages.never_cleared) == ("Yes", False)


def test_a_flag_that_was_removed_and_made_again_is_new():
    rig = started("DEBIAN")
    rig.set(sentinel=Sentinel(path="/var/lib/reboot-me"))
    put(rig, "/var/lib/reboot-me")
    rig.run(35)
    rig.reboot()
    assert seen(rig).never_cleared
    rig.machine.files.remove("/var/lib/reboot-me")
    rig.run(35)
    put(rig, "/var/lib/reboot-me")
    assert (seen(rig).reboot_needed, seen(rig).never_cleared) == ("Yes", False)


@every_kind
def test_it_claims_nothing_while_the_package_manager_runs(kind):
    rig = started(kind)
    rig.machine.hold_lock()
    rig.grant()
    assert (seen(rig, 120).manager, rig.report.claim) == ("Running", None)
    rig.machine.release_lock()
    rig.until(lambda: rig.machine.requests)


@pytest.mark.parametrize(
    ("kind", "way_out"),
    [
        ("DEBIAN", "dpkg --configure -a"),
        ("DNF4", "dnf check"),
        ("DNF5", "dnf check"),
        ("SUSE", "zypper verify"),
    ],
)
def test_it_claims_nothing_after_an_interruption(kind, way_out):
    rig = started(kind)
    rig.machine.interrupt()
    rig.grant()
    assert (seen(rig, 120).manager, rig.report.claim) == ("Interrupted", None)
    assert way_out in rig.report.packages.manager_detail
    rig.machine.finish_interrupted()
    rig.until(lambda: rig.machine.requests)


@pytest.mark.parametrize(
    ("status", "manager"),
    [
        ("install ok half-configured", "Interrupted"),
        ("install reinstreq half-installed", "Interrupted"),
        ("install ok unpacked", "Interrupted"),
        ("install ok triggers-pending", "Interrupted"),
        ("deinstall ok config-files", "Idle"),
        ("hold ok installed", "Idle"),
    ],
)
def test_a_package_that_dpkg_left_unfinished(status, manager):
    rig = started("DEBIAN")
    good = "Package: bash\nStatus: install ok installed\nDescription: a\n Status: install ok unpacked\n"
    put(rig, "/var/lib/dpkg/status", f"{good}\nPackage: initramfs-tools\nEssential: no\nStatus: {status}\n")
    report = seen(rig)
    assert (report.manager, "initramfs-tools" in report.manager_detail) == (manager, manager != "Idle")


@pytest.mark.parametrize(
    ("path", "without_process"), [("/run/zypp.pid", "Interrupted"), ("/run/transactional-update.pid", "Idle")]
)
def test_a_pid_file_is_a_run_while_its_process_lives(path, without_process):
    rig = started("SUSE")
    put(rig, path, "77\n")
    assert seen(rig).manager == without_process
    put(rig, "/proc/77/comm", "zypper\n")
    assert seen(rig).manager == "Running"
    put(rig, path)
    assert seen(rig).manager == "Idle"


def test_scripts_that_zypper_never_ran_outlast_its_next_run_and_a_boot():
    rig = started("SUSE")
    put(rig, "/var/adm/update-scripts/posttrans-helper-1.0-1-script")
    assert seen(rig).manager == "Idle"
    rig.machine.interrupt()
    rig.machine.hold_lock()
    rig.machine.release_lock()
    rig.machine.power_cut()
    assert seen(rig, 120).manager == "Interrupted"
    assert "/var/adm/update-scripts/posttransAb12Cd" in rig.report.packages.manager_detail


def test_a_lock_file_that_dnf5_makes_and_removes_at_once_is_no_interruption(monkeypatch):
    rig, path = started("DNF5"), "/run/dnf/rpmtransaction.lock"
    files, looks = rig.machine.files, []
    put(rig, path)

    def is_locked(asked):
        looks.append(asked)
        if looks.count(path) == 2:
            files.remove(path)
        return False

    monkeypatch.setattr(files, "is_locked", is_locked)
    assert Managers(HostFiles(files)).activity().state == "Idle"


@pytest.mark.parametrize("kind", ["DNF4", "DNF5"])
def test_it_does_not_reboot_into_a_kernel_whose_initramfs_was_never_written(kind):
    rig, initramfs = started(kind), f"/boot/initramfs-{NEW}.img"
    rig.machine.install_kernel(NEW)
    rig.machine.files.remove(initramfs)
    rig.grant(kernel=NEW)
    assert (seen(rig, 120).manager, rig.report.claim) == ("Interrupted", None)
    assert initramfs in rig.report.packages.manager_detail
    put(rig, initramfs)
    rig.machine.files.remove(f"/boot/initramfs-{rig.installed.id}.img")
    rig.until(lambda: rig.machine.requests)


def test_a_package_manager_that_cannot_be_read_holds_the_reboot():
    rig = started("DEBIAN")
    rig.machine.files.write("/var/lib/dpkg/lock", Entry(b"lock", kind="link"))
    rig.grant()
    assert (seen(rig).manager, rig.report.claim) == ("Unknown", None)


@pytest.mark.parametrize(
    ("mishap", "words"),
    [(lambda machine: machine.hold_lock(), "is running"), (lambda machine: machine.install_kernel(NEW), NEW)],
)
def test_it_looks_again_after_its_last_write_before_the_reboot(mishap, words):
    rig = started("DEBIAN")

    def tap(moment, arguments):
        if moment == "after write" and b'"Asking"' in arguments[1].data:
            mishap(rig.machine)

    rig.tap = tap
    rig.grant(kernel=rig.installed.id)
    rig.run(120)
    assert (rig.report.claim.renounced, rig.machine.requests) == (True, [])
    assert words in rig.report.claim.explanation


@pytest.mark.parametrize(("allowed", "reboots"), [(NEW, 1), (None, 1), ("6.12.2-1", 0), ("", 0)])
def test_it_reboots_only_into_the_kernel_of_the_grant(allowed, reboots):
    rig = started("DEBIAN")
    rig.machine.install_kernel(NEW)
    rig.grant(kernel=allowed)
    rig.run(120)
    assert len(rig.machine.requests) == reboots


@pytest.mark.parametrize(
    ("kind", "switch", "way_out"),
    [
        ("DEBIAN", "set_automatic_reboot", 'Automatic-Reboot to "false"'),
        ("DNF4", "set_automatic_reboot", "reboot = never"),
        ("SUSE", "set_automatic_reboot", "REBOOT_METHOD=none"),
        ("DEBIAN", "run_kured", "haulout import"),
    ],
)
def test_a_host_that_something_else_reboots_is_refused_until_that_ends(kind, switch, way_out):
    rig = started(kind)
    getattr(rig.machine, switch)(True)
    rig.run(rebooters.SCAN_SECONDS + 35)
    assert rig.report.error.reason is ErrorReason.REFUSED
    assert way_out in rig.report.error.message
    getattr(rig.machine, switch)(False)
    rig.run(35)
    assert rig.report.error is None
    assert runs_of(rig, "apt-config") <= 3


@pytest.mark.parametrize(
    ("files", "refused"),
    [
        ({"/etc/dnf/automatic.conf": "[commands]\n# reboot = when-needed\nreboot_command = x %s\n"}, False),
        ({"/etc/dnf/automatic.conf": "[commands]\nreboot=when-changed\n"}, True),
        ({"/etc/dnf/automatic.conf": "reboot = never\n"}, True),
        ({"/etc/dnf/dnf5-plugins/automatic.conf": "[commands]\nreboot = when-needed\n"}, True),
        (
            {
                "/usr/share/dnf5/dnf5-plugins/automatic.conf": "[commands]\nreboot = when-needed\n",
                "/etc/dnf/automatic.conf": "[commands]\nreboot = never\n",
            },
            False,
        ),
    ],
)
def test_the_settings_of_dnf_automatic(files, refused):
    rig = started("DNF5")
    for path, text in files.items():
        put(rig, path, text)
    rig.run(35)
    assert (rig.report.error is not None) == refused


def test_a_host_whose_apt_configuration_cannot_be_read_is_refused(monkeypatch):
    monkeypatch.setattr(PackageHost, "apt_config", lambda _: Completed(100, err="E: Syntax error"))
    rig = started("DEBIAN")
    assert rig.report.error.reason is ErrorReason.REFUSED
    assert "Syntax error" in rig.report.error.message
    monkeypatch.undo()
    rig.until(lambda: rig.report.error is None)


def test_locksmithd_is_refused():
    rig = started("DEBIAN")
    rig.machine.active_units.add("locksmithd.service")
    rig.run(35)
    assert "systemctl mask --now locksmithd.service" in rig.report.error.message


def test_an_ostree_host_is_neither_judged_nor_rebooted():
    rig = started("DNF5")
    put(rig, "/run/ostree-booted")
    put(rig, "/run/reboot-required")
    rig.grant()
    assert (seen(rig), rig.machine.requests) == (None, [])
    assert "`bootc`" in rig.report.error.message
