"""How commands print, and how they ask. Whatever comes from a cluster or a file stays text."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, NoReturn

import msgspec
import typer
from rich.console import Console, RenderableType
from rich.text import Text

from haulout.api.text import printable
from haulout.cli.layout import Columns as Columns
from haulout.cli.layout import Indented, fitted
from haulout.cli.layout import text as text

_UNWRAPPED = 100_000
_TIME = re.compile(r"\b(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)( \()?")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="Text for people, or JSON for programs.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def console(*, stderr: bool = False) -> Console:
    """Reads no markup and obeys NO_COLOR. Into a pipe it wraps nothing, so that grep sees whole lines."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _UNWRAPPED
    return made


def lines(renderable: RenderableType, width: int = _UNWRAPPED) -> list[str]:
    """Without colour."""
    plain = Console(width=width, markup=False, emoji=False, highlight=False)
    whole_words = plain.options.update(overflow="ignore", no_wrap=True)
    rendered = "".join(segment.text for segment in plain.render(fitted(renderable), whole_words))
    return [line.rstrip() for line in rendered.splitlines()]


def show(*renderables: RenderableType, stderr: bool = False) -> None:
    """Each starts a line. A `str` is made safe here; build anything else from `text`."""
    target = console(stderr=stderr)
    for item in map(_renderable, renderables):
        if target.is_terminal:
            # The terminal itself wraps a name that is wider than it is, so that it is still copied whole.
            target.print(fitted(item), soft_wrap=True)
        else:
            print(*lines(item), sep="\n", file=target.file, flush=True)


def show_json(value: object, *, one_line: bool = False) -> None:
    """Takes models, dataclasses and times too. All but printable ASCII is escaped."""
    print(json.dumps(msgspec.to_builtins(value), indent=None if one_line else 2), flush=True)


def in_full(value: object) -> object:
    """A model with its default fields too, so that a program need not know what a missing one means."""
    if isinstance(value, msgspec.Struct):
        return {f.encode_name: in_full(getattr(value, f.name)) for f in msgspec.structs.fields(value)}
    return [in_full(item) for item in value] if isinstance(value, list | tuple) else value


class Log:
    """Prints, with the time, the lines that are new since the last call."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def say(self, news: list[str]) -> None:
        now = datetime.now(UTC).strftime("%H:%M:%SZ")
        show(*(text(f"{now} ", "dim") + text(line) for line in news if line not in self._said))
        self._said = set(news)


def warn(message: str) -> None:
    show(text(f"warning: {message}", "yellow"), stderr=True)


def fail(message: str, code: int = 1) -> NoReturn:
    """Ends the command with one line on standard error."""
    show(text(f"error: {message}", "red"), stderr=True)
    raise typer.Exit(code)


def has_terminal() -> bool:
    return sys.stdin.isatty()


def confirm(question: str, yes: bool) -> None:
    """Returns only if the user agrees."""
    if yes:
        return
    if not has_terminal():
        fail("there is no terminal to ask for confirmation: pass --yes")
    if not typer.confirm(printable(question), err=True):
        fail("not confirmed; nothing was changed")


def indent(renderable: RenderableType, by: int = 2) -> RenderableType:
    return Indented(_renderable(renderable), by)


def indented_table(rows: Iterable[Iterable[object]]) -> RenderableType:
    table = Columns()
    for row in rows:
        table.add(*row)
    return indent(table)


def spaced(parts: Iterable[RenderableType]) -> Iterator[RenderableType]:
    """With an empty line between them."""
    for index, part in enumerate(parts):
        yield from (Text(), part) if index else (part,)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """In at most two neighbouring units: `45s`, `3m20s`, `2d4h`."""
    rest = max(0, round(seconds))
    parts: list[str] = []
    for unit, size in _UNITS:
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"


def ago(time: datetime) -> str:
    return f"{duration((datetime.now(UTC) - time).total_seconds())} ago"


def timed(message: str) -> str:
    """Adds "(in 3h)" or "(5m ago)" to each time in a message. A stored message cannot say that itself."""

    def with_distance(match: re.Match[str]) -> str:
        try:
            time = datetime.fromisoformat(match[1])
        except ValueError:
            return match[0]
        ahead = (time - datetime.now(UTC)).total_seconds()
        distance = f"in {duration(ahead)}" if ahead > 0 else ago(time)
        return f"{match[1]} ({distance}, " if match[2] else f"{match[1]} ({distance})"

    return _TIME.sub(with_distance, message)


def _renderable(item: RenderableType) -> RenderableType:
    return text(item) if isinstance(item, str) else item
