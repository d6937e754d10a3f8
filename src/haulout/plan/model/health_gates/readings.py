"""How a gate stands now, and since when.

The count of `passingSeconds` is kept only with the answers, in the controller's own time. So a new leader,
which cannot know what happened while nobody watched, starts it again.
"""

import dataclasses
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from haulout.api.gate import Finding, HealthGate
from haulout.api.host import Step
from haulout.api.release import Goal
from haulout.api.text import printable
from haulout.plan.core.fetches import Asked, AskPrometheus, Observation, Probe
from haulout.plan.core.reasons import bounded
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health_gates.node_name import is_for_each_node
from haulout.plan.model.health_gates.questions import Question, query_for, question_about, refusal
from haulout.plan.model.host import Host
from haulout.plan.model.node_marks import must_be_cordoned
from haulout.plan.model.pool import Pool

POLL_SECONDS = 10
_STALE_SECONDS = 45
_MESSAGE_LENGTH = 800


class Reading(NamedTuple):
    finding: Finding
    since: datetime
    """When this result began."""
    counted_since: datetime
    """The same, or the last slot or return of a host if that came later."""
    as_of: datetime | None
    """It is known to have been so then. None while objects that have changed are being judged."""
    probe: Probe | None = None
    """Asks again."""


class _Hosts(NamedTuple):
    away: frozenset[str]
    moves: frozenset[str]


_readings: Callable[[Pass], dict[tuple[str, str], Reading | None]] = once_for_each(lambda _: {})
_gates: Callable[[Pass], dict[str, list[HealthGate]]] = once_for_each(lambda _: {})
_hosts: Callable[[Pass], dict[str, _Hosts]] = once_for_each(lambda _: {})


def gates_of(run: Pass, pool: Pool) -> list[HealthGate]:
    known = _gates(run)
    if pool.name not in known:
        gates = (gate for gate in run.snapshot.read(HealthGate) if gate.selects(pool.object.metadata.labels))
        known[pool.name] = sorted(gates, key=lambda gate: gate.name)
    return known[pool.name]


def pools_of(run: Pass, gate: HealthGate) -> list[Pool]:
    return [pool for pool in run.pools.values() if gate.selects(pool.object.metadata.labels)]


def hosts_under(run: Pass, gate: HealthGate) -> Iterator[Host]:
    return (host for pool in pools_of(run, gate) for host in pool.hosts)


def tries_another_release(run: Pass, host: Host, goal: Goal | None) -> bool:
    """A gate for the whole cluster could not tell which of the two releases is at fault."""
    attempt = host.stored.spec.attempt
    if not (goal and attempt and attempt.goal and run.traits[attempt.cause].judges_release):
        return False
    return attempt.goal.content != goal.content


def read(run: Pass, gate: HealthGate, node: str = "") -> Reading | None:
    """None until the first answer. `node` matters only to a gate that uses its name."""
    known, key = _readings(run), (gate.name, node if is_for_each_node(gate.spec) else "")
    if key not in known:
        known[key] = _probe(run, gate, key[1]) if run.snapshot.probes_gates else _stored(run, gate, key[1])
    return known[key]


def nodes_read(run: Pass, gate: HealthGate) -> list[str]:
    """Those that this pass has asked the gate about."""
    return sorted(node for name, node in _readings(run) if name == gate.name)


def has_passed_since(run: Pass, gate: HealthGate, reading: Reading, start: datetime) -> bool:
    """For `passingSeconds`, up to an answer that was asked for no earlier than their end."""
    until = start + timedelta(seconds=gate.spec.passing_seconds)
    if reading.finding.passing != "True" or not run.reached(until):
        return False
    if isinstance(reading.probe, AskPrometheus) and (reading.as_of is None or reading.as_of < until):
        _ask(run, reading.probe)
        return False
    return True


def rely_on(run: Pass, gate: HealthGate) -> None:
    """A slot or a failure rests on the gate's objects, so their watch must first be proved current."""
    if gate.spec.resource:
        run.snapshot.vital.update({query_for(gate.spec.resource)} & run.snapshot.asked)


