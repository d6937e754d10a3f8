"""A pool's drain of one node: its order, and what it would meet."""

import dataclasses
from collections.abc import Callable, Iterator
from datetime import datetime

from haulout.api import names
from haulout.api.external.workloads import Pod
from haulout.plan.drain import DrainOrder, Forecast, forecast, is_held
from haulout.plan.drain.dead_ends import DeadEnd, dead_end
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.drain.placement import tolerates_taints
from haulout.plan.model.cluster import Pass
from haulout.plan.model.destinations import destinations
from haulout.plan.model.member import Member
from haulout.plan.model.node_pods import pods_on
from haulout.plan.model.pool import Pool

_controllers: Callable[[Pass], dict[str, list[Pod]]] = once_for_each(lambda _: {})


def drain_order(
    run: Pass, pool: Pool, member: Member, drain_id: str = "", start: datetime | None = None
) -> DrainOrder:
    return DrainOrder(
        drain_id,
        start or run.now,
        wait_for_unmanaged=pool.spec.disruption.drain.unmanaged_pods == "Wait",
        staying=_stranded_controllers(run, member),
        pool=pool.name,
    )


def look_ahead(run: Pass, pool: Pool, member: Member, since: datetime | None = None) -> Forecast:
    return forecast(run.snapshot, member.node, run.now, since, drain_order(run, pool, member))


def is_repair_drain_held(run: Pass, pool: Pool, member: Member) -> bool:
    order = dataclasses.replace(drain_order(run, pool, member), urgent=True)
    return is_held(run.snapshot, member.node, order, run.now)


def dead_end_of(run: Pass, pool: Pool, member: Member, ahead: Forecast) -> DeadEnd:
    return dead_end(
        ahead,
        lambda pod: _can_move(run, pod, member),
        is_alone=lambda pod: _is_alone(run, pod, member),
        deletes=pool.spec.disruption.drain.deletes_pods,
    )


def held_by_dead_end(run: Pass, pool: Pool, member: Member, order: DrainOrder) -> tuple[DrainOrder, DeadEnd]:
    """The order, narrowed so that a drain which cannot finish evicts no other pods."""
    ahead = forecast(run.snapshot, member.node, run.now, order=order)
    found = dead_end_of(run, pool, member, ahead)
    return dataclasses.replace(order, only=found.asked) if found.reasons or ahead.loading else order, found


def is_returning(member: Member) -> bool:
    """Whether Haulout has taken it out of service, and is about to put it back."""
    spec = member.host.spec if member.host else None
    if spec is None or member.removing or member.cordoned_by_another:
        return False
    return bool(spec.attempt or (spec.hold.healthy_since if spec.hold else member.marks.cordon))


def _can_move(run: Pass, pod: Pod, home: Member) -> bool:
    return any(member.in_service or is_returning(member) for member in _elsewhere(run, pod, home))


def _is_alone(run: Pass, pod: Pod, home: Member) -> bool:
    others = (each for each in reversed(run.nodes.values()) if each.name != home.name)
    return not any(
        (each.in_service or is_returning(each)) and tolerates_taints(pod, each.node) for each in others
    )


def _elsewhere(run: Pass, pod: Pod, home: Member) -> Iterator[Member]:
    return (member for member in destinations(run).fitting(pod) if member.name != home.name)


def _stranded_controllers(run: Pass, member: Member) -> frozenset[str]:
    """Without a controller the drain would never end, so one that cannot move goes down with its host."""
    if member.name not in (known := _controllers(run)):
        known[member.name] = [pod for pod in pods_on(run, member) if _is_controller(pod)]
    own = known[member.name]
    if not own:
        return frozenset()
    pending = run.snapshot.read(Pod, own[0].metadata.namespace, fields="spec.nodeName=")
    no_room = any(pod.unschedulable and _is_controller(pod) for pod in pending)
    return frozenset(
        pod.key for pod in own if no_room or not any(each.in_service for each in _elsewhere(run, pod, member))
    )


def _is_controller(pod: Pod) -> bool:
    return names.CONTROLLER_POD_LABELS.items() <= pod.metadata.labels.items()
