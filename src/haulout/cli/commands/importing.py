"""`haulout import`."""

from typing import Annotated

import typer

from haulout.api import names
from haulout.cli import output
from haulout.cli.connect import Namespace


def import_command(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="YAML or JSON; - is standard input.")],
    namespace: Namespace = names.DEFAULT_NAMESPACE,
) -> None:
    """Print Haulout's manifests for those of the tools that it replaces. Needs no cluster.

    Takes kured's DaemonSet or Helm values, BootcNodePools, MachineDrainRules, NodeHealthChecks and
    Brupop's Helm values.
    """
    from haulout.compat.manifests import ManifestError, read_manifests

    try:
        contents = [(file, read_manifests([file])) for file in files]
        manifests = [manifest for _, found in contents for manifest in found]
        empty = ["standard input" if file == "-" else file for file, found in contents if not found]
        if not manifests:
            output.fail(
                f"there is nothing to import in {' or '.join(empty)}: found no manifest and no values"
            )
        # It loads the planner, which would only delay the refusal of a file that cannot be read.
        from haulout.compat.importer import import_manifests

        result = import_manifests(manifests, namespace)
    except ManifestError as error:
        output.fail(str(error))
    for file in empty:
        output.warn(f"{file} has no manifest and no values")
    for note in result.notes():
        output.show(f"note: {note}", stderr=True)
    for warning in result.warnings():
        output.warn(warning)
    if not result.objects:
        output.fail(
            "found no DaemonSet or values of kured, BootcNodePool, MachineDrainRule, NodeHealthCheck or "
            "Brupop values to import"
        )
    typer.echo(result.yaml().encode(), nl=False)
