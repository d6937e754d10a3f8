"""Which multi-architecture index a host's image came from.

People push and quote an index's digest, and bootc reports only the digest of the host's own architecture.
"""

from collections.abc import Iterable, Iterator, Mapping

from haulout.api.host import BootedIndex, ManagedHost
from haulout.api.release import Release
from haulout.api.state import HostPoolState, HostRevision
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.drain.indexes import once_for_each


def known_releases(snapshot: Snapshot) -> Iterator[Release]:
    """What any pool has named or looked up. A pool's state remembers releases whose revisions are pruned."""
    for state in snapshot.read(HostPoolState):
        yield from (run.release for run in state.spec.runs)
        yield from state.spec.followed.releases if state.spec.followed else ()
    for revision in snapshot.read(HostRevision):
        yield revision.spec.owner.release


def by_reported_digest(releases: Iterable[Release]) -> dict[str, str]:
    """The digest that was pushed, for each digest that a host could report."""
    named: dict[str, str] = {}
    parents: dict[str, str] = {}
    for release in releases:
        if release.digest:
            named[release.digest] = release.digest
            # Two indexes can share an image. The choice must not depend on the order of a list.
            parents |= {child: max(release.digest, parents.get(child, "")) for child in release.children}
    return named | parents


@once_for_each
def pushed_digests(snapshot: Snapshot) -> dict[str, str]:
    return by_reported_digest(known_releases(snapshot))


def pulled_index(reported: Release) -> str:
    """The index in the reference that the host pulled. Empty for a tag, or for the host's own digest."""
    pinned = reported.image.partition("@")[2]
    return pinned if pinned != reported.digest else ""


def pushed_digest(host: ManagedHost, reported: Release, known: Mapping[str, str]) -> str:
    """Empty if nothing tells."""
    noted = host.spec.booted_index
    remembered = noted.digest if noted and noted.child == reported.digest else ""
    return pulled_index(reported) or remembered or known.get(reported.digest, "")


def booted_index(snapshot: Snapshot, host: ManagedHost) -> BootedIndex | None:
    """What the host's spec should note. Hosts that Haulout has updated need no note, and so no write."""
    booted = host.status.agent.booted if host.status.agent else None
    if booted is None:
        return host.spec.booted_index
    if not booted.digest or pulled_index(booted):
        return None
    if (noted := host.spec.booted_index) and noted.child == booted.digest:
        return noted
    index = pushed_digests(snapshot).get(booted.digest, booted.digest)
    return BootedIndex(index, booted.digest) if index != booted.digest else None
