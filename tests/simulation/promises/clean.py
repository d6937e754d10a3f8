from haulout.api import names
from haulout.api.external.core import Lease, Node
from haulout.api.host import ManagedHost
from haulout.api.marks import marks_of
from haulout.sandbox.hosts.bottlerocket import BottlerocketMachine
from haulout.sandbox.hosts.machine import Power
from haulout.sandbox.hosts.packages import PackageMachine
from tests.simulation import remediator
from tests.simulation.promises.judge import Judge

CORDON = ("cordon", "")
_MEMBERSHIP = {("label", names.MANAGED_LABEL), ("annotation", names.MARKS_ANNOTATION)}


class Clean(Judge):
    """Haulout undoes every cordon, label, taint, lease and staged image of its own, and nobody else's."""

    promise = "clean"

    def prepare(self):
        self.ours = {}
        """By node: the marks that Haulout added and that are still there."""
        self._replaced = {}
        """By node and mark: the value that one of our shields replaced."""
        self._deleted, self._lost = {}, {}
        """Those two for deleted Nodes, whose marks a remediator may restore."""
        self._retaken = {}
        """By node: the revision at which someone lifted our cordon, or deleted the Node with it."""
        self._leases = set()
        self.ledger.listen("Node", self._node_written)
        self.ledger.listen("ManagedHost", self._host_written)
        self.ledger.listen("Lease", self._lease_written)
        self.ledger.listen("NodeHealthCheck", self._check_written)

    def _node_written(self, entry):
        if not (entry.old and entry.new):
            if entry.old:
                self._deleted[entry.key] = self.ours[entry.key]
                if CORDON in self.ours[entry.key]:
                    self._retaken[entry.key] = entry.revision
                self._lost[entry.key] = {
                    key: self._replaced.pop(key) for key in list(self._replaced) if key[0] == entry.key
                }
            self.ours[entry.key] = set()
            return
        before, after, ours = _marks(entry.old.raw), _marks(entry.new.raw), self.ours[entry.key]
        if entry.author.is_haulout:
            for mark in sorted(before.keys() - ours):
                if mark[1] in names.AUTOSCALER_SHIELDS and after.get(mark) == "true" != before[mark]:
                    self._replaced[entry.key, mark] = before[mark]
                    ours.add(mark)
                elif after.get(mark) != before[mark]:
                    self._undoes_anothers(entry, mark)
            for mark in [each for each in ours if (entry.key, each) in self._replaced]:
                if mark in before and after.get(mark) != "true":
                    earlier = self._replaced.pop((entry.key, mark))
                    self.require(after.get(mark) == earlier, f"{mark[1]} of {entry.key} is not put back")
                    ours.discard(mark)
            ours |= after.keys() - before.keys()
            if not _MEMBERSHIP & after.keys() and self._is_unfit_to_serve(entry.key):
                ours.discard(CORDON)
        elif entry.author is remediator.REMEDIATOR:
            restored = (after.keys() - before.keys()) & self._deleted.get(entry.key, set())
            ours |= restored
            lost = self._lost.get(entry.key, {})
            self._replaced |= {key: was for key, was in lost.items() if key[1] in restored}
        elif CORDON in ours and CORDON not in after:
            self._retaken[entry.key] = entry.revision
        if not entry.author.is_haulout:
            ours -= {
                mark
                for mark in before
                if mark[1] in names.AUTOSCALER_SHIELDS and after.get(mark) != before[mark]
            }
        ours.intersection_update(after)

    def _undoes_anothers(self, entry, mark):
        text = f"Haulout removes another's {' '.join(mark).strip()} from {entry.key}"
        # A cordon that someone lifts and sets again looks like ours, unless the controller had time to look.
        lifted = self._retaken.get(entry.key) if mark == CORDON else None
        since = [
            each for each in self.ledger.history("Node", entry.key)[:-1] if lifted and each.revision > lifted
        ]
        # A write of the Node's conditions cannot carry a cordon.
        own = (e for e in since if e.author.is_haulout and e.old.raw.get("status") == e.new.raw.get("status"))
        if since and all(each.old.raw["spec"].get("unschedulable") for each in own):
            self.excuse(text)
        else:
            self.require(False, text)

    def _host_written(self, entry):
        old, new = entry.both(ManagedHost)
        if old and new and old.spec.hold and not new.spec.hold and entry.author.is_haulout:
            node, report = self.world.nodes[entry.key], new.status.agent
            if report and report.boot == node.machine.boot and not report.may_reboot:
                text = f"{entry.key} returns to service on {node.booted_files}, the files of a failed update"
                self.require(node.booted_files == self.promises.files_in_effect(node), text)

    def _lease_written(self, entry):
        if entry.author.is_haulout:
            old = entry.old and entry.old.decode(Lease).spec
            held = old and old.expires_at and old.expires_at > self.world.timeline.now()
            self.require(entry.key in self._leases or not held, f"Haulout takes another's Lease {entry.key}")
            self._leases.add(entry.key)
        if entry.new is None or not entry.author.is_haulout:
            self._leases.discard(entry.key)

    def _check_written(self, entry):
        if entry.author.is_haulout:
            before, after = (
                [each for each in version.raw["spec"].get("pauseRequests", ()) if names.GROUP not in each]
                for version in (entry.old, entry.new)
            )
            self.require(before == after, f"Haulout changes others' pause requests on {entry.key}")

    def at_the_end(self):
        api = self.world.api
        busy = {host.name for host in api.all(ManagedHost) if host.spec.attempt or host.spec.hold}
        for name in api.objects["Node"]:
            left = self.ours[name]
            if self.world.host(name):
                left = set() if name in busy else left - _MEMBERSHIP
            self.require(not left, f"{name} keeps {', '.join(sorted(map(' '.join, left)))}")
        for node in self.world.nodes.values():
            if node.name not in busy and node.name in api.objects["Node"]:
                self._check_machine(node)
        for key in self.world.workloads.detached():
            self.require(False, f"pod {key} is left detached")
        for key in sorted(self._leases):
            self.require(key.partition("/node-")[2] in busy, f"Lease {key} is left behind")
        for version in api.objects[remediator.KIND].values():
            host = self.world.host(remediator.node_of(version))
            kept = "deletionTimestamp" in version.meta and self._is_out_of_reach(version)
            self.require(kept or (host and host.spec.unhealthy), f"remediation {version.key} is left behind")
        for kind in ("ManagedHost", "HostPoolState", "HostRevision"):
            for key, version in api.objects[kind].items():
                pool = version.meta["labels"][names.POOL_LABEL]
                if pool == names.NO_POOL:
                    wanted = any(each["spec"]["nodeName"] == key for each in api.all("HostMaintenance"))
                    self.require(wanted or key in busy, f"{kind} {key} outlives its maintenance")
                else:
                    self.require(pool in api.objects["HostPool"], f"{kind} {key} outlives its pool")

    def _is_out_of_reach(self, remediation):
        """A remediator keeps its finalizer while the Node is missing. Only a pool can wake it afterwards."""
        name = remediator.node_of(remediation)
        if self.world.node(name) is None:
            return True
        registered = max(each.revision for each in self.ledger.history("Node", name) if each.old is None)
        pool = self.ledger.history("HostPool", remediation.meta["labels"][names.POOL_LABEL])[-1]
        stopped = remediator.TIMED_OUT in remediation.meta["annotations"]
        return stopped and pool.new is None and pool.revision < registered

    def _is_unfit_to_serve(self, name):
        """A host keeps its cordon if let go in maintenance, unrecovered, or on a failed update's files."""
        host = self.world.host(name)
        agent, hold = host and host.status.agent, host and host.spec.hold
        marks = marks_of(self.ledger.history("Node", name)[-1].old.decode(Node))
        return bool(
            marks.maintenance or (hold and not hold.healthy_since) or (agent and agent.unwanted_files)
        )

    def _check_machine(self, node):
        machine, host = node.machine, self.world.host(node.name)
        if machine.power is not Power.UP or (host and node.agent is None):
            return
        # A package host has installed its next kernel itself.
        armed = machine.next_release != machine.release and not isinstance(machine, PackageMachine)
        left = armed and f"{machine.next_release} armed"
        if isinstance(machine, BottlerocketMachine):
            # Its API cannot erase the spare partition, which is harmless.
            left = left or (not host and machine.settings["version-lock"] != "latest" and "our version lock")
        elif machine.staged_release and not (host and host.spec.desired):
            left = left or f"{machine.staged_release} staged"
        if node.files != self.promises.files_in_effect(node):
            left = left or "files that no reboot applied"
        if any("haulout" in path for path in machine.etc()):
            left = left or "our revert timer"
        reports = (note.message for note in self.world.events("ReleaseIncomplete"))
        reported = not host and any(node.name in message for message in reports)
        self.require(not left or reported, f"{node.name} keeps {left}")


def _marks(node):
    meta, spec = node["metadata"], node["spec"]
    marks = {("label", key): value for key, value in meta.get("labels", {}).items()}
    marks |= {("annotation", key): value for key, value in meta.get("annotations", {}).items()}
    conditions = node.get("status", {}).get("conditions") or ()
    marks |= {
        ("condition", each["type"]): each for each in conditions if each["type"] in names.LIFECYCLE_CONDITIONS
    }
    marks |= {("taint", taint["key"]): taint for taint in spec.get("taints", ())}
    return marks | ({CORDON: True} if spec.get("unschedulable") else {})
