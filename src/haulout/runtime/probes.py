"""The fetchers for HealthGates."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from haulout.api.external.core import Secret
from haulout.api.gate import INVALID, Finding, Watched
from haulout.kube.interface import Api, ApiError
from haulout.plan.core.fetches import AskPrometheus, Evaluate, Observation, Probe
from haulout.probes import prometheus
from haulout.probes.evaluator import Evaluator


@dataclass(frozen=True)
class Probers:
    evaluate: Callable[[str, str, Sequence[Watched]], Awaitable[Finding]] = field(
        default_factory=lambda: Evaluator().evaluate
    )
    ask_prometheus: Callable[[str, str, str, Mapping[str, bytes]], Awaitable[Finding]] = field(
        default_factory=lambda: prometheus.ask
    )


class GateProbes:
    def __init__(self, api: Api, clock: Callable[[], datetime], namespace: str, probers: Probers) -> None:
        self._api, self._clock, self._namespace, self._probers = api, clock, namespace, probers

    async def evaluate(self, probe: Evaluate) -> Observation:
        finding = await self._probers.evaluate(probe.expression, probe.node, probe.objects)
        return self._observed(probe, finding if finding.reason == INVALID else probe.instead or finding)

    async def ask_prometheus(self, probe: AskPrometheus) -> Observation:
        secret = await self._secret(probe) if probe.secret else {}
        if isinstance(secret, str):
            return self._observed(probe, Finding("Unknown", "SecretUnusable", secret))
        finding = await self._probers.ask_prometheus(probe.url, probe.query, probe.data_query, secret)
        return self._observed(probe, finding)

    async def _secret(self, probe: AskPrometheus) -> Mapping[str, bytes] | str:
        """Its data, or what is wrong. The Secret itself says where it may be sent, so no gate can choose."""
        what = f"the Secret {self._namespace}/{probe.secret}"
        try:
            secret = await self._api.get(Secret, probe.secret, self._namespace)
        except ApiError as error:
            return f"{what} cannot be read: {error}"
        if secret is None:
            return f"{what} does not exist"
        if secret.data.get("url", b"").strip().rstrip(b"/") != probe.url.encode():
            return f"{what} is not for this Prometheus: its key url must be {probe.url}"
        return secret.data

    def _observed(self, probe: Probe, finding: Finding) -> Observation:
        assert probe.asked is not None
        return Observation(self._clock(), finding=finding, asked=probe.asked)
