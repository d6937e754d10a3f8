"""One node: a simulated machine, its kubelet, and the real agent wherever a DaemonSet would run it."""

from haulout.agent.agent import Agent, Pace
from haulout.agent.drivers.bootc import BootcDriver
from haulout.agent.drivers.bottlerocket import BottlerocketDriver
from haulout.agent.drivers.packages import PackagesDriver
from haulout.api import names
from haulout.api.host import ManagedHost
from haulout.manifests import rbac
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.machine import Power, Why
from haulout.sandbox.hosts.packages import PackageMachine
from tests.simulation.kubelet import Kubelet
from tests.simulation.ledger import Author
from tests.simulation.link import Link, Mishap
from tests.simulation.timeline import Alarm, Killed, spawn
from tests.simulation.workloads import KUBERNETES
from tests.support.direct import DirectCommands, DirectHttp
from tests.unit.agent.rig import READS

FILES = "/etc/sim/"
"""Every file that a pool or a platform writes in the simulation is in here."""
_PACE = Pace(idle=900)


class SimNode:
    def __init__(self, world, machine, labels):
        self.name = machine.name
        self.machine = machine
        self.kubelet = Kubelet(world, machine, labels)
        self.agent = None
        self.agent_broken = False
        """Its pod does not start."""
        self.clock_rate = 1.0
        self.cut_until = 0.0
        self.booted_files = self.files
        self.agent_ran_in = ""
        """The latest boot in which an agent finished a step with the API server."""
        self._world = world
        self._lives = 0
        self._tick = Alarm(world.timeline, self._advance)
        self._daemon_set = Alarm(world.timeline, self._keep_agent)
        machine.on_schedule = self._schedule
        machine.listeners.append(self._power_changed)

    @property
    def files(self):
        files = self.machine.files
        return {FILES + name: files.read(FILES + name).data.decode() for name in files.names(FILES)}

    @property
    def requested_boots(self):
        """Those that Haulout's agent asked for."""
        return [boot for boot in self.machine.boots if boot.why is Why.REQUESTED]

    @property
    def reboots(self):
        return len(self.requested_boots)

    @property
    def managed(self):
        node = self._world.api.objects["Node"].get(self.name)
        return node is not None and names.MANAGED_LABEL in node.meta.get("labels", ())

    def node_changed(self):
        if self.managed != (self.agent is not None):
            self.restart_agent_soon()

    def restart_agent_soon(self):
        self._daemon_set.set(self._world.rng.uniform(1, 5))

    def sicken(self, healthy=False):
        """A reboot cures it."""
        self.machine.healthy = healthy
        self.kubelet.notice()

    def blink(self, seconds):
        """It is NotReady for a while, as when its kubelet restarts."""
        if self.machine.power is Power.UP and self.machine.healthy:
            self.kubelet.set_ready(False)
            self.machine.after(seconds, lambda: self.kubelet.set_ready(True))

    def stop_agent(self, stopped=True):
        self.agent_broken = stopped
        if stopped and self.agent:
            self.agent.link.die()
        self.restart_agent_soon()

    def partition(self, seconds):
        """The agent loses the API server, and goes on with what it last heard."""
        self.cut_until = self._world.timeline.seconds + seconds
        if self.agent:
            self.agent.link.cut_until = self.cut_until

    def cut_off(self, off=True):
        """The kubelet loses the API server. Until it has it back, it starts no pod."""
        self.kubelet.cut_off = off
        self.kubelet.notice()
        self.restart_agent_soon()

    def inhibit(self, holder):
        """With no holder, it ends the inhibitor. A real agent would see either within 30 seconds."""
        self.machine.inhibitors[:] = [("shutdown", holder, "It is busy", "block")] if holder else []
        if self.agent:
            self.agent.look_within(30)

    def _schedule(self):
        if (due := self.machine.next_event) is not None:
            self._tick.set(due - self._world.timeline.seconds + 1e-6)

    def _advance(self):
        self.machine.advance()
        self._schedule()

    def _power_changed(self, machine):
        why = f" ({machine.stopping_for})" if machine.power is Power.STOPPING else ""
        state = f" on {machine.release}{'' if machine.healthy else ', unhealthy'}" * (
            machine.power is Power.UP
        )
        self._world.ledger.remark(f"machine {self.name}", f"is {machine.power}{why}{state}")
        if machine.power is Power.UP:
            self.booted_files = self.files
            self.restart_agent_soon()
        elif not machine.running and self.agent:
            self.agent.link.die()

    @property
    def _can_start_agent(self):
        """A kubelet learns of its pods from the API server anew in each boot."""
        knows_pod = self.agent_ran_in == self.machine.boot or not self.kubelet.cut_off
        return self.machine.runs_pods and knows_pod and not self.agent_broken

    def _keep_agent(self):
        pod = f"{names.DEFAULT_NAMESPACE}/agent-{self.name}"
        api, wanted = self._world.ledger.as_(KUBERNETES), self.managed
        if wanted and pod not in api.objects["Pod"]:
            api.put(_agent_pod(self.name))
        elif not wanted and pod in api.objects["Pod"]:
            api.remove("Pod", pod, grace_seconds=0)
        if self.agent and not wanted:
            self.agent.link.die()
        elif wanted and not self.agent and self._can_start_agent:
            self._lives += 1
            api.merge("Pod", pod, {"status": {"containerStatuses": [{"containerID": self.machine.boot}]}})
            self.agent = AgentProcess(self._world, self, Author("agent", f"{self.name}#{self._lives}"))

    def agent_died(self):
        self.agent = None
        self.restart_agent_soon()


