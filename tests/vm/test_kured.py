"""kured, and then the pool that is imported from it, reboot the same guest for the same flag."""

import random
import re
import time

from haulout.manifests import rbac
from tests.vm.harness import workloads
from tests.vm.harness.cluster import holds
from tests.vm.harness.kured import FLAG, PERIOD_SECONDS
from tests.vm.harness.waiting import until

_ROUNDS = 2
_IDLE_SECONDS = 60


def test_each_gives_one_drained_reboot_for_each_flag(cluster, kured, pool, apt_guest, record_property):
    guest = apt_guest
    with workloads.running(cluster, "Deployment", {"args": ["sleep", "inf"]}):
        kured.install([guest])
        until("kured has looked for its lock", lambda: cluster.audit.requests("kured", 0, time.time()))
        for name, value in _measure(cluster, guest, "^/usr/bin/kured", ["kured"], kured.is_locked):
            record_property(f"kured, {name}", value)

        pool.apply_manifest(kured.imported())
        error = until("the agent reports an error", lambda: pool.report(guest).get("error"))
        assert error["reason"] == "Refused"
        assert "kured runs on this host" in error["message"]
        kured.uninstall()
        until("the host is accepted", lambda: "error" not in pool.report(guest))

        def has_slot():
            return "attempt" in cluster.host(guest)["spec"]

        accounts = [rbac.AGENT, rbac.CONTROLLER]
        for name, value in _measure(cluster, guest, "haulou[t] agent --driver", accounts, has_slot):
            record_property(f"Haulout, {name}", value)
        assert pool.wait_for_outcome(guest)["result"] == "Succeeded"


def _measure(cluster, guest, command, accounts, holds_turn):
    for _ in range(_ROUNDS):
        rested = time.time()
        # The flag comes at any point of the period.
        time.sleep(_IDLE_SECONDS + random.uniform(0, PERIOD_SECONDS))
        status = guest.run(f"cat /proc/$(pgrep --oldest --full '{command}')/status")
        sizes = re.findall(r"^(VmRSS|VmHWM|RssAnon):\s+(\d+) kB", status, re.MULTILINE)
        yield "MiB when idle", {name: round(int(size) / 1024, 1) for name, size in sizes}

        flagged, moments = _reboot(cluster, guest, holds_turn)
        yield "seconds from the flag", moments
        for account in accounts:
            idle = cluster.audit.requests(account, rested, rested + _IDLE_SECONDS)
            yield f"requests of {account} in {_IDLE_SECONDS} idle s", _summary(idle)
            busy = cluster.audit.requests(account, flagged, time.time())
            assert busy, "the audit log does not know this account"
            yield f"requests of {account} for the reboot", _summary(busy)


def _reboot(cluster, guest, holds_turn):
    before, starts, (evicted,) = guest.boots(), guest.machine.kernel_boots, workloads.ready(cluster)
    guest.run(f"touch {FLAG}")
    flagged, moments = time.time(), {}

    def reach(what, check):
        until(what, check)
        moments[what] = round(time.time() - flagged)

    def is_ready_again():
        node = cluster.node(guest)
        return holds(node, "Ready") and node["status"]["nodeInfo"]["bootID"] != before[-1].kernel

    reach("cordoned", lambda: cluster.node(guest)["spec"].get("unschedulable"))
    reach("drained", lambda: not cluster.find(f"/api/v1/namespaces/default/pods/{evicted}"))
    assert cluster.node(guest)["status"]["nodeInfo"]["bootID"] == before[-1].kernel
    reach("shut down", lambda: guest.machine.kernel_boots > starts)
    reach("Ready in the new boot", is_ready_again)
    reach("uncordoned", lambda: not cluster.node(guest)["spec"].get("unschedulable"))
    reach("the workload is ready", lambda: workloads.ready(cluster))
    reach("the next host could start", lambda: not holds_turn())
    assert len(guest.boots()) == len(before) + 1
    return flagged, moments


def _summary(requests):
    return f"{requests.total()} {dict(requests.most_common())}"
