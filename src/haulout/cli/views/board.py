"""Several pools at once, as `haulout status` shows them."""

from rich.console import Group, RenderableType

from haulout.api.maintenance import HostMaintenance
from haulout.api.pool import HostPool
from haulout.api.requester import Requester
from haulout.cli.layout import fitted
from haulout.cli.output import in_full, spaced, text
from haulout.cli.views.disruptions import who
from haulout.cli.views.maintenance import request_json, request_line
from haulout.cli.views.pool import pool_json, pool_lines, render_pool
from haulout.kube.interface import Listing
from haulout.kube.store import Store
from haulout.plan.core.reasons import some


class Board:
    """The pools on display, with those that cannot be read and those that have gone."""

    def __init__(self, listing: Listing[HostPool]) -> None:
        self.pools = listing.items
        self.unreadable = {each.key: each.problem for each in listing.malformed}
        self.deleted: list[str] = []
        self.error = ""
        self.leader_problem = ""
        self.maintenance: list[HostMaintenance] = []
        """Requests for nodes in no pool. The others show among their pool's hosts."""
        self.cordons: dict[str, Requester] = {}
        """By node: who has cordoned it with `haulout drain`."""

    def update(self, store: Store[HostPool]) -> None:
        self.error = store.error
        if store.error:
            return
        present = store.items.keys() | store.malformed.keys()
        before = {*self.deleted, *self.unreadable, *(pool.name for pool in self.pools)}
        self.deleted = sorted(before - present)
        self.pools = [pool for _, pool in sorted(store.items.items())]
        self.unreadable = {name: each.problem for name, each in store.malformed.items()}

    def render(self) -> RenderableType:
        notes = (text(note, style) for note, style in self._notes())
        pools = (render_pool(pool, led=not self.leader_problem) for pool in self.pools)
        return fitted(Group(*spaced([*pools, *notes])))

    def lines(self, *, brief: bool = False) -> list[str]:
        return [
            *(
                line
                for pool in self.pools
                for line in pool_lines(pool, brief=brief, led=not self.leader_problem)
            ),
            *dict(self._notes()),
        ]

    def json(self) -> dict[str, object]:
        return {
            "pools": [pool_json(pool, led=not self.leader_problem) for pool in self.pools],
            "unreadable": self.unreadable,
            "deleted": self.deleted,
            "maintenanceOutsidePools": [request_json(each) for each in self.maintenance],
            "cordonedBy": {node: in_full(by) for node, by in self.cordons.items()},
            "error": self.error or self.leader_problem,
        }

    def _notes(self) -> list[tuple[str, str]]:
        notes = [(f"{name}: cannot be read: {problem}", "red") for name, problem in self.unreadable.items()]
        notes += [(f"{name}: deleted", "magenta") for name in self.deleted]
        notes += [
            (f"{each.spec.node_name} (in no pool): maintenance {request_line(each)}", "cyan")
            for each in self.maintenance
        ]
        drained: dict[Requester, list[str]] = {}
        for node, by in self.cordons.items():
            drained.setdefault(by, []).append(node)
        notes += [
            (f"{some(nodes)}: cordoned by {who(by)}" + (f": {by.reason}" if by.reason else ""), "cyan")
            for by, nodes in drained.items()
        ]
        if self.error:
            notes.append((f"This may be out of date. Still trying after: {self.error}", "yellow"))
        elif self.leader_problem:
            notes.append((self.leader_problem, "red"))
        return notes or ([] if self.pools else [("No HostPools.", "")])
