"""The CPU time of `haulout plan -f` when a large pool reboots one host at a time."""

import asyncio
import compileall
import json
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import haulout
from benchmarks.scale import PODS_A_HOST, TEN_SECONDS_A_HOST, report
from benchmarks.scale_fleet import POOL
from benchmarks.scale_rig import rig
from haulout.sandbox import manifests


async def long_preview(hosts: int) -> None:
    async with rig(hosts, TEN_SECONDS_A_HOST) as bench:
        await bench.adopt()
        await bench.stop_controller()
        await bench.fleet.add_pods(PODS_A_HOST)
        edit = manifests.pool(POOL, {"bootc": {"image": bench.push()}, "disruption": {"maxUnavailable": 1}})
        with TemporaryDirectory() as folder:
            path = Path(folder, "pool.json")
            path.write_text(json.dumps(edit))
            seconds, waves = await asyncio.to_thread(_plan, path, bench.plane.kubeconfig)
    assert waves == hosts, f"there should be a wave for each host, but there are {waves}"
    method = f"User and system time of the whole process, for a new image. Each host has {PODS_A_HOST} pods."
    report(f"CPU for `plan -f` with a budget of 1 on {hosts} nodes", seconds, " s", 3, method)


def _plan(path: Path, kubeconfig: Path) -> tuple[float, int]:
    command = [sys.executable, "-m", "haulout", "plan", "-f", path, "-o", "json", "--kubeconfig", kubeconfig]
    compileall.compile_dir(Path(haulout.__file__).parent, quiet=1)  # An installation does this too.
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, len(json.loads(output)["pools"][0]["waves"])
