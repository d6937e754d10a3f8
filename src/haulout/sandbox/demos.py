"""What `haulout demo` shows. Each story acts as a pool's owner would, and is judged from the machines."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable

from haulout.api import names
from haulout.api.meta import ObjectMeta
from haulout.api.policy import QuarantinedRelease, UpgradeSignal, UpgradeSignalSpec
from haulout.api.pool import HostPool
from haulout.plan.core.reasons import short
from haulout.sandbox.cluster import TAG, Sandbox
from haulout.sandbox.demo_gates import gate_part
from haulout.sandbox.demo_surge import surge_part
from haulout.sandbox.findings import Findings, Say
from haulout.sandbox.hosts.machine import Fate

HOSTS = 12
POOL = "workers"
_HOLD_SECONDS = 8


async def rollout(sandbox: Sandbox, say: Say) -> Findings:
    hosts = await sandbox.add_hosts(POOL, HOSTS)
    await _begin(sandbox, say)
    say(f"Creating the pool {POOL}, which follows the tag {TAG}: 2 hosts and one zone at a time")
    await sandbox.create_pool(POOL, disruption={"maxUnavailable": 2, "topologyKey": names.ZONE_LABEL})
    await sandbox.until_ready(POOL)

    digest = sandbox.registry.push(TAG)
    say(f"Pushed a new image, {short(digest)}, and moved the tag to it")
    await sandbox.until_ready(POOL, digest)

    findings = await _observe(sandbox, budget=2)
    _expect(findings, sandbox, "Hosts on the new image", hosts, digest)
    _expect_reboots(findings, sandbox, hosts, 1)
    return findings


async def bad_image(sandbox: Sandbox, say: Say) -> Findings:
    hosts = await sandbox.add_hosts(POOL, HOSTS)
    await _begin(sandbox, say)
    say(f"Creating the pool {POOL}, with a bold budget: 6 hosts at a time")
    await sandbox.create_pool(POOL, disruption={"maxUnavailable": 6})
    await sandbox.until_ready(POOL)

    digest = sandbox.registry.push(TAG, Fate.BOOT_LOADER)
    say(f"Pushed an image that does not boot, {short(digest)}, and moved the tag to it")
    await sandbox.until("the rollout to halt", lambda: sandbox.reason(POOL, "UpToDate", "False") == "Halted")
    await sandbox.until("the staged copies to be removed", lambda: not sandbox.witness.staged())

    findings = await _observe(sandbox, budget=6)
    tried = [name for name, reboots in sandbox.witness.reboots().items() if reboots]
    findings.figures.append(("Hosts that tried it", f"{len(tried)} of {HOSTS} ({', '.join(tried)})"))
    findings.require(len(tried) <= 2, f"contained: the bad image reached {len(tried)} hosts")
    _expect(findings, sandbox, "Hosts on the good image", hosts, sandbox.first_digest)
    _expect_reboots(findings, sandbox, tried, 1)
    armed = [name for name, machine in sandbox.machines.items() if machine.next_release == digest]
    findings.require(not armed, f"clean: {', '.join(armed)} would try the bad image at the next boot")
    quarantines = (await sandbox.api.list(QuarantinedRelease)).items
    findings.require(
        digest in (each.spec.digest for each in quarantines), "contained: nothing is quarantined"
    )
    return findings


async def upgrade(sandbox: Sandbox, say: Say) -> Findings:
    hosts = await sandbox.add_hosts(POOL, HOSTS)
    sick = hosts[4]
    await _begin(sandbox, say)
    say(f"Creating the pool {POOL}, which reboots a host that has not been Ready for 2 s")
    conditions = [{"type": "Ready", "status": "False", "forSeconds": 2}]
    await sandbox.create_pool(POOL, health={"unhealthyConditions": conditions, "settleSeconds": 3})
    await sandbox.until_ready(POOL)

    say(f"An upgrade of the control plane begins, and during it {sick} stops being Ready")
    spec = UpgradeSignalSpec("Active", "control plane 1.33 to 1.34")
    signal = await sandbox.api.create(UpgradeSignal(metadata=ObjectMeta("control-plane"), spec=spec))
    await sandbox.set_health(sick, False)
    fell_ill = time.monotonic()
    await sandbox.until("a hold", lambda: sandbox.reason(POOL, "RepairHeld") == "UpgradeInProgress")
    await asyncio.sleep(_HOLD_SECONDS)

    say(f"The upgrade ends, and {sick} is still not Ready")
    during = sandbox.witness.reboots()[sick]
    held = time.monotonic() - fell_ill
    await sandbox.api.patch(UpgradeSignal, signal.name, {"spec": {"state": "Inactive"}})
    await sandbox.until("the repair", lambda: sandbox.machines[sick].healthy)
    await sandbox.until_ready(POOL)

    findings = await _observe(sandbox, budget=1)
    findings.figures.append(
        ("Reboots during the upgrade", f"{during}, with {sick} unhealthy for {held:.0f} s")
    )
    findings.require(not during, f"one-hand: {sick} was repaired during the upgrade")
    _expect_reboots(findings, sandbox, [sick], 1)
    return findings


async def delete(sandbox: Sandbox, say: Say) -> Findings:
    early = await sandbox.add_hosts("early", HOSTS // 2)
    late = await sandbox.add_hosts("late", HOSTS // 2)
    await _begin(sandbox, say)
    say("Creating the pools early and late, of 6 hosts each. Deleted with half done, a pool rolls forward")
    for pool in ("early", "late"):
        await sandbox.create_pool(pool)
        await sandbox.until_ready(pool)

    digest = sandbox.registry.push(TAG)
    say(f"Pushed a new image, {short(digest)}, and moved the tag to it")

    async def delete_after(pool: str, updated: int) -> None:
        def far_enough() -> bool:
            status = sandbox.pools.items[pool].status
            return status.target_digest == digest and status.updated_count >= updated

        await sandbox.until(f"{pool} to update {updated} of its hosts", far_enough)
        say(f"Deleting {pool} with {sandbox.pools.items[pool].status.updated_count} of 6 hosts updated")
        await sandbox.api.delete(HostPool, pool)
        await sandbox.until(f"{pool} to go", lambda: pool not in sandbox.pools.items)

    await asyncio.gather(delete_after("early", 1), delete_after("late", 3))

    findings = await _observe(sandbox, budget=2)
    _expect(findings, sandbox, "Hosts of early on the old image", early, sandbox.first_digest)
    _expect(findings, sandbox, "Hosts of late on the new image", late, digest)
    _expect_reboots(findings, sandbox, late, 1, among=late)
    _expect_reboots(
        findings, sandbox, [name for name in early if sandbox.machines[name].requests], 2, among=early
    )
    traces = sandbox.witness.traces() + [f"{name}: staged image" for name in sorted(sandbox.witness.staged())]
    findings.figures.append(("Traces left on hosts", str(len(traces))))
    findings.broken += [f"clean: {trace}" for trace in traces]
    return findings


async def workloads(sandbox: Sandbox, say: Say) -> Findings:
    await sandbox.add_hosts(POOL, HOSTS // 2)
    await _begin(sandbox, say)
    say(f"Creating the pool {POOL}, which follows the tag {TAG}: 3 hosts at a time")
    await sandbox.create_pool(POOL, disruption={"maxUnavailable": 3})
    await sandbox.until_ready(POOL)
    surged = await surge_part(sandbox, say, POOL)
    caught = await gate_part(sandbox, say, POOL)
    findings = await _observe(sandbox, budget=3)
    findings.add(surged)
    findings.add(caught)
    return findings


STORIES: dict[str, Callable[[Sandbox, Say], Awaitable[Findings]]] = {
    "rollout": rollout,
    "bad-image": bad_image,
    "upgrade": upgrade,
    "delete": delete,
    "workloads": workloads,
}


async def _begin(sandbox: Sandbox, say: Say) -> None:
    await sandbox.begin()
    say(
        f"{len(sandbox.machines)} hosts in 3 zones run {short(sandbox.first_digest)} and {sandbox.replicas} "
        f"replicas of a Deployment, whose PodDisruptionBudget keeps {sandbox.min_available}"
    )


async def _observe(sandbox: Sandbox, budget: int) -> Findings:
    """What every story measures."""
    witness = sandbox.witness
    await sandbox.until("every host to be back in service", lambda: not witness.out())
    hosts_by_reboots = sorted(Counter(witness.reboots().values()).items(), reverse=True)
    reboots = ", ".join(f"{times} on {hosts} host{'s' * (hosts > 1)}" for times, hosts in hosts_by_reboots)
    replicas = f"{witness.fewest_ready} of {sandbox.replicas} (at least {sandbox.min_available} required)"
    findings = Findings(
        [
            ("Reboots per host", reboots),
            ("Most hosts out at once", f"{witness.most_out} (at most {budget} allowed)"),
            ("Fewest ready replicas", replicas),
        ],
        list(witness.broken),
    )
    findings.require(witness.most_out <= budget, f"budget: {witness.most_out} hosts were out at once")
    findings.require(witness.fewest_ready >= sandbox.min_available, f"drained: replicas fell to {replicas}")
    return findings


def _expect(findings: Findings, sandbox: Sandbox, label: str, hosts: list[str], digest: str) -> None:
    others = [name for name in hosts if sandbox.machines[name].release != digest]
    findings.figures.append((label, f"{len(hosts) - len(others)} of {len(hosts)}"))
    findings.require(not others, f"settles: {', '.join(others)} did not end on {short(digest)}")


def _expect_reboots(
    findings: Findings, sandbox: Sandbox, hosts: list[str], times: int, among: Iterable[str] = ()
) -> None:
    """`times` for these hosts, and none for the others."""
    reboots = sandbox.witness.reboots()
    for name in among or reboots:
        promise, expected = ("once", times) if name in hosts else ("consent", 0)
        findings.require(
            reboots[name] == expected, f"{promise}: {name} had {reboots[name]} reboots, not {expected}"
        )
