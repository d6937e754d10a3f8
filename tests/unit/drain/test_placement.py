import msgspec
import pytest

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.plan.drain.placement import fits

LABELS = {"zone": "a", "cores": "8"}
GPU = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}


def requires(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def term(key, operator, *values, field="matchExpressions"):
    return {field: [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("spec", "taints", "expected"),
    [
        ({}, [], True),
        ({"nodeSelector": {"zone": "a"}}, [], True),
        ({"nodeSelector": {"zone": "b"}}, [], False),
        ({"affinity": {"podAntiAffinity": {}}}, [], True),
        (requires(term("zone", "In", "b"), term("zone", "In", "a")), [], True),
        (requires(term("zone", "NotIn", "a")), [], False),
        (requires(term("rack", "NotIn", "a")), [], True),
        (requires(term("rack", "Exists")), [], False),
        (requires(term("rack", "DoesNotExist")), [], True),
        (requires(term("cores", "Gt", "4")), [], True),
        (requires(term("cores", "Lt", "8")), [], False),
        (requires(term("zone", "Gt", "4")), [], False),
        (requires(term("metadata.name", "In", "other", field="matchFields")), [], False),
        (requires({}), [], False),
        ({}, [GPU], False),
        ({}, [GPU | {"effect": "PreferNoSchedule"}], True),
        ({}, [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}], True),
        ({"tolerations": [GPU]}, [GPU], True),
        ({"tolerations": [GPU | {"value": "no"}]}, [GPU], False),
        ({"tolerations": [GPU | {"effect": "NoExecute"}]}, [GPU], False),
        ({"tolerations": [{"operator": "Exists"}]}, [GPU], True),
    ],
)
def test_where_a_pod_may_run(spec, taints, expected):
    pod = msgspec.convert({"metadata": {"name": "p"}, "spec": spec}, Pod)
    node = msgspec.convert({"metadata": {"name": "n", "labels": LABELS}, "spec": {"taints": taints}}, Node)
    assert fits(pod, node) == expected
