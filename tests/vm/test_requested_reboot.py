"""`haulout reboot` on a host where somebody else has staged an image."""

from tests.vm.harness import swappiness

_LOGINS = "/etc/ostree/auth.json"


def test_a_requested_reboot_starts_what_the_host_already_runs(cluster, registry, pool, guest):
    old = swappiness.settle(pool, guest, 11)
    before = guest.boots()
    foreign = registry.publish("foreign")
    guest.write(_LOGINS, registry.logins)
    guest.run(f"bootc switch --quiet {foreign.image}; rm {_LOGINS}")
    assert guest.release("staged") == foreign.name

    cluster.haulout("reboot", pool.name, f"--node={guest.name}", "--yes")

    assert pool.wait_for_outcome(guest)["result"] == "Succeeded"
    assert [boot.release for boot in guest.boots()[len(before) :]] == [old.name]
    assert (guest.default_release(), guest.release("staged")) == (old.name, None)
