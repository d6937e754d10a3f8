"""What banning a release, or lifting the ban, has to write, and what it leaves undone."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain, count

from msgspec.structs import replace

from haulout.api.meta import ManagedMeta
from haulout.api.policy import QuarantinedRelease, QuarantineSpec
from haulout.api.release import Release
from haulout.operations.inventory import Inventory
from haulout.operations.releases import Wanted
from haulout.plan.core.reasons import short, some
from haulout.plan.drivers import driver_for


class Result(StrEnum):
    QUARANTINED = "Quarantined"
    ALREADY_QUARANTINED = "AlreadyQuarantined"
    LIFTED = "Lifted"
    LIFTING = "Lifting"
    """It is deleted, and holds until the controller removes its finalizer."""
    NOT_QUARANTINED = "NotQuarantined"


@dataclass
class Done:
    """In one cluster."""

    result: Result
    names: list[str]
    """The QuarantinedReleases concerned."""
    gaps: list[str] = field(default_factory=list)
    """Why the release is not wholly banned, or not wholly free."""
    notes: list[str] = field(default_factory=list)
    """What is worth knowing and is no failure, such as a ban of the release together with certain files."""
    running: int | None = None
    """How many hosts are known to run it. None if that could not be read."""


def naming(wanted: Wanted, quarantines: Iterable[QuarantinedRelease]) -> list[QuarantinedRelease]:
    """Those that ban exactly this. Raises ValueError if a short digest fits several releases."""
    if not wanted.digest:
        return [each for each in quarantines if wanted.id in (each.spec.version, each.spec.revision)]
    found = [each for each in quarantines if each.spec.digest.startswith(wanted.digest)]
    if len(digests := {each.spec.digest for each in found}) > 1:
        raise ValueError(f"{wanted.digest} fits several digests: {some(digests)}")
    return found


def new_quarantine(wanted: Wanted, reason: str, taken: Collection[str]) -> QuarantinedRelease:
    """It has the name that the controller would give it, unless something else has that name."""
    if wanted.revision:
        name, spec = f"revision-{wanted.revision}", QuarantineSpec(revision=wanted.revision)
    else:
        driver = driver_for(wanted.driver)
        name, spec = driver.quarantine_for(Release(digest=wanted.digest, version=wanted.version))
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    free = next(each for each in candidates if each not in taken)
    return QuarantinedRelease(metadata=ManagedMeta(name=free), spec=replace(spec, reason=reason))


def still_allowed(wanted: Wanted, inventory: Inventory) -> Iterator[str]:
    """A pool may name one architecture of the index, in a cluster that has never seen the index."""
    whole = [each for each in inventory.quarantines if each.files_digest is None and not each.object.deleting]
    missed = {
        goal.release.id: goal.revision
        for goal in inventory.revisions.values()
        if goal.release.id in wanted.children and not any(each.covers(goal) for each in whole)
    }
    for digest, revision in missed.items():
        yield (
            f"{revision} names one architecture of it, which this cluster cannot tell. "
            f"Run `haulout quarantine {short(digest)}` too."
        )


def unknown_kernel(wanted: Wanted, inventory: Inventory) -> Iterator[str]:
    """A kernel may be banned before it is installed. But an advisory's `6.12.43` is no host's name for it."""
    if not driver_for(wanted.driver).installs_own_updates:
        return
    hosts = (host for host in inventory.hosts if host.driver == wanted.driver)
    known = {each.version for host in hosts for each in (host.booted, host.staged) if each}
    if known and wanted.version not in known:
        alike = {kernel for kernel in known if kernel.startswith(wanted.version)}
        yield (
            "No host runs or would boot a kernel of exactly this name, so it bans none of theirs. "
            f"They have {some(alike or known)}."
        )


def still_banned(wanted: Wanted, inventory: Inventory) -> Iterator[tuple[str, bool]]:
    """By a quarantine of a revision, of its index, or of one of its architectures.

    Each comes with whether it covers what was to be lifted, and not just that release with other files.
    """
    if wanted.revision:
        goal = inventory.revisions.get(wanted.revision)
        others = [each for each in inventory.quarantines if goal and each.covers(goal)]
    else:
        others = [
            each for each in inventory.quarantines if any(map(wanted.covers, (each.release, *each.children)))
        ]
    for each in others:
        if not each.object.deleting:
            subject = each.object.spec.revision or short(each.release)
            wholly = bool(wanted.revision) or not each.files_digest
            what = "it" if wholly else "it with that revision's files"
            yield (
                f"{each.object.name} still covers {what}. `haulout quarantine --lift {subject}` lifts that.",
                wholly,
            )
