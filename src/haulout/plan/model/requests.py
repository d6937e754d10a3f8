"""When someone last asked for a retry, a reboot or an expedite."""

from datetime import datetime

from haulout.api.pool import RequestKind
from haulout.plan.model.pool import Pool


def latest(pool: Pool, kind: RequestKind) -> dict[str, datetime]:
    """When each subject was last named by an accepted request. The whole pool is the empty subject."""
    return {each.subject: each.at for each in pool.state.requests if each.kind is kind and not each.refusal}


def asked_since(requests: dict[str, datetime], node: str, time: datetime) -> bool:
    return requests.get("", time) > time or requests.get(node, time) > time
