"""What `haulout drain` shows: a preview, live progress and how it ended."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner

from haulout.api.external.workloads import Pod
from haulout.api.patch import Json
from haulout.cli.output import (
    Format,
    Log,
    console,
    count,
    duration,
    indent,
    indented_table,
    show,
    text,
    warn,
)
from haulout.plan.core.reasons import Reason, sentences, some
from haulout.plan.core.snapshot import EvictionAnswer, Input
from haulout.plan.drain import Drain, Forecast
from haulout.plan.drain.answers import EVICTING
from haulout.plan.drain.findings import Findings, Rank
from haulout.plan.drain.verdicts import LAST, Verdict


@dataclass
class Outcome:
    node: str
    result: Literal["", "Drained", "TimedOut", "Failed"] = ""
    """Empty while the drain runs."""
    error: str = ""
    gone: dict[str, str] = field(default_factory=dict)
    """The keys of the pods that were asked to leave and have, by UID."""
    remaining: tuple[str, ...] = ()
    reasons: tuple[Reason, ...] = ()
    left: tuple[Reason, ...] = ()
    not_surged: dict[str, Reason] = field(default_factory=dict)
    """By the pod's key."""
    began: float = field(default_factory=time.monotonic)
    seconds: float = 0

    def take(self, drain: Drain, pods: Input[Pod], answers: Mapping[str, EvictionAnswer]) -> None:
        self.reasons = drain.reasons
        self.not_surged.update(drain.not_surged)
        if pods.known:
            self.remaining, self.left = drain.remaining, drain.left
            for uid in answers.keys() - drain.pod_uids:
                self.gone[uid] = f"{answers[uid].request.namespace}/{answers[uid].request.name}"

    def fail(self, error: str = "") -> None:
        self.result, self.error = "Failed", error

    def complaint(self) -> str:
        why = "Time is up" if self.result == "TimedOut" else self.error
        parts = [why, *([] if self.error else map(str, self.reasons[:1]))]
        parts += [f"These pods are left on it: {some(self.remaining)}"] if self.remaining else []
        return f"{self.node} is not drained: {sentences(*parts)}"

    def as_json(self) -> Json:
        return {
            "name": self.node,
            "result": self.result,
            "error": self.error,
            "seconds": round(self.seconds, 1),
            "removed": sorted(self.gone.values()),
            "remaining": self.remaining,
            "reasons": _reasons_json([*self.reasons, *self.left, *_grouped(self.not_surged)]),
        }


class View:
    """Says nothing while it runs, as JSON output needs."""

    def update(self, outcome: Outcome) -> None:
        pass

    def finish(self, outcome: Outcome) -> None:
        outcome.seconds = time.monotonic() - outcome.began
        for reason in (*outcome.left, *_grouped(outcome.not_surged)):
            warn(str(reason))


class _Lines(View):
    """For a log: each piece of news once."""

    def __init__(self) -> None:
        self._log = Log()

    def update(self, outcome: Outcome) -> None:
        waits = [str(reason) for reason in outcome.reasons if reason.why is not EVICTING]
        self._log.say([*(f"{key} is gone" for key in outcome.gone.values()), *waits])

    def finish(self, outcome: Outcome) -> None:
        super().finish(outcome)
        summary = f"{count(len(outcome.gone), 'pod')} gone in {duration(outcome.seconds)}"
        if outcome.result == "Drained":
            show(text(f"{outcome.node} is drained: {summary}", "green"))
            return
        show(text(f"{outcome.node} is not drained, and stays cordoned: {summary}", "red"))
        show(*(indent(str(reason)) for reason in outcome.reasons))
        if outcome.remaining:
            show("Left on it:", *map(indent, outcome.remaining))


class _Board(_Lines):
    """For a terminal: the present state, redrawn in place."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self._spinner = Spinner("dots")

    def update(self, outcome: Outcome) -> None:
        gone = len(outcome.gone)
        total = count(gone + len(outcome.remaining), "pod")
        self._spinner.update(text=text(f"Draining {outcome.node}: {gone} of {total} gone"))
        self._live.update(Group(self._spinner, *(indent(str(reason)) for reason in outcome.reasons)))

    def finish(self, outcome: Outcome) -> None:
        self._live.stop()
        super().finish(outcome)


@contextmanager
def progress(node: str, output: Format) -> Iterator[View]:
    if output is Format.JSON:
        yield View()
        return
    show(f"{node} is cordoned")
    if (terminal := console()).is_terminal:
        with Live(console=terminal, transient=True, refresh_per_second=8) as live:
            yield _Board(live)
    else:
        yield _Lines()


def preview_lines(node: str, forecast: Forecast) -> Iterator[RenderableType]:
    yield text(f"{node} would be cordoned and drained. Nothing was changed.", "bold")
    for number, (order, batch) in enumerate(_batches(forecast), start=1):
        yield f"Batch {number} ({'system-critical' if order == LAST else f'order {order}'}):"
        yield indented_table((verdict.pod.key, _action(verdict).lower(), verdict.source) for verdict in batch)
    if staying := [verdict for verdict in forecast.verdicts if verdict.stays]:
        yield "Staying:"
        yield indented_table((verdict.pod.key, verdict.source) for verdict in staying)
    if not_surged := _not_surged(forecast):
        yield "Not surged:"
        yield from (indent(str(reason)) for reason in not_surged)
    yield text("Likely blockers:", "yellow") if forecast.blockers else "No blocker is in sight."
    yield from (indent(str(reason)) for reason in forecast.blockers)


def preview_json(node: str, forecast: Forecast) -> Json:
    def pods(verdicts: Iterable[Verdict]) -> list[Json]:
        return [{"pod": each.pod.key, "action": _action(each), "because": each.source} for each in verdicts]

    return {
        "name": node,
        "batches": [{"order": order, "pods": pods(batch)} for order, batch in _batches(forecast)],
        "staying": pods(verdict for verdict in forecast.verdicts if verdict.stays),
        "notSurged": _reasons_json(_not_surged(forecast)),
        "blockers": _reasons_json(forecast.blockers),
    }


def _not_surged(forecast: Forecast) -> list[Reason]:
    return _grouped({each.pod.key: each.not_surged for each in forecast.verdicts if each.not_surged})


def _grouped(by_pod: Mapping[str, Reason]) -> list[Reason]:
    findings = Findings()
    for key, reason in by_pod.items():
        findings.add(Rank.LATER, reason, key)
    return list(findings.reasons())


def _batches(forecast: Forecast) -> Iterator[tuple[int, Iterator[Verdict]]]:
    leaving = sorted((each for each in forecast.verdicts if not each.stays), key=lambda each: each.order)
    return groupby(leaving, key=lambda each: each.order)


def _action(verdict: Verdict) -> str:
    if verdict.stays:
        return "Stay"
    if verdict.surges:
        return "Surge"
    return "Wait" if verdict.wait or verdict.pod.deleting else "Evict"


def _reasons_json(reasons: Iterable[Reason]) -> list[Json]:
    return [{"reason": reason.code, "message": reason.text, "wayOut": reason.way_out} for reason in reasons]
