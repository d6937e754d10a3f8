"""A Store for each query, read as a snapshot's inputs."""

from collections.abc import Iterator
from typing import Any

import msgspec

from haulout.api.meta import Object
from haulout.kube.interface import Malformed
from haulout.kube.store import Store
from haulout.plan.core.snapshot import Input, Query


def selection(query: Query) -> dict[str, str]:
    """The arguments with which to list and watch it."""
    return {"namespace": query.namespace, "labels": query.labels, "fields": query.fields}


class Cache:
    def __init__(self) -> None:
        self.stores: dict[Query, Store[Any]] = {}
        self._inputs: dict[Query, tuple[Store[Any], int, Input[Any]]] = {}

    def inputs(self) -> dict[Query, Input[Any]]:
        """An Input never changes, and is the same object for as long as its Store stands still."""
        earlier, self._inputs = self._inputs, {}
        for query, store in self.stores.items():
            entry = earlier.get(query)
            if entry is None or entry[0] is not store or entry[1] != store.edits:
                problems = {key: each.problem for key, each in store.malformed.items()}
                state = store.installed, store.loading, store.error, store.forbidden
                entry = store, store.edits, Input(dict(store.items), problems, *state)
            self._inputs[query] = entry
        return {query: entry[2] for query, entry in self._inputs.items()}

    def put(self, obj: Object) -> None:
        """Takes the answer to a write or a read, ahead of the watches."""
        for query, store in self.of_kind(type(obj)):
            if selects(query, obj):
                store.put(obj)
            elif store.holds(obj.key):
                store.remove(obj, deleted=False)

    def put_malformed(self, last_known: Object, malformed: Malformed) -> None:
        for query, store in self.of_kind(type(last_known)):
            if selects(query, last_known):
                store.put(malformed)

    def remove(self, obj: Object) -> None:
        for query, store in self.of_kind(type(obj)):
            if store.holds(obj.key) or selects(query, obj):
                store.remove(obj)

    def find(self, kind: type[Object], key: str) -> Any:
        return next((store.items[key] for _, store in self.of_kind(kind) if key in store.items), None)

    def of_kind(self, kind: type[Object]) -> Iterator[tuple[Query, Store[Any]]]:
        return ((query, store) for query, store in self.stores.items() if query.kind is kind)


def selects(query: Query, obj: Object) -> bool:
    """Queries use only `key`, `!key`, `key=value` and `key!=value`, joined by commas."""
    if query.namespace and query.namespace != obj.metadata.namespace:
        return False
    for term in filter(None, query.labels.split(",")):
        key, value, negated = _parse(term)
        labels = obj.metadata.labels
        if (key in labels if value is None else labels.get(key) == value) == negated:
            return False
    for term in filter(None, query.fields.split(",")):
        path, value, negated = _parse(term)
        if (_field(obj, path) == value) == negated:
            return False
    return True


def _parse(term: str) -> tuple[str, str | None, bool]:
    left, equals, value = term.partition("=")
    return left.strip("!"), value.removeprefix("=") if equals else None, "!" in left


def _field(obj: Any, path: str) -> str:
    for part in path.split("."):
        obj = getattr(obj, obj.__struct_fields__[obj.__struct_encode_fields__.index(part)])
    return obj if isinstance(obj, str) else msgspec.json.encode(obj).decode()
