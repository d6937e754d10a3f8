"""The pool is deleted with one host updated and the other staged."""

from haulout.api import names
from tests.vm.harness.cluster import HAULOUT_API, NAMESPACE, holds
from tests.vm.harness.waiting import until


def test_deleting_the_pool_halfway_takes_the_rollout_back(cluster, registry, pool, two_guests):
    before = {guest: guest.boots() for guest in two_guests}
    release = registry.publish("halfway")
    # The first host's soak keeps the slot, so the rollout stays halfway for as long as the test needs.
    pool.create(
        two_guests,
        release.image,
        disruption={"minReadySeconds": 3600},
        rollout={"maxStaging": 2},
        deletion={"thresholdPercent": 100},
    )

    def soaking():
        attempts = {guest: (cluster.host(guest) or {}).get("spec", {}).get("attempt", {}) for guest in before}
        return next((guest for guest, attempt in attempts.items() if attempt.get("step") == "Soaking"), None)

    updated = until("one host soaks", soaking)
    (waiting,) = set(two_guests) - {updated}
    pool.wait_until_staged(waiting, release)
    assert (updated.release(), waiting.release("staged")) == (release.name, release.name)

    pool.delete()
    until("the deletion has a direction", lambda: pool.status().get("deletion"))
    pool.edit(disruption={"minReadySeconds": 5})
    pool.wait_until_gone()

    old = before[updated][-1].release
    assert [boot.release for boot in updated.boots()[len(before[updated]) :]] == [release.name, old]
    assert waiting.boots() == before[waiting]
    for guest in two_guests:
        assert (guest.release(), guest.default_release(), guest.release("staged")) == (old, old, None)
        assert guest.haulout_units() == []
        node = cluster.node(guest)
        assert holds(node, "Ready")
        assert not node["spec"].keys() & {"unschedulable", "taints"}
        marks = {*node["metadata"]["labels"], *node["metadata"]["annotations"]}
        assert [mark for mark in marks if names.GROUP in mark or mark in names.AUTOSCALER_SHIELDS] == []
    for kind in ("managedhosts", "hostrevisions", "hostpoolstates"):
        assert cluster.request("GET", f"{HAULOUT_API}/{kind}")["items"] == []
    until("the agents are gone", lambda: not cluster.pods(NAMESPACE))
