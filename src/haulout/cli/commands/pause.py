"""`haulout pause` and `haulout resume`."""

from haulout.api.external.bootc_operator import BootcNodePool
from haulout.api.host import Step
from haulout.api.pool import HostPool
from haulout.api.requester import PAUSE
from haulout.cli.arguments import Pool
from haulout.cli.cluster import get_pool, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.output import Format, Output, show, show_json
from haulout.cli.signing import StatedReason, signer
from haulout.integrations.bootc_operator import is_adopted
from haulout.kube.interface import Api, ApiError
from haulout.plan.core.reasons import some


def pause_command(
    pool: Pool,
    reason: StatedReason = "",
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Stop a pool's rollout.

    Nothing more is staged, and hosts that have not begun to reboot are given back. Repairs go on.
    """
    on_cluster(kubeconfig, context, lambda api: _set_paused(api, pool, True, reason, output))


def resume_command(
    pool: Pool,
    reason: StatedReason = "",
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Let a paused rollout go on."""
    on_cluster(kubeconfig, context, lambda api: _set_paused(api, pool, False, reason, output))


async def _set_paused(api: Api, name: str, paused: bool, reason: str, output: Format) -> None:
    sign = await signer(api, reason)
    pool = await get_pool(api, name)
    source = await api.get(BootcNodePool, name) if is_adopted(pool) else None
    if source and source.spec.rollout.allows_no_slot and not paused:
        raise Failure(f"BootcNodePool {name} has a maxUnavailable of 0, which pauses it. Raise that first")
    patch = {"spec": {"rollout": {"paused": paused}}}
    signed = {"metadata": {"annotations": sign.edit(pool, PAUSE, str(paused).lower())}}
    if source:
        await api.patch(BootcNodePool, name, patch)
    try:
        # An adopted pool too, so that a pause holds even if the controller no longer follows its source.
        await api.patch(HostPool, name, patch if pool.spec.rollout.paused == paused else patch | signed)
    except ApiError as error:
        if not (source and error.code == 403):
            raise
        if pool.spec.rollout.paused != paused:
            sign.warn_unused(f"you may not patch the HostPool {name}")

    if pool.spec.rollout.paused == paused:
        sign.warn_unused(f"{name} {'was already' if paused else 'was not'} paused")
    changed = any(each.spec.rollout.paused != paused for each in (pool, source) if each)
    if output is Format.JSON:
        show_json({"pool": name, "paused": paused, "changed": changed, "kind": (source or pool).KIND})
    elif not changed:
        show(f"{name} {'was already' if paused else 'was not'} paused.")
    else:
        show(f"{'Paused' if paused else 'Resumed'} {name}{', through its BootcNodePool' if source else ''}.")
        rebooting = [host.name for host in pool.status.hosts if host.step in (Step.GRANTED, Step.REBOOTING)]
        if paused and rebooting:
            show(f"A reboot that has begun still finishes: {some(rebooting)}.")
