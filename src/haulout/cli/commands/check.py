"""`haulout check`."""

import asyncio
from datetime import UTC, datetime
from importlib.metadata import version

import typer

from haulout.api import names
from haulout.cli.connect import Context, Kubeconfig, Namespace, run
from haulout.cli.fleet import AllContexts, Clusters, ClusterTimeout
from haulout.cli.output import Format, Output, count, fail, show, show_json
from haulout.cli.views.check import render_results, results_json
from haulout.cli.views.fleet import clusters_json, render_clusters
from haulout.kube.client import Client
from haulout.kube.interface import ApiError
from haulout.manifests import rbac
from haulout.operations.check import Facts, Finding, check, count_problems
from haulout.plan.core.snapshot import Settings
from haulout.runtime.inputs import read_until_settled

_CLUSTER_SECONDS = 60
"""A check asks about every permission, one request each."""
_REVIEWS_AT_ONCE = 8


def check_command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
    all_contexts: AllContexts = False,
    timeout: ClusterTimeout = _CLUSTER_SECONDS,
    output: Output = Format.TEXT,
) -> None:
    """Look for whatever would get in Haulout's way. Exits 1 on a problem."""
    clusters = Clusters(kubeconfig, context, all_contexts, timeout)
    answers = run(clusters.ask(lambda client: _check(client, namespace)))
    checked = [answer.value for answer in answers if answer.value is not None]
    if output is Format.JSON:
        show_json(clusters_json(answers, results_json) if all_contexts else results_json(checked[0]))
    else:
        show(render_clusters(answers, render_results) if all_contexts else render_results(checked[0]))
    failed = len(answers) - sum(not count_problems(results) for results in checked)
    if failed and all_contexts:
        fail(f"the check did not pass in {failed} of {count(len(answers), 'cluster')}")
    raise typer.Exit(1 if failed else 0)


async def _check(client: Client, namespace: str) -> dict[str, list[Finding]]:
    kubernetes = (await client.request("GET", "/version"))["gitVersion"]
    denied = await _denied(client, namespace)
    facts = Facts(datetime.now(UTC), version("haulout"), kubernetes, denied)
    results, _ = await read_until_settled(client, lambda found: check(found, facts), Settings(namespace))
    return results


async def _denied(client: Client, namespace: str) -> tuple[rbac.Permission, ...] | None:
    """What the service accounts need and lack, or None if the user may not ask."""
    turns = asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def allowed(need: rbac.Permission) -> bool:
        resource, _, subresource = need.resource.partition("/")
        spec = {
            "user": f"system:serviceaccount:{namespace}:{need.account}",
            "groups": [
                "system:authenticated",
                "system:serviceaccounts",
                f"system:serviceaccounts:{namespace}",
            ],
            "resourceAttributes": {
                "verb": need.verb,
                "group": need.group,
                "resource": resource,
                "subresource": subresource,
                "namespace": need.namespace,
                "name": need.name,
            },
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        async with turns:
            return bool((await client.request("POST", path, {"spec": spec}))["status"]["allowed"])

    first, *rest = needs = rbac.permissions(namespace)
    try:
        answers = [await allowed(first), *await asyncio.gather(*map(allowed, rest))]
    except ApiError as error:
        if error.code == 403:
            return None
        raise
    return tuple(need for need, answer in zip(needs, answers, strict=True) if not answer)
