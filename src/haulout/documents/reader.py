"""The one reader of users' YAML and JSON files."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from haulout.api import limits
from haulout.documents import events
from haulout.documents.errors import DocumentError
from haulout.documents.values import Builder

# kubectl cuts a file at these lines before it parses it, so one part may be JSON and the next YAML.
# Directives are cut out too: they change no value, and libyaml takes quadratic time over many of them.
_SEPARATOR = re.compile(r"\n(?:(?P<dashes>---)[^\S\n]*+(?:#.*)?|%(?:YAML|TAG)[ \t].*)(?=\n)")


def take(file: BinaryIO) -> bytes:
    """All of a file, or enough of it for `documents` to refuse it as too large."""
    return file.read(limits.MANIFEST_BYTES + 1)


def documents(data: bytes, *, last_key_wins: bool = False) -> Iterator[tuple[int, Any]]:
    """Each document with its first line. Raises DocumentError once it reaches what is wrong.

    kubectl silently keeps the last value of a repeated key. That is refused unless `last_key_wins`.
    """
    if len(data) > limits.MANIFEST_BYTES:
        raise DocumentError(0, f"larger than {limits.MANIFEST_BYTES >> 20} MiB")
    builder = Builder(last_key_wins=last_key_wins)
    text = data.decode(json.detect_encoding(data), errors="replace")
    count = 0
    for first_line, part, after_dashes in _parts(text):
        before = count
        for line, document in builder.documents(events.parse(part, first_line), first_line):
            _check_count(count := count + 1, line)
            yield line, document
        if count == before and first_line > 1:
            _check_count(count := count + 1, first_line - 1)
            if after_dashes:
                yield first_line - 1, None


def _parts(text: str) -> Iterator[tuple[int, str, bool]]:
    """The text between separators, with its first line and whether `---` came before it."""
    # kubectl ends the last line too, which a block scalar there shows.
    text = "\n" + text.removesuffix("\n") + "\n"
    start, line, after_dashes = 1, 1, False
    for separator in _SEPARATOR.finditer(text):
        part = text[start : separator.start() + 1]
        yield line, part.removeprefix("\ufeff"), after_dashes
        start, line, after_dashes = (
            separator.end() + 1,
            line + part.count("\n") + 1,
            bool(separator["dashes"]),
        )
    yield line, text[start:].removeprefix("\ufeff"), after_dashes


def _check_count(count: int, line: int) -> None:
    if count > limits.MANIFEST_OBJECTS:
        raise DocumentError(line, f"more than {limits.MANIFEST_OBJECTS:,} documents in one file")
