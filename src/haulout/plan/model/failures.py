"""How failures and quarantines are told to people."""

from haulout.api.host import Cause, Outcome, Result
from haulout.plan.core.reasons import Category, Reason, Why, bounded, short, some
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool
from haulout.plan.model.quarantine import Quarantine
from haulout.plan.model.undo import plan_undo

FAILED = Why(
    "HostFailed",
    "The host {story}",
    "Run `haulout retry {pool} --node {node}` once no quarantine holds it, or skip or delete the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
NOT_RETRIED = Why(
    "HostFailed",
    "The host {story}",
    "Fix the host and run `haulout retry {pool} --node {node}`, or skip or delete the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
QUARANTINED = Why(
    "Quarantined",
    "{release} is quarantined: {reason}{evidence}",
    "To go on, {ways}, or lift the quarantine with `haulout quarantine --lift {release}`",
    stalls=True,
    category=Category.ROLLOUT_HALTED,
)
_OTHER_KERNEL = (
    "There is no rollback: install a newer kernel on the hosts, or remove this one from them. "
    "Or lift the quarantine with `haulout quarantine --lift {release}`"
)
KERNEL_QUARANTINED = Why(
    "Quarantined",
    "The host would boot the kernel {release}, which is quarantined: {reason}{evidence}",
    _OTHER_KERNEL,
    stalls=True,
    category=Category.ROLLOUT_HALTED,
)
KERNEL_MAY_BE_QUARANTINED = Why(
    "Quarantined",
    "Haulout cannot tell which kernel the host would boot, and {release} is quarantined: {reason}{evidence}",
    "Once no host would boot that kernel, lift the quarantine with `haulout quarantine --lift {release}`",
    stalls=True,
    category=Category.ROLLOUT_HALTED,
)
KERNEL_FAILED = Why(
    "HostFailed",
    "The host {story}",
    "There is no rollback: install a newer kernel on it, or remove this one from it. "
    "Or run `haulout retry {pool} --node {node}` once no quarantine holds it, or skip or delete the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
KERNEL_HUNG = Why(
    "HostFailed",
    "The host {story}",
    "There is no rollback: if it is still down, choose the previous kernel at its console. "
    "Then install a newer kernel on it, or remove this one from it. "
    "Or run `haulout retry {pool} --node {node}` once no quarantine holds it, or skip or delete the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
PACKAGES_FAILED = Why(
    "HostFailed",
    "The host {story}",
    "There is no rollback: fix the host or its packages, or skip or delete the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
_VERBS = {
    Result.FELL_BACK: "fell back",
    Result.NEVER_RETURNED: "never returned",
    Result.UNHEALTHY: "came up unhealthy",
    Result.INCONCLUSIVE: "had an inconclusive result",
}


def story(outcome: Outcome) -> str:
    """The rest of a sentence whose subject is the host."""
    what = f"its {outcome.cause.noun} to {short(outcome.release)}" if outcome.release else "a reboot"
    return f"{_VERBS[outcome.result]} after {what}: {outcome.explanation}"


def failure_reason(pool: Pool, outcome: Outcome) -> Reason:
    why = NOT_RETRIED if outcome.inconclusive else FAILED
    if outcome.failed and outcome.cause is Cause.PACKAGE_UPDATE:
        of_kernel = KERNEL_HUNG if outcome.result is Result.NEVER_RETURNED else KERNEL_FAILED
        why = of_kernel if outcome.release else PACKAGES_FAILED
    return why(story=story(outcome), pool=pool.name, node=outcome.host)


def quarantine_facts(quarantine: Quarantine) -> dict[str, str]:
    spec = quarantine.object.spec
    hosts = {result: {each.host for each in spec.evidence if each.result is result} for result in _VERBS}
    told = [f"{some(names)} {_VERBS[result]}" for result, names in hosts.items() if names]
    return {
        "release": spec.revision or short(quarantine.release),
        "reason": bounded(spec.reason, 200) or "no reason was given",
        "evidence": f" ({', '.join(told)})" if told else "",
    }


def quarantine_reason(run: Pass, pool: Pool, quarantine: Quarantine) -> Reason:
    can_undo = not plan_undo(pool.object, pool.state, pool.revisions, run.quarantines).refusal
    return QUARANTINED(
        None,
        **quarantine_facts(quarantine),
        ways="skip or delete the nodes, set `deletion.policy: Abandon`"
        if pool.object.deleting
        else "set another image, version or files" + f", run `haulout undo {pool.name}`" * can_undo,
    )
