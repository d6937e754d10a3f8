"""`--reason`, and the annotation with which a command says who asks and why. It is valid on all our kinds."""

from typing import Annotated, NamedTuple

import typer

from haulout.api import limits
from haulout.api.external.access import SelfSubjectReview
from haulout.api.meta import Model, Object, ObjectMeta
from haulout.api.requester import CREATE, Signature
from haulout.cli.output import warn
from haulout.kube.interface import Api, ApiError
from haulout.plan.model.requesters import spec_digest


def checked_reason(reason: str) -> str:
    if len(reason) > limits.REASON_LENGTH:
        raise typer.BadParameter(
            f"it has {len(reason)} characters, and at most {limits.REASON_LENGTH} are kept"
        )
    try:
        reason.encode()
    except UnicodeEncodeError:
        raise typer.BadParameter("it is not valid UTF-8") from None
    return reason


def reason_option(description: str) -> object:
    return typer.Option(
        "--reason", metavar="TEXT", help=description, callback=checked_reason, show_default=False
    )


StatedReason = Annotated[str, reason_option("Why you ask. `haulout history` shows it with your name.")]
"""Its default is the empty string."""


class Signer(NamedTuple):
    """Gives the annotations to add to a write."""

    user: str
    reason: str

    def request(self, obj: Object, topic: str, value: str) -> dict[str, str]:
        """For a patch that sets an annotation to `value`, and leaves the spec alone."""
        return self._sign(topic, obj.metadata.uid, str(obj.metadata.generation), value)

    def edit(self, obj: Object, topic: str, value: str) -> dict[str, str]:
        """For a patch that changes a field of the spec to `value`. If it changes nothing, do not sign it."""
        return self._sign(topic, obj.metadata.uid, str(obj.metadata.generation + 1), value)

    def deletion(self, obj: Object, topic: str) -> dict[str, str]:
        """For a patch just before a deletion that a finalizer holds up, which raises the generation."""
        return self.edit(obj, topic, "")

    def warn_unused(self, why: str) -> None:
        if self.reason:
            warn(f"your reason is not recorded, because {why}")

    def creation(self, spec: Model) -> dict[str, str]:
        """For a new object with this spec."""
        return self._sign(CREATE, "", "", spec_digest(spec))

    def _sign(self, topic: str, uid: str, generation: str, value: str) -> dict[str, str]:
        return Signature(self.user, uid, generation, value, self.reason).annotation(topic)


async def signer(api: Api, reason: str) -> Signer:
    try:
        review = await api.create(SelfSubjectReview(metadata=ObjectMeta()))
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        # A pause in an emergency matters more than the name on it.
        warn(f"your name is not recorded, because the API server does not say who you are: {error.message}")
        return Signer("", reason)
    return Signer(review.status.user_info.username, reason)
