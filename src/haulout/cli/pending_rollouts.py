"""Reads what a pool has pending."""

from haulout.api import names
from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool, Pending
from haulout.api.state import HostRevision
from haulout.cli.cluster import IS_IT_RUNNING, belongings
from haulout.cli.connect import Failure
from haulout.cli.views.pending_diff import PendingRollout, diff_from_hosts, diff_revision
from haulout.kube.interface import Api


async def read_pending(api: Api, pool: HostPool, pending: Pending) -> PendingRollout:
    revisions = await belongings(api, HostRevision, pool)
    if (new := revisions.get(pending.revision)) is None:
        raise Failure(f"{pending.revision} is no longer pending for {pool.name}; try again")
    members = (await belongings(api, ManagedHost, pool)).values()
    hosts = [host for host in members if not host.spec.offboarding_since and not _runs(host, new)]
    old = revisions.get(pool.status.target_revision)
    if old and old.goal.content != new.goal.content:
        diff = list(diff_revision(old.name, old.spec.owner.release, old.spec.files, new))
    else:
        diff = list(diff_from_hosts(hosts, revisions.values(), new))
    return PendingRollout(pool, pending, [host.name for host in hosts], diff)


def _runs(host: ManagedHost, revision: HostRevision) -> bool:
    return host.status.agent is not None and host.status.agent.runs(revision.goal)


def why_unknown(pool: HostPool) -> str:
    """Why a status with nothing pending does not show that nothing is."""
    if pool.status.pending is None and (
        pool.status.observed_generation < 0 or names.PENDING_LABEL in pool.metadata.labels
    ):
        return f"its status has not been written; {IS_IT_RUNNING}"
    return ""
