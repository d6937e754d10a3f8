"""Whether an agent's report still describes its host.

An agent writes only when its facts change, so the age of a report alone does not make it stale.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from haulout.api import names
from haulout.api.agent_report import ErrorReason
from haulout.api.external.installation import AccountPod
from haulout.api.host import ManagedHost, Step
from haulout.api.meta import Model, Object, ObjectMeta
from haulout.manifests import rbac
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.result import HostReport
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.disruption.staging import SILENT
from haulout.plan.model.member import Member

_ANSWER_TIME = timedelta(seconds=30)
"""A running agent answers a grant, or a request to leave, within a few seconds."""

OTHER_BOOT = Why("OtherBoot", "The kubelet reports another boot than the agent did")
NOT_READY = Why("NodeNotReady", "The node is not Ready, so its agent may be unable to report")
CLAIMED = Why("RebootClaimed", "The agent claimed a reboot, and has not reported from a new boot")
NO_POD = Why("AgentNotRunning", "No agent pod is ready on the node")
NO_ANSWER = Why("AgentSilent", "The agent does not answer the controller")
HOST_ERROR = Why("HostError", "The agent reports a host error, so it may be unable to observe the host")


class _Write(Model, frozen=True):
    manager: str = ""
    time: datetime | None = None
    fields_v1: dict[str, Any] = {}


class _WrittenMeta(ObjectMeta, frozen=True):
    managed_fields: tuple[_Write, ...] = ()


class _WrittenHost(Object, frozen=True, kw_only=True):
    """A model of its own, so that the controller's cache does not hold managedFields."""

    API_VERSION = ManagedHost.API_VERSION
    KIND = ManagedHost.KIND
    PLURAL = ManagedHost.PLURAL

    metadata: _WrittenMeta


@dataclass(frozen=True)
class Freshness:
    stale: Reason | None
    written_at: datetime | None
    """By the API server's clock, because a host's clock may be wrong."""
    exact: bool
    """Otherwise the report may be older: that time is also of other writes under the same name."""
    now: datetime

    @property
    def age_seconds(self) -> int | None:
        return max(0, round((self.now - self.written_at).total_seconds())) if self.written_at else None


def read_evidence(snapshot: Snapshot, node: str) -> tuple[Input[AccountPod], Input[_WrittenHost]]:
    """Pods are read in every namespace, so that a wrong `--namespace` does not hide the agent."""
    return (
        snapshot.read(AccountPod, fields=f"spec.nodeName={node}"),
        snapshot.read(_WrittenHost, fields=f"metadata.name={node}"),
    )


def freshness_of(
    snapshot: Snapshot, member: Member, planned: HostReport | None, now: datetime
) -> Freshness | None:
    """None if the node has no report."""
    if member.agent is None:
        return None
    pods, hosts = read_evidence(snapshot, member.name)
    host = hosts.get(member.name)
    writes = [
        (write.time, write.manager == names.AGENT_MANAGER)
        for write in (host.metadata.managed_fields if host else ())
        if write.time and "f:agent" in write.fields_v1.get("f:status", {})
    ]
    # An older agent shared its name with the controller, whose writes keep that entry's time recent.
    written_at, exact = max(writes, key=lambda write: (write[1], write[0]), default=(None, False))
    silent = planned is not None and any(reason.why is SILENT for reason in planned.reasons)
    stale = why_stale(
        member, pods if pods.known and not pods.malformed else None, now, ignores_staging=silent
    )
    return Freshness(stale, written_at, exact, now)


def why_stale(
    member: Member, pods: Iterable[AccountPod] | None, now: datetime, *, ignores_staging: bool
) -> Reason | None:
    """`pods` are the node's, or None if they are unknown."""
    assert member.agent is not None
    error = member.agent.error
    running = any(pod.ready and pod.spec.service_account_name == rbac.AGENT for pod in pods or ())
    signs = (
        (OTHER_BOOT, not member.same_boot),
        (NOT_READY, not member.ready),
        (CLAIMED, member.agent.may_reboot),
        (NO_POD, pods is not None and not running),
        (NO_ANSWER, ignores_staging or _is_silent(member, now)),
        # An agent that cannot observe its host adds such an error to its last facts.
        (HOST_ERROR, error is not None and error.reason is ErrorReason.HOST_ERROR),
    )
    return next((why() for why, seen in signs if seen), None)


def _is_silent(member: Member, now: datetime) -> bool:
    assert member.host is not None
    assert member.agent is not None
    spec, agent = member.host.spec, member.agent
    asked_at = None
    if spec.attempt and spec.attempt.step is Step.GRANTED and spec.grant:
        claimed = agent.claim is not None and agent.claim.grant == spec.grant.id
        asked_at = None if claimed else spec.attempt.since
    elif not (agent.released or agent.error):
        asked_at = spec.offboarding_since
    return asked_at is not None and now - asked_at > _ANSWER_TIME
