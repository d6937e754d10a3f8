"""How many hosts run each release, in a bounded number of series."""

import re
from collections import Counter, defaultdict

from haulout.api.host import ManagedHost
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.drivers import driver_for
from haulout.plan.model.indexes import pushed_digest, pushed_digests

RELEASES_PER_POOL = 20
_DIGEST_OR_VERSION = re.compile(r"sha(256|512):[0-9a-f]{64,128}|[0-9][0-9A-Za-z._+~^-]{0,63}")


def hosts_by_release(snapshot: Snapshot) -> Counter[tuple[str, str, str]]:
    """By pool, the digest that was pushed or the version, and the digest that the hosts report."""
    known = pushed_digests(snapshot)
    pools: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for host in snapshot.read(ManagedHost):
        if booted := host.status.agent and host.status.agent.booted:
            release = pushed_digest(host, booted, known) or booted.id
            pools[host.spec.pool][_label(release), booted.digest and _label(booted.digest)] += 1
        elif driver_for(host.spec.driver).has_agent:
            pools[host.spec.pool]["unknown", ""] += 1
    counts: Counter[tuple[str, str, str]] = Counter()
    for pool, releases in pools.items():
        ranked = sorted(releases.items(), key=lambda each: (-each[1], each[0]))
        for rank, (labels, hosts) in enumerate(ranked):
            counts[pool, *(labels if rank < RELEASES_PER_POOL else ("other", ""))] += hosts
    return counts


def _label(reported: str) -> str:
    """A host can report any text."""
    return reported if _DIGEST_OR_VERSION.fullmatch(reported) else "unknown"
