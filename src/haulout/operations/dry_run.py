"""Applies writes to a snapshot in memory, to see where they would lead."""

import dataclasses
from datetime import datetime

import msgspec
from msgspec.structs import replace

from haulout.api import names
from haulout.api.meta import Object
from haulout.api.pool import HostPool
from haulout.plan.core.actions import Create, Patch, Write
from haulout.plan.core.snapshot import Query, Snapshot


class DryRun:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.now = now
        self._real = snapshot
        self._changed: dict[type[Object], dict[str, Object | None]] = {}

    @property
    def snapshot(self) -> Snapshot:
        """What is asked of it is also asked of the real one."""
        inputs = dict(self._real.inputs)
        for query, real in self._real.inputs.items():
            if changed := self._changed.get(query.kind):
                is_whole = query == Query(query.kind)
                items = {**real.items, **{k: v for k, v in changed.items() if is_whole or k in real.items}}
                kept = {key: obj for key, obj in items.items() if obj is not None}
                inputs[query] = dataclasses.replace(real, items=kept)
        return dataclasses.replace(self._real, inputs=inputs)

    def put(self, obj: Object) -> None:
        if not obj.metadata.uid:
            meta = replace(obj.metadata, uid=f"rehearsed-{obj.key}", creation_timestamp=self.now)
            obj = replace(obj, metadata=meta)
        self._changed.setdefault(type(obj), {})[obj.key] = obj

    def remove(self, obj: Object) -> None:
        self._changed.setdefault(type(obj), {})[obj.key] = None

    def apply(self, write: Write) -> None:
        obj = write.object
        if isinstance(write, Create):
            self.put(obj)
        elif isinstance(write, Patch):
            self.put(msgspec.convert(write.applied_to(msgspec.to_builtins(obj)), type(obj)))
        else:
            self.remove(obj)


def with_controllers_flags(snapshot: Snapshot) -> Snapshot:
    """A command does not see the controller's flags, but each pool's status repeats these."""
    statuses = [pool.status for pool in snapshot.read(HostPool)]
    caps = (each.cluster_max_unavailable for each in statuses)
    namespaces = (each.node_lease_namespace for each in statuses)
    settings = dataclasses.replace(
        snapshot.settings,
        max_unavailable=next(filter(None, caps), None),
        node_lease_namespace=next(filter(None, namespaces), names.NODE_LEASE_NAMESPACE),
    )
    return dataclasses.replace(snapshot, settings=settings)
