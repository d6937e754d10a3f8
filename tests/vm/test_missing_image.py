"""The pool names an image that the registry does not have."""

from tests.vm.harness import network
from tests.vm.harness.waiting import until


def test_a_missing_image_is_reported_in_the_words_of_bootc(cluster, pool, guest):
    pool.create([guest], f"{network.REPOSITORY}@sha256:{'0' * 64}")

    error = until("the agent reports an error", lambda: pool.report(guest).get("error"))

    assert error["reason"] == "ReleaseNotFound"
    assert "manifest unknown" in error["message"]
    assert guest.release("staged") is None
    assert not cluster.node(guest)["spec"].get("unschedulable")
