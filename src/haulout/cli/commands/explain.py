"""`haulout explain`."""

from dataclasses import replace
from datetime import UTC, datetime

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.cli.arguments import NodeName
from haulout.cli.cluster import on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig, Namespace
from haulout.cli.cordons import cordoned_by
from haulout.cli.output import Format, Output, show, show_json
from haulout.cli.planning import require_inputs, require_planned
from haulout.cli.views.explain import explanation_json, render_explanation
from haulout.kube.interface import Api
from haulout.operations.dry_run import DryRun, with_controllers_flags
from haulout.operations.explain import Explanation, explain
from haulout.operations.freshness import read_evidence
from haulout.operations.preview import settle
from haulout.operations.uninstall import leader_leases
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Settings, Snapshot
from haulout.plan.model.member import Member, Memo
from haulout.runtime.inputs import read_until_settled


def explain_command(
    node: NodeName,
    output: Output = Format.TEXT,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say what a node runs, what it should run, and everything that holds it."""
    now = datetime.now(UTC)

    def compute(snapshot: Snapshot) -> Plan:
        leader_leases(snapshot)
        read_evidence(snapshot, node)
        return settle(DryRun(with_controllers_flags(snapshot), now))

    async def read(api: Api) -> Explanation:
        plan, snapshot = await read_until_settled(api, compute, Settings(namespace))
        await require_inputs(api, snapshot)
        explanation = explain(snapshot, plan, _member(snapshot, node), now)
        require_planned(plan.errors, explanation.pool)
        if explanation.member.cordoned_by_another:
            return replace(explanation, cordoned_by=await cordoned_by(api, node))
        return explanation

    explanation = on_cluster(kubeconfig, context, read)
    if output is Format.JSON:
        show_json(explanation_json(explanation))
    else:
        show(render_explanation(explanation))


def _member(snapshot: Snapshot, name: str) -> Member:
    nodes, hosts = snapshot.read(Node), snapshot.read(ManagedHost)
    if problem := nodes.malformed.get(name) or hosts.malformed.get(name):
        raise Failure(f"the Node or ManagedHost {name} cannot be read: {problem}")
    if (node := nodes.get(name)) is None:
        host = hosts.get(name)
        if host and (attempt := host.spec.attempt):
            raise Failure(
                f"the Node {name} has been deleted, and its host is at the step {attempt.step} of its "
                f"{attempt.cause.noun}; `haulout status {host.spec.pool}` follows that"
            )
        raise Failure(f'no node "{name}"')
    selectors = {pool.name: pool.spec.node_selector for pool in snapshot.read(HostPool)}
    return Memo().members({name: node}, hosts.items, selectors)[name]
