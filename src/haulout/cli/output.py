"""How commands print, and how they ask. Whatever comes from a cluster or a file stays text."""

import json
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, NoReturn

import msgspec
import typer
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from haulout.api.text import printable

_UNWRAPPED = 100_000
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="Text for people, or JSON for programs.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def console(*, stderr: bool = False) -> Console:
    """Reads no markup and obeys NO_COLOR. Into a pipe it wraps nothing, so that grep sees whole lines."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _UNWRAPPED
    return made


def lines(renderable: RenderableType) -> list[str]:
    """Without colour or wrapping."""
    plain = Console(width=_UNWRAPPED, markup=False, emoji=False, highlight=False)
    rendered = "".join(segment.text for segment in plain.render(renderable))
    return [line.rstrip() for line in rendered.splitlines()]


def show(*renderables: RenderableType, stderr: bool = False) -> None:
    """Each starts a line. A `str` is made safe here; build anything else from `text`."""
    target = console(stderr=stderr)
    for item in map(_renderable, renderables):
        if target.is_terminal:
            target.print(item)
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
    console(stderr=True).print(text(f"error: {message}", "red"), soft_wrap=True)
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


class Columns(Table):
    """Aligned like kubectl's output. With no headers it is a plain grid."""

    def __init__(self, *headers: str) -> None:
        super().__init__(box=None, pad_edge=False, show_header=bool(headers), header_style="dim")
        for header in headers:
            self.add_column(header, overflow="fold")

    def add(self, *cells: object) -> None:
        for _ in cells[len(self.columns) :]:
            self.add_column(overflow="fold")
        self.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in cells))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Where columns would cut names in two, each row becomes a block of its own."""
        columns = [[column.header, *column.cells] for column in self.columns]
        words = (max(console.measure(cell).minimum for cell in column) + 2 for column in columns)
        if not self.show_header or sum(words) - 2 <= options.max_width:
            yield from super().__rich_console__(console, options)
            return
        headers, *rows = zip(*columns, strict=True)
        blocks = [Columns() for _ in rows]
        for block, row in zip(blocks, rows, strict=True):
            for header, cell in zip(headers, row, strict=True):
                if cell:
                    block.add(text(header, "dim"), cell)
        yield from spaced(blocks)


def indent(renderable: RenderableType, by: int = 2) -> RenderableType:
    return Padding.indent(_renderable(renderable), by)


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


def _renderable(item: RenderableType) -> RenderableType:
    return text(item) if isinstance(item, str) else item
