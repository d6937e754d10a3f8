"""The medik8s operators can be told to keep their node Leases in another namespace."""

from haulout.api.external.core import Lease, micro_time
from haulout.plan.core.snapshot import Settings
from tests.unit.plan.board import B, image, proven


def test_leases_are_obeyed_taken_and_given_up_there():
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