def _stored(run: Pass, gate: HealthGate, node: str) -> Reading | None:
    if (condition := gate.condition) is None:
        return None
    if own := next((each for each in gate.status.nodes if each.node == node), None):
        finding = Finding(own.passing, own.reason, own.message)
        return Reading(finding, own.since, own.counted_since or own.since, run.now)
    if node and gate.status.nodes:
        return None
    finding, since = (
        Finding(condition.status, condition.reason, condition.message),
        condition.last_transition_time,
    )
    return Reading(finding, since, gate.status.counted_since or since, run.now)


def _probe(run: Pass, gate: HealthGate, node: str) -> Reading | None:
    if refused := refusal(run, gate):
        return Reading(_tidy(refused), run.now, run.now, run.now)
    if (question := question_about(run, gate, node)) is None:
        return None
    asked = Asked(run.now, question.inputs, *_hosts_of(run, gate))
    answer = run.snapshot.answer(question.probe)
    if answer is None:
        _ask(run, dataclasses.replace(question.probe, asked=asked))
        return None
    return _follow(run, question, answer, asked)


def _follow(run: Pass, question: Question, answer: Observation, now: Asked) -> Reading:
    then, finding, polled = answer.asked, _tidy(answer.finding), isinstance(question.probe, AskPrometheus)
    same = then.passing == finding.passing
    since = (same and then.since) or then.at
    counted_since = (same and then.counted_since) or then.at

    regained = run.snapshot.api_regained_at
    blind = (polled and run.reached(answer.at, _STALE_SECONDS)) or bool(regained and regained > then.at)
    returned = any(name in run.nodes for name in then.away - now.away)
    if blind and finding.passing == "True":
        since = run.now
    if restarts := bool(blind or returned or now.moves - then.moves):
        counted_since = run.now

    asked = now._replace(passing=finding.passing, since=since, counted_since=counted_since)
    probe = dataclasses.replace(question.probe, asked=asked)
    current = not restarts and now.inputs == then.inputs
    repeats = polled or finding.reason == "EvaluatorFailed"
    if not current or now.away != then.away or (repeats and run.reached(answer.at, POLL_SECONDS)):
        _ask(run, probe)
    return Reading(
        finding, since, counted_since, (then.at if polled else run.now) if current else None, probe
    )


def _ask(run: Pass, probe: Probe) -> None:
    if probe not in _asked(run):
        _asked(run).add(probe)
        run.plan.actions.append(probe)


_asked: Callable[[Pass], set[Probe]] = once_for_each(lambda _: set())


def _tidy(finding: Finding) -> Finding:
    return finding._replace(message=bounded(printable(finding.message), _MESSAGE_LENGTH))


def _hosts_of(run: Pass, gate: HealthGate) -> _Hosts:
    known = _hosts(run)
    pools = pools_of(run, gate)
    for pool in pools:
        if pool.name not in known:
            known[pool.name] = _survey(run, pool)
    return _Hosts(
        frozenset().union(*(known[pool.name].away for pool in pools)),
        frozenset().union(*(known[pool.name].moves for pool in pools)),
    )


def _survey(run: Pass, pool: Pool) -> _Hosts:
    """A host is away for any cause. A new node is not, or an autoscaler could keep the count from ending."""
    # The Node of such a host may have been deleted during its reboot, and may register again.
    away, moves = {each.name for each in pool.gone if each.spec.attempt or each.spec.hold}, set()
    for host in pool.hosts:
        member, attempt = host.member, host.stored.spec.attempt
        if attempt:
            moves.add(attempt.id)
        if member.marks.closed and not must_be_cordoned(host.stored.spec):
            moves.add(f"uncordon {host.name}")  # This pass does that, and must not also give a slot.
        starting = member.starting_until is not None and member.starting_until > run.now
        down = member.cordoned or not (member.ready or starting)
        if down or (attempt and attempt.step is not Step.SOAKING):
            away.add(host.name)
    return _Hosts(frozenset(away), frozenset(moves))
