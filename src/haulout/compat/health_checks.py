"""A medik8s NodeHealthCheck as the `health` of a HostPool."""

import re
from math import ceil

import msgspec

from haulout.api import limits
from haulout.api.durations import exact_seconds
from haulout.api.external import medik8s
from haulout.api.meta import Model
from haulout.api.patch import Json
from haulout.api.pool import HostPool, TemplateReference
from haulout.api.selectors import Selector
from haulout.api.text import DNS_LABEL, DNS_NAME, is_name
from haulout.compat.imported import LONGEST_SECONDS, Imported, check_selector, free_name, read_source
from haulout.compat.manifests import Manifest
from haulout.integrations.nhc import PAUSE_REQUEST

# NodeHealthCheck gives up on a lone template after three times its ten-minute Lease.
_LONE_TEMPLATE_SECONDS = 1800
_ROLE_PREFIX = "node-role.kubernetes.io/"
_LATER_FENCING = (
    "fencing can come later than under NodeHealthCheck. Nodes are fenced disruption.maxUnavailable at a time "
    "(1 by default), and the next waits until a fence succeeds or its step times out. A node that is "
    "reachable is first drained for up to 120 seconds"
)


class _Step(Model, frozen=True):
    remediation_template: TemplateReference
    order: int
    timeout: str


class _Spec(medik8s.NodeHealthCheckSpec, frozen=True):
    min_healthy: int | str | None = None
    max_unhealthy: int | str | None = None
    remediation_template: TemplateReference | None = None
    escalating_remediations: tuple[_Step, ...] = ()
    storm_cooldown_duration: str = ""
    healthy_delay: str = ""


class _WholeCheck(medik8s.NodeHealthCheck, frozen=True, kw_only=True):
    spec: _Spec


def import_health_check(manifest: Manifest, pools: list[Imported]) -> Imported | None:
    """Adds to the pool with the same selector, or else returns a new one."""
    check, warnings = read_source(manifest, _WholeCheck)
    selector = check.spec.selector
    if selector == Selector():
        raise manifest.error(
            "spec.selector is missing or empty, so the pool would repair every node. "
            "NodeHealthCheck's own webhook refuses this too; add a selector",
            "spec.selector",
        )
    check_selector(manifest, "spec.selector", selector)
    health = _Translation(manifest, check.spec, warnings).health()
    twin = next((pool for pool in pools if _selects_the_same(pool, selector)), None)

    if not health["unhealthyConditions"]:
        warnings.append("not imported: none of its unhealthyConditions can match a node")
        return Imported(HostPool, check.name, None, [manifest], warnings)
    if twin and twin.spec and "health" in twin.spec:
        warnings.append(
            f"not imported: HostPool {twin.name} has the same selector, and a pool has only one health. "
            f"Merge this into it by hand: {msgspec.json.encode(health).decode()}"
        )
        return Imported(HostPool, check.name, None, [manifest], warnings)
    warnings.append(_LATER_FENCING)
    if twin and twin.spec:
        twin.spec["health"] = health
        twin.sources.append(manifest)
        twin.warnings += [f"{manifest}: {warning}" for warning in warnings]
        return None

    name = free_name(check.name, {pool.name for pool in pools})
    if name != check.name:
        warnings.append(f"named {name}, because a pool's name is unique and has at most 63 characters")
    if rivals := [pool.name for pool in pools if _overlaps(pool, selector)]:
        warnings.append(
            f"it selects nodes of HostPool {' and '.join(rivals)} too. Pools must not overlap, so those "
            "nodes would not be repaired. First copy health there, and narrow or drop this pool"
        )
    else:
        warnings.append(
            "no imported pool has the same selector, so this is an external pool, which only repairs. "
            "Pools must not overlap: if another pool has any of these nodes, move health to that pool"
        )
    spec = {"nodeSelector": msgspec.to_builtins(selector), "external": {}, "health": health}
    return Imported(HostPool, name, spec, [manifest], warnings)


_Terms = set[tuple[str, str, frozenset[str]]]


def _selects_the_same(pool: Imported, selector: Selector) -> bool:
    return _terms_of(pool) == _terms(selector)


def _overlaps(pool: Imported, selector: Selector) -> bool:
    """Whether one of the two certainly selects every node of the other."""
    theirs, ours = _terms_of(pool), _terms(selector)
    return theirs is not None and (_implies(theirs, ours) or _implies(ours, theirs))


def _implies(narrow: _Terms, wide: _Terms) -> bool:
    allowed = {key: values for key, operator, values in narrow if operator == "In"}
    return all(
        key in allowed and (operator == "Exists" or (operator == "In" and allowed[key] <= values))
        for key, operator, values in wide - narrow
    )


def _terms_of(pool: Imported) -> _Terms | None:
    return _terms(msgspec.convert(pool.spec["nodeSelector"], Selector)) if pool.spec else None


def _terms(selector: Selector) -> _Terms:
    terms = {(key, "In", frozenset([value])) for key, value in selector.match_labels.items()}
    terms |= {(term.key, term.operator, frozenset(term.values)) for term in selector.match_expressions}
    # A role label is empty by convention, so both ways of selecting it mean the same nodes.
    roles = {
        term for term in terms if term[0].startswith(_ROLE_PREFIX) and term[1:] == ("In", frozenset([""]))
    }
    return (terms - roles) | {(key, "Exists", frozenset()) for key, _, _ in roles}


