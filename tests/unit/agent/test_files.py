"""A pool's files, on a real disk and in memory."""

import pytest

from haulout.agent.filesystem import Entry, HostRoot
from haulout.api.agent_report import ErrorReason
from haulout.api.host import Desired
from haulout.api.release import File, Goal, files_digest
from haulout.sandbox.hosts.machine import Fate
from haulout.sandbox.hosts.memory import MemoryFiles
from tests.unit.agent.rig import EPOCH, started

ONE = File("/etc/app/one.conf", "one\n")
TWO = File("/etc/app/one.conf", "two\n", "0600")
EXTRA = File("/etc/extra.d/deep/x.conf", "é\r\n")


@pytest.fixture(params=["disk", "memory"])
def rig(request, tmp_path):
    return started(files=HostRoot(tmp_path) if request.param == "disk" else MemoryFiles())


def link(target):
    return Entry(target.encode(), 0o777, "link")


def assert_has(rig, *files):
    on_disk = {path: (entry.data.decode(), entry.mode) for path, entry in rig.machine.etc().items()}
    assert on_disk == {file.path: (file.content, int(file.mode, 8)) for file in files}
    assert rig.report.files_digest == files_digest(files)


def test_files_are_written_only_under_a_grant_and_count_from_the_next_boot(rig):
    desired = rig.prepare(rig.publish(), TWO, EXTRA)
    assert_has(rig)
    rig.reboot(desired)
    assert_has(rig, TWO, EXTRA)
    assert [report.files_digest for report in rig.reports[:2]] == ["", ""]


def test_a_change_of_files_alone_is_a_full_reboot_with_nothing_staged(rig):
    rig.reboot(rig.prepare(rig.installed, ONE), soft=True)
    assert_has(rig, ONE)
    assert (rig.machine.pulls, rig.machine.boots[-1].soft, len(rig.reports)) == ([], False, 3)


@pytest.mark.parametrize("original", [Entry(b"\xff\x00 not text", 0o440), link("../usr/share/zone")])
def test_a_dropped_file_is_put_back_as_it_was(rig, original):
    rig.machine.files.write(ONE.path, original)
    before = rig.machine.etc()
    rig.update(rig.installed, ONE, EXTRA)
    rig.update(rig.publish(), TWO, EXTRA)
    rig.update(rig.publish())
    assert rig.machine.etc() == before
    assert (rig.machine.files.names("/etc"), rig.report.files_digest) == (["app"], "")


def test_a_dropped_file_follows_the_image_again():
    rig = started(etc={ONE.path: "first default\n"})
    rig.update(rig.publish(etc={ONE.path: "second default\n"}), ONE)
    rig.update(rig.publish(etc={ONE.path: "third default\n"}))
    assert rig.etc() == {ONE.path: "third default\n"}


def test_a_dropped_file_that_somebody_changed_is_theirs(rig):
    rig.update(rig.installed, ONE)
    rig.machine.files.write(ONE.path, Entry(b"edited\n"))
    rig.update(rig.publish())
    assert rig.etc() == {ONE.path: "edited\n"}


@pytest.mark.parametrize("fate", [Fate.BOOT_LOADER, Fate.FINALIZATION, Fate.GREENBOOT])
def test_the_files_of_a_failed_attempt_are_put_back(rig, fate):
    rig.update(rig.installed, ONE)
    rig.grant(rig.prepare(rig.publish(fate), TWO, EXTRA))
    rig.run(60)
    assert_has(rig, ONE)
    on_the_old_release = [report for report in rig.reports[3:] if rig.installed.matches(report.booted)]
    assert {report.files_digest for report in on_the_old_release} == {files_digest([ONE])}


def test_a_fallback_long_after_the_update_and_a_return_keep_the_digest_true(rig):
    rig.update(rig.installed, ONE)
    new = rig.publish()
    rig.update(new, TWO, EXTRA)
    rig.machine.fall_back()
    rig.run(10)
    assert_has(rig, ONE)

    rig.machine.fall_back()
    rig.run(10)
    assert rig.machine.release == new.id
    assert_has(rig, TWO, EXTRA)


