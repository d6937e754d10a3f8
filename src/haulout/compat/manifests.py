"""The Kubernetes objects in users' files.

rules = [m.convert(DrainRule) for m in read_manifests(paths) if m.is_a(DrainRule)]
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from haulout.api import limits
from haulout.api.meta import Object, ObjectMeta
from haulout.api.selectors import Requirement, Selector
from haulout.api.text import printable
from haulout.documents.errors import DocumentError
from haulout.documents.reader import documents, take
from haulout.documents.values import Fields

T = TypeVar("T", bound=Object)
Part = TypeVar("Part")

# What a server adds, and no manifest needs.
_SERVER_METADATA = (
    "managedFields",
    "generateName",
    "selfLink",
    "deletionGracePeriodSeconds",
    "ownerReferences",
)
_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


class ManifestError(Exception):
    """One line for the user, which starts with the file and, where there is one, the line."""


@dataclass(frozen=True)
class Manifest:
    """One document, or one item of a List. Helm values and the like have no kind."""

    source: str
    body: Fields

    @property
    def api_version(self) -> str:
        return _text(self.body.get("apiVersion"))

    @property
    def kind(self) -> str:
        return _text(self.body.get("kind"))

    @property
    def name(self) -> str:
        return self._metadata("name")

    @property
    def namespace(self) -> str:
        return self._metadata("namespace")

    @property
    def where(self) -> str:
        return f"{self.source}:{self.body.line}"

    def __str__(self) -> str:
        return "/".join(filter(None, (self.kind, self.name))) or "a document with no kind"

    def is_a(self, model: type[Object]) -> bool:
        """By group and kind. `convert` checks the version, so that a wrong one is not passed over."""
        group = self.api_version.partition("/")[0]
        return self.kind == model.KIND and group in ("", model.API_VERSION.partition("/")[0])

    def convert(self, model: type[T], unknown: list[str] | None = None) -> T:
        """Without its status. Raises ManifestError, naming a field that is unknown or wrong.

        Given `unknown`, it puts the paths of unknown fields there instead, unless they look like mistakes.
        """
        if (self.api_version, self.kind) != (model.API_VERSION, model.KIND):
            raise self.error(f"expected apiVersion {model.API_VERSION} and kind {model.KIND}", "apiVersion")
        body = {key: value for key, value in self.body.items() if key not in ("apiVersion", "kind", "status")}
        obj = self._convert(body, model, "", unknown)
        if not obj.name:
            raise self.error("metadata.name is missing", "metadata")
        return obj

    def convert_part(self, value: object, model: type[Part], path: str) -> Part:
        """`value` is what stands at `path`. Unknown fields are dropped, unless they look like mistakes."""
        return self._convert(value, model, path, [])

    def error(self, problem: str, path: str = "") -> ManifestError:
        return ManifestError(printable(f"{self.source}:{self.line_of(path)}: {self}: {problem}"))

    def line_of(self, path: str) -> int:
        """The line of a field such as `spec.pods[0].selector`, or as near as the document goes."""
        value: Any = self.body
        line = self.body.line
        for step in re.findall(r"[^.\[\]]+", path):
            if isinstance(value, Fields) and step in value:
                value, line = value[step], value.lines.get(step, line)
            elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
                line = getattr(value, "line", line)
        return line

    def _convert(self, value: object, model: type[Part], at: str, unknown: list[str] | None) -> Part:
        try:
            return msgspec.convert(self._known(value, _type_info(model), at, unknown), model)
        except msgspec.ValidationError as error:
            problem, _, inner = str(error).partition(" - at `$")
            path = (at + inner.removesuffix("`")).removeprefix(".")
            if re.fullmatch(r"Expected `str[^`]*`, got `(int|float|bool|null)`", problem):
                problem += "; put the value in quotes"
            raise self.error(f"{path}: {problem}" if path else problem, path) from None

    def _metadata(self, key: str) -> str:
        metadata = self.body.get("metadata")
        return _text(metadata.get(key)) if isinstance(metadata, dict) else ""

    def _known(self, value: Any, expected: inspect.Type, path: str, unknown: list[str] | None) -> Any:
        """`value` without its null fields, which a server drops too."""
        match expected, value:
            case inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, *_)), _:
                return self._known(value, inner, path, unknown)
            case inspect.VarTupleType(item_type=inner), list():
                return [self._known(item, inner, f"{path}[{at}]", unknown) for at, item in enumerate(value)]
            case inspect.LiteralType(values=choices), str():
                self._require_one_of(choices, value, path)
            case inspect.EnumType(cls=members), str():
                self._require_one_of([member.value for member in members], value, path)
            case inspect.StructType(cls=cls, fields=fields), dict():
                types = {field.encode_name: field.type for field in fields}
                known = {}
                for key, item in value.items():
                    where = f"{path}.{key}".removeprefix(".")
                    if issubclass(cls, ObjectMeta) and key in _SERVER_METADATA:
                        continue
                    if key not in types:
                        self._unknown(where, get_close_matches(key, types, 1, 0.8), cls, unknown)
                    elif item is not None:
                        known[key] = self._known(item, types[key], where, unknown)
                return known
        return value

    def _require_one_of(self, choices: Collection[object], value: str, path: str) -> None:
        if value not in choices:
            raise self.error(f"{path}: {value!r} is not one of {', '.join(map(str, choices))}", path)

    def _unknown(self, path: str, guesses: list[str], parent: type, unknown: list[str] | None) -> None:
        # A selector that has lost a term, even to wrong indentation, matches more.
        selects = parent in (Selector, Requirement) or path.endswith(("matchLabels", "matchExpressions"))
        if unknown is None or guesses or selects:
            hint = f"; did you mean {guesses[0]}?" if guesses else ""
            raise self.error(f"unknown field {path}{hint}", path)
        unknown.append(path)


def read_manifests(paths: Iterable[str | Path]) -> list[Manifest]:
    """`-` is standard input. Raises ManifestError."""
    return [manifest for path in paths for manifest in _read(str(path))]


def parse_manifests(data: bytes, source: str) -> list[Manifest]:
    """Empty documents are left out, and Lists are flattened. Raises ManifestError."""
    manifests: list[Manifest] = []
    try:
        for line, document in documents(data):
            manifests += (Manifest(source, body) for body in _items(document, line))
            if len(manifests) > limits.MANIFEST_OBJECTS:
                raise DocumentError(line, f"more than {limits.MANIFEST_OBJECTS:,} objects in one file")
    except DocumentError as error:
        where = f"{source}:{error.line}" if error.line else source
        raise ManifestError(printable(f"{where}: {error}")) from None
    return manifests


def _read(path: str) -> list[Manifest]:
    if path == "-":
        return parse_manifests(take(sys.stdin.buffer), "standard input")
    try:
        with Path(path).open("rb") as file:
            return parse_manifests(take(file), path)
    except OSError as error:
        raise ManifestError(printable(f"{path}: {error.strerror}")) from None


def _items(document: Any, line: int) -> Iterator[Fields]:
    if isinstance(document, list):
        for item in document:
            yield from _items(item, line)
    elif isinstance(document, Fields):
        if _text(document.get("kind")).endswith("List") and "items" in document:
            for item in _items(document["items"], document.line):
                # An API server names the kind only once in a list such as a NodeList.
                if not item.keys() & {"apiVersion", "kind"} and (kind := document["kind"][: -len("List")]):
                    item.update(apiVersion=document.get("apiVersion"), kind=kind)
                yield item
        elif document:
            yield document
    elif document is not None:
        raise DocumentError(line, f"expected a manifest, found {str(document)[:40]!r}")


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
