"""Whether the controller's time could jump ahead without harm."""

from datetime import datetime

from haulout.api.gate import HealthGate
from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.model.health import DAY


def no_timer_is_running(snapshot: Snapshot, now: datetime) -> bool:
    """Of those whose end could lead to a reboot or to a verdict."""
    pools, states, hosts = snapshot.read(HostPool), snapshot.read(HostPoolState), snapshot.read(ManagedHost)
    if not (pools.known and states.known and hosts.known):
        return False
    if any(gate.is_counting(now) for gate in snapshot.read(HealthGate)):
        return False
    waiting_for_canary = {pool.name for pool in pools if pool.spec.rollout.after}
    for state in states:
        spec, releases = state.spec, state.spec.followed.releases if state.spec.followed else ()
        behind = spec.target != spec.deployed or (
            releases and spec.runs and releases[-1].id != spec.runs[-1].release.id
        )
        if spec.disturbances or (behind and state.name in waiting_for_canary):
            return False
    return not any(
        spec.attempt
        or spec.spell
        or spec.hold
        or spec.offboarding_since
        or (spec.asking and spec.pool in waiting_for_canary)
        or any(at > now - DAY for at in spec.repairs)
        for spec in (host.spec for host in hosts)
    )
