"""Turns other tools' manifests into Haulout's, and prints them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from haulout.api import limits
from haulout.api.external.bootc_operator import BootcNodePool
from haulout.api.external.medik8s import NodeHealthCheck
from haulout.api.meta import Object
from haulout.api.text import printable
from haulout.compat.bootc_pools import import_bootc_pool
from haulout.compat.brupop import import_brupop, is_brupop_values
from haulout.compat.drain_rules import MachineDrainRule, import_drain_rules
from haulout.compat.health_checks import import_health_check
from haulout.compat.imported import Imported
from haulout.compat.kured.chart import kured_values
from haulout.compat.kured.daemon_set import is_kured_daemon_set
from haulout.compat.kured.importer import import_kured
from haulout.compat.manifests import Manifest
from haulout.documents.writer import dump

_KINDS = (BootcNodePool, MachineDrainRule, NodeHealthCheck)


@dataclass(frozen=True)
class Import:
    objects: list[Imported]
    passed_over: list[Manifest]

    def notes(self) -> Iterator[str]:
        versions = {kind.KIND: kind.API_VERSION for kind in _KINDS}
        for manifest in self.passed_over:
            note = f"{manifest.where}: passed over {manifest}"
            if expected := versions.get(manifest.kind):
                note += f": its apiVersion is {manifest.api_version}, and only {expected} can be imported"
            yield note

    def warnings(self) -> Iterator[str]:
        for imported in self.objects:
            subject = f"{imported.kind.KIND}/{imported.name}" if imported.spec else imported.sources[0]
            yield from (f"{imported.sources[0].where}: {subject}: {text}" for text in imported.warnings)

    def yaml(self) -> str:
        # Comments with no object go first, so that no document is empty.
        left_out = [_comments(imported) + "\n" for imported in self.objects if not imported.spec]
        documents = [
            _comments(imported) + dump(imported.manifest()) for imported in self.objects if imported.spec
        ]
        return "".join(left_out) + "---\n".join(documents)


def import_manifests(manifests: list[Manifest], namespace: str) -> Import:
    """`namespace` is Haulout's own. Raises ManifestError."""
    bootc_pools, checks = _distinct(manifests, BootcNodePool), _distinct(manifests, NodeHealthCheck)
    # Each check is compared with every pool, so the numbers are bounded first.
    if excess := bootc_pools[limits.POOLS :] or checks[limits.POOLS :]:
        raise excess[0].error(f"too many of this kind: a cluster has at most {limits.POOLS} HostPools")
    pools = [import_bootc_pool(manifest, namespace) for manifest in bootc_pools]
    if values := list(filter(is_brupop_values, manifests)):
        brupop = import_brupop(values)
        while brupop.name in {pool.name for pool in pools}:
            brupop.name += "-brupop"
        pools.append(brupop)
    kured_files = kured_values([m for m in manifests if not m.kind and not is_brupop_values(m)])
    kured_daemons = list(filter(is_kured_daemon_set, manifests))
    with_kured = import_kured(kured_daemons, kured_files, manifests, pools, namespace)
    for manifest in checks:
        if pool := import_health_check(manifest, pools):
            pools.append(pool)
    # `kubectl apply` goes in order, and a pool must not start before what holds it back exists.
    objects = [*with_kured, *pools, *import_drain_rules(_distinct(manifests, MachineDrainRule))]
    for imported in objects:
        _check_limits(imported)

    used = {id(m) for m in (*values, *kured_files, *kured_daemons)}
    used |= {id(m) for imported in objects for m in imported.sources}
    others = [m for m in manifests if id(m) not in used and not any(m.is_a(k) for k in _KINDS)]
    for manifest in others:
        if not manifest.kind and {"apiVersion", "metadata", "spec"} & manifest.body.keys():
            raise manifest.error("kind is missing")
    return Import(objects, others)


def _distinct(manifests: Iterable[Manifest], kind: type[Object]) -> list[Manifest]:
    """The same object may come twice, as from a file and from the cluster, but not in two forms."""
    seen: dict[tuple[str, str], Manifest] = {}
    for manifest in filter(lambda manifest: manifest.is_a(kind), manifests):
        first = seen.setdefault((manifest.namespace if kind.NAMESPACED else "", manifest.name), manifest)
        if first.body.get("spec") != manifest.body.get("spec"):
            raise manifest.error(f"it is also at {first.where}, with another spec")
    return list(seen.values())


def _check_limits(imported: Imported) -> None:
    try:
        if imported.spec:
            msgspec.convert(imported.manifest(), imported.kind)
    except msgspec.ValidationError as error:
        raise imported.sources[-1].error(f"does not fit a {imported.kind.KIND}: {error}") from None


def _comments(imported: Imported) -> str:
    sources = dict.fromkeys(map(_describe, imported.sources))
    lines = [f"From {' and '.join(sources)}", *(f"WARNING: {text}" for text in imported.warnings)]
    return "".join(f"# {printable(line)}\n" for line in lines)


def _describe(source: Manifest) -> str:
    if not source.kind:
        return "Brupop's Helm values" if is_brupop_values(source) else "kured's Helm values"
    return f"{source} in namespace {source.namespace}" if source.namespace else str(source)
