"""A stand-in for a medik8s remediator that fences a node by cycling its power."""

from tests.simulation.ledger import Author
from tests.simulation.workloads import KUBERNETES

REMEDIATOR = Author("remediator")
KIND = "FenceRemediation"
TEMPLATE = {
    "apiVersion": "fence.example/v1",
    "kind": f"{KIND}Template",
    "namespace": "fence",
    "name": "cycle",
}
_FINALIZER = "fence.example/clean-up"
_TIMED_OUT = "remediation.medik8s.io/nhc-timed-out"


def node_of(version):
    return version.meta.get("annotations", {}).get("remediation.medik8s.io/node-name", version.meta["name"])


class Remediator:
    def __init__(self, world):
        self.works = True
        self.fenced = []
        self._world = world
        world.ledger.listen(KIND, self._heard)
        world.ledger.listen("ManagedHost", self._host_written)

    def install(self):
        api = self._world.ledger.as_(REMEDIATOR)
        api.put({"kind": "Namespace", "metadata": {"name": TEMPLATE["namespace"]}})
        metadata = {"name": TEMPLATE["name"], "namespace": TEMPLATE["namespace"]}
        api.put(
            {"kind": TEMPLATE["kind"], "metadata": metadata, "spec": {"template": {"spec": {"by": "ipmi"}}}}
        )

    def _host_written(self, entry):
        if entry.new is None:
            self._world.timeline.after(2, self._collect_garbage)

    def _collect_garbage(self):
        """As Kubernetes does with an object whose owners are gone."""
        api = self._world.ledger.as_(KUBERNETES)
        hosts = {version.meta["uid"] for version in api.objects["ManagedHost"].values()}
        for key, version in list(api.objects[KIND].items()):
            owners = {owner["uid"] for owner in version.meta.get("ownerReferences", ())}
            if owners and owners.isdisjoint(hosts):
                api.remove(KIND, key)

    def _heard(self, entry):
        if entry.old is None:
            self._world.timeline.after(2, self._collect_garbage)
            self._later(1, entry, self._accept)
        elif entry.new and "deletionTimestamp" in entry.new.meta:
            self._later(2, entry, lambda version: self._patch(version, {"metadata": {"finalizers": None}}))

    def _later(self, seconds, entry, act):
        def if_still_there():
            version = self._world.api.objects[KIND].get(entry.key)
            if version and version.meta["uid"] == entry.new.meta["uid"]:
                act(version)

        self._world.timeline.after(seconds, if_still_there)

    def _accept(self, version):
        if "deletionTimestamp" not in version.meta:
            self._patch(version, {"metadata": {"finalizers": [_FINALIZER]}})
            self._later(5, self._world.ledger.history(KIND, version.key)[-1], self._fence)

    def _fence(self, version):
        if "deletionTimestamp" in version.meta or _TIMED_OUT in version.meta.get("annotations", ()):
            return
        if self.works:
            self.fenced.append(node_of(version))
            self._world.nodes[node_of(version)].machine.power_cut()
        self._patch(version, {"status": {"conditions": [{"type": "Succeeded", "status": str(self.works)}]}})

    def _patch(self, version, patch):
        self._world.ledger.as_(REMEDIATOR).merge(KIND, version.key, patch)
