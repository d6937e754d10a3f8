"""Fits output to a terminal's width. Lines break only at spaces, so that a name can always be copied."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, zip_longest

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from haulout.api.text import printable

_GAP = 2
# Sentences in a narrower column than this are harder to read than the same cells one beneath another.
_NARROWEST_PROSE = 24
_WORD = re.compile(r"\S+")
_WORD_OR_COMMAND = re.compile(r"[^\s`]*`[^`]*`\S*|\S+")


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def wrapped(whole: Text, width: int) -> list[Text]:
    """A command in backticks stays on one line if it fits. A word that fits no line sticks out."""
    found = []
    for line in whole.split("\n", allow_blank=True):
        plain, start, end = line.plain, 0, 0
        for word_start, word_end in _words(plain, width) if line.cell_len > width else [(0, len(plain))]:
            if end and cell_len(plain[start:word_end]) > width:
                found.append(line[start:end])
                start = word_start
            end = word_end
        found.append(line[start:end] if start or end < len(plain) else line)
    return found


def _words(plain: str, width: int) -> Iterator[tuple[int, int]]:
    for match in _WORD_OR_COMMAND.finditer(plain):
        parts = [match] if cell_len(match[0]) <= width else _WORD.finditer(plain, *match.span())
        yield from (part.span() for part in parts)


def _lines(console: Console, item: RenderableType, options: ConsoleOptions) -> Iterator[Text]:
    """Rich would cut a long word in two, so it is told to leave every line whole."""
    for line in Segment.split_lines(console.render(item, options.update(overflow="ignore", no_wrap=True))):
        yield Text.assemble(*((segment.text, segment.style or "") for segment in line))


@dataclass(frozen=True)
class Indented:
    item: RenderableType
    by: int

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(1, options.max_width - self.by)
        for line in _lines(console, self.item, options.update_width(width)):
            for part in wrapped(line, width):
                # A name that fits the terminal is moved to the left rather than let stick out.
                yield Text(" " * min(self.by, max(0, options.max_width - part.cell_len))) + part


def fitted(item: RenderableType) -> RenderableType:
    return Indented(item, 0)


class Columns:
    """Aligned like kubectl's output. With no headers it is a plain grid."""

    def __init__(self, *headers: str) -> None:
        self._headers = [text(header, "dim") for header in headers]
        self._rows: list[list[Text]] = []

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def add(self, *cells: object) -> None:
        self._rows.append([cell if isinstance(cell, Text) else text(cell) for cell in cells])

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = [self._headers, *self._rows] if self._headers else self._rows
        # A table with headers is worth keeping even if every cell has to wrap.
        if (widths := _widths(rows, options.max_width, 0 if self._headers else _NARROWEST_PROSE)) is not None:
            for row in rows:
                yield from _side_by_side(row, widths)
        elif self._headers:
            yield from self._blocks()
        else:
            for row in rows:
                yield from _stacked(row, options.max_width)

    def _blocks(self) -> RenderResult:
        for index, row in enumerate(self._rows):
            block, mark = Columns(), Text()
            for header, cell in zip(self._headers, row, strict=False):
                if cell and header:
                    block.add(header, cell + mark)
                mark = Text(" ") + cell if cell and not header else Text()
            yield from (Text(), block) if index else (block,)


def _widths(rows: list[list[Text]], room: int, narrowest: int) -> list[int] | None:
    """None if the columns cannot stand side by side."""
    columns = [[cell.plain for cell in column] for column in zip_longest(*rows, fillvalue=Text())]
    room -= _GAP * (len(columns) - 1)
    wanted = [max(cell_len(line) for cell in column for line in cell.split("\n")) for column in columns]
    if sum(wanted) <= room:
        return wanted
    longest = [max((cell_len(w) for cell in column for w in cell.split()), default=0) for column in columns]
    widths = [min(most, max(word, narrowest)) for most, word in zip(wanted, longest, strict=True)]
    if sum(widths) > room:
        return None
    for at in sorted(range(len(widths)), key=wanted.__getitem__):
        widths[at] = min(wanted[at], widths[at] + room - sum(widths))
    return widths


def _side_by_side(row: list[Text], widths: list[int]) -> Iterator[Text]:
    for parts in zip_longest(*map(wrapped, row, widths), fillvalue=Text()):
        line = Text()
        for part, width in zip(parts, widths, strict=False):
            line.append(part).append(" " * (width + _GAP - part.cell_len))
        line.rstrip()
        yield line


def _stacked(row: list[Text], room: int) -> RenderResult:
    """As many cells as fit stay side by side, and the rest follow beneath them."""
    widths = [max(map(cell_len, cell.plain.split("\n"))) for cell in row]
    beside = max(1, sum(end - _GAP <= room for end in accumulate(width + _GAP for width in widths)))
    yield from _side_by_side(row[:beside], widths)
    yield from (Indented(cell, 2 * _GAP) for cell in row[beside:] if cell)
