"""How failures and quarantines are told to people."""

from haulout.api.host import Outcome, Result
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
_VERBS = {
    Result.FELL_BACK: "fell back",
    Result.NEVER_RETURNED: "never returned",
    Result.UNHEALTHY: "came up unhealthy",
    Result.INCONCLUSIVE: "had an inconclusive result",
}


def story(outcome: Outcome) -> str:
    """The rest of a sentence whose subject is the host."""
    what = f"its {outcome.cause.lower()} to {short(outcome.release)}" if outcome.release else "a reboot"
    return f"{_VERBS[outcome.result]} after {what}: {outcome.explanation}"


def failure_reason(pool: Pool, outcome: Outcome) -> Reason:
    why = NOT_RETRIED if outcome.inconclusive else FAILED
    return why(story=story(outcome), pool=pool.name, node=outcome.host)


def quarantine_reason(run: Pass, pool: Pool, quarantine: Quarantine) -> Reason:
    spec = quarantine.object.spec
    hosts = {result: {each.host for each in spec.evidence if each.result is result} for result in _VERBS}
    told = [f"{some(names)} {_VERBS[result]}" for result, names in hosts.items() if names]
    can_undo = not plan_undo(pool.object, pool.state, pool.revisions, run.quarantines).refusal
    return QUARANTINED(
        release=spec.revision or short(quarantine.release),
        reason=bounded(spec.reason, 200) or "no reason was given",
        evidence=f" ({', '.join(told)})" if told else "",
        ways="skip or delete the nodes, set `deletion.policy: Abandon`"
        if pool.object.deleting
        else "set another image, version or files" + f", run `haulout undo {pool.name}`" * can_undo,
    )
