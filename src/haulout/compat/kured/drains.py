"""How kured drained a node, and which pods held it back."""

from typing import Literal

import msgspec

from haulout.api import names
from haulout.api.patch import Json
from haulout.api.policy import DrainRule
from haulout.api.pool import Disruption
from haulout.api.selectors import Requirement, Selector
from haulout.compat.imported import Imported
from haulout.compat.kured.installation import Installation, shown
from haulout.compat.kured.settings import Settings
from haulout.compat.selector_text import parse_selector

_OPPOSITE: dict[str, Literal["In", "NotIn", "Exists", "DoesNotExist"]] = {
    "In": "NotIn",
    "NotIn": "In",
    "Exists": "DoesNotExist",
    "DoesNotExist": "Exists",
}


def disruption(kured: Installation, settings: Settings) -> Json:
    warn = kured.warnings.append
    timeout = settings.seconds("drain-timeout")
    drain: Json = {"timeoutSeconds": timeout, "unmanagedPods": "Evict"}
    warn(
        "as with kured, a pod with no controller is destroyed (unmanagedPods: Evict), and a node that "
        "someone has cordoned is rebooted (cordonedNodes: Proceed). Haulout's default for both is Wait"
    )
    if not timeout:
        warn("as with kured, a drain may wait for ever (timeoutSeconds: 0). Haulout's default is an hour")
    if settings.is_on("force-reboot") and timeout:
        drain["onTimeout"] = "DeletePods"
        warn(
            "--force-reboot became onTimeout: DeletePods, which deletes pods past their "
            "PodDisruptionBudgets, but still reboots only when they are gone"
        )
    elif settings.is_on("force-reboot"):
        warn("--force-reboot is not carried over without --drain-timeout: a drain that fails reboots nothing")
    if wait := _load_balancer_wait(kured, settings):
        drain["loadBalancerWaitSeconds"] = wait

    result: Json = {"maxUnavailable": max(1, settings.number("concurrency")), "cordonedNodes": "Proceed"}
    if (soak := settings.seconds("lock-release-delay")) > Disruption().min_ready_seconds:
        result["minReadySeconds"] = soak
    return result | {"drain": drain}


def _load_balancer_wait(kured: Installation, settings: Settings) -> int:
    delays = {
        name: seconds for name in ("drain-delay", "reboot-delay") if (seconds := settings.seconds(name))
    }
    if delays:
        kured.warnings.append(
            f"{' plus '.join(f'--{name}' for name in delays)} became loadBalancerWaitSeconds, which passes "
            "before the first eviction, with the node out of external load balancers. After the last "
            "eviction Haulout waits only for volumes to detach"
        )
        return sum(delays.values())
    labels = settings.each("pre-reboot-node-labels", lambda label: label.partition("=")[0])
    # Any wait makes Haulout set this label.
    return int(names.LOAD_BALANCER_LABEL in labels)


def drain_rules(kured: Installation, settings: Settings, pool: str, nodes: Json) -> list[Imported]:
    """Named so that a pod that is waited for is never skipped: the first match by name wins."""
    rules = []

    def add(name: str, behavior: str, selectors: list[Selector], warning: str) -> None:
        pods = [{"selector": msgspec.to_builtins(selector)} for selector in selectors]
        spec = {"drain": {"behavior": behavior}, "nodes": [{"selector": nodes}], "pods": pods}
        rules.append(Imported(DrainRule, f"{pool}-{name}", spec, kured.sources, [warning]))

    blocking = _selectors(kured, "blocking-pod-selector", settings.each("blocking-pod-selector", str))
    if Selector() in blocking:
        kured.pauses.append("an empty --blocking-pod-selector matches every pod, so kured rebooted nothing")
    if blocking := [selector for selector in blocking if selector != Selector()]:
        add(
            "blocking",
            "WaitCompleted",
            blocking,
            "kured left a node alone while such a pod ran. Haulout prefers other hosts, but then cordons the "
            "node, evicts its other pods, and waits in its slot until these have ended. It does not wait "
            "for DaemonSet or static pods, and a DrainRule with an earlier name wins",
        )
    for drained in _selectors(kured, "drain-pod-selector", [settings.text("drain-pod-selector")]):
        if others := _all_but(drained):
            add(
                "undrained",
                "Skip",
                others,
                "as with kured, pods that do not match --drain-pod-selector go down with their host",
            )
    return rules


def _selectors(kured: Installation, flag: str, texts: list[str]) -> list[Selector]:
    selectors = []
    for text in texts:
        try:
            selectors.append(parse_selector(text))
        except ValueError as error:
            kured.pauses.append(f"--{flag} is not carried over: {shown(text)} {error}. Write its DrainRule")
    return selectors


def _all_but(selector: Selector) -> list[Selector]:
    """A pod fails a selector if it fails any one term."""
    terms = [Requirement(key, "In", (value,)) for key, value in selector.match_labels.items()]
    return [
        Selector(match_expressions=(Requirement(term.key, _OPPOSITE[term.operator], term.values),))
        for term in (*terms, *selector.match_expressions)
    ]
