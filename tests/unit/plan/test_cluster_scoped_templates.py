from tests.unit.plan.board import proven
from tests.unit.plan.test_repairs import TEMPLATE, healthy, sicken

REFERENCE = {key: value for key, value in TEMPLATE.items() if key != "namespace"}
HEALTH = {"health": {"repairs": [{"action": "Template", "templateRef": REFERENCE}], "maxUnhealthy": 1}}


def test_a_cluster_scoped_template_makes_a_cluster_scoped_object():
    board = proven(3, HEALTH)
    board.put("FenceTemplate", "ipmi", {"template": {"spec": {"agent": "ipmi"}}})
    assert list(sicken(board).api.objects["Fence"]) == ["n1"]
    board.set_condition("n1", "True")
    assert (board.settle().api.all("Fence"), board.cordoned()) == ([], [])


def test_a_reference_with_no_namespace_takes_no_template_from_one():
    board = healthy(spec=HEALTH)
    assert board.says("Degraded") == "True InvalidSpec"
    assert sicken(board).api.all("Fence") == []
