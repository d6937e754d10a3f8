"""The real agent on a simulated machine, with a virtual clock and a test in the controller's place."""

import inspect
import itertools
from datetime import UTC, datetime

import msgspec

from haulout.agent.agent import Agent, Pace
from haulout.agent.drivers.bootc import BootcDriver
from haulout.agent.drivers.bottlerocket import BottlerocketDriver
from haulout.agent.drivers.packages import PackagesDriver
from haulout.api import names
from haulout.api.host import Desired, Grant, HostSpec, ManagedHost
from haulout.api.meta import ObjectMeta
from haulout.api.patch import merge_patch
from haulout.api.release import Goal, Release, files_digest
from haulout.api.state import HostRevision, OwnerInputs, RevisionSpec
from haulout.sandbox.hosts.bootc import BootcMachine, Generation
from haulout.sandbox.hosts.bottlerocket import BottlerocketMachine, Update
from haulout.sandbox.hosts.distributions import Distribution
from haulout.sandbox.hosts.machine import Fate
from haulout.sandbox.hosts.packages import PackageMachine
from tests.support.catalog import Catalog
from tests.support.direct import DirectCommands, DirectHttp
from tests.support.memory_api import MemoryApi
from tests.support.snapshots import finish

NODE = "node-1"
REPOSITORY = "registry.example/os"
EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
BOOTC_KINDS = [generation.name for generation in Generation if generation is not Generation.NO_LOCK]
KINDS = [*BOOTC_KINDS, "BOTTLEROCKET"]
"""The hosts that Haulout updates."""
PACKAGE_KINDS = [distribution.name for distribution in Distribution]
READS = {"GET", "status", "show", "is-active", "is-system-running", "list-jobs", "journalctl", "busctl"}
READS |= {"--help", "--version", "apt-config"}
"""A command or request with one of these words changes nothing."""


def managed_host(driver="bootc"):
    spec = HostSpec(pool="workers", driver=driver, node_uid="node-uid", served_at=EPOCH)
    return ManagedHost(metadata=ObjectMeta(name=NODE), spec=spec)


class Killed(BaseException):
    pass


class Tapped:
    """Calls `tap(name, arguments)` before and after each of the named methods."""

    def __init__(self, target, methods, tap):
        self._target, self._methods, self._tap = target, methods, tap

    def __getattr__(self, name):
        method = getattr(self._target, name)
        if name not in self._methods:
            return method

        def plain(*arguments, **options):
            self._tap(f"before {name}", arguments)
            result = method(*arguments, **options)
            self._tap(f"after {name}", arguments)
            return result

        async def awaited(*arguments, **options):
            self._tap(f"before {name}", arguments)
            result = await method(*arguments, **options)
            self._tap(f"after {name}", arguments)
            return result

        return awaited if inspect.iscoroutinefunction(method) else plain


