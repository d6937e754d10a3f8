"""A pool's status, for people. It needs nothing but the HostPool."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from haulout.api.meta import Condition
from haulout.api.pool import HostPool, PoolStatus
from haulout.api.text import printable
from haulout.cli.output import Columns, in_full, indent, text, timed
from haulout.cli.views.reasons import requested_text
from haulout.cli.views.reboots_needed import waiting_lines
from haulout.plan.core.reasons import short, some
from haulout.plan.drivers import driver_for

_BAR = 24
_CROWD = 5
_ROUTINE = ("RolloutInProgress", "RollingBack", "Waiting", "Unobserved", "Unknown", "Outdated")
_STEP_STYLES = {
    "Failed": "red",
    "Unhealthy": "red",
    "Unknown": "yellow",
    "Outdated": "dim",
    "Staged": "dim",
    "UpToDate": "green",
}


class Headline(NamedTuple):
    word: str
    style: str


def current(pool: HostPool, type_: str, status: str = "True") -> Condition | None:
    """The condition, if it has this status and speaks of the pool's present spec."""
    condition = pool.status.condition(type_)
    generation = pool.metadata.generation
    if (
        condition is None
        or not condition.observed_generation == pool.status.observed_generation == generation
    ):
        return None
    return condition if condition.status == status else None


def headline(pool: HostPool, *, led: bool = True) -> Headline:
    """The pool's state in a word. `led` means that a controller is known to be running."""
    if pool.deleting:
        return Headline("Deleting", "red" if current(pool, "Stalled") or not led else "magenta")
    if not led:
        return Headline("Unknown", "red")
    if pool.status.observed_generation != pool.metadata.generation:
        return Headline("Unobserved", "yellow")
    if current(pool, "Ready"):
        return Headline("Ready", "cyan" if pool.status.upcoming else "green")
    behind = current(pool, "UpToDate", "False")
    if behind and behind.reason == "Paused":
        return Headline("Paused", "yellow")
    if current(pool, "Stalled"):
        return Headline("Stalled", "red")
    return Headline(behind.reason if behind else "Reconciling", "cyan")


def step_style(step: str) -> str:
    return _STEP_STYLES.get(step, "cyan")


def render_pool(pool: HostPool, *, led: bool = True) -> RenderableType:
    """A progress bar, what needs attention, and each busy or stuck host."""
    state, status = headline(pool, led=led), pool.status
    title = Text("  ").join(
        [
            text(pool.name, "bold"),
            _bar(status, state.style),
            text(_counts(pool)),
            text(state.word, state.style),
        ]
    )
    facts, hosts = Columns(), Columns()
    for label, message, style in _facts(pool):
        facts.add(text(label, style), timed(message))
    for (step, message), names in _alike(status).items():
        steps = [text(step, step_style(step))] * len(names)
        hosts.add(Text("\n").join(map(text, names)), Text("\n").join(steps), timed(message))
    return Group(title, *(indent(part) for part in (facts, hosts) if part.row_count))


def pool_lines(pool: HostPool, *, brief: bool = False, led: bool = True) -> list[str]:
    """The same as self-contained lines with no colour or clock, so a log can print just the new ones.

    `brief` leaves out what only repeats the hosts' own lines, or says that a new pool is starting up.
    """
    word = headline(pool, led=led).word
    said = [
        *([] if brief and word == "Unobserved" else [f"{word}, {_counts(pool)}"]),
        *(f"{label}: {message}" for label, message, _ in _facts(pool) if not (brief and label in _ROUTINE)),
        *(
            f"{who} {step}: {message}".removesuffix(": ")
            for (step, message), names in _alike(pool.status).items()
            if not (brief and step in _ROUTINE)
            for who in (names if len(names) < _CROWD else [some(names)])
        ),
    ]
    return [printable(f"{pool.name}: {line}") for line in said]


def pool_json(pool: HostPool, *, led: bool = True) -> dict[str, object]:
    return {
        "name": pool.name,
        "state": headline(pool, led=led).word,
        "generation": pool.metadata.generation,
        "paused": pool.spec.rollout.paused,
        "status": in_full(pool.status),
    }


def _alike(status: PoolStatus) -> dict[tuple[str, str], list[str]]:
    """The hosts' names, by step and message."""
    alike: dict[tuple[str, str], list[str]] = {}
    for host in status.hosts:
        alike.setdefault((host.step, host.message), []).append(host.name)
    return alike


def _bar(status: PoolStatus, style: str) -> Text:
    total = max(status.node_count, 1)
    done = min(_BAR, _BAR * status.updated_count // total)
    busy = min(_BAR - done, -(-_BAR * status.updating_count // total))
    return Text.assemble(("█" * done, style), ("▒" * busy, style), ("░" * (_BAR - done - busy), "dim"))


def _counts(pool: HostPool) -> str:
    status = pool.status
    others = {
        "updating": status.updating_count,
        "degraded": status.degraded_count,
        "skipped": status.skipped_count,
        "release to come": int(status.upcoming is not None),
    }
    first = (
        f"{status.updated_count}/{status.node_count} updated"
        if driver_for(pool.spec.driver).has_agent
        else f"{status.node_count} updated externally"
    )
    return ", ".join([first, *(f"{number} {word}" for word, number in others.items() if number)])


def _facts(pool: HostPool) -> Iterator[tuple[str, str, str]]:
    """Label, message and style."""
    status = pool.status
    if status.observed_generation != pool.metadata.generation:
        yield "Unobserved", "the controller has not yet seen the pool's latest change", "yellow"
    if status.target_revision:
        target = f"{status.target_revision} ({short(status.target_digest or status.target_version)})"
        if status.deployed_revision not in ("", status.target_revision):
            target += f", from {status.deployed_revision}"
        yield "Target", target, "dim"
    if pool.spec.rollout.paused and headline(pool).word != "Paused":
        yield "Paused", f"no rollout starts until `haulout resume {pool.name}`", "yellow"
    for requested in status.requested:
        yield "Requested", requested_text(pool.name, requested), "yellow"
    for label, message in waiting_lines(status.reboots_needed):
        yield label, message, "yellow"
    said = ""
    for label, message, style in _conditions(status):
        if message not in said:
            said += message
            yield label, message, style


def _conditions(status: PoolStatus) -> Iterator[tuple[str, str, str]]:
    true = {each.type: each.message for each in status.conditions if each.status == "True"}
    true |= {each.type: each.message for each in status.short_messages}
    behind = status.condition("UpToDate")
    # These three tell one story, and while hosts are on their way their own rows tell it better.
    if "Deleting" in true:
        yield "Deleting", true["Deleting"], "magenta"
    elif "Stalled" in true:
        yield "Stalled", true["Stalled"], "red"
    elif behind and behind.status == "False" and not (status.hosts and behind.reason == "RolloutInProgress"):
        yield behind.reason, behind.message, "cyan"
    elif not status.hosts and (ready := status.condition("Ready")) and ready.status == "False":
        yield "Waiting", ready.message, "cyan"
    yield "Degraded", true.get("Degraded", ""), "red"
    yield "RepairHeld", true.get("RepairHeld", ""), "yellow"
    if pending := status.condition("RolloutPending"):
        yield "Pending" if pending.status == "True" else "Note", pending.message, "yellow"