def test_the_old_etc_returns_with_files_that_were_dropped_since(rig):
    new = rig.publish()
    rig.update(new, EXTRA)
    rig.update(new, ONE)
    rig.machine.fall_back()
    rig.run(10)
    assert_has(rig)

    rig.machine.fall_back()
    rig.run(10)
    assert_has(rig, ONE)


def test_files_that_do_not_survive_the_boot_are_not_reported(rig):
    rig.machine.transient_etc = True
    rig.update(rig.publish(), ONE)
    assert_has(rig)
    assert ONE.path in rig.report.claim.explanation


def test_a_file_that_was_edited_before_a_boot_is_not_in_effect(rig):
    rig.update(rig.installed, ONE, EXTRA)
    rig.machine.files.write(ONE.path, Entry(b"edited\n"))
    rig.machine.reboot()
    rig.run(10)
    assert rig.report.files_digest == files_digest([EXTRA])
    rig.update(rig.installed, ONE)
    assert_has(rig, ONE)
    rig.update(rig.installed)
    assert_has(rig)


@pytest.mark.parametrize(("mode", "adopted"), [(0o600, True), (0o644, False)])
def test_files_that_are_already_there_exactly_are_adopted(rig, mode, adopted):
    rig.machine.files.write(TWO.path, Entry(TWO.content.encode(), mode))
    rig.prepare(rig.installed, TWO)
    assert rig.report.files_digest == (files_digest([TWO]) if adopted else "")
    rig.prepare(rig.installed)
    assert (rig.report.files_digest, rig.etc()) == ("", {TWO.path: TWO.content})


def test_nothing_is_adopted_while_a_file_of_ours_must_be_put_back(rig):
    rig.update(rig.installed, ONE, EXTRA)
    rig.prepare(rig.installed, ONE)
    assert_has(rig, ONE, EXTRA)


def test_files_stay_after_a_release_and_the_next_pool_can_roll_back_to_them(rig):
    rig.update(rig.installed, ONE)
    rig.release()
    assert_has(rig, ONE)

    rig.set(pool="others", offboarding_since=None)
    original = Desired("back", Goal(rig.report.booted, rig.report.files_digest), EPOCH)
    rig.update(rig.publish(), EXTRA)
    assert_has(rig, EXTRA)
    rig.set(desired=original)
    rig.until(lambda: rig.report.prepared == original.id)
    rig.reboot(original)
    assert_has(rig, ONE)


def test_a_link_within_etc_is_followed_and_one_at_the_path_is_replaced(rig):
    disk = rig.machine.files
    disk.write("/etc/app", link("/etc/real"))
    disk.write("/etc/real/one.conf", link("/var/target"))
    disk.write("/var/target", Entry(b"untouched"))
    rig.update(rig.installed, ONE)
    assert (disk.read("/etc/real/one.conf").data, disk.read("/var/target").data) == (b"one\n", b"untouched")


@pytest.mark.parametrize(
    ("present", "paths", "words"),
    [
        ({}, ["/etc/../var/x"], "'..'"),
        ({}, ["/var/x"], "not under /etc"),
        ({"/etc/out": link("/var")}, ["/etc/out/x"], "leads out of /etc"),
        ({"/etc/out": link("../../../../var")}, ["/etc/out/x"], "leads out of /etc"),
        ({"/etc/out": link("/etcetera")}, ["/etc/out/x"], "leads out of /etc"),
        ({"/etc/odd": link("two\nlines")}, ["/etc/odd/x"], "control character"),
        ({"/etc/loop": link("loop")}, ["/etc/loop/x"], "symbolic links"),
        ({"/etc/x/y": Entry()}, ["/etc/x"], "is a directory"),
        ({"/etc/x": Entry()}, ["/etc/x/y"], "Not a directory"),
        ({}, ["/etc/x", "/etc/x/y"], "both a file and the directory"),
        ({"/etc/same": link(".")}, ["/etc/x", "/etc/same/x"], "the same file"),
    ],
)
def test_a_path_that_cannot_be_written_is_refused_before_the_drain(rig, present, paths, words):
    for path, entry in present.items():
        rig.machine.files.write(path, entry)
    before = rig.machine.etc()
    rig.grant(rig.desire(rig.publish(), *(File(path, "text") for path in paths)))
    rig.run(10)
    assert (rig.report.error.reason, rig.report.prepared) == (ErrorReason.STAGING_FAILED, "")
    assert words in rig.report.error.message
    assert (rig.machine.etc(), rig.machine.files.read("/var/x"), rig.machine.requests) == (before, None, [])


