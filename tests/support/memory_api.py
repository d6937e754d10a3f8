"""An API server in memory, which fits `haulout.kube.interface.Api`.

No call suspends except `watch`, so a coroutine that uses it can be driven without an event loop.
Tests arrange and inspect state through the plain methods `put`, `merge`, `remove`, `peek` and `all`.

It has no schemas, defaults, admission, authorization or controllers: a PodDisruptionBudget's status is
whatever the test wrote, and a deleted pod stays until something removes it with `grace_seconds=0`.
"""

import asyncio
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import msgspec

from haulout.api.patch import merged, merged_strategically
from haulout.api.selectors import Requirement, Selector
from haulout.kube.interface import ApiError, Change, Listing, Malformed, MalformedError, key_for

_WITHOUT_GENERATION = ("Node", "Namespace", "Secret", "Lease", "Event", "ConfigMap")


class Version:
    """One immutable state of an object. Never change `raw`."""

    __slots__ = ("_decoded", "key", "meta", "raw")

    def __init__(self, key, raw):
        self.key, self.raw, self.meta, self._decoded = key, raw, raw["metadata"], {}

    def decode(self, kind):
        if (decoded := self._decoded.get(kind)) is None:
            try:
                decoded = msgspec.convert(self.raw, kind)
            except msgspec.ValidationError as error:
                decoded = Malformed(self.key, self.meta["resourceVersion"], str(error))
            self._decoded[kind] = decoded
        return decoded


class Event(NamedTuple):
    """One write. `old` is None for a creation, `new` for a removal."""

    revision: int
    kind: str
    old: Version | None
    new: Version | None

    def seen_through(self, kind, selects):
        """The Change that a watch with this filter gets, if any."""
        before = self.old is not None and selects(self.old)
        if self.new is not None and selects(self.new):
            return Change("MODIFIED" if before else "ADDED", str(self.revision), self.new.decode(kind))
        if before:
            last = merged(self.old.raw, {"metadata": {"resourceVersion": str(self.revision)}})
            return Change("DELETED", str(self.revision), Version(self.old.key, last).decode(kind))
        return None


