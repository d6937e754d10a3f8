"""The life of an attempt. None is "no slot".

Two rules make it safe. The Node follows the stored step, one write later. And a claim always wins over a
withdrawal, because both writes are conditional on the version of the ManagedHost that holds the grant.
"""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec.structs import replace

from haulout.api.host import HostSpec, Step


class Trigger(StrEnum):
    SLOT_GIVEN = "slot given"
    DRAINED = "drained"
    REMEDIATION_DUE = "remediation due"
    HANDED_OVER = "handed over"
    ENDED = "maintenance ended"
    REQUESTED_AGAIN = "requested again"
    WITHDRAWN = "withdrawn"
    TIMED_OUT = "timed out"
    DISTURBED = "no longer drained"
    PUT_OFF = "put off"
    CLAIMED = "claimed"
    RENOUNCED = "renounced"
    VERIFIED = "verified"
    SYMPTOM_GONE = "symptom gone"
    RECOVERED = "recovered"
    ESCALATED = "next repair step"
    FAILED = "failed"
    SOAKED = "soaked"
    RETURNED = "returned"
    VOIDED = "restored from a backup"
    NODE_DELETED = "Node deleted"


FROM_ANY_STEP = (Trigger.VOIDED, Trigger.NODE_DELETED)
TRANSITIONS: dict[tuple[Step | None, Trigger], Step | None] = {
    (None, Trigger.SLOT_GIVEN): Step.DRAINING,
    (Step.DRAINING, Trigger.DRAINED): Step.GRANTED,
    (Step.DRAINING, Trigger.REMEDIATION_DUE): Step.REMEDIATING,
    (Step.DRAINING, Trigger.WITHDRAWN): Step.GIVING_BACK,
    (Step.DRAINING, Trigger.TIMED_OUT): Step.GIVING_BACK,
    (Step.DRAINING, Trigger.ESCALATED): Step.DRAINING,
    (Step.DRAINING, Trigger.RECOVERED): Step.SOAKING,
    (Step.DRAINING, Trigger.FAILED): None,
    (Step.GRANTED, Trigger.CLAIMED): Step.REBOOTING,
    (Step.GRANTED, Trigger.DISTURBED): Step.DRAINING,
    (Step.GRANTED, Trigger.ESCALATED): Step.DRAINING,
    (Step.GRANTED, Trigger.WITHDRAWN): Step.GIVING_BACK,
    (Step.GRANTED, Trigger.TIMED_OUT): Step.GIVING_BACK,
    (Step.REBOOTING, Trigger.VERIFIED): Step.SOAKING,
    (Step.REBOOTING, Trigger.RECOVERED): Step.SOAKING,
    (Step.REBOOTING, Trigger.ESCALATED): Step.DRAINING,
    (Step.REBOOTING, Trigger.RENOUNCED): Step.GIVING_BACK,
    (Step.REBOOTING, Trigger.FAILED): None,
    (Step.REMEDIATING, Trigger.RECOVERED): Step.SOAKING,
    (Step.REMEDIATING, Trigger.ESCALATED): Step.DRAINING,
    (Step.REMEDIATING, Trigger.PUT_OFF): Step.DRAINING,
    (Step.DRAINING, Trigger.SYMPTOM_GONE): Step.CLEANING_UP,
    (Step.REBOOTING, Trigger.SYMPTOM_GONE): Step.CLEANING_UP,
    (Step.REMEDIATING, Trigger.SYMPTOM_GONE): Step.CLEANING_UP,
    (Step.CLEANING_UP, Trigger.RECOVERED): Step.SOAKING,
    (Step.CLEANING_UP, Trigger.ESCALATED): Step.DRAINING,
    (Step.CLEANING_UP, Trigger.FAILED): None,
    (Step.DRAINING, Trigger.HANDED_OVER): Step.IN_MAINTENANCE,
    (Step.DRAINING, Trigger.ENDED): Step.RETURNING,
    (Step.IN_MAINTENANCE, Trigger.DISTURBED): Step.DRAINING,
    (Step.IN_MAINTENANCE, Trigger.ENDED): Step.RETURNING,
    (Step.RETURNING, Trigger.REQUESTED_AGAIN): Step.DRAINING,
    (Step.RETURNING, Trigger.VERIFIED): Step.SOAKING,
    (Step.RETURNING, Trigger.FAILED): None,
    (Step.SOAKING, Trigger.SOAKED): None,
    (Step.SOAKING, Trigger.FAILED): None,
    (Step.GIVING_BACK, Trigger.RETURNED): None,
    **{(step, trigger): None for step in Step for trigger in FROM_ANY_STEP},
}


def moved(spec: HostSpec, trigger: Trigger, now: datetime, **changes: Any) -> HostSpec:
    """The spec after its attempt has taken one transition. Raises KeyError for one that the table lacks."""
    assert spec.attempt is not None
    step = TRANSITIONS[spec.attempt.step, trigger]
    attempt = step and replace(spec.attempt, step=step, since=now, **changes)
    return replace(
        spec, attempt=attempt, grant=spec.grant if step in (Step.GRANTED, Step.REBOOTING) else None
    )
