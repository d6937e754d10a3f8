"""The controller's memory when many pools keep many revisions of large files."""

import random

from benchmarks.scale import TEN_SECONDS_A_HOST, report
from benchmarks.scale_rig import Rig, peak_mebibytes, rig
from haulout.api import names
from haulout.api.patch import Json
from haulout.api.policy import PlatformConfig
from haulout.api.pool import HostPool
from haulout.api.state import HISTORY
from haulout.sandbox import manifests

POOLS = 50
_FILES = 4
_FILE_BYTES = 110_000
_CONFIG = "certificates"


async def many_revisions() -> None:
    async with rig(0, TEN_SECONDS_A_HOST) as bench:
        config = {"apiVersion": names.API_VERSION, "kind": "PlatformConfig", "metadata": {"name": _CONFIG}}
        await bench.api.create_manifest({**config, "spec": _files(1)})
        spec = {"bootc": {"image": bench.image}, "rollout": {"platformChanges": "Apply"}}
        for number in range(POOLS):
            await bench.api.create_manifest(manifests.pool(f"pool-{number}", spec))
        for sequence in range(1, HISTORY + 1):
            await bench.api.patch(PlatformConfig, _CONFIG, {"spec": _files(sequence)})
            await _until_targets(bench, sequence)
        peaks = {"creating them": peak_mebibytes(bench.controller)}

        await bench.stop_controller()
        edit = {"spec": {"disruption": {"rebootTimeoutSeconds": 1801}}}
        generation = (await bench.api.patch(HostPool, "pool-0", edit)).metadata.generation
        bench.start_controller()
        await bench.until(lambda: bench.pools.items["pool-0"].status.observed_generation == generation)
        peaks["listing them after a restart"] = peak_mebibytes(bench.controller)
    parts = "; ".join(f"{peak:.0f} MiB {what}" for what, peak in peaks.items())
    report(
        f"Controller peak memory with {POOLS} pools of {HISTORY} revisions",
        max(peaks.values()),
        " MiB",
        150,
        f"The pools have no hosts, and share {_FILES * _FILE_BYTES // 1000} KB of platform files, all of "
        f"which change in each revision. The process's peak resident size: {parts}.",
    )


async def _until_targets(bench: Rig, sequence: int) -> None:
    def all_there() -> bool:
        pools = bench.pools.items.values()
        arrived = [pool.status.target_revision.startswith(f"{pool.name}-{sequence}-") for pool in pools]
        return sum(arrived) == POOLS

    await bench.until(all_there)


def _files(seed: int) -> Json:
    chance = random.Random(seed)
    contents = (chance.randbytes(_FILE_BYTES // 2).hex() for _ in range(_FILES))
    return {"files": [{"path": f"/etc/pki/{n}.pem", "content": each} for n, each in enumerate(contents)]}
