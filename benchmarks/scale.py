"""The figures for rollouts, large pools and the agent."""

import asyncio
import math
import statistics
import textwrap
from collections.abc import Container

from benchmarks.scale_fleet import POOL
from benchmarks.scale_rig import SOAK_SECONDS, Rig, peak_mebibytes, rig
from haulout.manifests.crds import crds
from haulout.sandbox.cluster import sandbox
from haulout.sandbox.control_plane import control_plane
from haulout.sandbox.hosts.machine import Timing

METHOD = """\
Method: one run a figure, all on this machine. Real: etcd, kube-apiserver, an OCI registry, and
`haulout controller` in its own process, under the roles that we ship. Simulated: hosts and kubelets.
Except for the agent's memory there is no controller manager or scheduler, and the agents' real logic runs
inside the benchmark's process, as administrator, on one shared watch. The budget is 10% unless stated."""

TEN_SECONDS_A_HOST = Timing(download=0.5, shutdown=1, boot=9 - SOAK_SECONDS)
IDLE_SECONDS = 15
PODS_A_HOST = 2
DRAINS_AMONG_PODS = 5


def report(name: str, value: float, unit: str, target: float, method: str) -> None:
    verdict = "met" if value <= target else "MISSED"
    print(f"\n{name}: {round(value, 3 if value < 10 else 1):g}{unit} (target {target:g}{unit}: {verdict})")
    print(textwrap.fill(method, 110, initial_indent="    ", subsequent_indent="    "), flush=True)


async def rollout(hosts: int) -> None:
    timing, budget = TEN_SECONDS_A_HOST, math.ceil(hosts / 10)
    waves = 1 + math.ceil((hosts - 1) / budget)  # slow start: one host goes alone
    ideal = timing.download + waves * (timing.shutdown + timing.boot + SOAK_SECONDS)
    async with rig(hosts, timing) as bench:
        await bench.fleet.add_pods(PODS_A_HOST)
        await bench.adopt()
        before = bench.writes()
        seconds = await bench.roll_out()
        writes = bench.writes() - before
        report(
            "Rollout time over the ideal schedule",
            seconds / ideal,
            "",
            1.05,
            f"{seconds:.1f} s from the edit until Ready, for {hosts} hosts with {PODS_A_HOST} pods each. "
            f"The ideal, {ideal:g} s, is one download and {waves} waves of 10 s: shutdown, boot and soak.",
        )
        # Once the first host has made way for a full wave, each release frees the slot of one more.
        pairs = zip(bench.fleet.releases, bench.fleet.cordons[budget:], strict=False)
        gaps = [1000 * (cordon - release) for release, cordon in pairs]
        method = f"{len(gaps)} hand-overs, as watches saw them. The slowest took {max(gaps):.0f} ms."
        report(
            "From a slot's release to the next cordon, median", statistics.median(gaps), " ms", 150, method
        )
        del writes["events"], writes["pods/eviction"]
        parts = ", ".join(f"{resource} {count / hosts:.2f}" for resource, count in writes.most_common())
        method = (
            f"In that rollout, with conflicts and the leader's Lease, without evictions and events: {parts}."
        )
        report("API writes per updated host", writes.total() / hosts, "", 19, method)
        await _idle(bench)


async def _idle(bench: Rig) -> None:
    await asyncio.sleep(2)  # for the last events
    before, passes = bench.writes(), bench.metric("haulout_pass_duration_seconds_count")
    await asyncio.gather(bench.fleet.heartbeat(), asyncio.sleep(IDLE_SECONDS))
    writes = bench.writes() - before
    del writes["leases"]
    passes = bench.metric("haulout_pass_duration_seconds_count") - passes
    method = f"In the next {IDLE_SECONDS} s, with a heartbeat from every Node. Passes: {passes:g}."
    report("Writes when idle, leases aside", writes.total(), "", 0, method)


