"""Which hosts are due for repair, and the upgrades and storms around them."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from haulout.api import names
from haulout.api.host import Unhealthy
from haulout.api.pool import Health, hosts_in
from haulout.api.selectors import Selector
from haulout.api.state import DISTURBANCES, PAST_REPAIRS, Disturbance, PastRepairs
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health import DAY, is_rebooting_for_us, symptom_of, upgrades_over
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool

_ZONE_QUORUM = 3


def diagnose(run: Pass, pool: Pool) -> None:
    health = pool.spec.health
    for host in pool.hosts:
        if host.spec.unhealthy:
            if host.leaving or not health or _is_cured(pool, host):
                host.update(unhealthy=None)
        elif health and host.symptom and not host.leaving:
            _note_if_due(run, host, health)
    _keep_past_repairs(run, pool)
    _track_disturbances(run, pool)


def _is_cured(pool: Pool, host: Host) -> bool:
    """A symptom can vanish with the kubelet, so a repair that has acted must also leave the host fit."""
    attempt = host.spec.attempt
    acted = attempt is not None and attempt.started_at in host.spec.repairs
    unfit = host.member.failing(pool.spec.disruption.readiness_gates, ask_agent=False)
    return not (host.symptom or (acted and unfit) or (host.member.doomed and host.spec.remediations))


def _keep_past_repairs(run: Pass, pool: Pool) -> None:
    """So that the daily limit holds for a node that comes back under its name."""
    past = {each.node: each.repairs for each in pool.state.past_repairs}
    going = (
        *pool.gone,
        *(host.stored for host in pool.hosts if host.stored.spec.repairs and host.stored.deleting),
    )
    past |= {stored.name: stored.spec.repairs for stored in going if stored.spec.repairs}
    recent = [PastRepairs(node, repairs) for node, repairs in past.items() if repairs[-1] > run.now - DAY]
    if any(each not in pool.state.past_repairs for each in recent):
        recent.sort(key=lambda each: (each.repairs[-1], each.node))
        pool.update(past_repairs=tuple(recent[-PAST_REPAIRS:]))


def _note_if_due(run: Pass, host: Host, health: Health) -> None:
    for unhealthy in health.unhealthy_conditions:
        condition = host.member.node.condition(unhealthy.type)
        if condition is None or condition.status != unhealthy.status:
            continue
        since = condition.last_transition_time or host.spec.reboots_served_until
        if run.reached(since, unhealthy.for_seconds):
            symptom = f"{unhealthy.type}={unhealthy.status}"
            host.update(unhealthy=Unhealthy(min(since, run.now), symptom[:300]))
            host.record_event(
                "Unhealthy", f"The node has had {symptom} for {unhealthy.for_seconds} s", warning=True
            )
            return


def _track_disturbances(run: Pass, pool: Pool) -> None:
    """Stores when each began and ended, so that deadlines and quiet times survive a restart."""
    health = pool.spec.health
    upgrades = {
        upgrade.source: upgrade for host in pool.members for upgrade in upgrades_over(run, host.member)
    }
    active = {
        source[:300]: Disturbance(source[:300], "Upgrade", run.now, None, upgrade.selector, upgrade.node)
        for source, upgrade in upgrades.items()
    } | {storm.source: storm for storm in (_storms(run, pool, health) if health else ())}

    tracked = dict(active)
    for old in pool.state.disturbances:
        if old.source in active:
            if old.until is None:
                tracked[old.source] = replace(active[old.source], since=old.since)
        elif health and not run.reached(old.until or run.now, health.settle_seconds):
            tracked[old.source] = replace(old, until=old.until or run.now)
    # Should there be too many, those that cover a single node and ended first are the first to go.
    ranked = sorted(
        tracked.values(),
        key=lambda each: (
            bool(each.node),
            run.now - each.until if each.until else timedelta(-1),
            each.source,
        ),
    )
    pool.update(disturbances=tuple(sorted(ranked[:DISTURBANCES], key=lambda each: each.source)))


def _storms(run: Pass, pool: Pool, health: Health) -> Iterator[Disturbance]:
    """When many nodes fail together the cause is seldom in the nodes, and repairs only add to the harm."""
    hosts = (
        (host for each in run.pools.values() for host in each.hosts)
        if any(host.symptom for host in pool.members)
        else ()
    )
    expected = {host.name for host in hosts if is_rebooting_for_us(run, host)}
    failing = [host.member for host in pool.members if host.symptom and host.name not in expected]
    if len(failing) > hosts_in(health.max_unhealthy, len(pool.members)):
        yield Disturbance("the pool", "Storm", run.now)
    zones: dict[str | None, list[bool]] = {_zone(member): [] for member in failing if _zone(member)}
    for member in run.nodes.values() if zones else ():
        if (verdicts := zones.get(_zone(member))) is not None and member.name not in expected:
            verdicts.append(bool(symptom_of(member.node, health)))
    for zone, verdicts in zones.items():
        most = sum(verdicts) >= _ZONE_QUORUM and 2 * sum(verdicts) > len(verdicts)
        if zone and (most or (len(verdicts) > 1 and all(verdicts))):
            yield Disturbance(f"zone {zone}", "Storm", run.now, None, Selector({names.ZONE_LABEL: zone}))


def _zone(member: Member) -> str | None:
    return member.node.metadata.labels.get(names.ZONE_LABEL)
