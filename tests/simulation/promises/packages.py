"""What `consent`, `once` and `contained` mean for hosts that install their own updates."""

from collections import Counter

from haulout.api.host import Cause, ManagedHost
from haulout.api.pool import HostPool, RequestKind
from haulout.api.release import Goal, Release
from haulout.api.state import HostPoolState
from haulout.sandbox.hosts.packages import PackageMachine
from tests.simulation.promises.consent import standing_request
from tests.simulation.promises.judge import Judge


def _is_package_host(node):
    return isinstance(node.machine, PackageMachine)


class PackageConsent(Judge):
    """A package update is for a host that asks, or that a person has named, and never in mid-upgrade."""

    promise = "consent"

    def slot_given(self, host, earlier):
        if host.spec.attempt.cause in (Cause.PACKAGE_UPDATE, Cause.REBOOT):
            self.forbid(lambda view: self._busy(view, host, "gets a slot"))

    def granted(self, host):
        self.forbid(lambda view: self._busy(view, host, "is granted a reboot"))
        if host.spec.attempt and host.spec.attempt.cause is Cause.PACKAGE_UPDATE:
            self.forbid(lambda view: self._unasked(view, host))

    def _busy(self, view, host, deed):
        report = _report(view, host)
        return (
            report and report.manager != "Idle" and f"{host.name} {deed}, and its manager is {report.manager}"
        )

    def _unasked(self, view, host):
        report, state = _report(view, host), view.get(HostPoolState, host.spec.pool)
        retried = state and any(each.kind is RequestKind.RETRY for each in state.spec.requests)
        asks = report and (report.reboot_needed == "Yes" or (retried and host.spec.attempt.goal))
        if asks or standing_request(view, host, RequestKind.REBOOT):
            return None
        return f"{host.name} is granted a package update that nobody asked for"

    def rebooting(self, node, claim):
        if _is_package_host(node) and claim:
            machine = node.machine
            self.require(not machine.reckless_requests, f"{node.name} reboots in a package manager's run")
            allowed = claim.grant.kernel in ("", machine.next_release)
            self.require(
                allowed, f"{node.name} reboots into {machine.next_release}, not {claim.grant.kernel}"
            )

    def at_the_end(self):
        for host in self.world.api.all(ManagedHost):
            node, pool = self.world.nodes[host.name], self.world.api.peek(HostPool, host.spec.pool)
            if _is_package_host(node) and node.agent and pool and self.world.verdict(pool.name) == "Ready":
                # Debian without unattended-upgrades has no signal for anything but a kernel.
                waiting = node.machine.asking and node.machine.distribution != "bare-debian"
                self.require(not waiting, f"{pool.name} is Ready, and {host.name} asks for a reboot")


class PackageOnce(Judge):
    """Each package update of a host follows a change of its packages, or someone's request."""

    promise = "once"

    def prepare(self):
        self._latest = {}
        """By node: the numbers of changes to its packages and of requests, at its latest package update."""
        self._requests = Counter()
        self._served = {}
        """By grant: the number of requests before it. A later request is owed a reboot of its own."""
        self.ledger.listen("HostPoolState", self._state_written)

    def _state_written(self, entry):
        old, new = entry.both(HostPoolState)
        for request in set(new.spec.requests) - set(old.spec.requests) if old and new else ():
            self._requests[request.subject] += request.kind in (RequestKind.RETRY, RequestKind.REBOOT)

    def granted(self, host):
        self._served[host.spec.grant.id] = self._requests[""] + self._requests[host.name]

    def rebooting(self, node, claim):
        if claim and claim.attempt.cause is Cause.PACKAGE_UPDATE:
            now = node.machine.package_changes, self._served[claim.grant.id]
            self.require(now != self._latest.get(node.name), f"{node.name} reboots twice for one request")
            self._latest[node.name] = now


class PackageContained(Judge):
    """No cause of a reboot takes a host into a quarantined kernel."""

    promise = "contained"

    def granted(self, host):
        self._check(host, host.spec.grant.kernel, "is granted a reboot")

    def fencing(self, name):
        host = self.decided_on.get(ManagedHost, name)
        if host and (report := _report(self.decided_on, host)):
            self._check(host, report.next_kernel, "is fenced")

    def _check(self, host, kernel, deed):
        def objection(view):
            quarantine = kernel and self.quarantine_on(view, Goal(Release(version=kernel)))
            return quarantine and f"{host.name} {deed} despite quarantine {quarantine.name}"

        self.forbid(objection)


def _report(view, host):
    seen = view.get(ManagedHost, host.name)
    return seen and seen.status.agent and seen.status.agent.packages
