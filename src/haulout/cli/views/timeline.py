"""What `haulout history --timeline` draws."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from math import ceil
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from haulout.cli.output import Columns, count, duration, indent, text
from haulout.cli.views.disruptions import disruption_json, moment
from haulout.operations.timeline import Lane, Phase, Stretch, Timeline

MOST_ROWS = 40
_GROUPS = 20
_SLOWEST = 5
_SETBACKS = 10
_LONGEST_LABEL = 24
_NUMBER_WIDTH = 8
_NARROWEST_CHART = 16
_TICK_EVERY = 12

# Each has a shape of its own, so that the chart needs no colour.
_MARKS = {
    Phase.DRAIN: ("▒", "yellow"),
    Phase.REBOOT: ("█", "cyan"),
    Phase.SOAK: ("░", "green"),
    Phase.OTHER: ("·", "dim"),
}
_TIMED = (Phase.DRAIN, Phase.REBOOT, Phase.SOAK)


class _Row(NamedTuple):
    label: str
    stretches: Sequence[Stretch]
    seconds: dict[Phase, float]


def render_timeline(pool: str, timeline: Timeline, width: int, *, every_host: bool) -> RenderableType:
    unnamed = "package updates" if timeline.of_packages else "requested reboot"
    what = f"rollout of {timeline.revision}" if timeline.revision else unnamed
    took = duration(timeline.seconds) + (" so far" if timeline.under_way else "")
    lanes = timeline.lanes
    parts: list[RenderableType] = [
        text(f"{pool}: {what}, {count(len(lanes), 'host')} in {took}", "bold"),
        text(f"From {moment(timeline.start)}   ") + _legend(timeline),
        Text(),
    ]
    if every_host or len(lanes) <= MOST_ROWS:
        rows = [_Row(lane.node, lane.stretches, lane.seconds) for lane in lanes]
        parts += _chart(timeline, rows, timeline.seconds, width)
    else:
        size = ceil(len(lanes) / _GROUPS)
        rows = [_group(lanes[first : first + size], first) for first in range(0, len(lanes), size)]
        parts += _chart(timeline, rows, timeline.seconds, width)
        parts += [
            text(f"A row has up to {size} hosts, with their longest times. --all gives each a row.", "dim")
        ]
        slowest = [
            _end_to_end(each) for each in nlargest(_SLOWEST, lanes, key=lambda each: each.total_seconds)
        ]
        parts += [Text(), text("The slowest hosts, each from its own start", "bold")]
        parts += _chart(timeline, slowest, slowest[0].stretches[-1].end, width)
    return Group(*parts, Text(), *_summary(timeline), *_setbacks(timeline, every_host=every_host))


def _legend(timeline: Timeline) -> Text:
    phases = [phase for phase in Phase if phase in _TIMED or phase in timeline.phases]
    return Text("  ").join(Text(*_MARKS[phase]) + Text(f" {phase}") for phase in phases)


def _group(lanes: Sequence[Lane], before: int) -> _Row:
    label = f"hosts {before + 1}-{before + len(lanes)}" if len(lanes) > 1 else f"host {before + 1}"
    longest = {phase: max(lane.seconds[phase] for lane in lanes) for phase in Phase}
    return _Row(label, [each for lane in lanes for each in lane.stretches], longest)


def _end_to_end(lane: Lane) -> _Row:
    """Without the time before and between its slots."""
    stretches, start = [], 0.0
    for each in lane.stretches:
        stretches.append(Stretch(each.phase, start, start + each.end - each.start))
        start = stretches[-1].end
    return _Row(lane.node, stretches, lane.seconds)


def _chart(timeline: Timeline, rows: list[_Row], seconds: float, width: int) -> Iterator[Text]:
    margin = max((len(row.label) for row in rows if len(row.label) <= _LONGEST_LABEL), default=0) + 2
    cells = max(width - margin - len(_TIMED) * _NUMBER_WIDTH, _NARROWEST_CHART)
    headers = "".join(f"{phase.upper():>{_NUMBER_WIDTH - 1}} " for phase in _TIMED)
    yield text(" " * margin + _axis(seconds, cells) + headers.rstrip(), "dim")
    for row in rows:
        fits = len(row.label) < margin
        if not fits:  # A name is never cut, since it may have to be typed.
            yield text(row.label)
        line = text((row.label if fits else "").ljust(margin)) + _bar(row.stretches, seconds, cells)
        for phase in _TIMED:
            spent = row.seconds[phase]
            slow = bool(spent) and timeline.phases[phase].is_slow(spent)
            number = f"{duration(spent) if spent else '-':>{_NUMBER_WIDTH - 1}}{'*' if slow else ' '}"
            line.append(number, "bold red" if slow else "")
        line.rstrip()
        yield line


def _axis(seconds: float, cells: int) -> str:
    """Ticks at round times."""
    least = seconds * _TICK_EVERY / cells
    round_times = [unit * each for unit in (1, 60) for each in (1, 2, 5, 10, 15, 30)]
    round_times += [3600 * hours for hours in (1, 2, 3, 6, 12)]
    step = next((each for each in round_times if each >= least), 86400 * ceil(least / 86400))
    axis = "|0"
    for tick in range(step, ceil(seconds), step):
        longer = axis.ljust(int(tick * cells / seconds)) + f"|{duration(tick)}"
        axis = longer if len(longer) <= cells else axis
    return axis.ljust(cells)


def _bar(stretches: Iterable[Stretch], seconds: float, cells: int) -> Text:
    """Each cell shows the phase that took most of its time, so even the shortest slot leaves a mark."""
    spent: dict[int, dict[Phase, float]] = defaultdict(lambda: defaultdict(float))
    scale = cells / seconds if seconds else 0
    for phase, start, end in stretches:
        left, right = start * scale, end * scale
        first = min(int(left), cells - 1)
        for cell in range(first, max(min(ceil(right), cells), first + 1)):
            spent[cell][phase] += min(right, cell + 1) - max(left, cell)
    bar = Text()
    for cell in range(cells):
        phases = spent.get(cell)
        bar.append(*(_MARKS[max(phases, key=phases.__getitem__)] if phases else (" ", "")))
    return bar


def _summary(timeline: Timeline) -> Iterator[RenderableType]:
    table = Columns("STEP", "SHARE", "MEDIAN", "LONGEST", "ON")
    for phase, each in timeline.phases.items():
        longest = each.slowest.seconds[phase]
        slow = text(f"{duration(longest)}*", "bold red") if each.is_slow(longest) else duration(longest)
        table.add(phase, f"{each.share:.0%}", duration(each.median_seconds), slow, each.slowest.node)
    yield table
    if any(each.is_slow(each.slowest.seconds[phase]) for phase, each in timeline.phases.items()):
        yield text("* At least twice the median.", "dim")


def _setbacks(timeline: Timeline, *, every_host: bool) -> Iterator[RenderableType]:
    found = [each for lane in timeline.lanes for each in lane.disruptions if each.entry.went_wrong]
    if not found:
        return
    shown, table = found if every_host else found[:_SETBACKS], Columns()
    for each in shown:
        table.add(each.node, each.entry.cause, text(each.entry.result, "red"))
    yield from (Text(), text("Did not succeed", "bold"), indent(table))
    if len(shown) < len(found):
        yield indent(f"and {len(found) - len(shown)} more")
    yield text(f"To see why, run `haulout history --node {found[0].node}`.", "dim")


def timeline_json(timeline: Timeline) -> dict[str, object]:
    return {
        "revision": timeline.revision,
        "startedAt": timeline.start,
        "seconds": round(timeline.seconds, 3),
        "underWay": timeline.under_way,
        "steps": [
            {
                "step": phase,
                "share": round(each.share, 3),
                "medianSeconds": round(each.median_seconds, 3),
                "longestSeconds": round(each.slowest.seconds[phase], 3),
                "longestOn": each.slowest.node,
            }
            for phase, each in timeline.phases.items()
        ],
        "hosts": [
            {
                "node": lane.node,
                "seconds": {str(phase): round(spent, 3) for phase, spent in lane.seconds.items()},
                "disruptions": [disruption_json(each) for each in lane.disruptions],
            }
            for lane in timeline.lanes
        ],
    }
