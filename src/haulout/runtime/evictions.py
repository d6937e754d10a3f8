"""Sends evictions, and keeps their answers for as long as their drain lasts."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from haulout.api.external.workloads import Pod
from haulout.kube.interface import Api, ApiError, MalformedError, key_for
from haulout.plan.core.actions import Evict
from haulout.plan.core.snapshot import EvictionAnswer
from haulout.runtime.cache import Cache
from haulout.runtime.writes import pods_on


class Evictions:
    def __init__(self, api: Api, cache: Cache, clock: Callable[[], datetime]) -> None:
        self._api = api
        self._cache = cache
        self._clock = clock
        self._nodes: dict[str, str] = {}
        self.answers: dict[str, dict[str, EvictionAnswer]] = {}
        """As in `Snapshot.evictions`. An inner table is replaced, never changed, so snapshots share it."""

    def begin(self, request: Evict) -> bool:
        """Marks it as in flight, unless it already is."""
        earlier = self.answers.get(request.drain, {}).get(request.uid)
        if earlier and earlier.code is None:
            return False
        if request.drain not in self._nodes:
            self._start_drain(request)
        self._record(EvictionAnswer(request, self._clock(), tries=earlier.tries + 1 if earlier else 1))
        return True

    async def perform(self, request: Evict) -> bool:
        in_flight = self.answers[request.drain][request.uid]
        answer = replace(in_flight, code=0, message="the request was interrupted")
        try:
            await self._send(request)
            answer = replace(in_flight, code=200)
        except MalformedError:
            answer = replace(in_flight, code=200)
        except ApiError as error:
            answer = replace(
                in_flight,
                code=error.code,
                message=error.message,
                details=error.details,
                retry_after=error.retry_after,
            )
        finally:
            self._record(replace(answer, at=self._clock()))
        return answer.code == 200

    def forget_old(self) -> None:
        """A drain is over once its node's pods are no longer watched, or a later drain has the node."""
        latest = {node: drain for drain, node in self._nodes.items()}
        for drain, node in list(self._nodes.items()):
            over = latest[node] != drain or pods_on(node) not in self._cache.stores
            if over and all(answer.code is not None for answer in self.answers[drain].values()):
                del self._nodes[drain], self.answers[drain]

    def _start_drain(self, request: Evict) -> None:
        if pod := self._cache.find(Pod, key_for(request.name, request.namespace)):
            self._nodes[request.drain] = pod.spec.node_name

    def _record(self, answer: EvictionAnswer) -> None:
        drain = answer.request.drain
        self.answers[drain] = {**self.answers.get(drain, {}), answer.request.uid: answer}

    async def _send(self, pod: Evict) -> None:
        if pod.delete:
            await self._api.delete(
                Pod,
                pod.name,
                namespace=pod.namespace,
                uid=pod.uid,
                resource_version=pod.only_version,
                grace_seconds=pod.grace_seconds,
            )
        else:
            await self._api.evict(pod.name, pod.namespace, pod.uid, pod.grace_seconds, pod.only_version)
