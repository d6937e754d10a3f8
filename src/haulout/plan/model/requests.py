"""When someone last asked for a retry, a reboot or an expedite. Every moment here is a serial."""

from haulout.api.pool import Request, RequestKind
from haulout.plan.model.pool import Pool


def accepted(pool: Pool, kind: RequestKind) -> list[Request]:
    return [each for each in pool.state.requests if each.kind is kind and not each.refusal]


def latest(pool: Pool, kind: RequestKind) -> dict[str, int]:
    """When each subject was last named by an accepted request. The whole pool is the empty subject."""
    return {each.subject: each.order for each in accepted(pool, kind)}


def asked_since(requests: dict[str, int], node: str, serial: int) -> bool:
    return max(requests.get("", 0), requests.get(node, 0)) > serial