async def large(hosts: int, wanted: Container[str]) -> None:
    """These figures share one cluster, since filling it takes minutes."""
    async with rig(hosts, TEN_SECONDS_A_HOST) as bench:
        seconds = await bench.adopt()
        peaks = {"adopting them": peak_mebibytes(bench.controller)}
        if "memory" in wanted:
            await bench.fleet.fill_histories()
            peaks["filling their histories"] = peak_mebibytes(bench.controller)
        size = len(bench.plane.http.get("/api/v1/nodes/node-0000").content) / 1000
        if "adoption" in wanted:
            method = (
                "From the pool's creation until it is Ready, which takes a first report from every agent."
            )
            report(f"Adopting {hosts} nodes", seconds, " s", 120, method)
        if "start" in wanted:
            await _start(bench, hosts)
        elif "memory" in wanted:
            await _restart(bench)  # Listing the hosts takes more memory than watching them.
        if "cpu" in wanted or "memory" in wanted:  # Memory peaks in a rollout.
            cpu, story = await _cpu_a_host(bench)
            peaks["updating them all"] = peak_mebibytes(bench.controller)
        if "memory" in wanted:
            peaks[f"then draining {DRAINS_AMONG_PODS} among {PODS_A_HOST * hosts} pods"] = await _among_pods(
                bench
            )
            parts = "; ".join(f"{peak:.0f} MiB {what}" for what, peak in peaks.items())
            method = f"Peak resident size with Nodes of {size:.1f} KB and full histories: {parts}."
            report(f"Controller peak memory with {hosts} nodes", max(peaks.values()), " MiB", 150, method)
    if "cpu" in wanted:
        async with rig(hosts // 10, TEN_SECONDS_A_HOST) as bench:
            await bench.adopt()
            small_cpu, small_story = await _cpu_a_host(bench)
        method = f"A whole rollout of each pool, with no pods. {story} {small_story}"
        report(
            f"Controller CPU per updated host, {hosts} over {hosts // 10}", cpu / small_cpu, "", 1.5, method
        )


async def _restart(bench: Rig) -> float:
    await bench.stop_controller()
    await bench.edit(disruption={"rebootTimeoutSeconds": 1801})
    bench.start_controller()
    return await bench.until(bench.noticed)


async def _start(bench: Rig, hosts: int) -> None:
    method = "From its start, with the Lease free, until the pool's status answers an edit made meanwhile."
    report(f"Start to first decision with {hosts} nodes", await _restart(bench), " s", 10, method)


async def _cpu_a_host(bench: Rig) -> tuple[float, str]:
    names = "process_cpu_seconds_total", "haulout_pass_duration_seconds_count"
    before = [bench.metric(name) for name in names]
    seconds = await bench.roll_out()
    cpu, passes = (bench.metric(name) - earlier for name, earlier in zip(names, before, strict=True))
    hosts = len(bench.fleet.machines)
    return (
        cpu / hosts,
        f"{hosts} hosts: {1000 * cpu / hosts:.1f} ms each, {passes:g} passes in {seconds:.0f} s.",
    )


async def _among_pods(bench: Rig) -> float:
    await bench.fleet.add_pods(PODS_A_HOST)
    done = len(bench.fleet.releases) + DRAINS_AMONG_PODS
    await bench.change_image(disruption={"maxUnavailable": DRAINS_AMONG_PODS}, rollout={"maxStaging": 1})
    await bench.until(lambda: len(bench.fleet.releases) >= done)
    return peak_mebibytes(bench.controller)


async def agent() -> None:
    peaks = []
    with control_plane(crds()) as plane:
        async with sandbox(plane, plane.supervisor) as box:

            def sample(*_: object) -> None:
                agents = [node.agent for node in box.nodes.values() if node.agent and node.agent.running]
                peaks.extend(map(peak_mebibytes, agents))

            await box.add_hosts(POOL, 2)
            for machine in box.machines.values():
                machine.listeners.append(sample)  # as it shuts down, when its agent has done everything
            await box.begin()
            await box.create_pool(POOL)
            await box.until_ready(POOL, box.first_digest)
            await box.until_ready(POOL, box.registry.push("stable"))
            sample()
    method = "The peak resident size of the `haulout agent` process, updating a simulated bootc host."
    report("Agent memory", max(peaks), " MiB", 50, method)
