"""Which hosts are due for repair, and the upgrades and storms around them."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from haulout.api import names
from haulout.api.host import Unhealthy
from haulout.api.meta import as_word
from haulout.api.pool import Health, hosts_in
from haulout.api.selectors import Selector
from haulout.api.state import DISTURBANCES, PAST_REPAIRS, Disturbance, PastRepairs
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health import DAY, is_in_repair, is_rebooting_for_us, symptom_of, upgrades_over
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool
from haulout.plan.pools.spells import follow_agent_error, follow_spell

_ZONE_QUORUM = 3


def diagnose(run: Pass, pool: Pool) -> None:
    health = pool.spec.health
    for host in pool.hosts:
        if host.member.marks.maintenance and run.maintenance.may_be_off(host.member):
            host.update(spell=None, unhealthy=None, error_since=None)
            continue
        follow_spell(run, pool, host)
        follow_agent_error(run, host)
        if host.spec.repaired_into and (host.leaving or _is_back(host)):
            host.update(repaired_into=None)
        if host.spec.unhealthy:
            if host.leaving or not health or _is_cured(pool, host):
                host.update(unhealthy=None)
            elif host.spec.unhealthy.request and not is_in_repair(run, host):
                # A request is good for one repair. From here on, the usual rules apply.
                ordinary = replace(host.spec.unhealthy, request=0, boot=None)
                stays = host.symptom and (ordinary.exhausted_at or host.spec.unhealthy.boot is None)
                host.update(unhealthy=ordinary if stays else None)
        elif health and host.symptom and not host.leaving:
            _note_if_due(run, host, health)
    _keep_past_repairs(run, pool)
    _track_disturbances(run, pool)


def _is_back(host: Host) -> bool:
    member, spec = host.member, host.spec
    return member.ready and not (spec.attempt or spec.hold or host.symptom or member.may_reboot)


def _is_cured(pool: Pool, host: Host) -> bool:
    """A symptom can vanish with the kubelet, so a repair that has acted must also leave the host fit."""
    attempt = host.spec.attempt
    acted = attempt is not None and attempt.started_at in host.spec.repairs
    unfit = host.member.failing(pool.spec.disruption.readiness_gates, ask_agent=False)
    doomed = host.member.doomed and host.spec.remediations
    return not (host.symptom or (acted and unfit) or doomed or host.awaits_repair)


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
    spell = host.spec.spell
    assert spell is not None
    # Symptoms that take turns add up, once they have lasted as long as any condition asks.
    longest = max(each.for_seconds for each in health.unhealthy_conditions)
    for unhealthy in health.unhealthy_conditions:
        if not host.member.node.has(unhealthy.type, unhealthy.status):
            continue
        since = next(each.since for each in spell.symptoms if each.type == as_word(unhealthy.type))
        if run.reached(since, unhealthy.for_seconds) or run.reached(spell.since, longest):
            symptom = f"{unhealthy.type}={unhealthy.status}"
            host.update(unhealthy=Unhealthy(spell.since, as_word(symptom)))
            host.record_event(
                "Unhealthy", f"The node has had {symptom} for {unhealthy.for_seconds} s", warning=True
            )
            return


def _track_disturbances(run: Pass, pool: Pool) -> None:
    """Stores when each began and ended, so that deadlines and quiet times survive a restart."""
    health = pool.spec.health
    upgrades = {
        as_word(upgrade.source): upgrade
        for host in pool.members
        for upgrade in upgrades_over(run, host.member)
    }
    active = {
        source: Disturbance(source, "Upgrade", run.now, None, upgrade.selector, upgrade.node)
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
    failing = [member for member in failing if not run.maintenance.may_be_off(member)]
    if len(failing) > hosts_in(health.max_unhealthy, len(pool.members)):
        yield Disturbance("the pool", "Storm", run.now)
    zones: dict[str | None, list[Member]] = {_zone(member): [] for member in failing if _zone(member)}
    for member in run.nodes.values() if zones else ():
        # A node that someone has set aside may be off on purpose.
        is_parked = member.cordoned_by_another and not member.ready
        if _zone(member) in zones and not (is_parked or run.maintenance.may_be_off(member)):
            zones[_zone(member)].append(member)
    for zone, members in zones.items():
        unplanned = [bool(symptom_of(each.node, health)) for each in members if each.name not in expected]
        most = sum(unplanned) >= _ZONE_QUORUM and 2 * sum(unplanned) > len(unplanned)
        # One that is rebooting cannot show that its zone is alive.
        dark = len(members) > 1 and all(symptom_of(each.node, health) for each in members)
        if zone and (most or dark):
            yield Disturbance(f"zone {zone}", "Storm", run.now, None, Selector({names.ZONE_LABEL: zone}))


def _zone(member: Member) -> str | None:
    return member.node.metadata.labels.get(names.ZONE_LABEL)
