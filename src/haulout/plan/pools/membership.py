"""Sorts nodes into members, leavers and outsiders."""

from haulout.api.external.core import Node
from haulout.api.host import Cause, Hold, HostSpec, ManagedHost
from haulout.api.meta import ObjectMeta
from haulout.api.pool import External, HostPool, PoolSpec
from haulout.api.selectors import Selector
from haulout.api.state import StateSpec
from haulout.plan.core.actions import key_of
from haulout.plan.core.objects import has_finalizer, owned_meta
from haulout.plan.core.reasons import Why
from haulout.plan.model.member import Member, Memo
from haulout.plan.model.node_marks import undo_marks
from haulout.plan.model.pool import Case, Pass, Pool

CONFLICT = Why(
    "NodeConflict",
    "another pool also selects {nodes}; a node stays with the pool that has it, and a new one joins neither",
    "change a nodeSelector or the nodes' labels",
)
UNREADABLE = Why("NodeDegraded", "the Node or ManagedHost {nodes} cannot be read, and counts as unavailable")


def assign_nodes(run: Pass, memo: Memo) -> list[Pool]:
    """Fills each pool's cases. Returns stand-ins for pools that are gone but still have hosts."""
    nodes, hosts = run.snapshot.read(Node), run.snapshot.read(ManagedHost)
    frozen = run.snapshot.read(HostPool).malformed
    selectors = {
        name: pool.spec.node_selector
        for name, pool in run.pools.items()
        if not pool.spec.node_selector.problem()
    }
    run.nodes = memo.members(nodes.items, hosts.items, selectors)
    stand_ins: dict[str, Pool] = {}

    def pool_of(host: ManagedHost) -> Pool:
        name = host.spec.pool
        if name not in run.pools and name not in stand_ins:
            stand_ins[name] = _stand_in(run, name)
        return run.pools.get(name) or stand_ins[name]

    for name, member in run.nodes.items():
        if member.skipped or len(member.selected_by) > 1:
            _count_outsider(run, member)
        if (host := member.host) is not None:
            if host.spec.pool not in frozen:
                pool = pool_of(host)
                selected = pool.name in member.selected_by or pool.name not in selectors
                stays = selected and not (member.skipped or pool.releasing or host.spec.releasing_since)
                _add(pool, Case(member, host, host.spec, not stays or host.spec.driver != pool.spec.driver))
        elif name in hosts.malformed:
            if keeper := run.pools.get(member.marks.pool):
                keeper.unreadable.add(name)
        elif name not in hosts.items and member.marks.pool not in frozen:
            _place(run, member)

    for name, host in hosts.items.items():
        if name in nodes.malformed:
            pool_of(host).unreadable.add(name)
        elif name not in run.nodes or run.nodes[name].host is None:
            pool_of(host).gone.append(host)

    for pool in run.pools.values():
        if pool.conflicts:
            pool.faults.append(CONFLICT(nodes=frozenset(pool.conflicts)))
        if pool.unreadable:
            pool.faults.append(UNREADABLE(nodes=frozenset(pool.unreadable)))
    return list(stand_ins.values())


def _add(pool: Pool, case: Case) -> None:
    pool.cases.append(case)
    if not case.leaving:
        pool.members.append(case)


def _count_outsider(run: Pass, member: Member) -> None:
    pools = [run.pools[name] for name in member.selected_by]
    rivals = [pool for pool in pools if not pool.object.deleting]
    for pool in pools:
        if member.skipped:
            pool.skipped += 1
        elif len(rivals) > 1:
            pool.conflicts.add(member.name)


def _place(run: Pass, member: Member) -> None:
    """A node with no ManagedHost joins a pool, or loses whatever marks are left on it."""
    selecting = () if member.skipped else member.selected_by
    takers = [run.pools[name] for name in selecting if not run.pools[name].object.deleting]
    former = run.pools.get(member.marks.pool)
    if former and former.name in selecting and not former.releasing:
        _admit(run, former, member)  # Even a pool that is deleting may still need to roll it back.
    elif former and member.marks.original and has_finalizer(former.object):
        _admit(run, former, member, leaving=True)  # Its agent has yet to undo what it staged and set.
    elif len(takers) == 1:
        _admit(run, takers[0], member)
    elif member.marks.pool and run.take_chore(key_of(member.node)):
        run.write(undo_marks(member.node))


def _admit(run: Pass, pool: Pool, member: Member, *, leaving: bool = False) -> None:
    if has_finalizer(pool.object):
        spec = HostSpec(pool.name, pool.spec.driver, member.node.metadata.uid, run.now, run.now)
        host = ManagedHost(metadata=owned_meta(member.name, pool.name), spec=spec)
        case = Case(member, host, spec, leaving)
        _carry_over(pool, case)
        _add(pool, case)


def _carry_over(pool: Pool, case: Case) -> None:
    """From a ManagedHost that it had before. A cordon of ours stays until the host is known to be well."""
    marks = case.member.marks
    if marks.pool == pool.name:
        hold = Hold(Cause.UPDATE if marks.retry else Cause.REBOOT) if marks.closed else None
        case.update(original=marks.original, retry=marks.retry, hold=hold)
    for past in pool.state.past_repairs:
        if past.node == case.name:
            case.update(repairs=past.repairs)


def _stand_in(run: Pass, name: str) -> Pool:
    """Releases the hosts of a pool whose finalizer was forced off, with the default timings."""
    meta = ObjectMeta(name=name, deletion_timestamp=run.now)
    pool = HostPool(metadata=meta, spec=PoolSpec(Selector(), external=External()))
    return Pool(pool, None, StateSpec(""), {})
