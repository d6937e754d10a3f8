"""How a node's name enters a gate: as a variable of an expression, or inside a string of a query."""

import re
from functools import lru_cache

from haulout.api import limits
from haulout.api.gate import GateSpec

_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)"""
_PLACEHOLDER = re.compile(r"\$node\b")
_SPECIAL = re.compile(r"""["'\\\n]""")
_PROMQL = re.compile(
    rf"(?P<comment>#[^\n]*)|(?P<regex>[=!]~(?:\s|#[^\n]*\n)*)?(?P<text>{_STRING}|\$node\b)", re.DOTALL
)
_CEL = re.compile(rf"//[^\n]*|{_STRING}|\.\s*\w+|(\w+)", re.DOTALL)


def is_for_each_node(spec: GateSpec) -> bool:
    if spec.prometheus:
        return _query_uses_node(spec.prometheus.query) or _query_uses_node(spec.prometheus.data_query)
    return spec.judges_release and spec.resource is not None and _uses_node(spec.resource.expression)


def judges_for_whole_cluster(spec: GateSpec) -> bool:
    """Such a gate has one result for all nodes, so it cannot tell which host is at fault."""
    return spec.judges_release and not is_for_each_node(spec)


@lru_cache(maxsize=2 * limits.HEALTH_GATES)
def _uses_node(expression: str) -> bool:
    return "node" in _CEL.findall(expression)


@lru_cache(maxsize=4 * limits.HEALTH_GATES)
def _query_uses_node(query: str) -> bool:
    return with_node(query, "") != query


def with_node(query: str, node: str) -> str:
    """`$node` becomes part of the string that it is in, or else a string. In a regex it matches itself."""

    def fill(match: re.Match[str]) -> str:
        text = match["text"]
        if match["comment"] or not _PLACEHOLDER.search(text):
            return match[0]
        text = '"$node"' if text == "$node" else text
        # A Node's name has only letters, digits, dashes and dots. Anything else is escaped all the same.
        value = re.sub(r"[^a-zA-Z0-9-]", lambda char: _in_regex(char[0]), node) if match["regex"] else node
        value = value.replace("`", "") if text[0] == "`" else _SPECIAL.sub(_in_string, value)
        return (match["regex"] or "") + _PLACEHOLDER.sub(lambda _: value, text)

    return _PROMQL.sub(fill, query)


def _in_string(char: re.Match[str]) -> str:
    return rf"\x{ord(char[0]):02x}"


def _in_regex(char: str) -> str:
    return "[.]" if char == "." else rf"\x{{{ord(char):x}}}"