class AgentProcess:
    """The real Agent, with its loop and its watch played by hand."""

    def __init__(self, world, node, author):
        self.link = link = Link(world, author, node.agent_died)
        link.cut_until = node.cut_until
        self._world, self._node, self._name = world, node, node.name
        self._host = self._heard = self._busy = self._again = None
        self._alarm = Alarm(world.timeline, self._step)
        self._delivery = Alarm(world.timeline, self._deliver)

        def clock():
            return world.timeline.seconds * node.clock_rate

        machine, files = node.machine, _MortalFiles(node.machine.files, link)
        if isinstance(machine, BootcMachine):
            driver = BootcDriver(_MortalCommands(machine, link), files)
        elif isinstance(machine, PackageMachine):
            driver = PackagesDriver(_MortalCommands(machine, link), files, clock)
        else:
            driver = BottlerocketDriver(_MortalHttp(machine, link), files, clock)
        self._agent = Agent(link, names.DEFAULT_NAMESPACE, driver, files, clock, _PACE)
        self._rate = node.clock_rate
        self.host_changed()

    def host_changed(self):
        self._delivery.set(self._world.latency())

    def look_within(self, seconds):
        self._world.timeline.after(seconds, lambda: self._alarm.set(0))

    def replay(self, version):
        """Its watch delivers an old version of its ManagedHost, and catches up a little later."""
        self._take(version.decode(ManagedHost))
        self._delivery.set(3)

    def _deliver(self):
        if (left := self.link.cut_until - self._world.timeline.seconds) > 0:
            self._delivery.set(left + 0.01)
            if not self._heard:
                self._alarm.set(0)
        else:
            self._take(self._world.api.peek(ManagedHost, self._name))

    def _take(self, host):
        if host is not self._host or not self._heard:
            self._host, self._heard = host, True
            self._alarm.set(0)

    def _step(self):
        if self._busy:
            self._again = True
        elif self.link.alive:
            self._busy, self._again = True, False
            step = self._agent.step(self._host) if self._heard else self._agent.guard()
            spawn(self._world.timeline, step, self._stepped)

    def _stepped(self, delay):
        self._busy = False
        if self._heard:
            self._node.agent_ran_in = self._node.machine.boot
        self._alarm.set(0 if self._again else max(delay / self._rate, 0.01))


def _on_the_host(link, what, act):
    """The agent can be killed on either side of anything that changes its host."""
    mishap = link.effect(what)
    result = act()
    if mishap is Mishap.CRASH_AFTER:
        link.die()
        raise Killed
    return result


class _MortalFiles:
    def __init__(self, files, link):
        self._files, self._link = files, link
        self.read, self.lines, self.names = files.read, files.lines, files.names
        self.stat, self.is_locked = files.stat, files.is_locked

    def write(self, path, entry):
        _on_the_host(self._link, f"write {path}", lambda: self._files.write(path, entry))

    def remove(self, path):
        _on_the_host(self._link, f"remove {path}", lambda: self._files.remove(path))


class _Mortal:
    def __init__(self, machine, link):
        super().__init__(machine)
        self._link = link

    def _call(self, changes_host, what, coroutine_function, *arguments):
        def act():
            try:
                coroutine_function(*arguments).send(None)
            except StopIteration as stop:
                return stop.value

        self._link.check_alive()
        if not changes_host:
            return act()
        self._link.remark(what)
        return _on_the_host(self._link, what, act)


class _MortalCommands(_Mortal, DirectCommands):
    async def run(self, *argv):
        changes_host = READS.isdisjoint(argv)
        return self._call(changes_host, " ".join(argv), super().run, *argv)

    async def start(self, *argv):
        return self._call(True, " ".join(argv), super().start, *argv)


class _MortalHttp(_Mortal, DirectHttp):
    async def request(self, method, path, body=b""):
        return self._call(
            method != "GET", f"{method} {path} {body.decode()}", super().request, method, path, body
        )


def _agent_pod(node):
    owner = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "name": "agent",
        "uid": "agent",
        "controller": True,
    }
    metadata = {"name": f"agent-{node}", "namespace": names.DEFAULT_NAMESPACE, "labels": {"app": "agent"}}
    return {
        "kind": "Pod",
        "metadata": metadata | {"ownerReferences": [owner]},
        "spec": {"nodeName": node, "serviceAccountName": rbac.AGENT, "tolerations": [{"operator": "Exists"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }
