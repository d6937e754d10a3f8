"""A scenario's HostPool, as its owner handles it."""

from datetime import UTC, datetime, timedelta

import pytest

from haulout.api import names
from tests.vm.harness.cluster import HAULOUT_API, PULL_SECRET, holds
from tests.vm.harness.waiting import until

_KINDS = ("hostpools", "managedhosts", "hostrevisions", "hostpoolstates", "quarantinedreleases")


class Pool:
    def __init__(self, cluster):
        self.name = "guests"
        self._cluster = cluster
        self._earlier_outcomes = []

    @property
    def _path(self):
        return f"{HAULOUT_API}/hostpools/{self.name}"

    def create(self, guests, image, files=None, *, bootc=None, **spec):
        settings = {
            "image": image,
            "pollIntervalSeconds": 5,
            "pullSecretRef": {"name": PULL_SECRET},
            "files": _listed(files or {}),
        }
        self.apply(guests, bootc=settings | (bootc or {}), **spec)

    def apply(self, guests, *, disruption=None, **spec):
        members = {"key": "kubernetes.io/hostname", "operator": "In", "values": [g.name for g in guests]}
        spec |= {
            "nodeSelector": {"matchExpressions": [members]},
            "disruption": {"minReadySeconds": 5, **(disruption or {})},
        }
        self._cluster.apply(
            {
                "apiVersion": names.API_VERSION,
                "kind": "HostPool",
                "metadata": {"name": self.name},
                "spec": spec,
            }
        )

    def apply_manifest(self, manifest):
        self.name = manifest["metadata"]["name"]
        self._cluster.apply(manifest)

    def edit(self, **spec):
        self._cluster.request("PATCH", self._path, {"spec": spec})

    def change(self, image, files):
        self.edit(bootc={"image": image, "files": _listed(files)})

    def status(self):
        return self._cluster.request("GET", self._path).get("status", {})

    def message(self, condition):
        return next(each["message"] for each in self.status()["conditions"] if each["type"] == condition)

    def report(self, guest):
        """The agent's latest report."""
        return (self._cluster.host(guest) or {}).get("status", {}).get("agent", {})

    def packages(self, guest):
        return self.report(guest).get("packages", {})

    def blockers(self, guest):
        """What holds the host, as one text."""
        held = (self._cluster.host(guest) or {}).get("status", {}).get("blockers", [])
        return "\n".join(f"{blocker['reason']}: {blocker['message']}" for blocker in held)

    def wait_until_staged(self, guest, release):
        def staged():
            report = self.report(guest)
            return report.get("prepared") and report.get("staged", {}).get("digest") == release.digest

        until(f"{guest.name} has staged {release.name}", staged)

    def wait_until_deployed(self, release):
        def deployed():
            pool = self._cluster.request("GET", self._path)
            status = pool.get("status", {})
            current = status.get("observedGeneration") == pool["metadata"]["generation"]
            for host in self._cluster.request("GET", f"{HAULOUT_API}/managedhosts")["items"]:
                if failure := host["spec"].get("lastFailure"):
                    pytest.fail(f"the update failed: {failure}")
            return current and holds(pool, "Ready") and status.get("deployedDigest") == release.digest

        until(f"the pool is Ready on {release.name}", deployed)
        hosts = self._cluster.request("GET", f"{HAULOUT_API}/managedhosts")["items"]
        self._earlier_outcomes = [host["spec"].get("lastOutcome") for host in hosts]

    def wait_for_outcome(self, guest):
        """The first since the pool was last deployed, which may itself have taken a reboot."""

        def outcome():
            last = (self._cluster.host(guest) or {}).get("spec", {}).get("lastOutcome")
            return last not in self._earlier_outcomes and last

        return until(f"the attempt on {guest.name} has an outcome", outcome)

    def wait_until_in_service(self, guest):
        def in_service():
            node, spec = self._cluster.node(guest), self._cluster.host(guest)["spec"]
            busy = node["spec"].get("unschedulable") or spec.get("attempt") or spec.get("hold")
            return holds(node, "Ready") and not busy

        until(f"{guest.name} is in service", in_service)

    def delete(self):
        if self._cluster.find(self._path):
            self._cluster.request("DELETE", self._path)

    def wait_until_gone(self):
        until("the pool is gone", lambda: not self._cluster.find(self._path))

    def erase(self):
        """After a failure the guests are gone, and the next scenario must not wait for their agents."""
        self._cluster.controller.stop()
        for kind in _KINDS:
            for item in self._cluster.request("GET", f"{HAULOUT_API}/{kind}")["items"]:
                name = item["metadata"]["name"]
                self._cluster.kubectl(
                    "patch", kind, name, "--type=merge", '-p={"metadata":{"finalizers":null}}'
                )
                self._cluster.kubectl("delete", kind, name)
        self._cluster.controller.start()


def closed_window():
    opens = datetime.now(UTC) + timedelta(hours=12)
    return {"start": f"{opens:%H}:00", "end": f"{opens:%H}:30"}


def _listed(files):
    return [{"path": path, "content": content} for path, content in files.items()]
