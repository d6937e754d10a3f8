"""A Board whose hosts install their own updates."""

from haulout.api.external.core import Node
from haulout.api.policy import QuarantinedRelease
from tests.unit.plan.board import Board

OLD, NEW, NEWER = (f"6.12.{patch}+deb13-cloud-amd64" for patch in (41, 43, 48))
UNKNOWN = ""
WIDE = {"disruption": {"maxUnavailable": "100%"}}


class PackageBoard(Board):
    def add_pool(self, name, nodes, spec=None, runs=None):
        super().add_pool(name, nodes, {"bootc": None, "packages": {}} | (spec or {}))

    def add_node(self, name, labels, runs=None, age=3600):
        super().add_node(name, labels, age=age)
        report = {"rebootNeeded": "No", "signal": "/run/reboot-required", "nextKernel": OLD}
        self._facts[name] |= {"booted": {"version": OLD}, "packages": report}

    def tell(self, nodes, **report):
        """`nodes` is a string of names, as in "n1 n2"."""
        for node in nodes.split():
            self.report(node, packages=report)
        return self.settle()

    def install(self, nodes, kernel=OLD, packages=("libc6",)):
        return self.tell(nodes, rebootNeeded="Yes", nextKernel=kernel, packages=list(packages))

    def reboot(self, node, *, falls_back=False, ready="True", into=None, **report):
        if not self.host(node).spec.attempt.claimed_at:
            self.claim(node)
        self.reboots.append(node)
        boot, agent = f"boot-{len(self.reboots)}", self.host(node).status.agent
        kernel = into or (not falls_back and agent.packages.next_kernel) or agent.booted.version
        packages = {"rebootNeeded": "No", "packages": []} | report
        self.report(node, boot=boot, booted={"version": kernel}, packages=packages)
        self.api.merge(Node, node, {"status": {"nodeInfo": {"bootID": boot}}})
        self.set_condition(node, ready)
        return self.settle()

    def hang_all(self):
        """No host comes back. Returns those that were rebooted."""
        lost = []
        while granted := self.at("Granted"):
            for node in granted:
                self.claim(node).set_condition(node, "Unknown")
            lost += granted
            self.wait(1801)
        return lost

    def quarantined(self):
        return [each.spec.version for each in self.api.all(QuarantinedRelease)]

    def ban(self, kernel):
        self.put("QuarantinedRelease", "by-hand", {"version": kernel})
        return self.settle()

    def reasons(self, node, pool="workers"):
        return [reason.code for reason in self.plan().pools[pool].hosts[node].reasons]
