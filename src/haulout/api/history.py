"""A host's latest disruptions. They are stored in its ManagedHost, and only commands read them."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, field

from haulout.api import limits
from haulout.api.host import Cause, ManagedHost, Note, Origins, Result, StepStart
from haulout.api.meta import Count, Model, Word
from haulout.api.serials import Serial

# The results of attempts that have no Outcome.
GIVEN_BACK = "GivenBack"
FAILED = "Failed"
VOIDED = "Voided"


class Disruption(Model, frozen=True):
    """One slot that the host held."""

    number: Count
    """Counts the host's disruptions from 1."""
    cause: Cause
    started_at: datetime
    steps: Annotated[tuple[StepStart, ...], Meta(min_length=1)]
    ended_at: datetime | None = None
    result: Word = ""
    """That of its outcome, or else `Succeeded`, `Failed`, `GivenBack`, or `Voided` by a restore."""
    note: Note = ""
    origins: Origins = ()
    omitted_steps: Count = 0
    """How many more steps came between the first two of `steps`."""
    returned_at: datetime | None = None
    """When the host went back into service. Unset if it was left cordoned."""
    revision: Word = ""
    release: Word = ""
    rollout: Serial = 0
    """The serial of the target, or of the request for a whole pool, that it was part of."""

    @property
    def went_wrong(self) -> bool:
        return self.result not in ("", Result.SUCCEEDED)


# Well above the longest that the limits on a Disruption's fields allow, or a slot could not be freed.
EncodedDisruption = Annotated[str, Meta(max_length=2**17)]


class History(Model, frozen=True):
    """The host's latest disruptions. The keys are reused in turn, so adding one needs no read of the rest."""

    disruptions: Annotated[dict[str, EncodedDisruption], Meta(max_length=limits.DISRUPTIONS)] = {}
    """Each is JSON in a string, so that the API server need not check its fields at every write of the host.

    Read them with `haulout history --node`.
    """
    recoveries: Annotated[dict[str, datetime], Meta(max_length=limits.DISRUPTIONS)] = {}
    """When a host that a disruption left cordoned went back into service, under that disruption's key."""


def encoded(entry: Disruption) -> str:
    return msgspec.json.encode(entry).decode()


def history_key(number: int) -> str:
    return str(number % limits.DISRUPTIONS)


class HostWithHistory(ManagedHost, frozen=True, kw_only=True):
    """One node of a pool, with the node's name. Written by Haulout."""

    # A model of its own, so that neither the controller nor an agent holds histories in memory.
    history: History = field(default_factory=History)