def test_a_link_that_appears_between_two_writes_ends_the_attempt(rig):
    desired = rig.prepare(rig.publish(), ONE, EXTRA)

    def plant(moment, arguments):
        if moment == "after write" and ONE.path in arguments:
            rig.machine.files.write("/etc/extra.d", link("/var"))

    rig.tap = plant
    rig.grant(desired)
    rig.run(10)
    assert (rig.report.claim.renounced, rig.machine.requests) == (True, [])
    assert (rig.machine.files.read(ONE.path), rig.machine.files.read("/var/deep")) == (None, None)


def test_files_that_do_not_match_their_digest_are_refused():
    rig = started()
    desired = rig.desire(rig.installed, ONE)
    rig.api.merge(
        "HostRevision", desired.goal.revision, {"spec": {"files": [{"path": ONE.path, "content": ""}]}}
    )
    rig.run(1)
    assert "do not match" in rig.report.error.message


def test_a_replaced_file_keeps_its_owner_and_label():
    rig = started()
    rig.machine.files.write(TWO.path, Entry(b"own", 0o640, owner=(0, 994), label=b"chronyd_keys_t"))
    rig.update(rig.installed, TWO)
    assert rig.machine.files.read(TWO.path) == Entry(b"two\n", 0o600, owner=(0, 994), label=b"chronyd_keys_t")


@pytest.mark.parametrize("before", [None, link("../run/resolv.conf"), Entry(b"own", label=b"own label")])
def test_a_file_with_no_label_to_keep_gets_the_policys(before):
    rig = started()
    rig.machine.files.write("/sys/fs/selinux/enforce", Entry(b"1"))
    if before:
        rig.machine.files.write(ONE.path, before)
    rig.update(rig.installed, ONE, EXTRA)
    assert rig.machine.files.read(ONE.path).label == (
        (before and before.label) or b"label of /etc/app/one.conf"
    )
    (relabelled,) = (argv for argv in rig.machine.commands if argv[0] == "restorecon")
    assert {"/etc/extra.d", "/etc/extra.d/deep", EXTRA.path} < set(relabelled)


def test_a_file_that_equals_the_old_images_default_wins_over_the_new_images():
    rig = started(etc={ONE.path: ONE.content})
    rig.update(rig.publish(etc={ONE.path: "another default\n"}), ONE)
    assert_has(rig, ONE)


@pytest.mark.parametrize("path", ["/etc/out/x", "/../x"])
def test_the_real_disk_never_leaves_its_root(tmp_path, path):
    root = tmp_path / "root"
    (root / "etc").mkdir(parents=True)
    (root / "etc/out").symlink_to(tmp_path)
    with pytest.raises(OSError, match=path):
        HostRoot(root).write(path, Entry())
    assert [each.name for each in tmp_path.iterdir()] == ["root"]


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path, monkeypatch):
    disk = HostRoot(tmp_path)
    disk.write("/etc/x", Entry(b"old"))

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space left on device: '/etc/x'"):
        disk.write("/etc/x", Entry(b"new"))
    assert (disk.names("/etc"), disk.read("/etc/x").data) == (["x"], b"old")
