"""How long and how often a host has been in trouble, by the controller's own sight of it."""

from datetime import timedelta

from haulout.api.agent_report import ErrorReason
from haulout.api.host import FLAPS, Spell, Step, Symptom
from haulout.api.meta import as_word
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool

_MINUTES = 30
_FLAPPING_WITHIN = timedelta(minutes=_MINUTES)
_EXPECTED_IN = (Step.GRANTED, Step.REBOOTING, Step.REMEDIATING, Step.CLEANING_UP)
_STORY = f"become unhealthy {FLAPS} times within {_MINUTES} minutes"

FLAPPING = Why(
    "NodeFlapping",
    f"The node {{nodes}} has {_STORY}",
    "Find the cause on the node. A repair starts only for a node that stays unhealthy",
    category=Category.NODE_DEGRADED,
)


def follow_agent_error(run: Pass, host: Host) -> None:
    error = host.member.agent and host.member.agent.error
    report = None if error else host.member.packages
    cannot_tell = report is not None and (
        report.manager == "Unknown" or (report.reboot_needed == "Unknown" and not report.pending)
    )
    if cannot_tell or (error and error.reason in (ErrorReason.HOST_ERROR, ErrorReason.STAGING_FAILED)):
        host.update(error_since=host.spec.error_since or run.now)
    elif host.spec.error_since:
        host.update(error_since=None)


def follow_spell(run: Pass, pool: Pool, host: Host) -> None:
    spec = host.spec
    if spec.spell is None and not host.symptom and host.member.ready:
        return
    is_expected = spec.attempt is not None and spec.attempt.step in _EXPECTED_IN
    types = _bad_conditions(pool, host)
    if not types or host.leaving:
        host.update(spell=None)
    elif spec.spell:
        known = {each.type: each for each in spec.spell.symptoms}
        symptoms = tuple(known.get(each) or Symptom(each, run.now) for each in types)
        host.update(spell=Spell(spec.spell.since, symptoms))
    else:
        host.update(spell=Spell(run.now, tuple(Symptom(each, run.now) for each in types)))
        if not is_expected:
            _count_relapse(run, host)


def _bad_conditions(pool: Pool, host: Host) -> list[str]:
    if pool.spec.health is None:
        return [] if host.member.ready else ["Ready"]
    conditions, node = pool.spec.health.unhealthy_conditions, host.member.node
    return sorted({as_word(each.type) for each in conditions if node.has(each.type, each.status)})


def _count_relapse(run: Pass, host: Host) -> None:
    was_flapping = _is_flapping(run, host)
    recent = (at for at in host.spec.relapses if at > run.now - _FLAPPING_WITHIN)
    host.update(relapses=(*recent, run.now)[-FLAPS:])
    if _is_flapping(run, host) and not was_flapping:
        host.record_event("NodeFlapping", f"The node has {_STORY}", warning=True)


def _is_flapping(run: Pass, host: Host) -> bool:
    relapses = host.spec.relapses
    return len(relapses) == FLAPS and not run.reached(relapses[-1] + _FLAPPING_WITHIN)


def flapping(run: Pass, pool: Pool) -> list[Reason]:
    nodes = frozenset(host.name for host in pool.members if host.spec.relapses and _is_flapping(run, host))
    return [FLAPPING(nodes=nodes)] if nodes else []
