"""Evaluates CEL. As a program it answers one request a line, within limits on its time and memory.

The library cannot bound an expression's cost, so only this process imports it. See `evaluator.py`.
"""

import json
import re
import resource
import signal
import sys
from functools import lru_cache
from typing import Any

import celpy
from celpy.adapter import json_to_cel
from celpy.celparser import CELParseError
from celpy.evaluation import base_functions

from haulout.api import limits

_COMPREHENSIONS = {"all", "exists", "exists_one", "filter", "map"}
_MACROS = {"has", "dyn", *_COMPREHENSIONS}
_PATH = re.compile(r"\bobject((?:\.\w+)+)")
_VALUES_SHOWN = 3
_VALUE_LENGTH = 60
_ENVIRONMENT = celpy.Environment()


class _Invalid(Exception):
    pass


def answer(expression: str, node: str, obj: dict[str, Any] | None) -> tuple[str, str]:
    """`true`, `false`, `error`, `costly` or `invalid`, and the details. With no object it only compiles."""
    try:
        program = _compile(expression, bool(node))
        if obj is None:
            return "true", ""
        variables = {"object": json_to_cel(obj), "node": celpy.celtypes.StringType(node)}
        value = program.evaluate(variables)
    except _Invalid as error:
        return "invalid", str(error)
    except MemoryError:
        return "costly", f"it needs more than {limits.GATE_MEMORY_BYTES // 2**20} MiB of memory"
    except RecursionError:
        return "costly", "it is nested too deeply"
    except Exception as error:  # The library also lets Python's own errors through.
        return "error", _explain(error)
    if not isinstance(value, celpy.celtypes.BoolType | bool):
        return "error", "its result is neither true nor false"
    return ("true", "") if value else ("false", _values(expression, obj))


@lru_cache(maxsize=2 * limits.HEALTH_GATES)
def _compile(expression: str, has_node: bool) -> celpy.Runner:
    try:
        tree = _ENVIRONMENT.compile(expression)
    except CELParseError as error:
        raise _Invalid(f"there is a syntax error at line {error.line}, column {error.column}") from None
    _check_names(tree, {"object", "node"} if has_node else {"object"})
    return _ENVIRONMENT.program(tree)


def _check_names(tree: Any, variables: set[str]) -> None:
    """The library would find a misspelled name only when some object leads it there."""
    children = [each for each in tree.children if hasattr(each, "data")]
    name = next((str(each) for each in tree.children if isinstance(each, str)), "")
    if tree.data == "ident" and name not in variables and name not in base_functions:
        hint = "; it needs judgesRelease" if name == "node" else ""
        raise _Invalid(f"there is no variable {name}{hint}")
    if tree.data in ("ident_arg", "member_dot_arg") and name not in base_functions and name not in _MACROS:
        raise _Invalid(f"there is no function {name}")
    if tree.data == "member_dot_arg" and name in _COMPREHENSIONS and len(children) == 2:
        _check_names(children.pop(0), variables)
        bound = children[0].children[0].find_data("ident")
        variables = variables | {str(each.children[0]) for each in bound}
    for child in children:
        _check_names(child, variables)


def _explain(error: Exception) -> str:
    """The library's own words name its classes, and may quote the whole object."""
    words = str(error.args)
    if missing := re.search(r"no such member in mapping: \\*'([\w./-]{1,80})", words):
        return f"there is no field {missing[1]}"
    if "no such key" in words:
        return "a map lacks a key that it uses"
    if "overload" in words:
        return "an operator or a function is given a value of the wrong type"
    return str(error.args[0] if error.args else type(error).__name__).partition(" (in ")[0][:120]


def _values(expression: str, obj: dict[str, Any]) -> str:
    """The plain fields that the expression names, so that a failure says what it saw."""
    shown = []
    for path in dict.fromkeys(_PATH.findall(expression)):
        value: Any = obj
        for key in path.split(".")[1:]:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str | int | float):
            shown.append(f"{path[1:]} is {json.dumps(value)[:_VALUE_LENGTH]}")
    return ", ".join(shown[:_VALUES_SHOWN])


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (limits.GATE_MEMORY_BYTES, limits.GATE_MEMORY_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        # The timer's signal ends the process. An exception from a handler would not do: Python discards
        # those that are raised while it looks up an attribute by one of the parser's tokens.
        signal.setitimer(signal.ITIMER_PROF, limits.GATE_CPU_MILLISECONDS / 1000)
        reply = answer(*request)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    _serve()
