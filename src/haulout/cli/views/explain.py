"""What `haulout explain` shows."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from haulout.api.release import Goal
from haulout.api.text import listed
from haulout.cli.output import Columns, ago, count, duration, in_full, indent, text
from haulout.cli.views.disruptions import who
from haulout.cli.views.maintenance import request_json, request_line
from haulout.cli.views.pool import step_style
from haulout.cli.views.reasons import goal_text, reason_json, reason_text
from haulout.operations.explain import Explanation
from haulout.operations.freshness import Freshness
from haulout.plan.core.reasons import short
from haulout.plan.model.member import Member


def _named(goal: Goal) -> str:
    return f"{goal_text(goal)} ({goal.revision})" if goal.revision else goal_text(goal)


def render_explanation(explanation: Explanation) -> RenderableType:
    cause = f" ({explanation.host.cause})" if explanation.host and explanation.host.cause else ""
    title = [
        text(explanation.member.name, "bold"),
        text(f"{explanation.state}{cause}", step_style(explanation.state)),
    ]
    if explanation.stale:
        title.append(text("(stale report)", "yellow"))
    facts, holds = Columns(), Columns()
    for label, fact in _facts(explanation):
        facts.add(text(label, "dim"), fact)
    for reason in explanation.reasons:
        code = text(reason.code, "red" if reason.stalls else "cyan")
        holds.add(code, reason_text(reason.text, reason.way_out, reason.stalls))
    ending = (text("Held by", "bold"), indent(holds)) if explanation.reasons else (text("Nothing holds it."),)
    return Group(Text("  ").join(title), indent(facts), Text(), *ending)


def explanation_json(explanation: Explanation) -> dict[str, object]:
    member, host, report = explanation.member, explanation.host, explanation.report
    return {
        "node": member.name,
        "pool": explanation.pool,
        "state": explanation.state,
        "cause": host and host.cause,
        "requested": host.requested if host else (),
        "ready": member.ready,
        "cordoned": member.cordoned,
        "cordonedBy": in_full(explanation.cordoned_by),
        "report": explanation.freshness and _report_json(explanation.freshness),
        "runs": in_full(explanation.runs),
        "shouldRun": in_full(host and host.goal),
        "staged": in_full(member.agent and member.agent.staged),
        "packages": in_full(member.packages),
        "askingSince": member.host and member.host.spec.asking and member.host.spec.asking.since,
        "lastOutcome": in_full(member.host and member.host.spec.last_outcome),
        "maintenance": [request_json(each) for each in explanation.maintenance],
        "budget": report and {"max": report.budget, "unavailable": report.unavailable, "slots": report.slots},
        "reasons": [reason_json(reason) for reason in explanation.reasons],
    }


def _facts(explanation: Explanation) -> Iterator[tuple[str, str]]:
    member, report = explanation.member, explanation.report
    by = explanation.cordoned_by
    cordon = ", cordoned" if member.marks.cordon else f", cordoned by {who(by) if by else 'someone else'}"
    yield "Node", f"{'Ready' if member.ready else 'not Ready'}{cordon if member.cordoned else ''}"
    if by and by.reason:
        yield "Reason", by.reason
    if report:
        budget = f"{report.unavailable} unavailable of {report.budget} allowed"
        yield "Pool", f"{explanation.pool}: {budget}, {count(report.slots, 'slot')} held"
    yield from _reported_facts(explanation)
    yield from _package_facts(explanation.member)
    for request in explanation.maintenance:
        yield "Maintenance", request_line(request)
    if member.host and (attempt := member.host.spec.attempt):
        yield "Slot", f"taken {ago(attempt.started_at)}; {attempt.step} began {ago(attempt.since)}"
    if member.host and (outcome := member.host.spec.last_outcome):
        yield "Last outcome", f"{outcome.cause}: {outcome.result}, {ago(outcome.at)}"
    for kind in explanation.host.requested if explanation.host else ():
        yield "Requested", f"a {kind}; `haulout cancel {explanation.pool} --node {member.name}` withdraws it"
    if report and (pending := report.status.pending) and not member.skipped:
        yield (
            "Pending",
            pending.caveat or f"{pending.revision} waits for `haulout approve {explanation.pool}`",
        )


def _reported_facts(explanation: Explanation) -> Iterator[tuple[str, str]]:
    member, stale, goal = explanation.member, explanation.stale, explanation.host and explanation.host.goal
    if explanation.freshness and stale:
        yield "Report", f"stale, {_age(explanation.freshness)}. {stale.text}"
    if goal and member.runs(goal) and not stale:
        yield "Runs", f"{_named(goal)}, as it should"
    elif goal or explanation.runs:
        yield "Last ran" if stale else "Runs", _named(explanation.runs) if explanation.runs else "unknown"
        if goal:
            yield "Should run", _named(goal)
    if member.agent and member.agent.staged:
        staged = member.agent.staged
        # bootc reports the digest for its architecture, which nobody would recognize.
        release = goal.release if goal and goal.release.matches(staged) else staged
        label, armed = (
            ("Was staged", ", and was set to start at the next boot")
            if stale
            else ("Staged", ", and any reboot applies it")
        )
        yield label, short(release.id) + (armed if member.agent.armed else "")


def _package_facts(member: Member) -> Iterator[tuple[str, str]]:
    if (report := member.packages) is None:
        return
    yield "Next kernel", report.next_kernel or "unknown"
    yield "Needs reboot", report.reboot_needed + (f": {report.signal}" if report.signal else "")
    if member.host and (asking := member.host.spec.asking):
        yield "First asked", ago(asking.since)
    if report.packages:
        yield "Packages", listed(report.packages, report.more_packages)


def _age(freshness: Freshness) -> str:
    if freshness.age_seconds is None:
        return "of unknown age"
    return f"written {'' if freshness.exact else 'at least '}{duration(freshness.age_seconds)} ago"


def _report_json(freshness: Freshness) -> dict[str, object]:
    return {
        "stale": freshness.stale is not None,
        "reason": freshness.stale and freshness.stale.code,
        "message": freshness.stale and freshness.stale.text,
        "writtenAt": freshness.written_at,
        "ageSeconds": freshness.age_seconds,
        "ageIsExact": freshness.exact,
    }
