"""Sorts nodes into members, leavers and outsiders."""

from dataclasses import replace

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import Cause, Hold, HostSpec, ManagedHost
from haulout.api.meta import ManagedMeta
from haulout.api.pool import Disruption, External, HostPool, PoolSpec
from haulout.api.selectors import Selector
from haulout.api.state import StateSpec
from haulout.plan.core.actions import key_of
from haulout.plan.core.objects import has_finalizer, owned_meta
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health import symptom_of
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member, Memo
from haulout.plan.model.node_marks import undo_marks
from haulout.plan.model.pool import Pool
from haulout.plan.model.remediations import await_restore, doomed_nodes, unfinished_by_node

CONFLICT = Why(
    "NodeConflict",
    "Another pool also selects {nodes}. A node stays with the pool that has it, and a new one joins neither",
    "Change a nodeSelector or the nodes' labels",
    category=Category.NODE_CONFLICT,
)
CORDONED = Why(
    "CordonedByAnother", "The cordon on {nodes} is not Haulout's to lift, and counts against the budget"
)
ARRIVING = Why(
    "NodeArriving",
    "The pool selects {nodes}, which another pool has yet to release",
    "`haulout explain {node}` tells what that node waits for",
)
UNREADABLE = Why(
    "NodeDegraded",
    "The Node or ManagedHost {nodes} cannot be read, and counts as unavailable",
    "Correct or delete that object",
    stalls=True,
    category=Category.NODE_DEGRADED,
)


def assign_nodes(run: Pass, memo: Memo) -> list[Pool]:
    """Fills each pool's hosts. Returns stand-ins for pools that are gone but still have hosts."""
    nodes, hosts = run.snapshot.read(Node), run.snapshot.read(ManagedHost)
    frozen = run.snapshot.read(HostPool).malformed
    selectors = {
        name: pool.spec.node_selector
        for name, pool in run.pools.items()
        if not pool.spec.node_selector.problem()
    }
    run.nodes = memo.members(nodes.items, hosts.items, selectors)
    if doomed := doomed_nodes(run, run.nodes):
        run.nodes = run.nodes | {
            name: replace(run.nodes[name], removing=True, doomed=True) for name in doomed
        }
    unfinished = unfinished_by_node(run)

    def pool_of(stored: ManagedHost) -> Pool:
        return _pool_named(run, stored.spec.pool)

    for name, member in run.nodes.items():
        if member.skipped or len(member.selected_by) > 1:
            _count_outsider(run, member)
        if (stored := member.host) is not None:
            if stored.spec.pool not in frozen:
                pool = pool_of(stored)
                selected = pool.name in member.selected_by or pool.name not in selectors
                stays = selected and not (member.skipped or pool.releasing or stored.spec.offboarding_since)
                if pool.name == names.NO_POOL:
                    stays = _is_here_for_maintenance(run, member, stored.spec)
                _add(
                    run,
                    pool,
                    Host(member, stored, stored.spec, not stays or stored.spec.driver != pool.spec.driver),
                )
        elif name in hosts.malformed:
            keeper = run.pools.get(member.marks.pool)
            for pool in [keeper] if keeper else _takers(run, member):
                pool.unreadable.add(name)
        elif (
            (name in unfinished and await_restore(run, member, unfinished[name]))
            or name in hosts.items
            or member.marks.pool in frozen
        ):
            _await(run, member)
        else:
            _place(run, member)

    for name, stored in hosts.items.items():
        if name in nodes.malformed:
            pool_of(stored).unreadable.add(name)
        elif name not in run.nodes or run.nodes[name].host is None:
            pool_of(stored).gone.append(stored)

    _note_arrivals(run)
    return list(run.stand_ins.values())


def _pool_named(run: Pass, name: str) -> Pool:
    if name not in run.pools and name not in run.stand_ins:
        run.stand_ins[name] = _no_pool() if name == names.NO_POOL else _stand_in(run, name)
    return run.pools.get(name) or run.stand_ins[name]


def _takers(run: Pass, member: Member) -> list[Pool]:
    selecting = () if member.skipped else member.selected_by
    return [run.pools[name] for name in selecting if not run.pools[name].object.deleting]


def _is_here_for_maintenance(run: Pass, member: Member, spec: HostSpec) -> bool:
    """A node that is still in the queue moves to a pool that selects it, so as to use that pool's budget."""
    if spec.offboarding_since:
        return False
    if spec.attempt or run.maintenance.is_borrowed(member) or (spec.hold and spec.hold.healthy_since):
        return True
    is_wanted = member.name in run.maintenance.active or (spec.hold is not None and not member.skipped)
    return is_wanted and len(_takers(run, member)) != 1


def _note_arrivals(run: Pass) -> None:
    for member in run.nodes.values():
        if member.host and not member.skipped and member.selected_by != (member.host.spec.pool,):
            takers = _takers(run, member)
            if len(takers) == 1 and takers[0].name != member.host.spec.pool:
                takers[0].arriving.add(member.name)


