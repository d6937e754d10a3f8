"""Why an object that Haulout is removing does not go."""

from haulout.api.meta import Object
from haulout.plan.core.actions import key_of
from haulout.plan.core.objects import has_finalizer
from haulout.plan.core.reasons import Reason, Why, some
from haulout.plan.model.cluster import Pass

_PATIENCE_SECONDS = 60

FINALIZING = Why(
    "ForeignFinalizer",
    "{kind} {name} is deleted, but someone else's finalizer keeps it: {finalizers}",
    "Haulout waits for that to be removed",
)
STILL_FINALIZING = Why(
    "ForeignFinalizer",
    FINALIZING.text,
    "Check the controller that owns that finalizer. Haulout goes on once the object is gone",
    stalls=True,
)


def removal_obstacle(run: Pass, obj: Object) -> Reason | None:
    """Call it after this pass has asked for the removal."""
    meta = obj.metadata
    if meta.deletion_timestamp and meta.finalizers and not has_finalizer(obj):
        why = (
            STILL_FINALIZING if run.reached_by_day(meta.deletion_timestamp, _PATIENCE_SECONDS) else FINALIZING
        )
        return why(kind=obj.KIND, name=obj.name, finalizers=some(meta.finalizers))
    return run.lasting_refusal(key_of(obj)) if run.is_stuck_on(key_of(obj)) else None
