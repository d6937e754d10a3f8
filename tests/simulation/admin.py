"""What people and their tools do to the cluster. None of it goes through Haulout's own code."""

import itertools
from collections import defaultdict

from haulout.api import names
from haulout.api.external.core import micro_time
from haulout.api.patch import merged
from haulout.api.pool import HostPool
from haulout.sandbox.hosts.bottlerocket import Update
from haulout.sandbox.hosts.machine import Fate
from tests.simulation import remediator
from tests.simulation.ledger import Author
from tests.simulation.node import FILES

ADMIN = Author("admin")
REPOSITORY = "registry.example/os"
FIRST_IMAGE = f"{REPOSITORY}:1"
STABLE = f"{REPOSITORY}:stable"
FIRST_VERSION = "1.1.0"
OWN_KINDS = ("HostPool", "HostPoolState", "HostRevision", "ManagedHost")
REBOOT_TIMEOUT = 180
DRAIN_TIMEOUT = 120
_DEFAULTS = {
    "bootc": {"bootc": {"image": FIRST_IMAGE, "pollIntervalSeconds": 600}},
    "bottlerocket": {"bottlerocket": {"version": FIRST_VERSION}},
    "packages": {"packages": {}},
    "external": {"external": {}},
}
_QUICK = {
    "disruption": {
        "rebootTimeoutSeconds": REBOOT_TIMEOUT,
        "minReadySeconds": 10,
        "drain": {"timeoutSeconds": DRAIN_TIMEOUT},
    }
}


def health(*actions, **fields):
    """A pool's `health`, with short times."""
    template = {"templateRef": remediator.TEMPLATE}
    return {
        "unhealthyConditions": [
            {"type": "Ready", "status": s, "forSeconds": 30} for s in ("False", "Unknown")
        ],
        "repairs": [
            {"action": a, "timeoutSeconds": 120} | (template if a == "Template" else {}) for a in actions
        ],
        "upgradeHoldSeconds": 900,
        "settleSeconds": 30,
    } | fields


def files(**contents):
    return [{"path": FILES + name, "content": content} for name, content in contents.items()]


