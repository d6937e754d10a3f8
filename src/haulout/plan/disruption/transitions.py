"""The life of an attempt. None is "no slot".

Two rules make it safe. The Node follows the stored step, one write later. And a claim always wins over a
withdrawal, because both writes are conditional on the version of the ManagedHost that holds the grant.
"""

from enum import StrEnum

from haulout.api.host import Step


class Event(StrEnum):
    SLOT_GIVEN = "slot given"
    DRAINED = "drained"
    REMEDIATION_DUE = "remediation due"
    WITHDRAWN = "withdrawn"
    TIMED_OUT = "timed out"
    DISTURBED = "no longer drained"
    PUT_OFF = "put off"
    CLAIMED = "claimed"
    RENOUNCED = "renounced"
    VERIFIED = "verified"
    RECOVERED = "recovered"
    ESCALATED = "next repair step"
    FAILED = "failed"
    SOAKED = "soaked"
    RETURNED = "returned"


TRANSITIONS: dict[tuple[Step | None, Event], Step | None] = {
    (None, Event.SLOT_GIVEN): Step.DRAINING,
    (Step.DRAINING, Event.DRAINED): Step.GRANTED,
    (Step.DRAINING, Event.REMEDIATION_DUE): Step.REMEDIATING,
    (Step.DRAINING, Event.WITHDRAWN): Step.GIVING_BACK,
    (Step.DRAINING, Event.TIMED_OUT): Step.GIVING_BACK,
    (Step.DRAINING, Event.ESCALATED): Step.DRAINING,
    (Step.DRAINING, Event.RECOVERED): Step.SOAKING,
    (Step.DRAINING, Event.FAILED): None,
    (Step.GRANTED, Event.CLAIMED): Step.REBOOTING,
    (Step.GRANTED, Event.DISTURBED): Step.DRAINING,
    (Step.GRANTED, Event.ESCALATED): Step.DRAINING,
    (Step.GRANTED, Event.WITHDRAWN): Step.GIVING_BACK,
    (Step.GRANTED, Event.TIMED_OUT): Step.GIVING_BACK,
    (Step.REBOOTING, Event.VERIFIED): Step.SOAKING,
    (Step.REBOOTING, Event.RECOVERED): Step.SOAKING,
    (Step.REBOOTING, Event.ESCALATED): Step.DRAINING,
    (Step.REBOOTING, Event.RENOUNCED): Step.GIVING_BACK,
    (Step.REBOOTING, Event.FAILED): None,
    (Step.REMEDIATING, Event.RECOVERED): Step.SOAKING,
    (Step.REMEDIATING, Event.ESCALATED): Step.DRAINING,
    (Step.REMEDIATING, Event.PUT_OFF): Step.DRAINING,
    (Step.SOAKING, Event.SOAKED): None,
    (Step.SOAKING, Event.FAILED): None,
    (Step.GIVING_BACK, Event.RETURNED): None,
}
