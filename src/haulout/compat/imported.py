"""One of our objects, made from another tool's, with all that could not be carried over."""

from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

from haulout.api import names
from haulout.api.meta import Object
from haulout.api.patch import Json
from haulout.api.selectors import Selector
from haulout.api.text import is_name
from haulout.compat.manifests import Manifest

T = TypeVar("T", bound=Object)

LONGEST_SECONDS = 2**31 - 1
_BOOKKEEPING = ("kubectl.kubernetes.io/last-applied-configuration", f"{names.GROUP}/")


@dataclass
class Imported:
    kind: type[Object]
    name: str
    spec: Json | None
    """As it is printed, so with the values that equal our defaults. None when only the warnings are left."""
    sources: list[Manifest]
    warnings: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    namespace: str = ""
    section: str = "spec"
    """The key under which `spec` is printed."""

    def manifest(self) -> Json:
        head = {"apiVersion": self.kind.API_VERSION, "kind": self.kind.KIND}
        metadata = {"name": self.name, "namespace": self.namespace, "labels": self.labels}
        return {**head, "metadata": {k: v for k, v in metadata.items() if v}, self.section: self.spec}


def free_name(name: str, taken: set[str]) -> str:
    suffixes = ("" if number == 1 else f"-{number}" for number in count(1))
    candidates = (name[: 63 - len(suffix)].rstrip("-.") + suffix for suffix in suffixes)
    return next(candidate for candidate in candidates if candidate not in taken)


def read_source(manifest: Manifest, model: type[T], *, strict: bool = False) -> tuple[T, list[str]]:
    """With the first warnings: about its labels and, unless `strict`, fields that a later version added."""
    unknown: list[str] = []
    source = manifest.convert(model, None if strict else unknown)
    if not is_name(source.name):
        raise manifest.error("the name must be lower-case letters, digits, '-' and '.'", "metadata.name")
    warnings = [f"the unknown field {path} is not carried over" for path in unknown]
    # A copied tracking label could make a GitOps tool prune the new object.
    metadata = source.metadata
    if keys := [key for key in (*metadata.labels, *metadata.annotations) if not key.startswith(_BOOKKEEPING)]:
        warnings.append(f"these labels and annotations are not carried over: {', '.join(keys)}")
    return source, warnings


def check_selector(manifest: Manifest, path: str, selector: Selector | None) -> None:
    if selector and (problem := selector.problem()):
        raise manifest.error(f"{path}: {problem}", path)
