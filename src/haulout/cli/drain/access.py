"""Where `haulout drain` gets its inputs: from the cluster, and the rules perhaps from files."""

from msgspec.structs import replace

from haulout.api.meta import Object
from haulout.api.policy import DrainRule
from haulout.cli.output import warn
from haulout.kube.interface import Api, Listing
from haulout.kube.store import Store
from haulout.operations.drain import OPTIONAL_KINDS, without_forbidden
from haulout.plan.core.snapshot import Query, Snapshot
from haulout.plan.drain import DrainOrder
from haulout.runtime.cache import Cache


class Access:
    def __init__(self, api: Api, rules: list[DrainRule] | None) -> None:
        """With `rules`, the cluster's are not read."""
        self.api = api
        self._rules = rules
        self._warned_of: set[type[Object]] = set()

    def new_cache(self) -> Cache:
        cache = Cache()
        if self._rules is not None:
            rules = [replace(r, metadata=replace(r.metadata, resource_version="1")) for r in self._rules]
            cache.stores[Query(DrainRule)] = Store()
            cache.stores[Query(DrainRule)].replace(Listing(rules, "1"))
        return cache

    def to_watch(self, asked: set[Query]) -> set[Query]:
        return asked if self._rules is None else asked - {Query(DrainRule)}

    def fitted(self, order: DrainOrder, snapshot: Snapshot) -> DrainOrder:
        """The order, less the kinds that the user may not list. Warns once of each."""
        order = without_forbidden(order, snapshot)
        for kind in order.without - self._warned_of:
            self._warned_of.add(kind)
            warn(f"you may not list {kind.PLURAL} in the whole cluster, so {OPTIONAL_KINDS[kind]}")
        return order
