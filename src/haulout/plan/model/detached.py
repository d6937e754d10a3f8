"""Gives detached pods back to their ReplicaSets once no drain is waiting for their replacements.

It goes by what is stored, and not by how the drain ended, so that it also follows a crash.
"""

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.api.host import HostSpec, ManagedHost, Step
from haulout.api.pool import HostPool
from haulout.plan.core.actions import key_of
from haulout.plan.core.reasons import Reason
from haulout.plan.drain.detaching import marked_pods, reattach
from haulout.plan.model.cluster import Pass
from haulout.plan.model.node_marks import must_be_cordoned


def reattach_pods(run: Pass) -> None:
    pods, nodes, hosts = marked_pods(run.snapshot), run.snapshot.read(Node), run.snapshot.read(ManagedHost)
    for pod in pods if nodes.known and hosts.known else ():
        name = pod.spec.node_name
        # Kubernetes deletes the pods of a deleted Node. Given back, one could displace its own replacement.
        if (node := nodes.get(name)) and not _is_leaving(run, pod, node, hosts.get(name)):
            run.write(reattach(pod))


def _is_leaving(run: Pass, pod: Pod, node: Node, host: ManagedHost | None) -> bool:
    if host and _is_being_emptied(host.spec) and not _stands_still(run, host.spec.pool):
        return True
    # `haulout drain` keeps its node cordoned for as long as it runs.
    return node.spec.unschedulable and not (pod.detachment and pod.detachment.pool)


def _is_being_emptied(spec: HostSpec) -> bool:
    if spec.attempt is None:
        return False
    # A repair goes on without a finished drain, and then the replacement is needed all the more.
    return spec.attempt.step is Step.DRAINING or bool(spec.attempt.repair_step and must_be_cordoned(spec))


def _stands_still(run: Pass, pool: str) -> bool:
    stalled = run.plan.standstills.get(pool, False) and pool not in run.plan.errors
    return stalled or pool in run.snapshot.read(HostPool).malformed


def has_detached_pods(run: Pass, pool: str) -> bool:
    """Whether the pool's deletion must wait. It does not wait for a write that keeps being refused."""
    pods = marked_pods(run.snapshot)
    return pods.loading or any(
        _holds_deletion(run, pod, pool)
        for pod in pods
        if not (pod.deleting or run.lasting_refusal(key_of(pod)))
    )


def _holds_deletion(run: Pass, pod: Pod, pool: str) -> bool:
    if pod.detachment is None or (member := run.nodes.get(pod.spec.node_name)) is None:
        return False
    # The node may have moved to another pool since, whose drain then keeps the pod detached.
    if member.host and _is_being_emptied(member.host.spec):
        return member.host.spec.pool == pool
    # Once the pool that detached it is gone, any pool may be the last before Haulout is uninstalled.
    detached_by = pod.detachment.pool
    return detached_by == pool or bool(detached_by and detached_by not in run.pools)


def refused_returns(run: Pass, node: str) -> tuple[Reason, ...]:
    """Why pods on the node are still detached, where the API server keeps refusing to take them back."""
    here = (pod for pod in marked_pods(run.snapshot) if pod.spec.node_name == node)
    return tuple(filter(None, (run.lasting_refusal(key_of(pod)) for pod in here)))
