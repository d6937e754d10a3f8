"""The nodes on which kured ran, as a selector."""

import msgspec

from haulout.api import names
from haulout.api.external.workloads import NodeTerm, Toleration
from haulout.api.patch import Json
from haulout.api.selectors import Selector
from haulout.compat.imported import check_selector
from haulout.compat.kured.installation import Installation

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


def node_selector(kured: Installation) -> Json:
    placement, source = kured.placement, kured.sources[0]
    # kured's image runs only on Linux, whatever its DaemonSet selects.
    labels = {"kubernetes.io/os": "linux", **placement.node_selector}
    expressions = _affinity(kured)
    if placement.node_name:
        kured.pauses.append("a pool cannot select by nodeName. Narrow nodeSelector to kured's nodes")

    asks_for_control_plane = _CONTROL_PLANE in (*labels, *(each["key"] for each in expressions))
    if not asks_for_control_plane and not any(map(_tolerates_control_plane, placement.tolerations)):
        expressions.append({"key": _CONTROL_PLANE, "operator": "DoesNotExist"})
        kured.warnings.append(
            "kured did not tolerate the control plane's taint, so nodeSelector leaves those nodes out. "
            "Remove that term if yours have no taint"
        )
    if not any(each == Toleration(operator="Exists") for each in placement.tolerations):
        kured.warnings.append(
            "taints do not keep Haulout off a node. If one kept kured off some nodes, leave them out of "
            f"nodeSelector, or label them {names.GROUP}/skip=true"
        )

    selector: Json = {"matchLabels": labels} | ({"matchExpressions": expressions} if expressions else {})
    check_selector(source, "nodeSelector", source.convert_part(selector, Selector, "nodeSelector"))
    return selector


def _affinity(kured: Installation) -> list[Json]:
    required = kured.placement.affinity.node_affinity.required
    if required is None:
        return []
    terms = [term for term in required.node_selector_terms if term != NodeTerm()]
    if not terms:
        kured.pauses.append("kured's node affinity matches no node. Narrow nodeSelector")
        return []
    first, *others = terms
    if others:
        kured.warnings.append(
            "a selector cannot say 'or', so the pool has only the first term of kured's node affinity. Add "
            f"pools that do not overlap for the others: {msgspec.json.encode(others).decode()}"
        )
    kept = [each for each in first.match_expressions if each.operator in _OPERATORS]
    if lost := [each for each in first.match_expressions if each not in kept] + list(first.match_fields):
        kured.pauses.append(
            f"a selector cannot say {msgspec.json.encode(lost).decode()}. Narrow nodeSelector by hand"
        )
    return [msgspec.to_builtins(each) for each in kept]


def _tolerates_control_plane(toleration: Toleration) -> bool:
    any_value = toleration.operator == "Exists"
    return (
        toleration.effect in ("", "NoSchedule")
        and (toleration.key == _CONTROL_PLANE or (any_value and not toleration.key))
        and (any_value or not toleration.value)
    )
