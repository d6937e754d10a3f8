"""`haulout import` of files that are within the limit on size, but hold millions of tiny values.

    python -m benchmarks.large_input

Times are of the whole process, and memory is its peak resident size.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SIZE = 15 * 2**20
TARGET_SECONDS = 2


class Case(NamedTuple):
    title: str
    piece: str
    """What is repeated until the file is full."""
    before: str = ""
    after: str = ""


CASES = (
    Case("A JSON list of empty maps", "{},", "[", "{}]"),
    Case("A JSON list of numbers", "1,", "[", "1]"),
    Case("JSON maps in a row", "{}"),
    Case("A YAML list of empty maps", "- {}\n"),
    Case("A YAML list of numbers", "- 1\n"),
    Case("A YAML list of small maps", "- a: 1\n"),
    Case("A YAML list of anchors", "- &a 1\n"),
    Case("A YAML list of aliases", "- *a\n", "- &a {}\n"),
    Case("Empty YAML documents", "---\n"),
    Case("Small JSON documents", '---\n{"a": [' + "1," * 99 + "1]}\n"),
)


class Measure(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: int
    limit: str
    """The limit that the refusal names. Empty if there was no such refusal."""


def measure(case: Case, path: Path) -> Measure:
    path.write_text(case.before + case.piece * (SIZE // len(case.piece)) + case.after)
    command = [sys.executable, "-m", "haulout", "import", str(path)]
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - began
    refusal = re.search(r"more than (.*) in one file", " ".join(output.split()))
    refused = os.waitstatus_to_exitcode(status) == 1
    return Measure(
        seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss >> 10,
        refusal[1] if refused and refusal else "",
    )


def compare(folder: Path) -> bool:
    met = True
    print(f"| {SIZE >> 20} MiB of | Refused at | Time | CPU | Memory | Target |\n|---|---|---|---|---|---|")
    for case in CASES:
        seconds, cpu_seconds, mebibytes, limit = measure(case, folder / "input")
        in_time = bool(limit) and seconds <= TARGET_SECONDS
        met &= in_time
        print(
            f"| {case.title} | {limit or 'no limit'} | {seconds:.1f} s | {cpu_seconds:.1f} s "
            f"| {mebibytes} MiB | {TARGET_SECONDS} s, {'met' if in_time else 'MISSED'} |",
            flush=True,
        )
    return met


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        met = compare(Path(folder))
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