class _Translation:
    def __init__(self, manifest: Manifest, spec: _Spec, warnings: list[str]) -> None:
        self._manifest = manifest
        self._spec = spec
        self._warn = warnings.append

    def health(self) -> Json:
        spec = self._spec
        health: Json = {
            "unhealthyConditions": self._conditions(),
            "maxUnhealthy": self._threshold(),
            "repairs": self._repairs(),
        }
        if requests := [request for request in spec.pause_requests if request != PAUSE_REQUEST]:
            health["paused"] = True
            self._warn(f"health.paused stands for its pauseRequests, and only you can lift it: {requests}")
        if spec.storm_cooldown_duration:
            health["settleSeconds"] = self._seconds(
                spec.storm_cooldown_duration, "spec.stormCooldownDuration"
            )
            self._warn("stormCooldownDuration became settleSeconds, which is also the wait after an upgrade")
        if spec.healthy_delay:
            self._warn(f"healthyDelay ({spec.healthy_delay}) is not carried over: a repair ends on recovery")
        return health

    def _conditions(self) -> list[Json]:
        conditions = []
        for index, symptom in enumerate(self._spec.unhealthy_conditions):
            seconds = self._seconds(symptom.duration, f"spec.unhealthyConditions[{index}].duration")
            if symptom.status in ("True", "False", "Unknown"):
                conditions.append({"type": symptom.type, "status": symptom.status, "forSeconds": seconds})
            else:
                self._warn(f"{symptom.type}={symptom.status} is left out: a status is True, False or Unknown")
        return conditions

    def _threshold(self) -> int | str:
        least, most = self._spec.min_healthy, self._spec.max_unhealthy
        if most is not None:
            if least is not None:
                raise self._manifest.error("set only one of minHealthy and maxUnhealthy", "spec.minHealthy")
            number, percent = self._share(most, "spec.maxUnhealthy")
            return f"{number}%" if percent else number
        if least is None:
            self._warn("it has neither minHealthy nor maxUnhealthy, so maxUnhealthy is 1")
            return 1
        number, percent = self._share(least, "spec.minHealthy")
        if number and not percent:
            self._warn(
                f"minHealthy: {number} needs the pool's size; raise maxUnhealthy to that less {number}"
            )
            return 1
        return self._rounded_down(100 - number) if 0 < number < 100 else f"{100 - number}%"

    def _rounded_down(self, percent: int) -> int | str:
        """The largest share that, rounded up as ours are, allows no more than `percent` rounded down."""
        # The tightest case is the largest pool in which `percent` is still one node.
        share = 100 // (199 // percent)
        result = f"{share}%" if share else 1
        self._warn(
            f"minHealthy: {100 - percent}% became maxUnhealthy: {result}, since ours rounds up. That allows "
            f"no more unhealthy nodes than before, except one in a pool of under {ceil(100 / percent)}, "
            f"which was never repaired. For the exact limit write {percent}% of the pool's nodes, "
            "rounded down, as a number"
        )
        return result

    def _share(self, share: int | str, path: str) -> tuple[int, bool]:
        if not re.fullmatch("(100|[0-9]{1,2})%|[0-9]{1,9}", str(share)):
            raise self._manifest.error(f"{path}: {share!r} is not a number or a percentage", path)
        return int(str(share).removesuffix("%")), str(share).endswith("%")

    def _repairs(self) -> list[Json]:
        lone, steps = self._spec.remediation_template, self._spec.escalating_remediations
        if bool(lone) == bool(steps):
            problem = "set exactly one of remediationTemplate and escalatingRemediations"
            raise self._manifest.error(problem, "spec")
        if lone:
            return [self._repair(lone, _LONE_TEMPLATE_SECONDS, "spec")]
        repairs: list[Json] = []
        for index, step in sorted(enumerate(steps), key=lambda numbered: numbered[1].order):
            path = f"spec.escalatingRemediations[{index}]"
            seconds = self._seconds(step.timeout, f"{path}.timeout")
            if len(repairs) < limits.REPAIR_STEPS:
                repairs.append(self._repair(step.remediation_template, seconds, path))
            else:
                self._warn(f"{path} is left out: a pool has at most {limits.REPAIR_STEPS} repair steps")
        return repairs

    def _repair(self, template: TemplateReference, seconds: int, parent: str) -> Json:
        path = f"{parent}.remediationTemplate"
        if not re.fullmatch("[A-Za-z][A-Za-z0-9]*Template", template.kind):
            raise self._manifest.error(f"{path}: kind {template.kind!r} does not end in Template", path)
        if not re.fullmatch(f"{DNS_NAME}/{DNS_LABEL}", template.api_version):
            raise self._manifest.error(
                f"{path}: apiVersion {template.api_version!r} is not GROUP/VERSION", path
            )
        # An empty namespace is for a cluster-scoped kind.
        for name in (template.namespace or template.name, template.name):
            if not is_name(name):
                raise self._manifest.error(f"{path}: {name!r} is not a Kubernetes name", path)
        return {"action": "Template", "timeoutSeconds": seconds, "templateRef": msgspec.to_builtins(template)}

    def _seconds(self, duration: str, path: str) -> int:
        try:
            exact = exact_seconds(duration)
        except ValueError as error:
            raise self._manifest.error(f"{path}: {error}", path) from None
        seconds = min(ceil(exact), LONGEST_SECONDS)
        if seconds != exact:
            self._warn(f"{path}: {duration} became {seconds} seconds")
        return seconds
