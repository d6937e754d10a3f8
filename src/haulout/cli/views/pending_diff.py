"""What a pending rollout would change, as a unified diff."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import unified_diff

from rich.console import Group, RenderableType
from rich.text import Text

from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool, Pending
from haulout.api.release import File, Release
from haulout.api.state import HostRevision
from haulout.api.text import printable
from haulout.cli.output import Columns, ago, count, in_full, indent, text

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True)
class PendingRollout:
    pool: HostPool
    pending: Pending
    hosts: list[str]
    """Those that do not run it."""
    diff: list[str]

    def render(self) -> RenderableType:
        title = Text.assemble(
            text(self.pool.name, "bold"),
            text(f": {self.pending.revision} became pending {ago(self.pending.since)}. "),
            "By their agents' last reports, ",
            f"taking it reboots {len(self.hosts)} of {count(self.pool.status.node_count, 'host')}.",
        )
        changes = Columns()
        for change in self.pending.changes:
            changes.add(text(change.source, "yellow"), change.summary, text(change.reason, "italic"))
        return Group(title, indent(changes), Text(), *map(_diff_line, self.diff))

    def json(self) -> dict[str, object]:
        return {
            **pending_json(self.pool, self.pending),
            "reboots": self.hosts,
            "diff": "".join(f"{line}\n" for line in self.diff),
        }


def pending_json(pool: HostPool, pending: Pending) -> dict[str, object]:
    return {
        "pool": pool.name,
        "revision": pending.revision,
        "since": pending.since,
        "nodeCount": pool.status.node_count,
        "changes": in_full(pending.changes),
        "caveat": pending.caveat,
        "quarantined": bool(quarantine_message(pool)),
    }


def quarantine_message(pool: HostPool) -> str:
    """Why the pending rollout cannot be approved, if it cannot."""
    condition = pool.status.condition("RolloutPending")
    return condition.message if condition and condition.reason == "Quarantined" else ""


def diff_from_hosts(
    hosts: list[ManagedHost], revisions: Iterable[HostRevision], new: HostRevision
) -> Iterator[str]:
    """A restored pool may have no target to compare with, so each kind of host gets a diff of its own."""
    files = {"": (), **{revision.spec.files_digest: revision.spec.files for revision in revisions}}
    reports = (host.status.agent for host in hosts)
    running = Counter((agent.booted, agent.files_digest) if agent else (None, "") for agent in reports)
    for (booted, digest), number in running.most_common():
        label = count(number, "host")
        if digest not in files:
            yield (
                f"# The files last reported on {label} are in no kept revision. "
                "Those not listed below are put back."
            )
        release = new.goal.release if new.goal.release.matches(booted) else booted or Release()
        yield from diff_revision(label, release, files.get(digest, ()), new)


def diff_revision(label: str, release: Release, files: Iterable[File], new: HostRevision) -> Iterator[str]:
    if release != new.goal.release:
        what = "version" if new.goal.release.version else "image"
        names = (f"{_release_name(each)}\n" for each in (release, new.goal.release))
        yield from _hunks(*names, old_name=f"{label}: {what}", new_name=f"{new.name}: {what}")
    old_files, new_files = ({file.path: file for file in side} for side in (files, new.spec.files))
    for path in sorted(old_files.keys() | new_files.keys()):
        before, after = old_files.get(path), new_files.get(path)
        if before != after:
            yield from _hunks(
                before.content if before else "",
                after.content if after else "",
                old_name=f"{label}: {path} (mode {before.mode})" if before else "/dev/null",
                new_name=f"{new.name}: {path} (mode {after.mode})" if after else "/dev/null",
            )


def _release_name(release: Release) -> str:
    if release.digest and "@" not in release.image:
        return f"{release.image}@{release.digest}"
    return release.image or release.version or "(not reported)"


def _hunks(old: str, new: str, *, old_name: str, new_name: str) -> Iterator[str]:
    """The header always, since an empty file or a new mode has no hunk."""
    yield from (f"--- {old_name}", f"+++ {new_name}")
    for line in list(unified_diff(_lines(old), _lines(new)))[2:]:
        yield line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def _lines(content: str) -> list[str]:
    """Unlike `splitlines`, only at a newline: a carriage return is part of what is approved."""
    *whole, rest = content.split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def _diff_line(line: str) -> Text:
    style = "bold" if line.startswith(("--- ", "+++ ")) else _STYLES.get(line[:1], "")
    return Text("\t".join(map(printable, line.split("\t"))), style)
