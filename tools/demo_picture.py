"""Runs `haulout demo bad-image`, and saves what its terminal shows at the end as the README's picture."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.text import Text

PICTURE = Path(__file__).parents[1] / "docs" / "demo.svg"
ARGUMENTS = ("demo", "bad-image")
COLUMNS = 116

_ERASE_LINE = "\r\x1b[2K"
_ERASE_LINE_ABOVE = "\x1b[1A\x1b[2K"


def run_demo() -> str:
    terminal = {
        "TERM": "xterm-256color",
        "TTY_COMPATIBLE": "1",
        "TTY_INTERACTIVE": "1",
        "COLUMNS": str(COLUMNS),
        "LINES": "60",
        "NO_COLOR": "",
    }
    command = [sys.executable, "-m", "haulout", *ARGUMENTS]
    return subprocess.check_output(command, env=os.environ | terminal).decode()


def last_screen(output: str) -> Text:
    """The live view redraws itself by erasing its lines, so only its last state is left."""
    lines = [""]
    for piece in re.split(f"(\n|{re.escape(_ERASE_LINE)}|{re.escape(_ERASE_LINE_ABOVE)})", output):
        if piece == "\n":
            lines.append("")
        elif piece == _ERASE_LINE:
            lines[-1] = ""
        elif piece == _ERASE_LINE_ABOVE:
            lines[-2:] = [""]
        else:
            lines[-1] += piece
    return Text.from_ansi("\n".join(lines).rstrip())


def svg(screen: Text) -> str:
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(screen)
    # Rich's template loads its font from another site. The reader's own monospace font will do.
    template = re.sub(r"\s*@font-face \{\{.*?\}\}", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
    return console.export_svg(title=" ".join(["haulout", *ARGUMENTS]), code_format=template)


if __name__ == "__main__":
    PICTURE.write_text(svg(last_screen(run_demo())), "utf-8")
