"""The promises, judged from the machines and the true API. Nothing here imports the planner."""

from haulout.api.external.core import Node
from haulout.api.host import Cause, ManagedHost, Step
from haulout.sandbox.hosts.machine import Power, Why
from tests.simulation import remediator
from tests.simulation.ledger import View
from tests.simulation.promises.budget import Budget
from tests.simulation.promises.clean import Clean
from tests.simulation.promises.consent import Consent
from tests.simulation.promises.contained import Contained
from tests.simulation.promises.drained import Drained
from tests.simulation.promises.explained import Explained
from tests.simulation.promises.gated import Gated
from tests.simulation.promises.judge import Breach, Granted
from tests.simulation.promises.lent import Lent
from tests.simulation.promises.once import Once
from tests.simulation.promises.one_hand import OneHand
from tests.simulation.promises.packages import PackageConsent, PackageContained, PackageOnce
from tests.simulation.promises.settles import Settles

__all__ = ["Breach", "Promises"]


class Promises:
    """Turns writes and power changes into the moments of `Judge`, and tells every judge."""

    def __init__(self, world, *, judged):
        self.breach = None
        """The first. It is kept, not raised, so that no product code can catch it."""
        self.excused = 0
        self.grants = {}
        """By node: the latest that was given."""
        self.claims = {}
        """By node: the latest that was claimed."""
        self.requested_repairs = {}
        """By the token of a request: the attempt that served it."""
        self.digested = None
        """What a leader had heard when it last found nothing to do."""
        self._world = world
        kinds = (Once, Budget, Drained, Contained, Gated, OneHand, Lent, Consent, Clean, Explained, Settles)
        kinds += (PackageConsent, PackageOnce, PackageContained)
        self._judges = [kind(world, self) for kind in kinds if judged]
        self._listeners = {}
        world.ledger.listen("ManagedHost", self._host_written)
        world.ledger.listen("Node", self._node_written)
        world.ledger.listen(remediator.KIND, self._remediation_written)

    def watch(self, node):
        def power_changed(machine):
            if machine.power in (Power.UP, Power.HUNG):
                self._tell("booted", node)
            if machine.power is Power.STOPPING:
                claim = self.claims.get(node.name)
                if machine.stopping_for is Why.REVERT:
                    self._tell("reverting", node, claim)
                    return
                claim = claim if claim and claim.grant.boot == machine.boot else None
                moment = "rebooting" if machine.stopping_for is Why.REQUESTED else "rebooted_by_another"
                self._tell(moment, node, claim)

        node.machine.listeners.append(power_changed)

    def files_in_effect(self, node):
        """Those that it booted with, unless they were for an attempt that failed, and were put back."""
        claim = self.claims.get(node.name)
        if claim and (claim.grant.boot == node.machine.boot or node.files == claim.files_before):
            return claim.files_before
        return node.booted_files

    def at_rest(self, leader, basis):
        self.digested = View(self._world.ledger, basis.revision, basis.horizons, leader, basis.reads)
        self._tell("at_rest", self.digested)

    def at_the_end(self):
        self._tell("at_the_end")
        if self.breach:
            raise self.breach

    def _tell(self, moment, *arguments):
        if moment not in self._listeners:
            self._listeners[moment] = [
                getattr(judge, moment) for judge in self._judges if hasattr(judge, moment)
            ]
        for listener in self._listeners[moment]:
            listener(*arguments)

    def _host_written(self, entry):
        old, new = entry.both(ManagedHost)
        if new and entry.author.role == "agent":
            self._reported(new)
        elif new and entry.author.role == "controller":
            self._decided(old and old.spec, new)

    def _reported(self, host):
        claim, given = host.status.agent and host.status.agent.claim, self.grants.get(host.name)
        if claim and given and claim.grant == given.grant.id and given.claimed_at is None:
            given.claimed_at, given.digested = self._world.timeline.seconds, self.digested
            given.release_before = self._world.nodes[host.name].machine.release
            given.files_before = self.files_in_effect(self._world.nodes[host.name])
            self.claims[host.name] = given
            self._tell("claimed", host, given)

    def _decided(self, old, host):
        attempt, grant, earlier = host.spec.attempt, host.spec.grant, old and old.attempt
        repair = attempt and attempt.cause is Cause.REPAIR
        if attempt and not (earlier and (earlier.id, earlier.cause) == (attempt.id, attempt.cause)):
            self._tell("slot_given", host, earlier)
            if repair:
                self._tell("repairing", host)
        if attempt and earlier and earlier.step is not attempt.step is Step.IN_MAINTENANCE:
            self._tell("handed_over", host)
        if host.spec.desired and host.spec.desired != (old and old.desired):
            self._tell("staging", host, old and old.desired)
        if grant and grant != (old and old.grant):
            self.grants[host.name] = Granted(host, grant, self._world.timeline.context)
            self._tell("granted", host)
            if repair:
                self._tell("repairing", host)

    def _node_written(self, entry):
        old, new = entry.both(Node)
        if entry.author.is_haulout and new.spec.unschedulable and not old.spec.unschedulable:
            self._tell("cordoned", old)

    def _remediation_written(self, entry):
        if entry.old is None:
            name = remediator.node_of(entry.new)
            self._tell("fencing", name)
            if host := self._world.host(name):
                self._tell("repairing", host)
