"""Facts about a host's health, and about the upgrades around it."""

from collections.abc import Iterator
from datetime import timedelta

from haulout.api.external.core import Node
from haulout.api.host import Step
from haulout.api.pool import Health
from haulout.api.state import Disturbance
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.upgrades import Upgrade, machine_config_upgrade

DAY = timedelta(days=1)


def symptom_of(node: Node, health: Health) -> str:
    matches = (each for each in health.unhealthy_conditions if node.has(each.type, each.status))
    return next((f"{each.type}={each.status}" for each in matches), "")


def upgrades_over(run: Pass, member: Member) -> Iterator[Upgrade]:
    for upgrade in run.upgrades:
        if upgrade.covers(member.node):
            yield upgrade
    if own := machine_config_upgrade(member.node):
        yield own


def covers(disturbance: Disturbance, member: Member) -> bool:
    if disturbance.node:
        return disturbance.node == member.name
    return disturbance.selector.matches(member.node.metadata.labels)


def is_rebooting_for_us(run: Pass, host: Host) -> bool:
    attempt = host.spec.attempt
    return (
        attempt is not None
        and run.traits[attempt.cause].planned
        and attempt.step in (Step.GRANTED, Step.REBOOTING)
    )


def is_in_repair(run: Pass, host: Host) -> bool:
    attempt = host.spec.attempt
    return attempt is not None and not run.traits[attempt.cause].planned
