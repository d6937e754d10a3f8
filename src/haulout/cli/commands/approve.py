"""`haulout approve`."""

from typing import Annotated

from haulout.api.patch import Json
from haulout.api.pool import HostPool, Pending
from haulout.api.requester import APPROVE
from haulout.api.state import HostPoolState
from haulout.cli.arguments import ANSWER_SECONDS, AnswerTimeout, Pool, revision_option
from haulout.cli.cluster import IS_IT_RUNNING, LATE, change_pool, get_pool, on_cluster, until
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.output import Format, Output, Yes, confirm, duration, show, show_json, warn
from haulout.cli.pending_rollouts import read_pending, why_unknown
from haulout.cli.signing import StatedReason, signer
from haulout.cli.views.pending_diff import PendingRollout, quarantine_message
from haulout.kube.interface import Api
from haulout.plan.drivers import driver_for


def approve_command(
    pool: Pool,
    revision: Annotated[
        str | None, revision_option("--revision", "Fail unless this is the revision that is pending.")
    ] = None,
    yes: Yes = False,
    reason: StatedReason = "",
    timeout: AnswerTimeout = ANSWER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show a pool's pending rollout, and take it.

    The approval covers exactly what was shown. If more arrives meanwhile, it does nothing.
    """

    async def read(api: Api) -> PendingRollout:
        found = await get_pool(api, pool)
        return await read_pending(api, found, _approvable(found, revision))

    rollout = on_cluster(kubeconfig, context, read)
    show(rollout.render(), "", stderr=output is Format.JSON)
    if rollout.pending.caveat:
        warn(rollout.pending.caveat)
    confirm(f"Approve {rollout.pending.revision}?", yes)
    on_cluster(kubeconfig, context, lambda api: _approve(api, rollout, reason, timeout, output))


def _approvable(pool: HostPool, expected: str | None) -> Pending:
    pending = pool.status.pending
    if not driver_for(pool.spec.driver).has_target:
        raise Failure(
            f"{pool.name} has nothing to approve, because {pool.spec.driver} pools have no revisions"
        )
    if why := why_unknown(pool):
        raise Failure(f"what {pool.name} has pending is unknown: {why}")
    if pending is None:
        raise Failure(f"{pool.name} has no pending rollout")
    if expected and pending.revision != expected:
        raise Failure(_overtaken(pool, expected))
    if why := quarantine_message(pool):
        raise Failure(f"{pending.revision} cannot be approved: {why}")
    return pending


def _overtaken(pool: HostPool, revision: str) -> str:
    pending = pool.status.pending
    now = (
        f"{pending.revision} is pending now; see `haulout pending {pool.name}`"
        if pending
        else "none is pending"
    )
    return f"{revision} was overtaken, and has not been taken: {now}"


async def _approve(api: Api, rollout: PendingRollout, reason: str, seconds: float, output: Format) -> None:
    revision, sign = rollout.pending.revision, await signer(api, reason)

    async def approval(latest: HostPool) -> Json:
        _approvable(latest, revision)
        patch: Json = {"spec": {"rollout": {"approvedRevision": revision}}}
        if latest.spec.rollout.approved_revision != revision:
            patch["metadata"] = {"annotations": sign.edit(latest, APPROVE, revision)}
        else:
            sign.warn_unused(f"{revision} was approved already")
        return patch

    pool = await change_pool(api, rollout.pool, approval)

    async def taken(latest: HostPool, trouble: str) -> bool | None:
        status = latest.status
        if trouble or status.observed_generation < pool.metadata.generation:
            return None
        if status.pending and status.pending.revision == revision:
            _approvable(latest, revision)
            return None
        if status.target_revision != revision and not await _was_approved(api, pool, revision):
            raise Failure(_overtaken(latest, revision))
        return True

    answered = await until(api, pool, seconds, taken)
    if output is Format.JSON:
        show_json({**rollout.json(), "taken": bool(answered)})
    if not answered:
        raise Failure(
            f"{revision} is approved, but was not taken in {duration(seconds)}; {IS_IT_RUNNING}", LATE
        )
    if output is Format.TEXT:
        show(f"Approved {revision}. Follow it with `haulout status {pool.name} --watch`.")
    if pool.spec.rollout.paused:
        warn(f"{pool.name} is paused, so nothing starts until `haulout resume {pool.name}`")


async def _was_approved(api: Api, pool: HostPool, revision: str) -> bool:
    """The target may have moved on since."""
    state = await api.get(HostPoolState, pool.name)
    return bool(state and any((e.revision, e.cause) == (revision, "Approved") for e in state.spec.history))
