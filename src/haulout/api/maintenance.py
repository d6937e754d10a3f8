"""HostMaintenance: a person or a tool borrows a node through the budget."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from haulout.api import limits, names
from haulout.api.meta import Condition, ManagedMeta, Model, Name, Object, PositiveSeconds, Word

EXPECTED_SECONDS = 14400


class Phase(StrEnum):
    WAITING = "Waiting"
    DRAINING = "Draining"
    READY = "Ready"
    RETURNING = "Returning"


class MaintenanceSpec(Model, frozen=True):
    node_name: Name
    """It cannot change."""
    reason: Annotated[str, Meta(min_length=1, max_length=limits.MAINTENANCE_REASON)]
    """Shown to whoever waits for the node or its slot."""
    expected_seconds: PositiveSeconds = EXPECTED_SECONDS
    """This long after it became Ready it is overdue. That raises an alert, and never uncordons the node."""


class MaintenanceStatus(Model, frozen=True):
    observed_generation: int = -1
    phase: Phase | None = None
    pool: Word = ""
    """The pool whose budget it uses. Empty for a node in no pool."""
    ready_at: datetime | None = None
    """When it first became Ready."""
    conditions: Annotated[tuple[Condition, ...], Meta(max_length=8)] = ()
    """`Ready` is true while the node is drained and is the requester's. Also `Stalled` and `Overdue`."""

    def condition(self, type_: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type_), None)

    def has(self, type_: str) -> bool:
        condition = self.condition(type_)
        return condition is not None and condition.status == "True"


class HostMaintenance(Object, frozen=True, kw_only=True):
    """Asks for a node to be drained and left alone. Delete it to give the node back."""

    API_VERSION = names.API_VERSION
    KIND = "HostMaintenance"
    PLURAL = "hostmaintenances"

    metadata: ManagedMeta
    spec: MaintenanceSpec
    status: MaintenanceStatus = MaintenanceStatus()

    @property
    def due_at(self) -> datetime | None:
        ready_at = self.status.ready_at
        return ready_at and ready_at + timedelta(seconds=self.spec.expected_seconds)
