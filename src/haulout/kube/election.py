"""Leader election on a Lease, as client-go does it. No process trusts another's clock."""

import asyncio
import math
import socket
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from typing import Any, ClassVar, NoReturn, TypeVar

import msgspec
import structlog
from msgspec import Struct, field

from haulout.kube.backoff import backoff, jittered
from haulout.kube.contact import Contact
from haulout.kube.interface import Api, ApiError
from haulout.kube.meta import Meta

log = structlog.get_logger()
T = TypeVar("T")


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    lease: int = 15
    """How long the others wait for a silent leader."""
    deadline: float = 10
    """How long a leader acts on one renewal. The rest of `lease` lets its last writes land."""
    renew: float = 2
    """From the start of one renewal to the start of the next."""
    poll: float = 1

    @property
    def request(self) -> float:
        """A term lasts only if two replies in a row fit in `deadline`, so a slower one is of no use."""
        return self.deadline / 2


class _Spec(Struct, frozen=True, rename="camel"):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(Struct, frozen=True):
    API_VERSION: ClassVar[str] = "coordination.k8s.io/v1"
    KIND: ClassVar[str] = "Lease"
    PLURAL: ClassVar[str] = "leases"
    NAMESPACED: ClassVar[bool] = True

    metadata: Meta
    spec: _Spec = field(default_factory=_Spec)


class Election:
    """Any thread may use `problem`, `leading` and `fence`."""

    def __init__(
        self, name: str, namespace: str, contact: Contact, timing: Timing, unfit: Callable[[], str] = str
    ) -> None:
        """While `unfit` gives a reason, it neither takes nor renews the Lease."""
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self.problem = "the Lease has not been read yet"
        """Why it cannot take part. Empty for a leader and a standby alike."""
        self._name = name
        self._namespace = namespace
        self._contact = contact
        self._timing = timing
        self._unfit = unfit
        self._leads_until = -math.inf
        self._seen = _Spec()
        self._seen_at = -math.inf
        self._written: _Lease | None = None
        """The answer to the latest request, if that was a write. It saves the next renewal a read."""
        self._written_at = -math.inf
        """When the latest write that succeeded was sent."""

    @property
    def leading(self) -> bool:
        return monotonic() < self._leads_until

    def fence(self) -> None:
        """Call it as a write leaves. It reads the clock, so it holds for a process that was frozen too."""
        if not self.leading:
            raise ApiError(0, "this process no longer leads")

    async def run(self, api: Api, lead: Callable[[], Coroutine[Any, Any, object]]) -> NoReturn:
        """Runs `lead` anew for each term, and cancels it at the end. When cancelled, it hands over."""
        try:
            while True:
                await self._campaign(api)
                log.info("leading", identity=self.identity)
                async with asyncio.TaskGroup() as group:
                    term = group.create_task(lead())
                    try:
                        await self._hold(api)
                    finally:
                        self._leads_until = -math.inf
                        term.cancel()
                    cause = self.problem or "the Lease was not renewed in time"
                    log.warning("no longer leading", cause=cause)
        finally:
            await self._release(api)

    async def _campaign(self, api: Api) -> None:
        failures = 0
        while not await self._try(api):
            failures = failures + 1 if self.problem else 0
            await asyncio.sleep(jittered(backoff(failures + 1, self._timing.poll, 4 * self._timing.poll)))

    async def _hold(self, api: Api) -> None:
        renewed = True
        while True:
            due_in = self._written_at + self._timing.renew - monotonic()
            await asyncio.sleep(due_in if renewed else self._timing.poll / 2)
            if not self.leading:
                return
            try:
                async with asyncio.timeout(self._leads_until - monotonic()):
                    renewed = await self._try(api, renewing=True)
            except TimeoutError:
                return

    async def _try(self, api: Api, *, renewing: bool = False) -> bool:
        if reason := self._unfit():
            return self._failed(reason)
        try:
            won = await self._take(api)
        except ApiError as error:
            if error.unavailable:
                self._contact.lost()
            return False if error.code == 409 else self._failed(error.message)
        # Not after the read alone: a server that cannot write does not hear the kubelets either.
        self._contact.reached()
        if self.problem:
            log.info("reached the Lease", lease=f"{self._namespace}/{self._name}")
        self.problem = ""
        # A term that has lapsed stays over: the next one starts from fresh lists.
        won = won and (self.leading or not renewing)
        # The others count from when they see the write, which cannot be before it was sent.
        self._leads_until = self._written_at + self._timing.deadline if won else -math.inf
        return won

    def _failed(self, problem: str) -> bool:
        if problem != self.problem:
            log.warning("cannot use the Lease", lease=f"{self._namespace}/{self._name}", error=problem)
        self.problem = problem
        return False

    async def _take(self, api: Api) -> bool:
        # The write is conditional, so it fails if the Lease is no longer as it was written.
        lease, self._written = self._written, None
        # Before a term there is time to spare, and the first request must also open the connection.
        lease = lease or await self._read(
            api, self._timing.request if self.leading else self._timing.deadline
        )
        # A Lease that was deleted counts as it last stood, since its holder may not know yet.
        if lease and lease.spec != self._seen:
            if lease.spec.holder_identity not in ("", self.identity, self._seen.holder_identity):
                log.info("standing by", leader=lease.spec.holder_identity)
            self._seen, self._seen_at = lease.spec, monotonic()
        seen = self._seen
        ours = seen.holder_identity == self.identity
        if seen.holder_identity and not ours and monotonic() < self._seen_at + seen.lease_duration_seconds:
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        transitions = seen.lease_transitions + (lease is not None and not ours)
        spec = _Spec(self.identity, self._timing.lease, seen.acquire_time if ours else now, now, transitions)
        sent_at = monotonic()
        if lease:
            self._written = await self._write(api, lease, msgspec.to_builtins(spec))
        else:
            new = _Lease(Meta(self._name, self._namespace), spec)
            self._written = await _within(self._timing.request, api.create(new))
        self._seen, self._seen_at, self._written_at = spec, monotonic(), sent_at
        return True

    async def _release(self, api: Api) -> None:
        self._leads_until = -math.inf
        with suppress(ApiError):
            lease = await self._read(api, self._timing.request)
            if lease and lease.spec.holder_identity == self.identity:
                await self._write(api, lease, {"holderIdentity": ""})
                log.info("handed over")

    async def _read(self, api: Api, seconds: float) -> _Lease | None:
        return await _within(seconds, api.get(_Lease, self._name, self._namespace))

    async def _write(self, api: Api, lease: _Lease, spec: dict[str, Any]) -> _Lease:
        patch = {"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": spec}
        return await _within(
            self._timing.request, api.patch(_Lease, self._name, patch, namespace=self._namespace)
        )


async def _within(seconds: float, request: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(seconds):
            return await request
    except TimeoutError:
        raise ApiError(0, "the API server did not answer in time") from None
