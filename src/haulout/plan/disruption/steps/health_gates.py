"""HealthGates that judge a release, in the soak. They keep the host in its slot, and never cordoned."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from haulout.api import limits
from haulout.api.gate import HealthGate
from haulout.api.host import Attempt, Hold, Result, Step
from haulout.plan.core.reasons import Reason, Why, some
from haulout.plan.disruption.steps.attempts import HostStep
from haulout.plan.disruption.steps.ending import end
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health_gates.node_name import is_for_each_node
from haulout.plan.model.health_gates.questions import definition_of
from haulout.plan.model.health_gates.readings import (
    gates_of,
    has_passed_since,
    hosts_under,
    read,
    rely_on,
    tries_another_release,
)
from haulout.plan.model.maintenance import has_maintenance_slot
from haulout.plan.model.outcomes import after_any_outage
from haulout.plan.model.pool import Pool

NOT_PASSING = Why(
    "SoakingUnderGate", "The host's soak goes on, because {problem}", "The gate has until {until} to pass"
)
OTHERS_AWAY = Why(
    "SoakingUnderGate", NOT_PASSING.text, "The host is judged once {nodes} is back, which may be the cause"
)
COUNTING = Why(
    "SoakingUnderGate",
    "HealthGate {gate} passes, and must do so for {seconds} s",
    "The host keeps its slot until {until}",
)
CHECKING = Why(
    "SoakingUnderGate", "Haulout is checking HealthGate {gate}", "The host keeps its slot until then"
)


def _judges(run: Pass, pool: Pool, attempt: Attempt) -> list[HealthGate]:
    judged = run.traits[attempt.cause].judges_release
    return [gate for gate in gates_of(run, pool) if judged and gate.spec.judges_release]


def record_passed_gates(run: Pass, pool: Pool, host: HostStep) -> None:
    """With the slot, so before the drain."""
    attempt = host.spec.attempt
    assert attempt is not None
    readings = ((gate, read(run, gate, host.name)) for gate in _judges(run, pool, attempt))
    if passed := [definition_of(gate) for gate, seen in readings if seen and seen.finding.passing == "True"]:
        host.update(attempt=replace(attempt, passed_gates=tuple(passed[: limits.HEALTH_GATES])))


def has_passed_gates(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> bool:
    """Ends the attempt if a gate's time is up."""
    waits: list[Reason] = []
    overdue: list[tuple[Result, str]] = []
    listed = run.snapshot.read(HealthGate)
    if attempt.passed_gates and (listed.error or listed.malformed or not listed.installed):
        problem, deadline = "the HealthGates cannot all be read", _deadline(run, pool, attempt.since, 0)
        waits.append(NOT_PASSING(deadline, problem=problem))
        overdue += [(Result.INCONCLUSIVE, problem)] * run.reached(deadline)
    for gate in _judges(run, pool, attempt):
        wait, verdict = _judge(run, pool, host, attempt, gate)
        waits += filter(None, [wait])
        overdue += filter(None, [verdict])
    blamed = [each for each in overdue if each[0] is Result.UNHEALTHY]
    # A gate that has time left may yet show that the release is bad.
    if blamed or (overdue and len(overdue) == len(waits)):
        result, why = (blamed or overdue)[0]
        end(run, pool, host, attempt, result, why, final=bool(blamed))
        host.update(retry=False)  # It has had any update that was asked for.
        if blamed and (agent := host.member.agent):
            # The node itself is healthy, so it will return and leave room to try a second host.
            host.update(hold=Hold(attempt.cause, run.now, agent.boot))
    else:
        host.waits += tuple(waits)
    return not waits


def _judge(
    run: Pass, pool: Pool, host: HostStep, attempt: Attempt, gate: HealthGate
) -> tuple[Reason | None, tuple[Result, str] | None]:
    """What the host waits for, and its result if the wait is over."""
    reading, seconds = read(run, gate, host.name), gate.spec.passing_seconds
    if reading is None:
        return CHECKING(gate=gate.name), None
    returned = max(
        attempt.since, attempt.resumed_at or attempt.since, host.member.marks.since or attempt.since
    )
    if reading.finding.passing == "True":
        start = max(returned, reading.since)
        if has_passed_since(run, gate, reading, start) and reading.as_of:
            return None, None
        return COUNTING(start + timedelta(seconds=seconds), gate=gate.name, seconds=seconds), None

    fails = reading.finding.passing == "False"
    problem = f"HealthGate {gate.name} {'fails' if fails else 'is unknown'}: {reading.finding.message}"
    others = {} if is_for_each_node(gate.spec) else _other_attempts(run, gate, host)
    if away := frozenset(name for name, other in others.items() if other.step is not Step.SOAKING):
        return OTHERS_AWAY(problem=problem, nodes=away), None
    deadline = _deadline(run, pool, max([returned, *(other.since for other in others.values())]), seconds)
    wait = NOT_PASSING(deadline, problem=problem)
    if not run.reached(deadline) or reading.as_of is None:
        return wait, None
    if fails and not is_for_each_node(gate.spec) and (suspects := _other_suspects(run, gate, host, attempt)):
        return wait, (Result.INCONCLUSIVE, f"{problem}; {some(suspects)} may be the cause instead")
    if fails and definition_of(gate) in attempt.passed_gates:
        rely_on(run, gate)
        return wait, (Result.UNHEALTHY, problem)
    return wait, (Result.INCONCLUSIVE, f"{problem}; it had not passed before the drain" if fails else problem)


def _other_attempts(run: Pass, gate: HealthGate, host: HostStep) -> dict[str, Attempt]:
    """Those that end by themselves, which a person's use of a node need not."""
    hosts = (each for each in hosts_under(run, gate) if each.name != host.name)
    attempts = ((each.name, each.stored.spec.attempt) for each in hosts)
    return {name: each for name, each in attempts if each and not run.traits[each.cause].lends}


def _other_suspects(run: Pass, gate: HealthGate, host: HostStep, attempt: Attempt) -> list[str]:
    """Hosts that are lent out, or are down without running this release, or are trying another."""
    suspects = []
    for other in (each for each in hosts_under(run, gate) if each.name != host.name):
        down = not (other.member.ready or (attempt.goal and other.member.runs(attempt.goal)))
        if down or has_maintenance_slot(other.stored) or tries_another_release(run, other, attempt.goal):
            suspects.append(other.name)
    return suspects


def _deadline(run: Pass, pool: Pool, returned: datetime, passing_seconds: int) -> datetime:
    soak = timedelta(seconds=max(pool.spec.disruption.min_ready_seconds, passing_seconds))
    return after_any_outage(run, pool, returned + soak + pool.reboot_timeout)
