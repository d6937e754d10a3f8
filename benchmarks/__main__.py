"""Prints each figure beside its target, with the machine and the method."""

import argparse
import asyncio
import logging
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from benchmarks import scale
from benchmarks.long_preview import long_preview
from benchmarks.many_drains import many_drains
from benchmarks.many_revisions import many_revisions
from haulout import logs
from haulout.sandbox.binaries import binary

LARGE = ("adoption", "start", "cpu", "memory")
BENCHMARKS = ("rollout", *LARGE, "agent", "pass", "revisions", "plan", "input", "drain")
PEER = "bootc-operator"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    server = subprocess.check_output([binary("kube-apiserver"), "--version"], text=True).strip()
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, load {os.getloadavg()[0]:.1f}; Python {platform.python_version()}; {server}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = f"{', '.join(BENCHMARKS)}; all of those if none. {PEER} needs that program's binaries"
    parser.add_argument("names", nargs="*", metavar="NAME", help=choices)
    parser.add_argument("--hosts", type=int, help="instead of 100 (rollout), 3,000 (plan) or 5,000")
    options = parser.parse_args()
    wanted = set(options.names or BENCHMARKS)
    if unknown := wanted.difference(BENCHMARKS, [PEER]):
        parser.error(f"no benchmark named {', '.join(sorted(unknown))}")
    if options.hosts is not None and options.hosts < 20:
        parser.error("--hosts is at least 20")

    logs.configure(logging.WARNING)
    print(f"Machine: {machine()}", flush=True)
    if wanted != {PEER}:
        print(f"\n{scale.METHOD}", flush=True)
    if "rollout" in wanted:
        asyncio.run(scale.rollout(options.hosts or 100))
    if wanted.intersection(LARGE):
        asyncio.run(scale.large(options.hosts or 5000, wanted))
    if "agent" in wanted:
        asyncio.run(scale.agent())
    if "pass" in wanted:
        many_drains()
    if "revisions" in wanted:
        asyncio.run(many_revisions())
    if "plan" in wanted:
        asyncio.run(long_preview(options.hosts or 3000))
    programs = {"input": "benchmarks.large_input", "drain": "benchmarks.drain"}
    print(flush=True)
    exits = [subprocess.call([sys.executable, "-m", programs[name]]) for name in programs if name in wanted]
    if PEER in wanted:
        # The peer listens on every interface, so it gets a network with no route out.
        apart = ["unshare", "--map-root-user", "--net", sys.executable, "-m", "benchmarks.bootc_operator"]
        sizes = [f"--{size}={options.hosts}" for size in ("hosts", "nodes") if options.hosts]
        exits.append(subprocess.call([*apart, *sizes]))
    sys.exit(any(exits))


main()
