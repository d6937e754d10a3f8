"""The node Leases that the medik8s operators read and write."""

from datetime import timedelta

import pytest

from haulout.api.external.core import Lease, micro_time
from haulout.plan.core.snapshot import Settings
from tests.unit.plan.board import B, image, proven


def test_leases_are_obeyed_taken_and_given_up_in_another_namespace():
    board = proven(2)
    board.settings = Settings(node_lease_namespace="ops")
    board.api.missing.discard("NodeHealthCheck")
    theirs = {
        "holderIdentity": "maintenance",
        "leaseDurationSeconds": 600,
        "renewTime": micro_time(board.now),
    }
    board.put("Lease", "node-n1", theirs, namespace="ops")
    assert board.edit(image(B)).slots() == ["n2"]
    assert [lease.key for lease in board.api.all(Lease)] == ["ops/node-n1", "ops/node-n2"]
    assert list(board.api.objects["Namespace"]) == ["ops"]
    board.roll()
    assert "holds the node's Lease in ops" in str(board.host("n1").status.blockers)
    assert (board.wait(601).roll(), board.api.all(Lease)) == (["n1"], [])


def rebooting():
    board = proven(1)
    board.api.missing.discard("NodeHealthCheck")
    assert board.edit(image(B)).slots() == ["n1"]
    return board.claim("n1")


def keeps_medik8s_off(board, at):
    """Its operators take over a Lease that has run out, and also one that was renewed in their future."""
    (lease,) = board.api.all(Lease)
    return lease.spec.renewed_at <= at <= lease.spec.expires_at


@pytest.mark.parametrize("seconds", [0, 59, 61, 700])
@pytest.mark.parametrize("their_clock", [-600, -1, 0, 1800])
def test_the_lease_holds_for_a_reader_whose_clock_is_behind_and_for_a_whole_reboot(seconds, their_clock):
    board = rebooting().wait(seconds)
    assert keeps_medik8s_off(board, board.now + timedelta(seconds=their_clock))


@pytest.mark.parametrize(
    ("renewed", "duration"), [(3 * 3600, 1920), (-61, 1920)], ids=["by a fast clock", "not dated back"]
)
def test_an_earlier_leaders_lease_is_renewed_in_time(renewed, duration):
    board = rebooting()
    written = {"renewTime": micro_time(board.now + timedelta(seconds=renewed))}
    board.api.merge("Lease", "medik8s-leases/node-n1", {"spec": written | {"leaseDurationSeconds": duration}})
    board.wait(0)
    assert all(keeps_medik8s_off(board, board.now + timedelta(seconds=each)) for each in (-600, 1919))
