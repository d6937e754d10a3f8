"""Turns what the stages decided about each host into at most one write of it, and one of its Node."""

from msgspec.structs import replace

from haulout.api.host import Blocker, HostSpec, Step
from haulout.api.patch import merge_patch
from haulout.plan.core.actions import Create, Patch, key_of
from haulout.plan.hosts.offboarding import begin_release, finish_release, forget_gone, replace_host
from haulout.plan.model.node_lease import keep_lease
from haulout.plan.model.node_marks import Posture, is_at_rest, mark, must_close
from haulout.plan.model.pool import Case, Pass, Pool

_BLOCKERS = 16


def write_hosts(run: Pass, pool: Pool) -> None:
    forget_gone(run, pool)
    for case in pool.cases:
        host, stored = case.host, case.host.spec
        if not host.metadata.uid:
            case.changing = True
            if run.take_chore(key_of(host)):
                run.write(Create(replace(host, spec=case.spec)))
        elif case.leaving and stored.releasing_since and case.spec == stored:
            finish_release(run, pool, case)
        elif host.deleting and not (case.leaving or pool.object.deleting or stored.attempt):
            case.changing = True
            replace_host(run, pool, case)
        else:
            if case.leaving and not case.spec.attempt:
                begin_release(run, case)
            _write_spec(run, case)
            # The Node follows only what is stored, and never a step that this pass is ending.
            if _stance(case.spec) == _stance(stored) and not case.spec.releasing_since:
                _write_node(run, pool, case)
        if run.snapshot.refused:
            case.troubles += tuple(filter(None, map(run.refusal, (key_of(host), key_of(case.member.node)))))
        for reason in case.troubles + case.waits:
            if reason.until:
                run.reached(reason.until)


def _stance(spec: HostSpec) -> tuple[str, bool]:
    return spec.attempt.id if spec.attempt else "", must_close(spec)


def _write_spec(run: Pass, case: Case) -> None:
    host, spec = case.host, case.spec
    if spec is host.spec or spec == host.spec:
        return
    case.changing = True
    assigning = spec.desired is not None and spec.desired != host.spec.desired  # Already counted as a chore.
    if spec.attempt or host.spec.attempt or assigning or run.take_chore(key_of(host)):
        run.write(Patch(host, {"spec": merge_patch(host.spec, spec)}, notes=case.notes, only_if=case.only_if))


def _write_node(run: Pass, pool: Pool, case: Case) -> None:
    member, spec = case.member, case.host.spec
    attempt, disruption = spec.attempt, pool.spec.disruption
    if attempt and attempt.step is not Step.GIVING_BACK:
        without_lease = keep_lease(run, member.node, disruption.reboot_timeout_seconds)
        if without_lease and member.marks.slot != attempt.id and attempt.step is Step.DRAINING:
            case.waits = (without_lease, *case.waits)
            return
    posture = Posture(
        pool=pool.name,
        driver=None if spec.driver == "external" else spec.driver,
        outdated=case.may_stage,
        slot=attempt.id if attempt else "",
        closed=must_close(spec),
        leave_load_balancers=disruption.drain.load_balancer_wait_seconds > 0,
    )
    if is_at_rest(member, posture):
        return
    if posture.slot or posture.closed or member.marks.slot or member.marks.closed:
        patch = mark(member.node, posture, run.now)
        case.changing = case.changing or patch is not None
        run.write(patch)
    else:
        case.changing = True
        if run.take_chore(key_of(member.node)):
            run.write(mark(member.node, posture, run.now))


def write_blockers(run: Pass, case: Case) -> None:
    host = case.host
    if not (case.troubles or host.status.blockers) or not host.metadata.uid or case.spec != host.spec:
        return
    blockers = tuple(Blocker(reason.code, str(reason)) for reason in case.troubles[:_BLOCKERS])
    if blockers != host.status.blockers and run.take_chore(key_of(host)):
        status = merge_patch(host.status, replace(host.status, blockers=blockers))
        run.write(Patch(host, {"status": status}, "status", lazy=True))
