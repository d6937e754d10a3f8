"""`haulout history`."""

from haulout.api.policy import QuarantinedRelease
from haulout.api.state import HostPoolState, HostRevision, StateSpec
from haulout.cli.arguments import Pool
from haulout.cli.cluster import belongings, get_pool, on_cluster
from haulout.cli.connect import Context, Kubeconfig
from haulout.cli.output import Format, Output, show, show_json
from haulout.cli.views.history import render_history, row_json
from haulout.kube.interface import Api
from haulout.operations.history import Row, history
from haulout.plan.model.quarantine import quarantine_from


def history_command(
    pool: Pool, output: Output = Format.TEXT, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """List a pool's revisions, oldest first, each with its cause and outcome."""

    async def read(api: Api) -> list[Row]:
        found = await get_pool(api, pool)
        revisions = await belongings(api, HostRevision, found)
        state = await api.get(HostPoolState, pool)
        quarantines = (await api.list(QuarantinedRelease)).items
        # A quarantine may name another pool's revision with the same content.
        named = {each.spec.revision for each in quarantines} - {"", *revisions}
        others = {name: other for name in named if (other := await api.get(HostRevision, name))}
        active = [rule for each in quarantines if (rule := quarantine_from(each, revisions | others))]
        return history(state.spec if state else StateSpec(""), revisions, active)

    rows = on_cluster(kubeconfig, context, read)
    if output is Format.JSON:
        show_json({"pool": pool, "history": [row_json(row) for row in rows]})
    else:
        show(render_history(rows) if rows else f"{pool} has no revisions.")
