"""The checks that a host must pass after its reboot, throughout its soak, and to return after a failure."""

from typing import NamedTuple

from haulout.plan.core.objects import fingerprint
from haulout.plan.core.reasons import Why
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.node_pods import check_node_pods
from haulout.plan.model.pool import Pool

PODS_UNKNOWN = Why(
    "Verifying",
    "Haulout has not been able to read the node's pods and their DaemonSets",
    "It goes on when the API server lists them",
)


class Checks(NamedTuple):
    node: dict[str, str]
    """What is wrong with the Node, by the name of the check."""
    pods: dict[str, str]
    """The same for its DaemonSet and static pods."""
    known: bool
    """False while the pods cannot be read. That is neither a pass nor a failure."""
    last_change: str
    """It changes whenever a readiness gate or a pod fails for a moment, even if no pass saw that."""

    @property
    def failing(self) -> dict[str, str]:
        return self.node | self.pods

    @property
    def problem(self) -> str:
        return next(iter(self.failing.values()), "")


def run_checks(run: Pass, pool: Pool, host: Host) -> Checks:
    gates, pods = pool.spec.disruption.readiness_gates, check_node_pods(run, pool, host)
    conditions = [host.member.node.condition(gate.condition_type) for gate in gates]
    last_change = fingerprint(conditions, pods.last_change)
    return Checks(host.member.failing(gates), pods.failing, pods.known, last_change)


def is_out_of_service(run: Pass, pool: Pool, host: Host) -> bool:
    """Whether an update has left it cordoned, and it is still not healthy."""
    outcome = host.spec.last_outcome
    # A host that came back on a release which is not in doubt may only be starting up.
    if not host.spec.broken_by_update or (
        outcome and outcome.leaves_no_doubt and not run.reached(outcome.deadline)
    ):
        return False
    checks = run_checks(run, pool, host)
    return bool(host.symptom or checks.failing or (host.spec.attempt and not checks.known))
