"""From the owner's and the platform's inputs to a revision."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from weakref import ref

import msgspec
from msgspec.structs import replace

from haulout.api import limits
from haulout.api.pool import PendingChange
from haulout.api.release import File, files_digest
from haulout.api.sharing import shared
from haulout.api.state import OwnerInputs, PlatformInput, RevisionSpec
from haulout.plan.core.reasons import bounded, short, some

# Raise this whenever `render_files` changes. Running pools then show the difference as pending.
FORMAT = 1

Platform = tuple[PlatformInput, ...]

_Refs = tuple[ref[File], ...]
"""Files as a cache's key, which does not keep them in memory. Once a file is gone, no new key equals it."""


def _refs(files: Iterable[File]) -> _Refs:
    return tuple(map(ref, files))


def _files(refs: _Refs) -> tuple[File, ...]:
    """The caller of the cache still holds them all."""
    return tuple(file for each in refs if (file := each()) is not None)


def digest_of(files: tuple[File, ...]) -> str:
    return _digest_of(_refs(files))


@lru_cache(maxsize=512)
def _digest_of(files: _Refs) -> str:
    return files_digest(_files(files))


def render_files(owner: tuple[File, ...], platform: Platform) -> tuple[File, ...]:
    """Where both write a path, the owner wins."""
    files = {file.path: file for source in platform for file in source.files}
    return normal((files | {file.path: file for file in owner}).values())


def normal(files: Iterable[File]) -> tuple[File, ...]:
    """Neither their order nor the spelling of a mode means anything."""
    ordered = sorted(files, key=lambda file: file.path)
    return shared(replace(file, mode=f"{int(file.mode, 8):04o}") for file in ordered)


def render(pool: str, owner: OwnerInputs, platform: Platform) -> RevisionSpec:
    """Its sequence number is given when it is stored."""
    files = render_files(owner.files, platform)
    return RevisionSpec(pool, 0, FORMAT, owner, platform, files, digest_of(files))


def with_platform(base: RevisionSpec, platform: Platform) -> RevisionSpec:
    """`base` with the platform's changes alone, and none of what this Haulout would render differently."""
    before, after = (by_path(render_files(base.owner.files, inputs)) for inputs in (base.platform, platform))
    changed = changed_paths(before, after)
    kept = [file for file in base.files if file.path not in changed]
    files = tuple(sorted([*kept, *(after[path] for path in changed & after.keys())], key=lambda f: f.path))
    return replace(base, platform=platform, files=files, files_digest=digest_of(files))


def content(spec: RevisionSpec) -> tuple[str, str]:
    return spec.owner.release.id, spec.files_digest


def same_owner(one: OwnerInputs, other: OwnerInputs) -> bool:
    return one.release.id == other.release.id and one.files == other.files


def files_problem(owner: tuple[File, ...], platform: Platform) -> str | None:
    """Why these inputs cannot be stored in a revision, or written to a host."""
    return _files_problem(_refs(owner), tuple((s.name, s.reason, _refs(s.files)) for s in platform))


@lru_cache(maxsize=512)
def _files_problem(own: _Refs, sources: tuple[tuple[str, str, _Refs], ...]) -> str | None:
    owner = _files(own)
    platform = [PlatformInput(name, reason, _files(files)) for name, reason, files in sources]
    size = len(msgspec.json.encode([owner, platform]))
    if size > limits.REVISION_FILE_BYTES:
        return f"the pool's files come to {size} bytes, over the limit of {limits.REVISION_FILE_BYTES}"
    paths = {file.path for file in owner} | {file.path for source in platform for file in source.files}
    for path in sorted(paths):
        parent = path
        while parent := parent.rpartition("/")[0]:
            if parent in paths:
                return f"{parent!r} is a file, so {path!r} cannot be written"
    return None


def differences(target: RevisionSpec | None, pending: RevisionSpec, pin: str) -> Iterator[PendingChange]:
    """One entry for each source of what `pending` would change."""
    if target is None:
        summary = f"the hosts do not all run {short(pending.owner.release.id)} with the pool's files"
        yield PendingChange("Restore", summary, "the pool was restored, and reboots nothing by itself")
        return
    if not same_owner(target.owner, pending.owner):
        summary = f"the pool's spec asks for {short(pending.owner.release.id)}"
        if target.owner.files != pending.owner.files:
            summary += " and " + _summary(by_path(target.owner.files), by_path(pending.owner.files))
        yield PendingChange(pin or "Restore", bounded(summary), "the pool holds its revision")
    owners = {file.path for file in pending.owner.files}
    old, new = ({source.name: source for source in spec.platform} for spec in (target, pending))
    for name in sorted(old.keys() | new.keys()):
        before, after = (
            {file.path: file for file in side[name].files if file.path not in owners} if name in side else {}
            for side in (old, new)
        )
        if before != after:
            reason = new[name].reason if name in new else "it no longer applies to this pool"
            yield PendingChange(f"PlatformConfig/{name}", _summary(before, after), reason)
    stored, afresh = by_path(target.files), by_path(render_files(target.owner.files, target.platform))
    if stored != afresh:
        yield PendingChange("Haulout", _summary(stored, afresh), "this Haulout renders the files differently")


def by_path(files: Iterable[File]) -> dict[str, File]:
    return {file.path: file for file in files}


def changed_paths(before: dict[str, File], after: dict[str, File]) -> set[str]:
    return {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


def _summary(before: dict[str, File], after: dict[str, File]) -> str:
    changed = changed_paths(before, after)
    groups = {
        "adds": changed - before.keys(),
        "changes": changed & before.keys() & after.keys(),
        "removes": changed - after.keys(),
    }
    return bounded("; ".join(f"{verb} {some(paths)}" for verb, paths in groups.items() if paths))