class Rig:
    def __init__(self, kind="BOOTC_1_16", *, etc=None, **options):
        self.time = 0.0
        self.packages = kind in PACKAGE_KINDS
        self.bootc = kind != "BOTTLEROCKET" and not self.packages
        self.catalog, self.updates, self.numbers = Catalog(), {}, itertools.count(1)
        self.installed = self.publish(etc=etc) if etc else self.publish()
        if self.bootc:
            source = (self.catalog.look_up, f"{REPOSITORY}:stable")
            self.machine = BootcMachine(NODE, self.clock, *source, generation=Generation[kind], **options)
        elif self.packages:
            options["distribution"] = Distribution[kind]
            self.machine = PackageMachine(NODE, self.clock, self.installed.id, **options)
        else:
            self.machine = BottlerocketMachine(NODE, self.clock, self.updates, self.installed.id, **options)
        self.machine.listeners.append(lambda machine: machine.running or self.kill())
        self.api = MemoryApi()
        self.api.put(managed_host("bootc" if self.bootc else "packages" if self.packages else "bottlerocket"))
        self.reports = []
        """Every report that was written."""
        self.api.observers.append(self._note_report)
        self.tap = lambda moment, arguments: None
        self.view = lambda: self.host
        """What the agent's watch has delivered."""
        self.always = lambda: None
        """Checked after every step and every event."""
        self.agent, self._due = None, 0.0

    def clock(self):
        return self.time

    def publish(self, fate=Fate.GOOD, **options):
        if self.bootc:
            return self.catalog.publish(f"{REPOSITORY}:stable", fate, **options).release(REPOSITORY)
        version = f"1.{next(self.numbers)}.0"
        self.updates[version] = Update(fate, **options)
        return Release(version=version)

    def unpublished(self):
        digest = f"sha256:{'0' * 64}"
        return Release(f"{REPOSITORY}@{digest}", digest) if self.bootc else Release(version="9.9.9")

    @property
    def host(self):
        return self.api.peek(ManagedHost, NODE)

    @property
    def report(self):
        return self.host.status.agent

    def etc(self):
        return {path: entry.data.decode() for path, entry in self.machine.etc().items()}

    # The controller's side.

    def set(self, **fields):
        spec = self.host.spec
        self.api.merge(
            ManagedHost, NODE, {"spec": merge_patch(spec, msgspec.structs.replace(spec, **fields))}
        )
        self._due = self.time

    def desire(self, release, *files, **fields):
        name, digest = f"workers-{next(self.numbers)}", files_digest(files)
        spec = RevisionSpec("workers", 1, 1, OwnerInputs("", release), files=files, files_digest=digest)
        self.api.put(HostRevision(metadata=ObjectMeta(name=name), spec=spec))
        desired = Desired(f"desired-{name}", Goal(release, digest, name), EPOCH, **fields)
        self.set(desired=desired)
        return desired

    def prepare(self, release, *files, **fields):
        desired = self.desire(release, *files, **fields)
        self.until(lambda: self.report and self.report.prepared == desired.id)
        return desired

    def grant(self, desired=None, **fields):
        fields = {"boot": self.report.boot, "host_uid": self.host.metadata.uid} | fields
        grant = Grant(f"grant-{next(self.numbers)}", desired=desired.id if desired else "", **fields)
        self.set(grant=grant)
        return grant

    def reboot(self, desired=None, **fields):
        grant = self.grant(desired, **fields)
        self.until(lambda: self.report.boot != grant.boot)
        return grant

    def end_attempt(self):
        self.set(desired=None, grant=None)
        self.run(1)

    def update(self, release, *files):
        self.reboot(self.prepare(release, *files))
        self.end_attempt()

    def release(self):
        self.set(offboarding_since=EPOCH)
        self.until(lambda: self.report.released)

    # Time.

    def kill(self):
        self.agent, self._due = None, self.time

    def run(self, seconds):
        self._run(self.time + seconds, lambda: False)

    def until(self, condition, seconds=900):
        __tracebackhide__ = True
        assert self._run(self.time + seconds, condition), f"not in {seconds} s: {self.report}"

    def _run(self, end, condition):
        while not condition():
            times = [self.machine.next_event, self._due if self.machine.runs_pods else None]
            due = min((time for time in times if time is not None), default=end + 1)
            self.time = max(self.time, min(due, end))
            if due > end:
                return False
            self.machine.advance()
            if self.machine.runs_pods and self._due <= self.time:
                self.step()
            self.always()
        return True

    def step(self):
        self.agent = self.agent or self.new_agent()
        try:
            self._due = self.time + finish(self.agent.step(self.view()))
        except Killed:
            self.kill()

    def new_agent(self):
        def tapped(target, *methods):
            return Tapped(target, methods, lambda *point: self.tap(*point))

        disk = tapped(self.machine.files, "write", "remove")
        if self.bootc:
            driver = BootcDriver(tapped(DirectCommands(self.machine), "run", "start"), disk)
        elif self.packages:
            driver = PackagesDriver(tapped(DirectCommands(self.machine), "run", "start"), disk, self.clock)
        else:
            driver = BottlerocketDriver(tapped(DirectHttp(self.machine), "request"), disk, self.clock)
        return Agent(tapped(self.api, "patch"), names.DEFAULT_NAMESPACE, driver, disk, self.clock, Pace())

    def _note_report(self, event):
        if event.kind == ManagedHost.KIND and event.old and event.new:
            old, new = (version.decode(ManagedHost).status.agent for version in (event.old, event.new))
            if new and new != old:
                self.reports.append(new)


def started(kind="BOOTC_1_16", **options):
    """A rig whose agent has reported, and is idle."""
    rig = Rig(kind, **options)
    rig.run(5)
    rig.reports.clear()
    return rig


def kill_at(rig, moment, word, then=lambda: None):
    """Kills the agent once, at the first such call that has `word` among its arguments."""

    def tap(now, arguments):
        if now == moment and word in arguments:
            rig.tap = lambda *_: None
            then()
            raise Killed

    rig.tap = tap
