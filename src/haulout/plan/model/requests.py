"""When someone last asked for something, and what is still owed. Every moment here is a serial."""

from collections.abc import Iterable

from haulout.api.host import Outcome, Step
from haulout.api.pool import Request, RequestKind
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool

CANCELLABLE = (RequestKind.REBOOT, RequestKind.REPAIR)


def accepted(pool: Pool, kind: RequestKind) -> list[Request]:
    return [each for each in pool.state.requests if each.kind is kind and not each.refusal]


def latest(pool: Pool, kind: RequestKind) -> dict[str, int]:
    """When each subject was last named by an accepted request. The whole pool is the empty subject."""
    return {each.subject: each.order for each in accepted(pool, kind)}


def asked_since(requests: dict[str, int], node: str, serial: int) -> bool:
    return max(requests.get("", 0), requests.get(node, 0)) > serial


def since_retry(pool: Pool, outcomes: Iterable[Outcome]) -> list[Outcome]:
    retried = max(latest(pool, RequestKind.RETRY).values(), default=0)
    return [each for each in outcomes if each.order > retried]


class Disruptions:
    """The reboots and repairs that people have asked a pool for, and have not cancelled."""

    def __init__(self, pool: Pool) -> None:
        self._asked = {} if pool.object.deleting else {kind: latest(pool, kind) for kind in CANCELLABLE}
        self._cancels = latest(pool, RequestKind.CANCEL)

    def __bool__(self) -> bool:
        return any(self._asked.values())

    def first(self, kind: RequestKind, host: Host, after: int = 0) -> int:
        """The serial of the first such request that the host has yet to serve, or 0."""
        if not (asked := self._asked.get(kind)):
            return 0
        subjects = "", host.name
        settled = max(after, served(host, kind), *(self._cancels.get(each, 0) for each in subjects))
        return min((asked[each] for each in subjects if asked.get(each, 0) > settled), default=0)

    def not_begun(self, host: Host) -> tuple[RequestKind, ...]:
        """What a cancel would withdraw. A claimed reboot serves every request from before its grant."""
        attempt = host.spec.attempt
        claimed = attempt is not None and (
            attempt.step in (Step.REBOOTING, Step.SOAKING) or host.member.has_claimed(host.spec.grant)
        )
        under_way = {RequestKind.REBOOT: attempt.granted_order} if attempt and claimed else {}
        return tuple(kind for kind in CANCELLABLE if self.first(kind, host, under_way.get(kind, 0)))


def served(host: Host, kind: RequestKind) -> int:
    """Requests of this kind up to this serial ask nothing more of the host."""
    spec = host.spec
    return spec.served_order if kind is RequestKind.REBOOT else max(spec.joined_order, spec.repaired_serial)
