"""One installation of kured, whichever way it was described."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from haulout.api.external.workloads import NodeTerms, Toleration
from haulout.api.meta import Model
from haulout.compat.manifests import Manifest, ManifestError


class KeyReference(Model, frozen=True):
    key: str
    name: str = ""


class VariableSource(Model, frozen=True):
    config_map_key_ref: KeyReference | None = None


class Variable(Model, frozen=True):
    name: str
    value: str | int | bool = ""
    value_from: VariableSource | None = None


class Mount(Model, frozen=True):
    name: str
    mount_path: str
    sub_path: str = ""
    sub_path_expr: str = ""


class HostPath(Model, frozen=True):
    path: str


class Volume(Model, frozen=True):
    name: str
    host_path: HostPath | None = None


class NodeAffinity(Model, frozen=True):
    required: NodeTerms | None = msgspec.field(
        name="requiredDuringSchedulingIgnoredDuringExecution", default=None
    )
    # Fields that are not used are named where they would otherwise pass for a misspelling.
    preferred_during_scheduling_ignored_during_execution: Any = None


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: Any = None
    pod_anti_affinity: Any = None


class Placement(Model, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()


class Word(NamedTuple):
    """An argument or a variable's value, and where it was written."""

    text: str
    manifest: Manifest
    path: str
    known: bool = True
    """False if part of it comes from a Secret, or from something else that the input does not hold."""

    def error(self, problem: str) -> ManifestError:
        return self.manifest.error(problem, self.path)


@dataclass
class Installation:
    name: str
    sources: list[Manifest]
    image: str
    arguments: list[Word]
    environment: dict[str, Word]
    placement: Placement
    mounts: tuple[Mount, ...]
    volumes: tuple[Volume, ...]
    annotations: dict[str, str]
    namespace: str = ""
    live: bool = False
    """It was read from a cluster, so its annotations show the lock."""
    warnings: list[str] = field(default_factory=list)
    pauses: list[str] = field(default_factory=list)
    """The warnings for which the pool is paused."""

    def is_older_than(self, *version: int) -> bool:
        """False if the image's tag is no version."""
        tag = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})", _name_and_tag(self.image)[1])
        return tag is not None and tuple(map(int, tag.groups())) < version


def is_kured_image(image: str) -> bool:
    return _name_and_tag(image)[0] == "kured"


def _name_and_tag(image: str) -> tuple[str, str]:
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    return name, tag


def shown(text: str) -> str:
    """A mistake such as a missing line break can put a notification's URL into any value."""
    return "its value" if "://" in text or "@" in text or len(text) > 200 else repr(text)
