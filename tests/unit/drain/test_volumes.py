"""After the pods, their volumes."""

import pytest

from haulout.api.external.core import Node
from haulout.api.external.workloads import PersistentVolume, VolumeAttachment
from haulout.plan.core.snapshot import LOADING, Input
from tests.unit.drain.bench import codes

SKIP = {"haulout.dev/drain": "skip"}
CLAIM = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "db-data"}}]}
EPHEMERAL = {"volumes": [{"name": "data", "ephemeral": {}}]}


def in_status(bench, name="kubernetes.io/csi/disk^vol-1"):
    bench.change(Node, "node", {"status": {"volumesAttached": [{"name": name}]}})


def by_attachment(bench, node="node", attached=True):
    spec = {"nodeName": node, "source": {"persistentVolumeName": "pv"}}
    bench.put(VolumeAttachment, "csi-1", spec, {"attached": attached})


@pytest.fixture(autouse=True)
def volume(bench):
    claim, csi = {"namespace": "shop", "name": "db-data"}, {"driver": "disk", "volumeHandle": "vol-1"}
    bench.put(PersistentVolume, "pv", {"claimRef": claim, "csi": csi})


@pytest.mark.parametrize("attach", [in_status, by_attachment])
@pytest.mark.parametrize(
    ("pod", "waits"),
    [
        (None, True),
        ({"labels": SKIP}, True),
        ({"labels": SKIP, "spec": CLAIM}, False),
        ({"labels": SKIP, "spec": EPHEMERAL}, False),
        ({"phase": "Succeeded", "spec": CLAIM}, True),
    ],
)
def test_a_volume_is_waited_for_unless_its_pod_stays(bench, attach, pod, waits):
    attach(bench)
    if pod:
        bench.pod("db", **pod)
    drain = bench.plan()
    assert (drain.done, drain.blocked, drain.only_waiting) == (not waits, False, False)
    assert [reason.text for reason in drain.reasons] == (
        ["The drain is waiting for the volumes of claims shop/db-data to detach."] if waits else []
    )


def test_the_volume_of_a_pod_outside_the_selector_is_ignored(bench):
    by_attachment(bench)
    bench.pod("db", spec=CLAIM)
    assert bench.plan(pod_selector="app=web").done


@pytest.mark.parametrize("attachment", [{"node": "other"}, {"attached": False}])
def test_only_what_is_attached_here_counts(bench, attachment):
    by_attachment(bench, **attachment)
    assert bench.plan().done


def test_a_volume_of_no_known_claim_is_waited_for(bench):
    in_status(bench, "kubernetes.io/iscsi/lun-3")
    assert "kubernetes.io/iscsi/lun-3" in str(bench.plan().reasons[0])


@pytest.mark.parametrize(
    ("kind", "state", "code"),
    [
        (VolumeAttachment, LOADING, "ReadingWorkloads"),
        (VolumeAttachment, Input(malformed={"csi-2": "bad"}), "VolumeAttachmentUnreadable"),
        (PersistentVolume, Input(error="forbidden"), "WorkloadsUnreadable"),
    ],
)
def test_unknown_volumes_are_not_detached_volumes(bench, kind, state, code):
    by_attachment(bench)
    bench.instead[kind] = state
    assert codes(bench.plan().reasons) == [code]
    assert bench.plan(without=frozenset([kind])).done
