from collections import defaultdict

from haulout.api.host import Cause
from haulout.api.pool import HostPool
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.promises.judge import Judge

_PLANNED = (Cause.UPDATE, Cause.PACKAGE_UPDATE, Cause.REBOOT)


class Contained(Judge):
    """No host starts on a quarantined release, and while paused only repairs and maintenance start.

    And a release that works nowhere reaches two hosts at most.
    """

    promise = "contained"

    def prepare(self):
        self._victims = defaultdict(set)
        """By release that works nowhere: the healthy hosts that have booted it, whatever became of them."""
        for kind in ("QuarantinedRelease", "HostPoolState"):
            self.ledger.listen(kind, self._forget_if_deleted)

    def _forget_if_deleted(self, entry):
        """Lifting a quarantine starts the count again, and a pool's evidence goes with its state."""
        if entry.new is None:
            self._victims.clear()

    def booted(self, node):
        claim, (before, boot) = self.promises.claims.get(node.name), node.machine.boots[-2:]
        bad = self.world.admin.fates.get(boot.release) in (Fate.HANG, Fate.UNHEALTHY)
        if not (bad and claim and claim.grant.boot == before.id and claim.attempt.cause in _PLANNED):
            return
        if before.release != boot.release and not claim.host.spec.hold:
            victims = self._victims[boot.release]
            victims.add(node.name)
            self.require(len(victims) <= 2, f"{boot.release} works nowhere, and reaches {sorted(victims)}")

    def staging(self, host, earlier):
        goal = host.spec.desired.goal
        if not (earlier and earlier.goal.content == goal.content):
            self.forbid(lambda view: self._objection(view, host, goal, "is told to stage"))

    def slot_given(self, host, earlier):
        self._starts(host, "gets a slot")

    def granted(self, host):
        self._starts(host, "is granted a reboot")

    def _starts(self, host, deed):
        attempt = host.spec.attempt
        if attempt and attempt.cause not in (Cause.REPAIR, Cause.MAINTENANCE):
            self.forbid(lambda view: self._objection(view, host, attempt.goal, deed))

    def claimed(self, host, claim):
        """A grant that was right when it was given must be withdrawn once the controller knows better."""
        view, attempt = claim.digested, claim.attempt
        if attempt.cause is not Cause.REPAIR and view and view.revision > claim.basis.revision:
            text = self._objection(view, host, attempt.goal, "keeps its grant")
            self.require(not (text and self._objection(self.truth, host, attempt.goal, "")), text)

    def _objection(self, view, host, goal, deed):
        pool = view.get(HostPool, host.spec.pool)
        if pool and pool.spec.rollout.paused:
            return f"{host.name} {deed} while its pool is paused"
        if goal and (quarantine := self.quarantine_on(view, goal)):
            return f"{host.name} {deed} despite quarantine {quarantine.name}"
        return None
