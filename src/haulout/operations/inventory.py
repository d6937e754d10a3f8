"""What each host of a cluster runs, and whether that can be trusted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from haulout.api.external.core import Node
from haulout.api.external.installation import AccountPod
from haulout.api.host import ManagedHost
from haulout.api.policy import QuarantinedRelease
from haulout.api.pool import HostPool
from haulout.api.release import Goal, Release
from haulout.api.state import HostPoolState, HostRevision
from haulout.manifests import rbac
from haulout.operations.freshness import why_stale
from haulout.operations.releases import Wanted, identify
from haulout.plan.core.reasons import some
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.disruption.staging import SILENT
from haulout.plan.drivers import driver_for
from haulout.plan.model.asking import new_kernel
from haulout.plan.model.indexes import by_reported_digest, known_releases, pulled_index, pushed_digest
from haulout.plan.model.member import Member, Memo
from haulout.plan.model.quarantine import Quarantine, quarantines_in

NO_REPORT = "The agent has not said what the host runs."
SKIPPED = "The node is skipped, so no agent reports what it runs."
NOT_JOINED = "The node has no readable ManagedHost."
NO_NODE = "Its Node is gone, or cannot be read."
NO_INDEX = (
    "Nothing tells which index its image is from. Give the release as REPOSITORY@DIGEST, "
    "which is looked up in the registry."
)
_KINDS = (HostPool, ManagedHost, Node, HostRevision, HostPoolState, QuarantinedRelease)


@dataclass(frozen=True)
class HostFacts:
    node: str
    pool: str
    driver: str
    host: ManagedHost | None
    doubt: str
    """Why it may run something else than it last reported."""

    @property
    def booted(self) -> Release | None:
        return self.host.status.agent.booted if self.host and self.host.status.agent else None

    @property
    def staged(self) -> Release | None:
        """For a package host, a kernel that it has installed and would boot next."""
        agent = self.host.status.agent if self.host else None
        if agent and (goal := new_kernel(agent.kernels)):
            return goal.release
        return agent.staged if agent else None

    @property
    def assigned(self) -> Release | None:
        return self.host.spec.desired.goal.release if self.host and self.host.spec.desired else None


@dataclass(frozen=True)
class Inventory:
    installed: bool
    hosts: list[HostFacts]
    unmanaged: int
    """Nodes that no pool with an agent selects. Haulout cannot know what they run."""
    problems: list[str]
    """What could not be read."""
    releases: set[Release]
    revisions: dict[str, Goal]
    quarantines: list[Quarantine]


class Match(StrEnum):
    RUNS = "Runs"
    STAGED = "Staged"
    STAGING = "Staging"
    UNKNOWN = "Unknown"


@dataclass(frozen=True)
class Build:
    """A release as a host reports it, with the digest that was pushed if that is known."""

    reported: Release
    pushed: str

    @property
    def id(self) -> str:
        return self.pushed or self.reported.id


@dataclass(frozen=True)
class Row:
    node: str
    pool: str
    runs: Build | None
    staged: Build | None
    doubt: str
    match: Match | None = None


def take_inventory(snapshot: Snapshot, now: datetime) -> Inventory:
    inputs: dict[str, Input[Any]] = {kind.KIND: snapshot.read(kind) for kind in _KINDS}
    # In every namespace, so that nobody has to know where each cluster keeps Haulout.
    pods = inputs["Pod"] = snapshot.read(AccountPod, fields=f"spec.serviceAccountName={rbac.AGENT}")
    pools, stored = snapshot.read(HostPool), snapshot.read(ManagedHost)
    selectors = {pool.name: pool.spec.node_selector for pool in pools if _has_agent(pool)}
    members = Memo().members(snapshot.read(Node).items, stored.items, selectors)
    pods_on: dict[str, list[AccountPod]] = defaultdict(list)
    for pod in pods:
        pods_on[pod.spec.node_name].append(pod)

    facts = {}
    for member in members.values():
        if member.selected_by:
            pool = pools.items[member.selected_by[0]]
            why = SKIPPED if member.skipped else NOT_JOINED
            facts[member.name] = HostFacts(member.name, pool.name, pool.spec.driver, None, why)
    for host in stored:
        if driver_for(host.spec.driver).has_agent:
            agents = pods_on[host.name] if pods.known and not pods.malformed else None
            doubt = _doubt(host, members.get(host.name), agents, now)
            facts[host.name] = HostFacts(host.name, host.spec.pool, host.spec.driver, host, doubt)
    return Inventory(
        installed=pools.installed or stored.installed,
        hosts=[facts[name] for name in sorted(facts)],
        unmanaged=len(members.keys() - facts.keys()),
        problems=list(_problems(inputs)),
        releases={*known_releases(snapshot), *_vouched_for(facts.values())},
        revisions={revision.name: revision.goal for revision in snapshot.read(HostRevision)},
        quarantines=quarantines_in(snapshot),
    )


def _has_agent(pool: HostPool) -> bool:
    return driver_for(pool.spec.driver).has_agent


def _doubt(host: ManagedHost, member: Member | None, pods: list[AccountPod] | None, now: datetime) -> str:
    if member is None or member.host is None:
        return NO_NODE
    if member.agent is None or member.agent.booted is None:
        return NO_REPORT
    silent = any(blocker.reason == SILENT.code for blocker in host.status.blockers)
    stale = why_stale(member, pods, now, ignores_staging=silent)
    return stale.text if stale else ""


def _problems(inputs: Mapping[str, Input[Any]]) -> Iterator[str]:
    for kind, found in inputs.items():
        if found.error:
            yield f"{kind} objects cannot be read: {found.error}"
        elif not found.installed:
            yield f"The CRD of {kind} is not installed."
        elif found.malformed:
            yield f"{kind} {some(found.malformed)} cannot be read: {next(iter(found.malformed.values()))}"


def _vouched_for(hosts: Iterable[HostFacts]) -> Iterator[Release]:
    """A host that pulled an index by its digest shows one image of that index."""
    for facts in hosts:
        for reported in (facts.booted, facts.staged):
            if reported and (index := pulled_index(reported)):
                yield Release(digest=index, children=(reported.digest,))
        if facts.host and (noted := facts.host.spec.booted_index):
            yield Release(digest=noted.digest, children=(noted.child,))


def identify_in(wanted: Wanted, inventories: Iterable[Inventory]) -> Wanted:
    """A digest means the same everywhere, so what one cluster knows about it holds for all."""
    releases: set[Release] = set()
    reported: set[str] = set()
    for inventory in inventories:
        releases |= inventory.releases
        releases |= {Release(digest=each.object.spec.digest) for each in inventory.quarantines}
        for facts in inventory.hosts:
            reported |= {each.digest for each in (facts.booted, facts.staged) if each}
    return identify(wanted, releases, reported)


def pushed_in(inventories: Iterable[Inventory], wanted: Wanted | None) -> dict[str, str]:
    known = by_reported_digest(release for inventory in inventories for release in inventory.releases)
    return known | (dict.fromkeys(wanted.children, wanted.digest) if wanted else {})


def rows(inventory: Inventory, pushed: Mapping[str, str], wanted: Wanted | None) -> Iterator[Row]:
    """Every host, or those that have the release and those that might."""
    for facts in inventory.hosts:
        runs, staged = (
            Build(each, pushed_digest(facts.host, each, pushed)) if each and facts.host else None
            for each in (facts.booted, facts.staged)
        )
        if wanted is None:
            yield Row(facts.node, facts.pool, runs, staged, facts.doubt)
        elif facts.driver == wanted.driver:
            match, doubt = _match(facts, runs, staged, wanted)
            if match:
                yield Row(facts.node, facts.pool, runs, staged, doubt, match)


def _match(
    facts: HostFacts, runs: Build | None, staged: Build | None, wanted: Wanted
) -> tuple[Match | None, str]:
    def has(build: Build | None) -> bool:
        return build is not None and (wanted.covers(build.id) or wanted.covers(build.reported.id))

    if has(runs):
        return Match.RUNS, facts.doubt
    # The digest may be an index, and the host's image one of its architectures.
    untraced = wanted.digest and not wanted.complete and any(b and not b.pushed for b in (runs, staged))
    if has(staged):
        return Match.STAGED, facts.doubt
    doubt = facts.doubt or (NO_INDEX if untraced else "")
    if (assigned := facts.assigned) and any(map(wanted.covers, (assigned.id, *assigned.children))):
        return Match.STAGING, doubt
    return (Match.UNKNOWN if doubt else None), doubt
