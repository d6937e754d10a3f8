"""Fetches the inputs from outside Kubernetes, and keeps the answers that the planner still needs."""

from collections.abc import Awaitable, Callable, Container
from dataclasses import replace
from datetime import datetime
from typing import Any, Protocol

from haulout.api.external.core import Secret
from haulout.kube.interface import Api, ApiError
from haulout.plan.core.fetches import Answer, AskPrometheus, Evaluate, Fetch, LookUp, Resolution
from haulout.registry.credentials import Credentials, CredentialsError
from haulout.registry.resolver import RegistryError, Resolved
from haulout.runtime.probes import GateProbes, Probers


class Resolves(Protocol):
    async def resolve(self, image: str, credentials: Credentials | None = None) -> Resolved: ...


class Fetches:
    def __init__(
        self,
        api: Api,
        clock: Callable[[], datetime],
        resolver: Resolves,
        namespace: str,
        probers: Probers | None = None,
    ) -> None:
        self._api = api
        self._clock = clock
        self._resolver = resolver
        self._namespace = namespace
        gates = GateProbes(api, clock, namespace, probers or Probers())
        self._fetchers: dict[type[Fetch[Any]], Callable[[Any], Awaitable[Answer]]] = {
            LookUp: self._look_up,
            Evaluate: gates.evaluate,
            AskPrometheus: gates.ask_prometheus,
        }
        self.answers: dict[Fetch[Any], Answer] = {}

    async def perform(self, fetch: Fetch[Any]) -> bool:
        answer = await self._fetchers[type(fetch)](fetch)
        if answer.error:
            earlier = self.answers.get(fetch)
            answer = replace(answer, failures=earlier.failures + 1 if earlier else 1)
        self.answers[fetch] = answer
        return not answer.error

    def keep_only(self, needed: Container[Fetch[Any]]) -> None:
        """A pool that returns to a tag must not be given what the tag meant long ago."""
        self.answers = {fetch: answer for fetch, answer in self.answers.items() if fetch in needed}

    async def _look_up(self, fetch: LookUp) -> Resolution:
        try:
            resolved = await self._resolver.resolve(fetch.subject, await self._credentials(fetch.pull_secret))
        except RegistryError as error:
            return Resolution(self._clock(), error=str(error), retry_after=error.retry_after or 0)
        except CredentialsError as error:
            return Resolution(self._clock(), error=str(error))
        return Resolution(self._clock(), digest=resolved.digest, children=resolved.children)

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
