"""A package asks for a reboot while dpkg is still at work on it."""

from tests.vm.harness import debs
from tests.vm.harness.waiting import until

# The name would be lost if a shell or systemd expanded it on the way to the host.
_FLAG = "/run/asks-$HOME-${HOME}-%n"
_POSTINST = f"touch '{_FLAG}'; [ -e /run/finish ] || sleep infinity"


def test_no_reboot_while_dpkg_runs_or_is_interrupted(cluster, pool, apt_guest):
    guest, before = apt_guest, apt_guest.boots()
    guest.run(f"systemd-run --unit=upgrade dpkg --install {debs.build(guest, 'slow', _POSTINST)}")
    until("the package has asked", lambda: guest.run(f"ls '{_FLAG}'"))

    with cluster.history("/api/v1/nodes") as nodes:
        pool.apply([guest], packages={"sentinel": {"path": _FLAG}})
        until("the host asks", lambda: pool.packages(guest).get("rebootNeeded") == "Yes")
        until("the host waits for dpkg", lambda: "PackageManagerRunning" in pool.blockers(guest))

        guest.run("systemctl kill --signal=KILL upgrade")
        until("the host waits for a person", lambda: "dpkg --configure -a" in pool.blockers(guest))

        pool.edit(packages={"sentinel": {"path": None, "command": ["/usr/bin/test", "-e", _FLAG]}})
        until("the command has answered", lambda: "/usr/bin/test" in pool.packages(guest)["signal"])
        until("the host still asks", lambda: pool.packages(guest)["rebootNeeded"] == "Yes")

    assert not any(state[guest.name]["spec"].get("unschedulable") for state in nodes)
    assert guest.boots() == before

    guest.run("touch /run/finish; dpkg --configure -a")
    assert pool.wait_for_outcome(guest)["result"] == "Succeeded"
    assert [boot.release for boot in guest.boots()[len(before) :]] == [before[-1].release]
    until("the host no longer asks", lambda: pool.packages(guest)["rebootNeeded"] == "No")
