from collections import defaultdict

from haulout.api.host import Cause, ManagedHost
from haulout.api.pool import HostPool, RequestKind
from haulout.api.state import HostPoolState
from haulout.sandbox.hosts.machine import Fate, Why
from tests.simulation.promises.judge import Judge

_PLANNED = (Cause.UPDATE, Cause.PACKAGE_UPDATE, Cause.REBOOT)


def _could_foresee(host, boot):
    """Whether a repaired package host had named this kernel, or had warned that it might boot any."""
    report = host and host.status.agent and host.status.agent.packages
    return report and (
        report.next_kernel == boot.release or not (report.next_kernel or report.reboot_needed == "No")
    )


class Contained(Judge):
    """No host starts on a quarantined release, and while paused only repairs and maintenance start.

    And a release that works nowhere reaches two hosts at most, counting repairs into a kernel.
    """

    promise = "contained"

    def prepare(self):
        self._victims = defaultdict(set)
        """By release that works nowhere: the healthy hosts that have booted it, whatever became of them."""
        self._repaired = defaultdict(set)
        """By kernel that works nowhere: the hosts that a repair has rebooted or fenced into it."""
        self._fences = {}
        """By node: the boot that was last fenced, and the ManagedHost as it was known."""
        for kind in ("QuarantinedRelease", "HostPoolState"):
            self.ledger.listen(kind, self._forget_if_deleted)
        self.ledger.listen("HostPoolState", self._state_written)
        self.ledger.listen("ManagedHost", self._host_written)

    def _forget_if_deleted(self, entry):
        """Lifting a quarantine starts the count again, and a pool's evidence goes with its state."""
        if entry.new is None:
            self._victims.clear()
            self._repaired.clear()

    def _state_written(self, entry):
        old, new = entry.both(HostPoolState)
        requests = set(new.spec.requests) - set(old.spec.requests) if old and new else ()
        if any(each.kind is RequestKind.RETRY for each in requests):
            self._repaired.clear()

    def _host_written(self, entry):
        """A host no longer counts when it has left its pool, or is back in service."""
        _, new = entry.both(ManagedHost)
        if new and (new.spec.offboarding_since or not (new.spec.attempt or new.spec.hold or new.spec.spell)):
            for names in self._repaired.values():
                names.discard(new.name)

    def fencing(self, name):
        host, machine = self.decided_on.get(ManagedHost, name), self.world.nodes[name].machine
        self._fences[name] = machine.boot, host

    def booted(self, node):
        claim, (before, boot) = self.promises.claims.get(node.name), node.machine.boots[-2:]
        claim = claim if claim and claim.grant.boot == before.id else None
        fenced_boot, fenced = self._fences.get(node.name, (None, None))
        if boot.why is Why.REVERT and self.world.outage_ends > before.at:
            # A good release would have been undone too, so the host has shown nothing.
            self._victims[before.release].discard(node.name)
        bad = self.world.admin.fates.get(boot.release) in (Fate.HANG, Fate.UNHEALTHY)
        if not bad or before.release == boot.release:
            return
        if claim and claim.attempt.cause in _PLANNED:
            if claim.host.spec.hold:
                return
            self._victims[boot.release].add(node.name)
        elif _could_foresee(claim.host if claim else fenced if fenced_boot == before.id else None, boot):
            self._repaired[boot.release].add(node.name)
        victims = self._victims[boot.release] | self._repaired[boot.release]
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
