"""`haulout release`."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Annotated

import typer

from haulout.api import names
from haulout.api.external.core import Lease, Node
from haulout.api.host import ManagedHost
from haulout.api.meta import Object
from haulout.api.pool import HostPool
from haulout.cli.arguments import ANSWER_SECONDS, pool_argument, timeout_option
from haulout.cli.cluster import no_such_pool, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig, Namespace
from haulout.cli.leader import renewal_seconds
from haulout.cli.output import (
    Format,
    Output,
    Yes,
    confirm,
    count,
    fail,
    show,
    show_json,
)
from haulout.cli.reason_events import EventReason, record_events
from haulout.cli.signing import Signer, signer
from haulout.cli.views.release import Account
from haulout.kube.interface import Api, ApiError
from haulout.operations.dry_run import DryRun
from haulout.operations.uninstall import Abandonment, Undoing, abandon, leader_leases
from haulout.plan.core.snapshot import Settings, Snapshot
from haulout.runtime.inputs import read_until_settled
from haulout.runtime.writes import send

POLL_SECONDS = 1
_CONFLICTS = 10
_WRITES_AT_ONCE = 8


def release_command(
    pool: Annotated[str | None, pool_argument("The HostPool, which need not exist any more.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every pool, and all that they share.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")] = False,
    reason: EventReason = "",
    yes: Yes = False,
    timeout: Annotated[
        float, timeout_option("How long agents that still run get to remove what they staged.")
    ] = ANSWER_SECONDS,
    output: Output = Format.TEXT,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
    node_lease_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="The controller's flag of that name.")
    ] = names.NODE_LEASE_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Undo Haulout's cordons, marks, leases and finalizers, once its controller is gone.

    It reboots nothing, and lists what it could not undo. While the controller runs, delete the pool instead.
    """
    if bool(pool) == everything:
        raise typer.BadParameter("name one pool, or pass --all")
    settings = Settings(namespace, node_lease_namespace=node_lease_namespace)
    release, as_json = Release(pool, settings), output is Format.JSON
    account = on_cluster(kubeconfig, context, release.rehearse)
    if not account.steps:
        show("There is nothing to undo.", stderr=as_json)
        Signer("", reason).warn_unused("nothing is changed")
    elif not (as_json and (dry_run or yes)):
        show("This would:" if dry_run else "This will:", account.render_steps(), stderr=as_json)
    if account.steps and not dry_run:
        confirm(f"Release {pool or 'every pool'}, with {count(len(account.steps), 'change')}?", yes)
        account = on_cluster(kubeconfig, context, lambda api: release.perform(api, timeout, reason))
        show(f"Made {count(len(account.steps), 'change')}.", stderr=as_json)
    if as_json:
        show_json(account.json(dry_run))
    else:
        account.show_leftovers()
    if account.refused and not dry_run:
        fail("the release is incomplete")


class Release:
    def __init__(self, pool: str | None, settings: Settings) -> None:
        self._pool, self._settings = pool, settings
        self._renewals: dict[str, Lease] = {}

    async def rehearse(self, api: Api) -> Account:
        result, snapshot = await self._decide(api, patient=False)
        if self._pool and not result.found:
            raise no_such_pool(self._pool, list(snapshot.read(HostPool).items))
        account, dry_run = Account(), DryRun(snapshot, datetime.now(UTC))
        while True:
            account.residue |= result.residue
            account.refused = result.refused
            if not result.steps:
                return account
            for step in result.steps:
                account.steps.append((_subject(step), step.what))
                dry_run.apply(step.write)
            result = abandon(dry_run.snapshot, self._pool, dry_run.now, patient=False)

    async def perform(self, api: Api, patience: float, reason: str) -> Account:
        sign = await signer(api, reason)
        changed: dict[str, Object] = {}
        try:
            return await self._perform(api, patience, changed)
        finally:
            # People look at pools and nodes. Where neither was left, any changed object holds the record.
            subjects = [each for each in changed.values() if isinstance(each, HostPool | Node)]
            deed = f"ran `haulout release {self._pool or '--all'}`"
            await record_events(api, sign, subjects or list(changed.values())[:1], "ReleasedByHand", deed)
            if not changed:
                sign.warn_unused("nothing is changed")

    async def _perform(self, api: Api, patience: float, changed: dict[str, Object]) -> Account:
        if self._renewals:
            # It looks expired, but only by this machine's clock. A living leader renews it meanwhile.
            await asyncio.sleep(max(map(renewal_seconds, self._renewals.values())))
        account, deadline = Account(), time.monotonic() + patience
        failed: dict[str, str] = {}
        conflicts: dict[str, int] = {}
        room = asyncio.Semaphore(_WRITES_AT_ONCE)

        async def attempt(step: Undoing) -> None:
            subject = _subject(step)
            try:
                async with room:
                    await send(api, step.write)
                account.steps.append((subject, step.what))
                changed[subject] = step.write.object
            except ApiError as error:
                conflicts[subject] = conflicts.get(subject, 0) + 1
                if error.code not in (404, 409) or conflicts[subject] >= _CONFLICTS:
                    failed[subject] = f"cannot {step.what}: {error}"

        while True:
            result, _ = await self._decide(api, patient=time.monotonic() < deadline)
            account.residue |= result.residue
            if steps := [step for step in result.steps if _subject(step) not in failed]:
                await asyncio.gather(*map(attempt, steps))
            elif result.awaited:
                await asyncio.sleep(POLL_SECONDS)
            else:
                account.refused = result.refused | failed
                return account

    async def _decide(self, api: Api, *, patient: bool) -> tuple[Abandonment, Snapshot]:
        def decide(snapshot: Snapshot) -> Abandonment:
            leader_leases(snapshot)
            return abandon(snapshot, self._pool, datetime.now(UTC), patient=patient)

        result, snapshot = await read_until_settled(api, decide, self._settings)
        leaders = leader_leases(snapshot)
        if error := leaders.error or snapshot.read(Node).error or snapshot.read(ManagedHost).error:
            raise Failure(error)
        for lease in leaders:
            self._refuse_if_held(lease)
        return result, snapshot

    def _refuse_if_held(self, lease: Lease) -> None:
        spec = lease.spec
        if spec.holder_identity and (
            spec.is_held(datetime.now(UTC))
            or self._renewals.setdefault(lease.key, lease).spec.renew_time != spec.renew_time
        ):
            raise Failure(
                f"the controller {spec.holder_identity} holds the Lease {lease.key}: "
                "delete the pool and let it release the nodes, or stop it first"
            )


def _subject(step: Undoing) -> str:
    return f"{step.write.object.KIND} {step.write.object.key}"
