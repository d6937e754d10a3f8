"""Records who acted, and why, in Kubernetes Events, where no object is left to hold that."""

from collections.abc import Iterable
from typing import Annotated

from haulout.api.meta import Object
from haulout.cli.output import warn
from haulout.cli.signing import Signer, reason_option
from haulout.kube.events import Events
from haulout.kube.interface import Api, ApiError
from haulout.plan.core.reasons import some

EventReason = Annotated[str, reason_option("Why. A Kubernetes Event records it with your name.")]
"""Its default is the empty string."""


async def record_events(api: Api, sign: Signer, subjects: Iterable[Object], code: str, deed: str) -> bool:
    """Returns whether all were written. The deed is done by now, so a lost reason is only a warning."""
    events, left = Events(api, "haulout"), list(subjects)
    message = f"{sign.user or 'Someone'} {deed}" + (f": {sign.reason}" if sign.reason else "")
    while left:
        try:
            await events.send(left[-1], code, message)
        except ApiError as error:
            if sign.reason:
                lost = some({each.name for each in left})
                warn(f"your reason is not recorded for {lost}, because no Event can be written: {error}")
            return False
        left.pop()
    return True
