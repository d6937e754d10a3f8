"""A control-plane node goes only while every other member is healthy."""

import pytest

from haulout.api.external.core import Node, micro_time
from tests.unit.plan.board import B, image
from tests.unit.plan.test_repairs import fences, healthy, sicken

ROLE = "node-role.kubernetes.io/"
NODES = ("n1", "n2", "n3")
WIDE = {"disruption": {"maxUnavailable": 3}, "health": {"maxUnhealthy": "100%"}}
MIRROR = {"kubernetes.io/config.mirror": "x"}
KUBEADM = {"namespace": "kube-system", "labels": {"component": "etcd"}, "annotations": MIRROR}
KOPS = {"namespace": "kube-system", "labels": {"k8s-app": "etcd-manager-main"}, "annotations": MIRROR}
GUARD = {"namespace": "openshift-etcd", "labels": {"app": "guard"}}


def control_plane(role="control-plane", pods=None):
    board = healthy()
    for node in NODES:
        board.label(node, ROLE + role, "true")
        if pods:
            board.api.put(
                {"kind": "Pod", "metadata": {"name": f"member-{node}", **pods}, "spec": {"nodeName": node}}
            )
            set_member(board, pods, node, "True")
    return board.edit(WIDE)


def set_member(board, pods, node, ready):
    conditions = [{"type": "Ready", "status": ready, "lastTransitionTime": board.now}]
    board.api.merge(
        "Pod",
        f"{pods['namespace']}/member-{node}",
        {"status": {"phase": "Running", "conditions": conditions}},
    )


@pytest.mark.parametrize("role", ["control-plane", "controlplane", "master", "etcd"])
def test_every_role_goes_one_at_a_time(role):
    assert control_plane(role).edit(image(B)).slots() == ["n1"]


@pytest.mark.parametrize("pods", [KUBEADM, KOPS, GUARD])
def test_only_the_unhealthy_member_itself_may_go(pods):
    board = control_plane(pods=pods)
    set_member(board, pods, "n2", "False")
    assert board.edit(image(B)).slots() == ["n2"]


def test_a_member_that_stays_unready_holds_the_others_and_is_named():
    board = control_plane(pods=KUBEADM)
    board.label("n3", "haulout.dev/skip", "true")
    set_member(board, KUBEADM, "n3", "False")
    assert (board.edit(image(B)).slots(), board.says("Stalled")) == ([], "False None")
    assert board.wait(301).says("Stalled") == "True EtcdUnhealthy"
    assert "kube-system/member-n3" in board.message("Stalled")
    set_member(board, KUBEADM, "n3", "True")
    assert board.settle().slots() == ["n1"]


def test_a_grant_is_withdrawn_when_another_member_fails():
    board = control_plane(pods=KUBEADM).edit(image(B))
    assert board.at("Granted") == ["n1"]
    set_member(board, KUBEADM, "n3", "False")
    assert "n1" not in board.settle().slots()


@pytest.mark.parametrize(("members", "slots"), [((), ["n3"]), (NODES, ["n3"]), (("n1", "n2"), ["n1"])])
def test_a_node_with_no_etcd_pod_is_a_failed_member_unless_roles_say_that_it_is_none(members, slots):
    board = control_plane(pods=KUBEADM)
    board.api.remove("Pod", "kube-system/member-n3", grace_seconds=0)
    for node in members:
        board.label(node, ROLE + "etcd", "true")
    assert board.edit(image(B)).slots() == slots


def test_members_that_cannot_be_read_are_not_taken_for_healthy():
    board = control_plane(pods=KUBEADM)
    board.unreadable.add("Pod")
    assert (sicken(board).slots(), board.says("Stalled")) == ([], "True EtcdUnknown")


def leased(board):
    spec = {"holderIdentity": "nhc", "leaseDurationSeconds": 9999, "renewTime": micro_time(board.now)}
    board.put("Lease", "node-n2", spec, namespace="medik8s-leases")


def deleted_by_a_remediator(board):
    board.api.remove(Node, "n2")
    board.put("Fence", "n2", {}, namespace="ops", labels={"remediation.medik8s.io/isControlPlaneNode": ""})


@pytest.mark.parametrize(
    ("other", "slots"),
    [
        (lambda board: None, ["n1"]),
        (lambda board: set_member(board, KUBEADM, "n2", "False"), []),
        (lambda board: board.set_condition("n2", "False"), []),
        (lambda board: board.cordon("n2"), []),
        (lambda board: board.put("Fence", "n2", {}, namespace="ops"), []),
        (leased, []),
        (deleted_by_a_remediator, []),
    ],
)
def test_a_repair_never_takes_a_second_member(other, slots):
    board = control_plane(pods=KUBEADM)
    other(board)
    assert sicken(board, "n1").slots() == slots


def test_two_members_that_are_down_call_for_a_person():
    board = sicken(control_plane(), "n1", "n2")
    assert (board.slots(), board.says("Stalled")) == ([], "True ControlPlaneUnavailable")


def test_a_member_that_repairs_could_not_mend_holds_the_repair_of_the_next():
    board = sicken(control_plane(), "n1").wait(31).wait(201)
    assert board.host("n1").spec.unhealthy.exhausted_at
    assert (sicken(board, "n2").slots(), len(fences(board))) == ([], 1)


def test_the_next_step_of_a_repair_waits_too():
    board = sicken(control_plane(pods=KUBEADM), "n1").claim("n1")
    set_member(board, KUBEADM, "n2", "False")
    assert fences(board.wait(101)) == []
    set_member(board, KUBEADM, "n2", "True")
    assert len(fences(board.settle())) == 1
