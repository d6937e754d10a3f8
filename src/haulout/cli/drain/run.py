"""Drives the drain planner against a cluster: watch, plan, evict, and again at every change."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.api.meta import Object
from haulout.api.patch import Json
from haulout.cli.connect import Failure
from haulout.cli.drain.access import Access
from haulout.cli.drain.surges import give_back_pods
from haulout.cli.output import warn
from haulout.cli.views.drain import Outcome, View
from haulout.kube.interface import ApiError
from haulout.kube.reflector import load
from haulout.operations.drain import Impossible, NodeChange, missing_right, next_step
from haulout.plan.core.actions import Patch
from haulout.plan.core.snapshot import LOADING, Query, Settings, Snapshot
from haulout.plan.drain import Drain, DrainOrder, Forecast, forecast, hopeless
from haulout.plan.drain.verdicts import on_node
from haulout.runtime.cache import selection
from haulout.runtime.clock import utc_now
from haulout.runtime.evictions import Evictions
from haulout.runtime.inputs import Watches, read_until_settled
from haulout.runtime.writes import send

_COALESCE_SECONDS = 0.01
_RETRY_SECONDS = 1


async def foresee(access: Access, node: Node, order: DrainOrder) -> Forecast:
    def compute(snapshot: Snapshot) -> Forecast:
        return forecast(snapshot, node, order.started, order=access.fitted(order, snapshot))

    result, snapshot = await read_until_settled(access.api, compute, Settings(), access.new_cache())
    if refusal := missing_right(snapshot):
        raise Failure(refusal)
    return result


async def drain_node(
    access: Access, node: Node, cordon: Json, order: DrainOrder, timeout: float | None, view: View
) -> Outcome:
    """`cordon` is the patch that cordons the node again if someone uncordons it."""
    run = _Run(access, node, cordon, order, view)
    try:
        async with asyncio.timeout(timeout):
            await run.until_ended()
    except TimeoutError:
        run.outcome.result = "TimedOut"
    finally:
        await run.give_back()
    view.finish(run.outcome)
    return run.outcome


class _Run:
    def __init__(self, access: Access, node: Node, cordon: Json, order: DrainOrder, view: View) -> None:
        self.outcome = Outcome(node.name)
        self._access = access
        self._node = node
        self._cordon = cordon
        self._order = order
        self._view = view
        self._cache = access.new_cache()
        self._evictions = Evictions(access.api, self._cache, utc_now)
        self._changed = asyncio.Event()
        self._sending: set[asyncio.Task[bool]] = set()
        self._patching: asyncio.Task[Object | None] | None = None
        self._node_query = Query(Node, fields=f"metadata.name={node.name}")
        self._pods_query = Query(Pod, fields=on_node(node), labels=order.pod_selector)

    async def until_ended(self) -> None:
        async with (
            Watches(self._access.api, self._cache, self._changed.set) as watches,
            asyncio.TaskGroup() as tasks,
        ):
            while not self.outcome.result:
                self._changed.clear()
                snapshot = Snapshot(self._cache.inputs(), evictions=dict(self._evictions.answers))
                try:
                    wake = await self._step(snapshot, tasks)
                except ApiError as error:
                    if 400 <= error.code < 500 and error.code not in (404, 429):
                        self.outcome.fail(error.message)
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                if not self.outcome.result:
                    watches.follow(self._access.to_watch(snapshot.asked | {self._pods_query}))
                    await self._rest(wake)
            for task in self._sending:
                task.cancel()

    async def give_back(self) -> None:
        """Undoes the surges that have not ended."""
        if self._patching:
            # A patch that was interrupted could otherwise arrive after the search for detached pods.
            await asyncio.gather(self._patching, return_exceptions=True)
        await give_back_pods(self._access.api, {self._node.name})

    async def _patch(self, patch: Patch) -> None:
        self._patching = asyncio.create_task(send(self._access.api, patch))
        try:
            if pod := await asyncio.shield(self._patching):
                self._cache.put(pod)
                self._changed.set()
        except ApiError as error:
            if error.code not in (404, 409):  # The watch brings the change that these stand for.
                raise

    async def _step(self, snapshot: Snapshot, tasks: asyncio.TaskGroup) -> datetime | None:
        name, self._order = self._node.name, self._access.fitted(self._order, snapshot)
        match next_step(snapshot, self._node, self._order, utc_now()):
            case Impossible(why):
                self.outcome.fail(why)
            case NodeChange.DELETED:
                warn(f"{name} has been deleted")
                self.outcome.result = "Drained"
            case NodeChange.UNCORDONED:
                self._cache.put(await self._access.api.patch(Node, name, self._cordon))
                warn(f"someone uncordoned {name}, so it is cordoned and drained again")
                # A new id, so that the pods that landed meanwhile are not taken for pods that came back.
                self._order = replace(self._order, id=f"{self._order.id}+")
                self._changed.set()
            case Drain() as drain:
                # First, so that a missing permission ends the drain before it has evicted anything.
                for patch in drain.patches:
                    await self._patch(patch)
                self._send(drain, tasks)
                await self._report(snapshot, drain)
                return drain.wake
        return None

    async def _report(self, snapshot: Snapshot, drain: Drain) -> None:
        answers = snapshot.evictions.get(self._order.id, {})
        self.outcome.take(drain, snapshot.read(Pod, **selection(self._pods_query)), answers)
        if not any(snapshot.inputs.get(query, LOADING).loading for query in snapshot.asked):
            self._view.update(self.outcome)
        node_known = snapshot.inputs.get(self._node_query, LOADING).known
        if hopeless(drain.reasons):
            self.outcome.fail()
        elif drain.done and node_known and await self._confirmed(snapshot):
            self.outcome.result = "Drained"

    def _send(self, drain: Drain, tasks: asyncio.TaskGroup) -> None:
        for eviction in filter(self._evictions.begin, drain.evictions):
            task = tasks.create_task(self._evictions.perform(eviction))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)
            task.add_done_callback(lambda _: self._changed.set())

    async def _confirmed(self, snapshot: Snapshot) -> bool:
        """Whether fresh reads agree. A watch may lag behind a new pod, or an uncordon."""
        queries = (self._pods_query, self._node_query)
        for query in queries:
            await load(self._access.api, query.kind, self._cache.stores[query], **selection(query))
        self._changed.set()
        inputs = self._cache.inputs()
        return all(inputs[query] is snapshot.inputs[query] for query in queries)

    async def _rest(self, wake: datetime | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout((wake - utc_now()).total_seconds() if wake else None):
                await self._changed.wait()
        await asyncio.sleep(_COALESCE_SECONDS)
