"""`haulout wait`."""

from typing import Annotated

from haulout.api.pool import HostPool, RequestKind
from haulout.cli.arguments import Pool, timeout_option
from haulout.cli.cluster import IS_IT_RUNNING, LATE, STALLED, get_pool, on_cluster, until
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.leader import leader_problem
from haulout.cli.output import Format, Log, Output, duration, show_json
from haulout.cli.requesting import outstanding
from haulout.cli.views.pool import current, pool_json, pool_lines
from haulout.kube.interface import Api, ApiError


def wait_command(
    pool: Pool,
    timeout: Annotated[
        float | None, timeout_option("Give up after this long, such as 90s or 2h. By default, never.")
    ] = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Wait until a pool is Ready.

    Exits 0 when it is Ready for its present spec, 3 when it is Stalled, and 4 when time is up.
    """
    on_cluster(kubeconfig, context, lambda api: _wait(api, pool, timeout, output))


async def _wait(api: Api, name: str, timeout: float | None, output: Format) -> None:
    pool, trouble, led, log = await get_pool(api, name), "", True, Log()

    async def look(latest: HostPool, problem: str) -> bool | None:
        nonlocal pool, trouble, led
        pool, unseen = latest, problem or await _unseen(api, latest)
        if pool.deleting:
            raise Failure(f"{name} is being deleted; `haulout status {name} --watch` follows that")
        absence = "" if problem else await leader_problem(api)
        trouble, led = unseen or absence, not absence
        if output is Format.TEXT:
            notes = [f"Still trying after: {problem or absence}"] if problem or absence else []
            log.say([*pool_lines(pool, led=led), *notes])
        return bool(not trouble and (current(pool, "Ready") or current(pool, "Stalled"))) or None

    ended = await until(api, pool, timeout, look)
    if output is Format.JSON:
        show_json(pool_json(pool, led=led))
    if not ended:
        behind = current(pool, "Ready", "False") or current(pool, "Reconciling")
        why = trouble or (behind and behind.message) or "its status does not say why"
        raise Failure(f"{name} is not Ready after {duration(timeout or 0)}: {why}", LATE)
    if stalled := current(pool, "Stalled"):
        raise Failure(f"{name} is Stalled: {stalled.message}", STALLED)


async def _unseen(api: Api, pool: HostPool) -> str:
    """What the conditions do not cover yet. A request is an annotation, which leaves the generation alone."""
    if pool.status.observed_generation != pool.metadata.generation:
        return f"its latest change has not been seen; {IS_IT_RUNNING}"
    for kind in RequestKind:
        try:
            if await outstanding(api, pool, kind):
                return f"its {kind} request has not been handled; {IS_IT_RUNNING}"
        except ApiError as error:
            return f"its {kind} request may not have been handled: {error}"
    return ""
