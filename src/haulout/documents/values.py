"""Builds values from parser events, with line numbers and within limits.

PyYAML's own loader would expand aliases without bound, and keeps no lines.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from haulout.api import limits
from haulout.documents import scalars
from haulout.documents.errors import DocumentError


class Fields(dict[str, Any]):
    """A mapping that knows where it and its keys stand."""

    __slots__ = ("line", "lines")

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] = {}


class _Anchored(NamedTuple):
    """A value, and what each alias of it adds to the file."""

    value: Any
    values: int
    characters: int
    height: int


def too_many_values(line: int, cause: str = "") -> DocumentError:
    return DocumentError(line, f"{cause}more than {limits.MANIFEST_VALUES:,} keys and values in one file")


class Builder:
    """One builder serves a whole file, because the limits are for the whole file."""

    def __init__(self, *, last_key_wins: bool) -> None:
        self._last_key_wins = last_key_wins
        self._anchors: dict[str | None, _Anchored] = {}
        self._values = self._characters = self._deepest = 0
        self._events: Iterator[yaml.Event] = iter(())
        self._first_line = 1

    def documents(self, events: Iterator[yaml.Event], first_line: int) -> Iterator[tuple[int, Any]]:
        self._events, self._first_line = events, first_line
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                yield self._line(event), self._build(event, depth=0)

    def _build(self, event: yaml.Event, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        assert isinstance(event, yaml.NodeEvent)
        if not event.anchor:
            return self._node(event, depth)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        value = self._node(event, depth)
        self._anchors[event.anchor] = _Anchored(
            value, self._values - values, self._characters - characters, self._deepest - depth
        )
        self._deepest = max(self._deepest, deepest)
        return value

    def _node(self, event: yaml.NodeEvent, depth: int) -> Any:
        self._values += 1
        if self._values > limits.MANIFEST_VALUES:
            raise too_many_values(self._line(event))
        if depth > self._deepest:
            self._descend(event, depth)
        if isinstance(event, yaml.ScalarEvent):
            return self._scalar(event)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(event, depth + 1)
        items = []
        while not isinstance(item := next(self._events), yaml.CollectionEndEvent):
            items.append(self._build(item, depth + 1))
        return items

    def _alias(self, event: yaml.AliasEvent, depth: int) -> Any:
        line = self._line(event)
        if not (anchored := self._anchors.get(event.anchor)):
            problem = "has no finished anchor before it"
            raise DocumentError(line, f"an alias {problem}", message=f"the alias *{event.anchor} {problem}")
        self._values += anchored.values
        self._characters += anchored.characters
        if self._values > limits.MANIFEST_VALUES:
            raise too_many_values(line, "aliases expand to ")
        if self._characters > limits.MANIFEST_BYTES:
            raise DocumentError(line, f"aliases expand to more than {limits.MANIFEST_BYTES >> 20} MiB")
        self._descend(event, depth + anchored.height)
        return anchored.value

    def _scalar(self, event: yaml.ScalarEvent) -> Any:
        self._characters += len(event.value)
        if not event.tag:
            return event.value if event.style else scalars.plain(event.value)
        try:
            return scalars.tagged(event.value, event.tag)
        except ValueError:
            raise DocumentError(self._line(event), "a !!binary value is not base64") from None

    def _mapping(self, start: yaml.Event, depth: int) -> Fields:
        fields = Fields(self._line(start))
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            line, key = self._line(event), self._build(event, depth)
            value = self._build(next(self._events), depth)
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                _merge(fields, value, line)
                continue
            name = key if isinstance(key, str) else _key_as_text(key, line)
            if name in fields.lines and not self._last_key_wins:
                hint = " (is a --- missing between two documents?)" if name in ("apiVersion", "kind") else ""
                raise DocumentError(line, f"{name!r} was already set on line {fields.lines[name]}{hint}")
            fields[name], fields.lines[name] = value, line
        return fields

    def _descend(self, event: yaml.Event, depth: int) -> None:
        if depth > limits.MANIFEST_DEPTH:
            raise DocumentError(self._line(event), f"nested more than {limits.MANIFEST_DEPTH} levels deep")
        self._deepest = max(self._deepest, depth)

    def _line(self, event: yaml.Event) -> int:
        assert event.start_mark
        return self._first_line + event.start_mark.line


def _merge(fields: Fields, value: Any, line: int) -> None:
    merged = value if isinstance(value, list) else [value]
    if not all(isinstance(other, Fields) for other in merged):
        raise DocumentError(line, "only mappings can be merged with <<")
    # Unlike the YAML standard, kubectl lets a merge replace the keys above it.
    for other in reversed(merged):
        fields.update(other)


def _key_as_text(key: object, line: int) -> str:
    if key is None or isinstance(key, list | dict):
        raise DocumentError(line, "a key must be text (is this a template that was not rendered?)")
    return str(key).lower()
