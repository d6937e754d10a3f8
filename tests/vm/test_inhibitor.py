"""A program on the host forbids a shutdown."""

from tests.vm.harness.waiting import until

_HOLDER = "nightly-backup"


def test_a_host_with_a_block_inhibitor_is_not_cordoned_until_it_ends(cluster, registry, pool, guest):
    before = guest.boots()
    release = registry.publish("inhibited")
    inhibit = f"systemd-inhibit --what=shutdown --mode=block --who={_HOLDER} --why=copying"
    guest.run(f"systemd-run --unit=backup {inhibit} sleep infinity")
    until("the inhibitor is held", lambda: _HOLDER in guest.run("systemd-inhibit --list"))

    def cordoned():
        return any(state[guest.name]["spec"].get("unschedulable") for state in nodes)

    with cluster.history("/api/v1/nodes") as nodes:
        pool.create([guest], release.image)
        pool.wait_until_staged(guest, release)
        until("the holder is named", lambda: _HOLDER in pool.blockers(guest) or cordoned())
        assert guest.release("staged") == release.name
        assert guest.boots() == before
        assert not cordoned()

    guest.run("systemctl stop backup")
    pool.wait_until_deployed(release)
    assert [boot.release for boot in guest.boots()[len(before) :]] == [release.name]
