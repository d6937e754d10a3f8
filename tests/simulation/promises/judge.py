"""What the judges of all promises share."""

from bisect import bisect
from dataclasses import dataclass

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import Grant, ManagedHost
from haulout.api.policy import QuarantinedRelease
from haulout.api.state import HostRevision
from tests.simulation.ledger import View

_VITAL = ("Node", "ManagedHost", "HostPool", "HostPoolState", "QuarantinedRelease", "HostMaintenance")
_INSTANT_SECONDS = 1


class Breach(AssertionError):
    def __init__(self, promise, text):
        super().__init__(f"{promise}: {text}")
        self.promise = promise


@dataclass
class Granted:
    host: ManagedHost
    """As the grant left it."""
    grant: Grant
    basis: object
    """Of the pass that gave it."""
    claimed_at: float | None = None
    release_before: str = ""
    files_before: dict | None = None
    digested: View | None = None
    """What the controller had heard and let stand when the agent claimed it."""

    @property
    def attempt(self):
        return self.host.spec.attempt


class Judge:
    """Defines a method for each moment that it cares about.

    The controller's: `staging`, `slot_given`, `cordoned`, `granted`, `repairing`, `fencing`,
    `handed_over`, `at_rest`.
    The agent's and the machine's: `claimed`, `rebooting`, `reverting`, `rebooted_by_another`.
    Then `booted`. And `at_the_end`.
    """

    promise: str

    def __init__(self, world, promises):
        self.world, self.promises, self.ledger = world, promises, world.ledger
        self.prepare()

    def prepare(self):
        pass

    @property
    def truth(self):
        return View(self.ledger, self.ledger.revision)

    @property
    def decided_on(self):
        """What the writer of the latest write knew when it decided on it."""
        basis, writer = self.world.timeline.context, self.ledger.entries[-1].author
        return View(self.ledger, basis.revision, basis.horizons, writer, basis.reads)

    def require(self, holds, text):
        if not holds and not self.promises.breach:
            self.promises.breach = Breach(self.promise, text)
            self.ledger.remark("BREACH", str(self.promises.breach))

    def forbid(self, objection):
        """Judges the controller's latest write. `objection(view)` says what is wrong, if anything.

        The one excuse is news that had not reached the writer: the objection holds in truth, but not in what
        its watches had delivered when it decided, together with its own reads and writes. For a slot or a
        grant, that excuses only the news of the last instant.
        """
        entry, basis = self.ledger.entries[-1], self.world.timeline.context
        if text := objection(View(self.ledger, entry.revision - 1)):
            horizons = {kind: basis.horizons.get(kind, basis.revision) for kind in self.ledger.by_object}
            if _takes_a_host(entry):
                proved = bisect(
                    self.ledger.entries, basis.seconds - _INSTANT_SECONDS, key=lambda e: e.seconds
                )
                horizons |= {kind: max(horizons[kind], proved) for kind in _VITAL if kind in horizons}
            if objection(View(self.ledger, entry.revision - 1, horizons, entry.author, basis.reads)):
                self.require(False, text)
            else:
                self.excuse(text)

    def excuse(self, text):
        self.promises.excused += 1
        self.ledger.remark("excused", f"{self.promise}: {text}; it could not have known")

    def revision(self, name):
        """Revisions never change, so this finds one that has been deleted too."""
        history = self.ledger.history("HostRevision", name)
        return next((entry.new.decode(HostRevision) for entry in history if entry.new), None)

    def quarantine_on(self, view, goal):
        for quarantine in view.all(QuarantinedRelease):
            spec = quarantine.spec
            revision = spec.revision and self.revision(spec.revision)
            covers = (
                revision.goal.content == goal.content
                if revision
                else goal.release.id in (spec.digest, spec.version)
            )
            if covers and not quarantine.deleting:
                return quarantine
        return None


def _takes_a_host(entry):
    if entry.kind != "ManagedHost" or not (entry.old and entry.new):
        return False
    return any(
        field in entry.new.raw["spec"].keys() - entry.old.raw["spec"] for field in ("attempt", "grant")
    )


def members(view, pool):
    """Each (Node, ManagedHost or None) that counts toward the pool."""
    found = []
    for node in view.all(Node):
        host = view.get(ManagedHost, node.name)
        host = host if host and host.spec.node_uid == node.metadata.uid else None
        labels = node.metadata.labels
        belongs = host.spec.pool == pool.name if host else not pool.deleting
        if belongs and pool.spec.node_selector.matches(labels) and names.SKIP_LABEL not in labels:
            found.append((node, host))
    return found


def has_symptom(node, health):
    return any(node.has(each.type, each.status) for each in health.unhealthy_conditions)