def membership_faults(pool: Pool) -> list[Reason]:
    faults = [CONFLICT(nodes=frozenset(pool.conflicts))] if pool.conflicts else []
    return faults + ([UNREADABLE(nodes=frozenset(pool.unreadable))] if pool.unreadable else [])


def cordon_remarks(pool: Pool) -> list[Reason]:
    members = (host.member for host in pool.members)
    nodes = frozenset(each.name for each in members if each.cordoned_by_another and not each.removing)
    return [CORDONED(nodes=nodes)] if nodes else []


def _add(run: Pass, pool: Pool, host: Host) -> None:
    if run.maintenance.is_borrowed(host.member) and not (host.spec.attempt or host.spec.hold):
        host.update(hold=Hold(Cause.MAINTENANCE))  # Its ManagedHost is from an older backup.
    if pool.spec.health:
        host.symptom = symptom_of(host.member.node, pool.spec.health)
    pool.hosts.append(host)
    if not host.leaving:
        if (sentinel := driver_for(pool.spec.driver).sentinel(pool.spec)) != host.spec.sentinel:
            host.update(sentinel=sentinel)
        pool.members.append(host)


def _count_outsider(run: Pass, member: Member) -> None:
    pools = [run.pools[name] for name in member.selected_by]
    rivals = [pool for pool in pools if not pool.object.deleting]
    for pool in pools:
        if member.skipped:
            pool.skipped += 1
        elif len(rivals) > 1:
            pool.conflicts.add(member.name)


def _await(run: Pass, member: Member) -> None:
    pools = _takers(run, member)
    # Until a remediator has restored its labels, only its marks tell which pool it is in.
    if not (pools or member.skipped) and member.marks.pool in run.pools:
        pools = [run.pools[member.marks.pool]]
    for pool in pools:
        pool.awaited.add(member.name)


def _place(run: Pass, member: Member) -> None:
    """A node with no ManagedHost joins a pool, or loses whatever marks are left on it."""
    selecting = () if member.skipped else member.selected_by
    takers = _takers(run, member)
    former = run.pools.get(member.marks.pool)
    if former and former.name in selecting and not former.releasing:
        _admit(run, former, member)  # Even a pool that is deleting may still need to roll it back.
    elif former and member.marks.original and has_finalizer(former.object):
        _admit(run, former, member, leaving=True)  # Its agent has yet to undo what it staged and set.
    elif len(takers) == 1:
        _admit(run, takers[0], member)
    elif member.marks.maintenance or member.name in run.maintenance.active:
        _admit(run, _pool_named(run, names.NO_POOL), member)
    elif member.marks.pool and run.reserve_low_priority_write(key_of(member.node)):
        run.write(undo_marks(member.node))


def _admit(run: Pass, pool: Pool, member: Member, *, leaving: bool = False) -> None:
    if has_finalizer(pool.object):
        uid, serial = member.node.metadata.uid, pool.serial
        spec = HostSpec(pool.name, pool.spec.driver, uid, run.now, run.now, serial, serial, serial)
        stored = ManagedHost(metadata=owned_meta(member.name, pool.name), spec=spec)
        host = Host(member, stored, spec, leaving)
        _carry_over(pool, host)
        _add(run, pool, host)


def _carry_over(pool: Pool, host: Host) -> None:
    """From a ManagedHost that it had before. A cordon of ours stays until the host is known to be well."""
    marks = host.member.marks
    if marks.pool == pool.name:
        hold = Hold(Cause.UPDATE if marks.retry else Cause.REBOOT) if marks.closed else None
        host.update(original=marks.original, retry=marks.retry, hold=hold, node_pods=marks.node_pods)
    if marks.maintenance and not host.spec.broken_by_update:
        host.update(hold=Hold(Cause.MAINTENANCE))
    for past in pool.state.past_repairs:
        if past.node == host.name:
            host.update(repairs=past.repairs)


def _stand_in(run: Pass, name: str) -> Pool:
    """Releases the hosts of a pool whose finalizer was forced off, with the default timings."""
    meta = ManagedMeta(name=name, deletion_timestamp=run.now)
    pool = HostPool(metadata=meta, spec=PoolSpec(Selector(), external=External()))
    return Pool(pool, None, StateSpec(""), {})


def _no_pool() -> Pool:
    """Has the default timings and no budget of its own, so only the cluster's cap and quorum limit it."""
    meta = ManagedMeta(name=names.NO_POOL, finalizers=(names.FINALIZER,))
    spec = PoolSpec(Selector(), external=External(), disruption=Disruption(max_unavailable=2**31 - 1))
    return Pool(HostPool(metadata=meta, spec=spec), None, StateSpec(""), {})