class Admin:
    def __init__(self, world):
        self.meanings = defaultdict(set)
        """Every release that each image or version has stood for."""
        self.index_of = {}
        """By the digest of each architecture's image."""
        self.newest_image = ""
        self.fates = {}
        """By release."""
        self._world = world
        self._numbers = itertools.count(1)
        self._tokens = itertools.count(1)

    @property
    def api(self):
        return self._world.ledger.as_(ADMIN)

    def put(self, kind, name, spec, **metadata):
        """Creates an object, or replaces its spec."""
        if old := self.api.peek(kind, name):
            self.api.merge(kind, name, {"spec": dict.fromkeys(old["spec"]) | spec})
        else:
            self.api.put({"kind": kind, "metadata": {"name": name, **metadata}, "spec": spec})

    def delete(self, kind, name):
        if self.api.peek(kind, name):
            self.api.remove(kind, name)

    # Releases.

    def publish(self, fate=Fate.GOOD, tags=()):
        """A new image under a tag of its own, which is returned. It also moves `tags` to it."""
        own = self.newest_image = f"{REPOSITORY}:{next(self._numbers)}"
        image = self._world.catalog.publish(own, fate)
        self.fates[image.digest] = fate
        self.index_of |= dict.fromkeys(image.children.values(), image.digest)
        for reference in (own, *tags, f"{REPOSITORY}@{image.digest}"):
            self._world.catalog.add(reference, image)
            self.meanings[reference].add(image.digest)
        self._world.ledger.remark(ADMIN, f"publishes {image.digest} ({fate}) as {', '.join((own, *tags))}")
        return own

    def tag(self, image, tag):
        self._world.catalog.add(tag, self._world.catalog.look_up(image))
        self.meanings[tag] |= self.meanings[image]

    def publish_version(self, fate=Fate.GOOD, wave=2048):
        version = f"1.{len(self._world.updates) + 1}.0"
        self._world.updates[version] = Update(fate, wave)
        self.fates[version] = fate
        self.meanings[version].add(version)
        self.meanings["latest"].add(version)
        self._world.ledger.remark(ADMIN, f"publishes Bottlerocket {version} ({fate})")
        return version

    def publish_kernel(self, fate=Fate.GOOD):
        kernel = f"6.12.{next(self._numbers) + 1}+deb13-amd64"
        self.fates[kernel] = fate
        self.meanings[kernel].add(kernel)
        self._world.ledger.remark(ADMIN, f"publishes the kernel {kernel} ({fate})")
        return kernel

    def release_of(self, source):
        """What an image with a tag of its own, or a version, stands for."""
        (release,) = self.meanings[source]
        return release

    def quarantine(self, source):
        release = self.release_of(source)
        self.put("QuarantinedRelease", "by-hand", {"digest" if ":" in release else "version": release})

    def lift_quarantines(self):
        for name in list(self.api.objects["QuarantinedRelease"]):
            self.delete("QuarantinedRelease", name)

    # Pools.

    def create_pool(self, name, driver="bootc", **spec):
        base = {"nodeSelector": {"matchLabels": {"pool": name}}, **_DEFAULTS[driver], **_QUICK}
        self.put("HostPool", name, merged(base, spec))

    def edit(self, pool, **spec):
        if self.api.peek("HostPool", pool):
            self.api.merge("HostPool", pool, {"spec": spec})

    def move(self, pool, source):
        """Sets the pool's image or version."""
        self.edit(
            pool, **{"bootc": {"image": source}} if "/" in source else {"bottlerocket": {"version": source}}
        )

    def pause(self, pool, paused=True):
        self.edit(pool, rollout={"paused": paused})

    def approve(self, pool):
        found = self.api.peek(HostPool, pool)
        if found and found.status.pending:
            self.edit(pool, rollout={"approvedRevision": found.status.pending.revision})

    def request(self, pool, kind, subject=""):
        """`retry`, `reboot`, `repair`, `cancel`, `undo` or `expedite`."""
        token = f"t{next(self._tokens)}" + (subject and f":{subject}")
        if self.api.peek("HostPool", pool):
            self.api.merge("HostPool", pool, {"metadata": {"annotations": {f"{names.GROUP}/{kind}": token}}})

    def delete_all(self, pool, kinds=OWN_KINDS):
        """As `kubectl delete KIND,KIND… -l haulout.dev/pool=POOL` would, and the pool itself."""
        for kind in kinds:
            for name, version in list(self.api.objects[kind].items()):
                if version.meta.get("labels", {}).get(names.POOL_LABEL, name) == pool:
                    self.delete(kind, name)

    def platform(self, name, **contents):
        self.put("PlatformConfig", name, {"reason": f"the platform's {name}", "files": files(**contents)})

    def drain_rule(self, app, **drain):
        self.put("DrainRule", app, {"drain": drain, "pods": [{"selector": {"matchLabels": {"app": app}}}]})

    def signal(self, state, **labels):
        self.put("UpgradeSignal", "upgrade", {"state": state, "nodeSelector": {"matchLabels": labels}})

    def install_health_check(self):
        self.api.missing.discard("NodeHealthCheck")
        self.put("NodeHealthCheck", "workers", {"selector": {}, "pauseRequests": ["somebody else"]})

    # Nodes.

    def patch_node(self, name, patch):
        if self.api.peek("Node", name):
            self.api.merge("Node", name, patch)

    def cordon(self, name, cordoned=True):
        self.patch_node(name, {"spec": {"unschedulable": cordoned or None}})

    def label(self, name, key, value):
        self.patch_node(name, {"metadata": {"labels": {key: value}}})

    def taint(self, name, key, present=True):
        if node := self.api.peek("Node", name):
            taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != key]
            taints += [{"key": key, "effect": "NoSchedule"}] * present
            self.patch_node(name, {"spec": {"taints": taints or None}})

    def take_lease(self, node, seconds, namespace=names.NODE_LEASE_NAMESPACE):
        """The medik8s Lease of a node, as NodeHealthCheck takes it."""
        api, name = self.api, f"node-{node}"
        if not api.peek("Namespace", namespace):
            api.put({"kind": "Namespace", "metadata": {"name": namespace}})
        if not api.peek("Lease", f"{namespace}/{name}"):
            now = micro_time(self._world.timeline.now())
            spec = {"holderIdentity": "another", "leaseDurationSeconds": seconds, "renewTime": now}
            api.put({"kind": "Lease", "metadata": {"name": name, "namespace": namespace}, "spec": spec})

    # Maintenance.

    def start_maintenance(self, node, reason="Replace a disk", **spec):
        """Returns the name of the request."""
        name = f"{node}-m{next(self._tokens)}"
        self.put("HostMaintenance", name, {"nodeName": node, "reason": reason, **spec})
        return name

    def end_maintenance(self, node):
        for request in self.api.all("HostMaintenance"):
            if request["spec"]["nodeName"] == node:
                self.delete("HostMaintenance", request["metadata"]["name"])

    # Backups.

    def back_up(self, kinds=(*OWN_KINDS, "PlatformConfig", "QuarantinedRelease")):
        """Manifests as a backup tool restores them: with finalizers, and with no UID or status."""
        kept = ("name", "labels", "annotations", "finalizers")
        return [
            {
                "kind": kind,
                "metadata": {k: v for k, v in raw["metadata"].items() if k in kept},
                **{field: raw[field] for field in ("spec", "history") if field in raw},
            }
            for kind in kinds
            for raw in self.api.all(kind)
        ]

    def lose(self, backup):
        """Those objects vanish, finalizers or not, while Haulout is not running."""
        for manifest in backup:
            kind, name = manifest["kind"], manifest["metadata"]["name"]
            if self.api.peek(kind, name):
                self.api.merge(kind, name, {"metadata": {"finalizers": None}})
                self.delete(kind, name)

    def restore(self, manifest):
        """An object that exists is left as it is."""
        if not self.api.peek(manifest["kind"], manifest["metadata"]["name"]):
            self.api.put(manifest)
