"""The one way in which unit tests give the planner its inputs, and perform its writes."""

from collections import defaultdict

import msgspec

from haulout.kube.interface import Malformed, key_for
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.runtime.writes import send
from tests.support.memory_api import Version, selection


def snapshot_of(*objects, inputs=(), **fields):
    """Answers every query from these manifests, models or Versions, except for the kinds in `inputs`.

    `inputs` has an Input for a kind, or for its name.
    """
    return Snapshot(_Answers(objects, dict(inputs)), **fields)


def perform(api, write):
    """Sends a write to a MemoryApi as the controller would, so a stale one raises."""
    return finish(send(api, write))


def finish(coroutine):
    """Runs a coroutine with no event loop, which proves that it needs none."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("the coroutine suspended")


class _Answers(dict):
    def __init__(self, objects, inputs):
        self._inputs, self._by_kind = inputs, defaultdict(list)
        for version in map(_version, objects):
            self._by_kind[version.raw["kind"]].append(version)

    def get(self, query, _default=None):
        if query not in self:
            self[query] = (
                self._inputs.get(query.kind) or self._inputs.get(query.kind.KIND) or self._select(query)
            )
        return self[query]

    def _select(self, query):
        kind, selects = query.kind, selection(query.namespace, query.labels, query.fields)
        found = {
            each.key: each.decode(kind)
            for each in self._by_kind[kind.KIND]
            if each.raw.get("apiVersion") in (None, kind.API_VERSION) and selects(each)
        }
        problems = {key: each.problem for key, each in found.items() if isinstance(each, Malformed)}
        return Input({key: each for key, each in found.items() if key not in problems}, problems)


def _version(obj):
    if isinstance(obj, Version):
        return obj
    raw = (
        obj if isinstance(obj, dict) else {"kind": obj.KIND, **msgspec.json.decode(msgspec.json.encode(obj))}
    )
    return Version(key_for(raw["metadata"]["name"], raw["metadata"].get("namespace")), raw)