class MemoryApi:
    def __init__(self, now=lambda: datetime.now(UTC), *, require_namespaces=False):
        self.now = now
        self.require_namespaces = require_namespaces
        self.objects = defaultdict(dict)
        """Versions by kind name, then by `namespace/name`."""
        self.history = []
        """Every Event; the one at index N has revision N + 1."""
        self.missing = set()
        """The names of kinds that are not installed."""
        self.observers = []
        """Each is called with every Event, just after it."""
        self.intercept = lambda verb, kind_name, key: None
        """Called before each `Api` request. Raise ApiError from it to refuse one."""
        self._compacted = 0
        self._watch_epoch = 0
        self._waiters = []

    # For tests.

    def put(self, obj):
        """Creates an object, status included, from a model or from a manifest. Returns it in that form."""
        if isinstance(obj, dict):
            return self._insert(obj["kind"], _plain(obj)).raw
        return self._insert(obj.KIND, _manifest(obj)).decode(type(obj))

    def merge(self, kind, key, patch):
        """A merge patch that may touch status too. `kind` is a model or a kind's name."""
        self._patch(_name_of(kind), key, _plain(patch))

    def remove(self, kind, key, grace_seconds=None):
        """Deletes as the server does, so finalizers and a pod's grace period hold the object."""
        kind_name = _name_of(kind)
        old = self._existing(kind_name, key)
        grace = _grace(old.raw, grace_seconds) if kind_name == "Pod" else 0
        if not grace and not old.meta.get("finalizers"):
            return self._commit(kind_name, old, None)
        if "deletionTimestamp" in old.meta and grace >= old.meta["deletionGracePeriodSeconds"]:
            return old
        meta = {**old.meta, "deletionTimestamp": self.timestamp(grace), "deletionGracePeriodSeconds": grace}
        if "generation" in meta and "deletionTimestamp" not in old.meta:
            meta["generation"] += 1
        return self._commit(kind_name, old, {**old.raw, "metadata": meta})

    def peek(self, kind, key):
        """The object as a model, or as a manifest if `kind` is a name. None if there is none."""
        version = self.objects[_name_of(kind)].get(key)
        return version and (version.raw if isinstance(kind, str) else version.decode(kind))

    def all(self, kind):
        return [self.peek(kind, key) for key in sorted(self.objects[_name_of(kind)])]

    def compact(self):
        """Watches can no longer start from before now."""
        self._compacted = len(self.history)

    def close_watches(self):
        self._watch_epoch += 1
        self._wake()

    def timestamp(self, seconds_ahead=0):
        return (self.now() + timedelta(seconds=seconds_ahead)).isoformat()[:19] + "Z"

    # The Api protocol.

    async def get(self, kind, name, namespace=""):
        key = key_for(name, namespace)
        self.intercept("get", kind.KIND, key)
        version = None if kind.KIND in self.missing else self.objects[kind.KIND].get(key)
        return version and _reply(version, kind)

    async def list(self, kind, *, namespace="", labels="", fields=""):
        self._admit("list", kind.KIND, namespace)
        selects, stored = selection(namespace, labels, fields), self.objects[kind.KIND]
        listing = Listing([], str(len(self.history)))
        for key in sorted(stored):
            if selects(stored[key]):
                found = stored[key].decode(kind)
                (listing.malformed if isinstance(found, Malformed) else listing.items).append(found)
        return listing

    async def watch(self, kind, resource_version, *, seconds=0, namespace="", labels="", fields=""):
        self._admit("watch", kind.KIND, namespace)
        position, epoch = int(resource_version), self._watch_epoch
        if position < self._compacted:
            raise ApiError(410, f"too old resource version: {position} ({self._compacted})", reason="Expired")
        selects = selection(namespace, labels, fields)
        while epoch == self._watch_epoch:
            if position >= len(self.history):
                if seconds == 1:  # Only a watch that is meant to catch up ends by itself here.
                    return
                self._waiters.append(asyncio.get_running_loop().create_future())
                await self._waiters[-1]
                continue
            event, position = self.history[position], position + 1
            if event.kind == kind.KIND and (change := event.seen_through(kind, selects)):
                yield change

    async def create(self, obj):
        self._admit("create", obj.KIND, key_for(obj.metadata.name, obj.metadata.namespace))
        raw = _manifest(obj)
        if obj.metadata.resource_version:
            raise ApiError(500, "resourceVersion should not be set on objects to be created")
        if obj.KIND != "Node":
            raw.pop("status", None)
        if obj.KIND == "Pod":
            raw["status"] = {"phase": "Pending"}
        for name in ("uid", "deletionTimestamp", "creationTimestamp"):
            raw["metadata"].pop(name, None)
        return _reply(self._insert(obj.KIND, raw), type(obj))

    async def patch(self, kind, name, patch, *, namespace="", subresource="", strategic=False):
        key = key_for(name, namespace)
        self._admit("patch", kind.KIND, key)
        patch = _plain(patch)
        if subresource:
            conditions = {k: v for k, v in patch.get("metadata", {}).items() if k == "resourceVersion"}
            patch = {"metadata": conditions, "status": patch.get("status", {})}
        else:
            patch.pop("status", None)
        return _reply(self._patch(kind.KIND, key, patch, merged_strategically if strategic else merged), kind)

    async def delete(self, kind, name, *, namespace="", uid="", resource_version="", grace_seconds=None):
        key = key_for(name, namespace)
        self._admit("delete", kind.KIND, key)
        _check_preconditions(self._existing(kind.KIND, key), uid, resource_version)
        held = self.remove(kind.KIND, key, grace_seconds)
        return held and _reply(held, kind)

    async def evict(self, name, namespace, uid, grace_seconds=None, resource_version=""):
        key = key_for(name, namespace)
        self._admit("evict", "Pod", key)
        pod = self._existing("Pod", key)
        if pod.raw.get("status", {}).get("phase") == "Running" and "deletionTimestamp" not in pod.meta:
            self._spend_budget(pod)
        # As on the real server, a stale request may have spent the replacement's budget by now.
        _check_preconditions(pod, uid, resource_version)
        self.remove("Pod", key, grace_seconds)

    # Storage.

    def _admit(self, verb, kind_name, key):
        self.intercept(verb, kind_name, key)
        if kind_name in self.missing:
            raise ApiError(404, "the server could not find the requested resource", reason="NotFound")

    def _existing(self, kind_name, key):
        if (version := self.objects[kind_name].get(key)) is None:
            raise _not_found(kind_name, key)
        return version

    def _insert(self, kind_name, raw):
        meta = raw["metadata"]
        if not meta.get("name"):
            meta["name"] = f"{meta['generateName']}{len(self.history):05x}"
        namespace = meta.get("namespace", "")
        if self.require_namespaces and namespace and namespace not in self.objects["Namespace"]:
            raise _not_found("Namespace", namespace)
        if key_for(meta["name"], namespace) in self.objects[kind_name]:
            raise ApiError(409, f'{kind_name} "{meta["name"]}" already exists', reason="AlreadyExists")
        meta.setdefault("uid", f"uid-{len(self.history) + 1}")
        meta.setdefault("creationTimestamp", self.timestamp())
        if kind_name not in _WITHOUT_GENERATION:
            meta.setdefault("generation", 1)
        if kind_name == "Namespace":
            meta.setdefault("labels", {})["kubernetes.io/metadata.name"] = meta["name"]
        return self._commit(kind_name, None, raw)

    def _patch(self, kind_name, key, patch, merge=merged):
        old = self._existing(kind_name, key)
        raw = merge(old.raw, patch)
        meta = raw["metadata"] = {k: v for k, v in raw["metadata"].items() if v or v == 0}
        if meta.get("resourceVersion") != old.meta["resourceVersion"]:
            raise ApiError(409, f'{kind_name} "{key}": the object has been modified', reason="Conflict")
        if meta.get("uid") != old.meta["uid"]:
            raise ApiError(422, "metadata.uid: field is immutable", reason="Invalid")
        if raw == old.raw:
            return old
        if "deletionTimestamp" in meta:
            if not set(meta.get("finalizers", ())) <= set(old.meta.get("finalizers", ())):
                message = "no new finalizers can be added if the object is being deleted"
                raise ApiError(422, message, reason="Invalid")
            if not meta.get("finalizers") and not meta.get("deletionGracePeriodSeconds"):
                self._commit(kind_name, old, None)
                return Version(key, raw)
        if "generation" in meta and raw.get("spec") != old.raw.get("spec"):
            meta["generation"] += 1
        return self._commit(kind_name, old, raw)

    def _commit(self, kind_name, old, raw):
        revision = len(self.history) + 1
        if raw is None:
            new = None
            del self.objects[kind_name][old.key]
        else:
            meta = raw["metadata"]
            meta["resourceVersion"] = str(revision)
            new = Version(key_for(meta["name"], meta.get("namespace")), raw)
            self.objects[kind_name][new.key] = new
        event = Event(revision, kind_name, old, new)
        self.history.append(event)
        self._wake()
        for observer in self.observers:
            observer(event)
        return new

    def _wake(self):
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(None)

    def _spend_budget(self, pod):
        budgets = [budget for budget in self.objects["PodDisruptionBudget"].values() if covers(budget, pod)]
        if len(budgets) > 1:
            raise ApiError(
                500,
                "This pod has more than one PodDisruptionBudget, "
                "which the eviction subresource does not support.",
            )
        for budget in budgets:
            name, status = budget.meta["name"], budget.raw.get("status", {})
            healthy, needed = status.get("currentHealthy", 0), status.get("desiredHealthy", 0)
            always = budget.raw["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
            if not is_ready(pod.raw) and (always or healthy >= needed > 0):
                return
            if status.get("observedGeneration", 0) < budget.meta["generation"]:
                raise _over_budget(f"{name} is still being processed by the server.", retry_after=10)
            if not status.get("disruptionsAllowed"):
                raise _over_budget(f"{name} needs {needed} healthy pods and has {healthy} currently")
            spent = {
                "disruptionsAllowed": status["disruptionsAllowed"] - 1,
                "disruptedPods": {pod.meta["name"]: self.timestamp()},
            }
            self._patch("PodDisruptionBudget", budget.key, {"status": spent})


def covers(budget, pod):
    """Whether a PodDisruptionBudget selects a pod."""
    selector = budget.raw["spec"].get("selector")
    return (
        selector is not None
        and budget.meta["namespace"] == pod.meta["namespace"]
        and msgspec.convert(selector, Selector).matches(pod.meta.get("labels", {}))
    )


def is_ready(raw):
    conditions = raw.get("status", {}).get("conditions") or ()
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


@lru_cache(maxsize=1024)
def selection(namespace, labels, fields):
    """A test of whether a list or watch with these arguments includes a Version."""
    requirements = [_requirement(term.strip()) for term in re.findall(r"(?:[^,(]|\([^)]*\))+", labels)]
    comparisons = [re.fullmatch(r"([^!=]+)(!?)==?(.*)", term).groups() for term in fields.split(",") if term]
    if not (namespace or requirements or comparisons):
        return lambda version: True
    return lambda version: (
        (not namespace or version.meta.get("namespace") == namespace)
        and all((_field(version.raw, path) == value) != bool(negate) for path, negate, value in comparisons)
        and all(requirement.holds(version.meta.get("labels", {})) for requirement in requirements)
    )


def _requirement(term):
    if match := re.fullmatch(r"(\S+)\s+(in|notin)\s*\((.*)\)", term):
        values = tuple(value.strip() for value in match[3].split(","))
        return Requirement(match[1], "In" if match[2] == "in" else "NotIn", values)
    if match := re.fullmatch(r"([^!=\s]+)\s*(!?)==?\s*(.*)", term):
        return Requirement(match[1], "NotIn" if match[2] else "In", (match[3],))
    return Requirement(term.removeprefix("!"), "DoesNotExist" if term.startswith("!") else "Exists")


def _field(raw, path):
    for part in path.split("."):
        raw = raw.get(part, "") if raw else ""
    return "true" if raw is True else raw


def _grace(pod, requested):
    spec = pod.get("spec", {})
    if not spec.get("nodeName") or pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return 0
    return spec.get("terminationGracePeriodSeconds", 30) if requested is None else requested


def _check_preconditions(version, uid, resource_version):
    for label, wanted, actual in (
        ("UID", uid, version.meta["uid"]),
        ("ResourceVersion", resource_version, version.meta["resourceVersion"]),
    ):
        if wanted and wanted != actual:
            message = f"the {label} in the precondition ({wanted}) does not match the {label} in record"
            raise ApiError(409, f"{message} ({actual})", reason="Conflict")


def _over_budget(cause, retry_after=None):
    return ApiError(
        429,
        "Cannot evict pod as it would violate the pod's disruption budget.",
        reason="TooManyRequests",
        details={"causes": [{"reason": "DisruptionBudget", "message": f"The disruption budget {cause}"}]},
        retry_after=retry_after,
    )


def _not_found(kind_name, key):
    plural, name = f"{kind_name.lower()}s", key.rpartition("/")[2]
    return ApiError(
        404, f'{plural} "{name}" not found', reason="NotFound", details={"name": name, "kind": plural}
    )


def _reply(version, kind):
    if isinstance(decoded := version.decode(kind), Malformed):
        raise MalformedError(kind.KIND, decoded)
    return decoded


def _name_of(kind):
    return kind if isinstance(kind, str) else kind.KIND


def _plain(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def _manifest(obj):
    return {"apiVersion": obj.API_VERSION, "kind": obj.KIND, **_plain(obj)}
