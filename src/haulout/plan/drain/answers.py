"""What the answer to an eviction means, and how long to leave it before asking again."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from haulout.plan.core.reasons import Why
from haulout.plan.core.snapshot import EvictionAnswer
from haulout.plan.drain.findings import Rank, quoted

_WEBHOOK = re.compile(r'admission webhook "[^"]*" denied the request|AdmissionPolicy .* denied request')
_TRIES_PER_DOUBLING = 6
_LONGEST_RETRY_AFTER = 300
_RETRIED = "Haulout tries again shortly"

EVICTING = Why("Evicting", "{pods}: The pod is leaving", "Wait for it to stop")
ALREADY_GONE = Why(
    "AlreadyGone",
    "{pods}: The API server says that the pod is already gone or replaced",
    "The drain goes on when its watch shows that",
)
CONFLICT = Why("EvictionConflict", '{pods}: The pod changed while being evicted: "{words}"', _RETRIED)
BUDGET_REFUSED = Why(
    "BudgetExhausted", '{pods}: A PDB refuses the eviction: "{words}"', "Wait, or relax the PDB"
)
BUDGET_BUSY = Why(
    "BudgetNotCurrent",
    '{pods}: The PDB\'s status is catching up: "{words}"',
    "If this lasts, check kube-controller-manager",
)
BUDGETS_OVERLAP = Why(
    "BudgetsOverlap",
    '{pods}: The API server refuses the eviction: "{words}"',
    "Change or delete PDBs until one is left",
)
WEBHOOK_REFUSED = Why(
    "WebhookRefused", "{pods}: {words}", "Wait if the pod's operator is moving it, or ask its owner"
)
THROTTLED = Why("EvictionThrottled", '{pods}: The API server asks to slow down: "{words}"', _RETRIED)
NAMESPACE_ENDING = Why(
    "NamespaceTerminating",
    "{pods}: The pod will go with its namespace, which is being deleted",
    "Wait for that, or delete the pod",
)
FORBIDDEN = Why(
    "EvictionForbidden",
    '{pods}: Haulout is not allowed to remove the pod: "{words}"',
    "Check the credentials, and the right to create pods/eviction and to delete pods",
)
REJECTED = Why(
    "EvictionRejected", '{pods}: The API server rejects the request: "{words}"', "Report this as a bug"
)
UNANSWERED = Why("EvictionUnanswered", '{pods}: The eviction failed or got no answer: "{words}"', _RETRIED)


class Kind(NamedTuple):
    why: Why
    rank: Rank
    first_retry: int
    """In seconds. The delay doubles every few tries, up to `slowest_retry`."""
    slowest_retry: int


KINDS: Mapping[str, Kind] = {
    # These three are sent again only if the pod is still there, and not terminating, after so long.
    "accepted": Kind(EVICTING, Rank.UNDER_WAY, 30, 60),
    "gone": Kind(ALREADY_GONE, Rank.UNDER_WAY, 30, 60),
    "namespace": Kind(NAMESPACE_ENDING, Rank.UNDER_WAY, 300, 300),
    "conflict": Kind(CONFLICT, Rank.UNDER_WAY, 1, 30),
    "budget busy": Kind(BUDGET_BUSY, Rank.UNDER_WAY, 5, 30),
    "throttled": Kind(THROTTLED, Rank.UNDER_WAY, 2, 30),
    "budget": Kind(BUDGET_REFUSED, Rank.REFUSED, 5, 60),
    "webhook": Kind(WEBHOOK_REFUSED, Rank.REFUSED, 5, 30),
    "unanswered": Kind(UNANSWERED, Rank.REFUSED, 2, 30),
    "overlap": Kind(BUDGETS_OVERLAP, Rank.NEEDS_PERSON, 30, 60),
    "forbidden": Kind(FORBIDDEN, Rank.NEEDS_PERSON, 10, 60),
    "rejected": Kind(REJECTED, Rank.NEEDS_PERSON, 30, 60),
}
BY_BUDGET = ("budget", "budget busy", "overlap")
LEAVING = EVICTING(words="")
"""One cause from before the request until the pod is gone, so that the text changes only as pods go."""


def meaning(answer: EvictionAnswer) -> tuple[str, str]:
    """A key of KINDS, and the server's words. While a retry is in flight, the previous answer stands."""
    code, message = answer.code, quoted(answer.message)
    if code is None:
        return answer.request.after or ("accepted", "")
    if 200 <= code < 300:
        return "accepted", ""
    if _WEBHOOK.search(answer.message):  # Before the code, which the webhook picks.
        return "webhook", message
    causes = {cause.get("reason"): cause.get("message") for cause in answer.details.get("causes") or ()}
    if "DisruptionBudget" in causes:
        words = quoted(causes["DisruptionBudget"] or message)
        return "budget busy" if answer.retry_after else "budget", words
    if "NamespaceTerminating" in causes:
        return "namespace", ""
    if code == 404 or (code == 409 and "UID" in message):
        return "gone", ""
    if code == 403 and answer.details.get("kind") == "poddisruptionbudget":
        return "budget", message
    if code == 500 and "more than one PodDisruptionBudget" in message:
        return "overlap", message
    by_code = {401: "forbidden", 403: "forbidden", 408: "unanswered", 409: "conflict", 429: "throttled"}
    return by_code.get(code, "rejected" if 400 <= code < 500 else "unanswered"), message


def may_have_evicted(answer: EvictionAnswer) -> bool:
    return answer.code is None or meaning(answer)[0] in ("accepted", "unanswered")


def retry_time(answer: EvictionAnswer, kind: str, patient: bool) -> datetime:
    """Only a `patient` caller backs off."""
    doublings = min(answer.tries // _TRIES_PER_DOUBLING, 6) if patient else 0
    delay = min(KINDS[kind].first_retry << doublings, KINDS[kind].slowest_retry)
    return answer.at + timedelta(seconds=max(delay, min(answer.retry_after or 0, _LONGEST_RETRY_AFTER)))
