"""What each host needs, whether or not it may have it now."""

from typing import NamedTuple

from haulout.api.pool import RequestKind
from haulout.api.release import Goal
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.methods import METHODS
from haulout.plan.model.asking import allow_another_reboot
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import ByHost, Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import asked_since, latest


class Needs(NamedTuple):
    needs: tuple[Need, ...] = ()
    """The most urgent first."""
    blockers: tuple[Reason, ...] = ()

    @property
    def change(self) -> Need | None:
        """The update or rollback among them."""
        for need in self.needs:
            if need.to_stage:
                return need
        return None


def find_needs(run: Pass, pool: Pool) -> ByHost[Needs]:
    # A ManagedHost that someone has deleted starts nothing: it is about to be replaced.
    hosts = [host for host in pool.members if pool.object.deleting or not host.stored.deleting]
    goal = pool.target_goal
    retries = latest(pool, RequestKind.RETRY)
    for host in hosts:
        if host.spec.retry and pool.state.pin and goal is None:
            host.update(retry=False)  # It was asked for before the restore.
        if retries and asked_since(retries, host.name, host.stored.spec.seen_order):
            stopped = host.spec
            allow_another_reboot(run, pool, host)
            _apply_retry(host, goal)
            if host.spec != stopped and not host.spec.attempt:
                host.update(retried_serial=max(retries.get("", 0), retries.get(host.name, 0)))

    found = ByHost(Needs())
    for method in METHODS.values():
        for host, need in method.find(run, pool, hosts):
            needs, blockers = found[host.name]
            found[host.name] = (
                Needs((*needs, need), blockers) if isinstance(need, Need) else Needs(needs, (*blockers, need))
            )
    for host in hosts:
        if host.spec.backoff and host.member.agent and not (host.spec.attempt or host.name in found):
            host.update(backoff=None)  # There is nothing left to try again.
        if host.spec.retried_serial and not (host.symptom or host.name in found):
            host.update(retried_serial=None)
    return found


def _apply_retry(host: Host, goal: Goal | None) -> None:
    """Forgets whatever had stopped this host before someone asked for a retry."""
    spec = host.spec
    if spec.last_failure:
        behind = goal is not None and not host.member.runs(goal)
        host.update(last_failure=None, retry=behind or spec.broken_by_update)
    if spec.drifted_at:
        host.update(drifted_at=None, retry=True)
    if spec.unhealthy and spec.unhealthy.exhausted_at:
        host.update(unhealthy=None)
    if spec.moved and spec.moved.since:
        host.update(moved=None)
    if spec.backoff or spec.repairs:
        host.update(backoff=None, repairs=())
