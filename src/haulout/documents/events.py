"""Text as a stream of parser events. libyaml checks the syntax of YAML, and `json` that of JSON.

JSON needs its own parser because libyaml refuses some of it, such as the escapes of an emoji, and
changes other parts, such as U+0085 in a string.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice

import yaml

from haulout.api import limits
from haulout.documents.errors import DocumentError
from haulout.documents.values import too_many_values

_JSON_START = re.compile(r"\s*+[{\[]")
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
# The closing quote is optional so that a string which never ends is scanned only once.
_JSON_VALUE = re.compile(r'[{\[]|"(?:[^"\\]++|\\.)*+"?|[^\s,:"{}\[\]]++')
_JSON_TOKEN = re.compile(rf"{_JSON_VALUE.pattern}|[}}\]]")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")

# kubectl takes \' inside double quotes, and libyaml does not. The backslash passes through libyaml as
# the escape of a code point that Unicode reserves for such internal use.
_STAND_IN, _DECODED_STAND_IN = r"\uFDD0", "\ufdd0"


def parse(text: str, first_line: int) -> Iterator[yaml.Event]:
    """The events' marks count lines from the start of `text`. Raises DocumentError."""
    return _json_events(text) if _is_json(text, first_line) else _yaml_events(text, first_line)


def _is_json(text: str, first_line: int) -> bool:
    """Whether it is one or more JSON values in a row. YAML may start with a bracket too."""
    if not (start := _JSON_START.match(text)):
        return False
    # The decoder cannot be stopped halfway, so it is given no more values than the limit allows.
    if excess := next(islice(_JSON_VALUE.finditer(text), limits.MANIFEST_VALUES, None), None):
        text = text[: excess.start()]
    decoder, position = json.JSONDecoder(parse_int=str), start.end() - 1
    try:
        while position < len(text):
            space = _JSON_SPACE.match(text, decoder.raw_decode(text, position)[1])
            assert space
            position = space.end()
    except json.JSONDecodeError as error:
        if not excess or error.pos < len(text):
            return False
    except RecursionError:
        return False
    if excess:
        raise too_many_values(first_line + text.count("\n"))
    return True


def _json_events(text: str) -> Iterator[yaml.Event]:
    """For valid JSON only. The decoder tells no positions, so the tokens are found again here."""
    line = position = 0
    for match in _JSON_TOKEN.finditer(text):
        line += text.count("\n", position, match.start())
        token, position = match[0], match.end()
        mark = yaml.Mark("", position, line, 0, None, 0)
        if token == "{":
            yield yaml.MappingStartEvent(None, None, True, mark)
        elif token == "[":
            yield yaml.SequenceStartEvent(None, None, True, mark)
        elif token in ("}", "]"):
            yield yaml.CollectionEndEvent(mark)
        elif token[0] == '"':
            value = _LONE_SURROGATE.sub("\ufffd", json.loads(token)) if "\\" in token else token[1:-1]
            yield yaml.ScalarEvent(None, None, (False, True), value, mark, style='"')
        else:
            yield yaml.ScalarEvent(None, None, (True, False), token, mark)


def _yaml_events(text: str, first_line: int) -> Iterator[yaml.Event]:
    has_stand_ins = "\\'" in text
    text = text.replace("\\'", f"{_STAND_IN}'")
    data = text.encode()
    try:
        for event in iter(yaml.CSafeLoader(data).get_event, None):
            if has_stand_ins and isinstance(event, yaml.ScalarEvent):
                event.value = event.value.replace(_DECODED_STAND_IN, "").replace(_STAND_IN, "\\")
            yield event
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        start = f" that starts on line {first_line + error.context_mark.line}" if error.context_mark else ""
        context = f" {error.context}{start}" if error.context else ""
        at_tab = error.problem_mark and text.startswith("\t", error.problem_mark.index)
        hint = "; it is a tab, and YAML is indented with spaces" if at_tab else ""
        raise DocumentError(line, "not valid YAML", f"{error.problem}{context}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = first_line + data.count(b"\n", 0, error.position)
        raise DocumentError(line, "not text in UTF-8 or UTF-16", error.reason) from None
