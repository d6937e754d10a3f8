from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.api.host import Cause, ManagedHost
from haulout.api.pool import HostPool
from tests.simulation.promises.judge import Judge


class Drained(Judge):
    """It reboots only cordoned and drained hosts, except to repair one that cannot be drained."""

    promise = "drained"

    def prepare(self):
        self._evicted_from = set()
        self._asked_to_leave = set()
        self._ready_before = {}
        """By the key of a detached pod: how many pods of its app were ready when it was detached."""
        self._verb = ""
        self.ledger.listen("Pod", self._pod_written)
        self.world.api.intercept = self._request

    def rebooting(self, node, claim):
        if claim:
            # The controller reads the node afresh for a grant, and withdraws one on hearing otherwise.
            def knowable(entry):
                heard = claim.digested.horizon(entry.kind) if claim.digested else 0
                return entry.revision <= max(claim.basis.revision, heard)

            self._check(node.name, claim.attempt.cause is Cause.REPAIR, knowable, lambda by: by.is_haulout)

    def reverting(self, node, claim):
        """Only somebody else can have put it back into service before its agent confirmed the update."""
        for entry in self.ledger.history("Node", node.name):
            if claim and entry.revision > claim.basis.revision and entry.author.is_haulout:
                was, now = (version.raw["spec"].get("unschedulable") for version in (entry.old, entry.new))
                self.require(now or not was, f"{node.name} reverts after Haulout has uncordoned it")
        node_now = self.world.node(node.name)
        if node_now and not node_now.spec.unschedulable:
            last = self.ledger.history("Node", node.name)[-1]
            digested = self.promises.digested
            known = digested and digested.horizon("Node") >= last.revision
            self._object(known, f"{node.name} reverts while it is not cordoned")

    def fencing(self, name):
        basis, writer = self.world.timeline.context, self.ledger.entries[-1].author

        def knowable(entry):
            return entry.revision <= basis.horizons.get(entry.kind, basis.revision)

        # A grant can be withdrawn before an uncordon. A predecessor's create cannot.
        self._check(name, True, knowable, lambda by: by == writer)

    def _check(self, name, repair, knowable, is_own):
        node = self.world.node(name)
        if node is None or not node.spec.unschedulable:
            opened = next(
                (
                    entry
                    for entry in reversed(self.ledger.history("Node", name))
                    if entry.old and entry.old.raw["spec"].get("unschedulable")
                ),
                None,
            )
            ours = opened is None or is_own(opened.author)
            self._object(ours or knowable(opened), f"{name} reboots while it is not cordoned")
        left = [pod for pod in self.world.api.all(Pod) if pod.spec.node_name == name and self._must_go(pod)]
        if repair and (not node or not node.has("Ready") or any(map(self._resists, left))):
            return
        for pod in left:
            history = self.ledger.history("Pod", pod.key)
            bound = next(entry for entry in history if entry.new.raw["spec"].get("nodeName"))
            self._object(knowable(bound), f"{name} reboots under pod {pod.name}")

    def _object(self, knowable, text):
        if knowable:
            self.require(False, text)
        else:
            self.excuse(text)

    def _must_go(self, pod):
        app = self.world.workloads.app_of(pod)
        if app is None or app.fate == "stays" or pod.finished:
            return False
        return not (app.ignores_cordon and (app.name, pod.spec.node_name) in self._evicted_from)

    def _resists(self, pod):
        app = self.world.workloads.app_of(pod)
        return pod.deleting or pod.key in self._asked_to_leave or app.fate == "finishes" or app.annotations

    def _request(self, verb, kind_name, key):
        self._verb = verb
        if verb == "evict":
            self._asked_to_leave.add(key)

    def _serving(self, view, app):
        return sum(pod.serving and self.world.workloads.app_of(pod) is app for pod in view.all(Pod))

    def _too_soon(self, view, app, key):
        """A repair need not wait for a replacement, and nor need the maintenance of an unreachable node."""
        pod = view.get(Pod, key)
        if not (pod and pod.serving):
            return None
        node, host = view.get(Node, pod.spec.node_name), view.get(ManagedHost, pod.spec.node_name)
        cause = host and host.spec.attempt and host.spec.attempt.cause
        # Kubernetes marks the pods of such a node unready a moment after the node.
        if cause is Cause.REPAIR or (cause is Cause.MAINTENANCE and node and node.has("Ready", "Unknown")):
            return None
        replaced = pod.is_detached and self._serving(view, app) > self._ready_before[key]
        return None if replaced else f"pod {pod.name} is evicted before its replacement is ready"

    def _pod_written(self, entry):
        if not entry.author.is_haulout:
            return
        pod = entry.old.decode(Pod)
        app, name = self.world.workloads.app_of(pod), pod.spec.node_name
        if app and self._verb == "patch":
            if names.POD_HASH_LABEL not in entry.new.meta["labels"]:
                self.require(app.surges, f"pod {pod.name} is detached, and nobody asked for a surge")
                self._asked_to_leave.add(pod.key)
                self._ready_before[pod.key] = min(self._serving(self.truth, app), app.replicas)
            return
        if app and app.surges and self._verb == "evict":
            self.forbid(
                lambda view: (
                    self._too_soon(view, app, pod.key) and self._too_soon(self.decided_on, app, pod.key)
                )
            )
        self._evicted_from.add((app and app.name, name))
        self.require(app and app.fate == "leaves", f"pod {pod.name} is evicted, but was to be left alone")

        def objection(view):
            node, host = view.get(Node, name), view.get(ManagedHost, name)
            if not (node and node.spec.unschedulable and host and host.spec.attempt):
                return f"pod {pod.name} is evicted from {name}, which is not cordoned in a slot"
            pool = view.get(HostPool, host.spec.pool)
            if self._verb == "delete" and not (
                pool and pool.spec.disruption.drain.on_timeout == "DeletePods"
            ):
                return f"pod {pod.name} is deleted past its budget"
            return None

        # An eviction runs in the background, and may be overtaken by the controller's own later decisions.
        self.forbid(lambda view: objection(view) and objection(self.decided_on))
