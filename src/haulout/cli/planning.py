"""Stops a command that runs the planner if the result cannot be trusted."""

from collections.abc import Mapping

from haulout.api.external.core import Lease
from haulout.cli.connect import Failure
from haulout.cli.output import warn
from haulout.kube.interface import Api
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.pools.unreadable import ESSENTIAL


async def require_inputs(api: Api, snapshot: Snapshot) -> None:
    """Fails if the planner could not work, and warns of whatever else it had to do without."""
    for kind in ESSENTIAL:
        found = snapshot.read(kind)
        if found.error:
            raise Failure(found.error)
        if not found.installed:
            await api.list(kind)  # Raises, in the words that every command uses.
    unread = {
        q.kind.KIND: found.error
        for q, found in snapshot.inputs.items()
        if found.error and q.kind is not Lease
    }
    for kind_name, error in sorted(unread.items()):
        warn(f"this was worked out without {kind_name} objects: {error}")


def require_planned(errors: Mapping[str, Exception], pool: str | None) -> None:
    for name, error in errors.items():
        if pool in (None, name):
            raise Failure(f"planning {name} failed, which is a bug in Haulout: {error!r}")
