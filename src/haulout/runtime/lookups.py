"""Looks images up in their registries, and keeps the answers that a pool still needs."""

from collections.abc import Callable
from datetime import datetime
from typing import Protocol

from haulout.api.external.core import Secret
from haulout.api.pool import HostPool
from haulout.kube.interface import Api, ApiError
from haulout.plan.core.actions import LookUp
from haulout.plan.core.snapshot import Query, Resolution
from haulout.registry.credentials import Credentials, CredentialsError
from haulout.registry.resolver import RegistryError, Resolved
from haulout.runtime.cache import Cache


class Resolves(Protocol):
    async def resolve(self, image: str, credentials: Credentials | None = None) -> Resolved: ...


class LookUps:
    def __init__(
        self, api: Api, cache: Cache, clock: Callable[[], datetime], resolver: Resolves, namespace: str
    ) -> None:
        self._api = api
        self._cache = cache
        self._clock = clock
        self._resolver = resolver
        self._namespace = namespace
        self.answers: dict[LookUp, Resolution] = {}

    async def perform(self, request: LookUp) -> bool:
        try:
            resolved = await self._resolver.resolve(
                request.image, await self._credentials(request.pull_secret)
            )
        except (RegistryError, CredentialsError) as error:
            earlier = self.answers.get(request)
            self.answers[request] = Resolution(
                self._clock(),
                error=str(error),
                failures=earlier.failures + 1 if earlier else 1,
                retry_after=(error.retry_after or 0) if isinstance(error, RegistryError) else 0,
            )
            return False
        self.answers[request] = Resolution(self._clock(), resolved.digest, resolved.children)
        return True

    def forget_old(self) -> None:
        """A pool that returns to a tag must not be given what the tag meant long ago."""
        pools = self._cache.stores.get(Query(HostPool))
        if pools and self.answers:
            used = {
                LookUp(bootc.image, bootc.pull_secret_ref.name if bootc.pull_secret_ref else "")
                for pool in pools.items.values()
                if (bootc := pool.spec.bootc)
            }
            self.answers = {request: answer for request, answer in self.answers.items() if request in used}

    async def _credentials(self, name: str) -> Credentials | None:
        if not name:
            return None
        what = f"pull Secret {self._namespace}/{name}"
        try:
            secret = await self._api.get(Secret, name, self._namespace)
        except ApiError as error:
            raise CredentialsError(f"cannot read {what}: {error}") from None
        if secret is None:
            raise CredentialsError(f"{what} does not exist")
        return Credentials.from_secret(secret)
