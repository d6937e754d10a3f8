"""What was ready on a node before its drain, and must be ready again afterwards."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from haulout.api.meta import WORD_LENGTH, Count, Model, Word
from haulout.api.serials import Serial

RECORDED_PODS = 256
"""More than the pods that a kubelet can run."""


class NodePod(Model, frozen=True):
    kind: Literal["DaemonSet", "StaticPod"]
    key: Word
    """The namespace and name of the DaemonSet or of the static pod."""
    revision: Word = ""
    """The DaemonSet's revision that the pod had."""
    unready_before: Count = 0
    """How many of the DaemonSet's pods, on all nodes, were not ready before the drain."""
    incarnation: Word = ""
    """A fingerprint of the pod's status just before the reboot."""

    @property
    def title(self) -> str:
        return f"{self.kind} {self.key}"[:WORD_LENGTH]


class NodePods(Model, frozen=True):
    """The DaemonSet and static pods that were ready before the drain, and must be ready again."""

    pods: Annotated[tuple[NodePod, ...], Meta(max_length=RECORDED_PODS)] = ()
    boot: Word = ""
    """The boot to which their `incarnation` belongs."""


class Workload(Model, frozen=True):
    """The controller of a pod that a drain evicts."""

    kind: Word
    key: Word
    """Its namespace and name."""
    uid: Word
    ready: Count
    """How many of its pods were ready before the drain."""

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]


class Moved(Model, frozen=True):
    """The workloads that the host's drain moves. They must recover before the next host is drained."""

    workloads: Annotated[tuple[Workload, ...], Meta(max_length=RECORDED_PODS)] = ()
    since: datetime | None = None
    """When the host gave up its slot."""
    node: Word = ""
    """Set once the pool's state keeps this, because the host has left."""
    serial: Serial | None = None
    """The pool's latest serial at that moment. A later retry ends the wait."""
