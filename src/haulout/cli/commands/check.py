"""`haulout check`."""

import asyncio
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import typer

from haulout.api import names
from haulout.cli.connect import Context, Kubeconfig, Namespace, connect, run
from haulout.cli.output import Columns, Format, Output, count, show, show_json, text
from haulout.kube.client import Client
from haulout.kube.interface import ApiError
from haulout.manifests import rbac
from haulout.operations.check import Facts, Finding, Severity, check
from haulout.plan.core.snapshot import Settings
from haulout.runtime.inputs import read_until_settled

_REVIEWS_AT_ONCE = 8
_STYLES = {Severity.WARNING: "yellow", Severity.PROBLEM: "red"}


def check_command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
    output: Output = Format.TEXT,
) -> None:
    """Look for whatever would get in Haulout's way. Exits 1 on a problem."""
    results = run(_check(kubeconfig, context, namespace))
    problems = sum(found.severity is Severity.PROBLEM for findings in results.values() for found in findings)
    if output is Format.JSON:
        checks = [{"name": name, "findings": list(map(_as_json, found))} for name, found in results.items()]
        show_json({"problems": problems, "checks": checks})
    else:
        show(_table(results), f"Found {count(problems, 'problem')}." if problems else "Found no problem.")
    raise typer.Exit(1 if problems else 0)


async def _check(kubeconfig: Path | None, context: str | None, namespace: str) -> dict[str, list[Finding]]:
    async with connect(kubeconfig, context) as client:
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


def _as_json(finding: Finding) -> dict[str, str]:
    reason = finding.reason
    return {
        "severity": finding.severity,
        "reason": reason.code,
        "message": reason.text,
        "wayOut": reason.way_out,
    }


def _table(results: dict[str, list[Finding]]) -> Columns:
    table = Columns()
    for name, findings in results.items():
        if not findings:
            table.add(name, text("ok", "green"), "")
        for reason, severity in findings:
            table.add(name, text(severity.lower(), _STYLES[severity]), reason)
    return table
