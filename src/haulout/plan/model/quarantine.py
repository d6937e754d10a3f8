"""What each QuarantinedRelease covers."""

from collections.abc import Mapping
from dataclasses import dataclass

from haulout.api import names
from haulout.api.policy import QuarantinedRelease
from haulout.api.release import Goal
from haulout.api.state import HostRevision
from haulout.plan.core.actions import Patch
from haulout.plan.core.snapshot import Snapshot


@dataclass(frozen=True)
class Quarantine:
    object: QuarantinedRelease
    release: str
    files_digest: str | None
    """None covers the release with any files."""
    children: tuple[str, ...] = ()
    """A pool may name one architecture of a quarantined index."""

    @property
    def stored(self) -> bool:
        """False in the pass that trips. It holds hosts at once, but nothing rolls back on it yet."""
        return bool(self.object.metadata.uid)

    def covers(self, goal: Goal) -> bool:
        release = goal.release
        named = self.release == release.id or self.release in release.children or release.id in self.children
        return named and self.files_digest in (None, goal.files_digest)


def quarantine_from(
    quarantine: QuarantinedRelease, revisions: Mapping[str, HostRevision]
) -> Quarantine | None:
    """A revision is quarantined by its content, so that it stays so under another name or in another pool."""
    spec = quarantine.spec
    if not spec.revision:
        releases = (each.spec.owner.release for each in revisions.values())
        children = next((each.children for each in releases if each.digest == spec.digest), ())
        return Quarantine(quarantine, spec.digest or spec.version.removeprefix("v"), None, children)
    if revision := revisions.get(spec.revision):
        return Quarantine(quarantine, *revision.goal.content)
    if spec.evidence:
        return Quarantine(quarantine, *spec.evidence[-1].content)
    match quarantine.metadata.annotations.get(names.COVERS_ANNOTATION, "").split(","):
        case [spec.revision, release, files_digest]:
            return Quarantine(quarantine, release, files_digest)
    return None


def record_content(quarantine: Quarantine) -> Patch | None:
    """An admin's quarantine of a revision must outlive the revision, which goes with its pool."""
    obj, spec = quarantine.object, quarantine.object.spec
    if not spec.revision or spec.evidence:
        return None
    record = {names.COVERS_ANNOTATION: f"{spec.revision},{quarantine.release},{quarantine.files_digest}"}
    known = record.items() <= obj.metadata.annotations.items()
    return None if known else Patch(obj, {"metadata": {"annotations": record}})


def quarantines_in(snapshot: Snapshot) -> list[Quarantine]:
    revisions = snapshot.read(HostRevision).items
    objects = sorted(snapshot.read(QuarantinedRelease), key=lambda each: each.name)
    return [quarantine for each in objects if (quarantine := quarantine_from(each, revisions))]
