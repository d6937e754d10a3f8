"""Waits for the volumes of the pods that left to be detached."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from haulout.api.external.workloads import PersistentVolume, Pod, VolumeAttachment
from haulout.plan.core.reasons import Why
from haulout.plan.core.snapshot import Input
from haulout.plan.drain.findings import Rank
from haulout.plan.drain.indexes import once_per_input
from haulout.plan.drain.verdicts import Survey, on_node

_WAY_OUT = "If this lasts, check the storage driver and the node's VolumeAttachments"
CLAIMS_ATTACHED = Why(
    "VolumesAttached", "The drain is waiting for the volumes of claims {claims} to detach", _WAY_OUT
)
VOLUMES_ATTACHED = Why(
    "VolumesAttached", "The drain is waiting for volumes {volumes}, of no known claim, to detach", _WAY_OUT
)
ATTACHMENT_UNREADABLE = Why(
    "VolumeAttachmentUnreadable",
    "VolumeAttachment {attachments} cannot be read, and might be this node's",
    "Correct or delete it",
)


def await_volumes(survey: Survey, staying: list[Pod]) -> None:
    """Adds a finding unless every attached volume belongs to a pod that stays."""
    snapshot, findings, order = survey.snapshot, survey.findings, survey.order
    if order.unreachable or PersistentVolume in order.without:
        return
    attached = [volume.name for volume in survey.node.status.volumes_attached]
    if VolumeAttachment not in order.without:
        attachments = snapshot.read(VolumeAttachment)
        if not findings.require(VolumeAttachment, attachments):
            return
        if attachments.malformed:
            findings.add(
                Rank.NEEDS_PERSON, ATTACHMENT_UNREADABLE(attachments=frozenset(attachments.malformed))
            )
        attached += _attached_by_node(attachments).get(survey.node.name, ())
    if not attached:
        return

    volumes = snapshot.read(PersistentVolume)
    everyone = snapshot.read(Pod, fields=on_node(survey.node))
    if not (findings.require(PersistentVolume, volumes) and findings.require(Pod, everyone)):
        return
    unselected = [pod for pod in everyone if pod.key not in survey.pods.items and not pod.finished]
    claim_of = _claims_by_volume(volumes)
    if claims := {claim_of[name] for name in attached if name in claim_of} - {*_claims(staying + unselected)}:
        findings.add(Rank.UNDER_WAY, CLAIMS_ATTACHED(claims=frozenset(claims)))
    if unknown := frozenset(name for name in attached if name not in claim_of):
        findings.add(Rank.UNDER_WAY, VOLUMES_ATTACHED(volumes=unknown))


def _claims(pods: Iterable[Pod]) -> Iterator[str]:
    for pod in pods:
        for volume in pod.spec.volumes:
            if volume.persistent_volume_claim:
                yield f"{pod.metadata.namespace}/{volume.persistent_volume_claim.claim_name}"
            elif volume.ephemeral:
                yield f"{pod.key}-{volume.name}"


@once_per_input
def _attached_by_node(attachments: Input[VolumeAttachment]) -> dict[str, list[str]]:
    by_node = defaultdict(list)
    for attachment in attachments:
        if attachment.status.attached:
            spec = attachment.spec
            by_node[spec.node_name].append(spec.source.persistent_volume_name or attachment.name)
    return by_node


@once_per_input
def _claims_by_volume(volumes: Input[PersistentVolume]) -> dict[str, str]:
    """Under both of a volume's names: its own, and the one in a Node's status."""
    claims = {}
    for volume in volumes:
        if claim := volume.spec.claim_ref:
            claims[volume.name] = f"{claim.namespace}/{claim.name}"
            if csi := volume.spec.csi:
                claims[f"kubernetes.io/csi/{csi.driver}^{csi.volume_handle}"] = claims[volume.name]
    return claims
