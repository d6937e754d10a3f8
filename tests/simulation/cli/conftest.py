"""The commands, in this process, against the simulation: the real planner and agents on a virtual clock."""

import json
from contextlib import asynccontextmanager
from datetime import datetime
from types import SimpleNamespace

import pytest
import structlog
import yaml
from typer.testing import CliRunner

from haulout.api.external.access import SelfSubjectReview, SelfSubjectReviewStatus, UserInfo
from haulout.cli import cluster, fleet, inventory, leader, main, output, registry_options
from haulout.cli.commands import explain, history, plan, release, requests
from haulout.kube.interface import ApiError
from haulout.registry.resolver import RegistryError, Resolved
from tests.simulation.admin import ADMIN
from tests.simulation.cli.scenes import lead
from tests.simulation.world import World


class UserApi:
    """The simulated API as a user reaches it. After each write, the cluster gets a moment to answer."""

    context = "simulated"
    user = "alice"

    def __init__(self, world):
        self._world = world
        self.writes = []
        self.before_write = lambda: None
        self.after_write = lambda: world.run(2)

    def __getattr__(self, name):
        return getattr(self._world.api, name)

    async def create(self, obj):
        if isinstance(obj, SelfSubjectReview):
            self._world.api.intercept("create", obj.KIND, "")
            status = SelfSubjectReviewStatus(UserInfo(self.user))
            return SelfSubjectReview(metadata=obj.metadata, status=status)
        if obj.KIND == "Event":
            return await self._world.ledger.as_(ADMIN).create(obj)
        self.before_write()
        reply = await self._world.ledger.as_(ADMIN).create(obj)
        self.writes.append((obj.KIND, obj.name))
        self.after_write()
        return reply

    async def patch(self, kind, name, *arguments, **options):
        return await self._write("patch", kind, name, *arguments, **options)

    async def delete(self, kind, name, **options):
        return await self._write("delete", kind, name, **options)

    async def serves(self, kind):
        return True

    async def request(self, *_, **__):
        raise ApiError(403, "dry runs are forbidden")

    create_manifest = request

    async def _write(self, verb, kind, name, *arguments, **options):
        self.before_write()
        reply = await getattr(self._world.ledger.as_(ADMIN), verb)(kind, name, *arguments, **options)
        self.writes.append((kind.KIND, name))
        self.after_write()
        return reply


class Commands:
    def __init__(self, world):
        self.api = UserApi(world)
        self.world = world

    def use(self, world):
        """From now on, the commands reach another cluster."""
        self.__init__(world)

    def __call__(self, *words, exits=0, stdin=None):
        if {"status", "wait"} & set(words) and self.world.controller:
            lead(self.world)  # The simulated controller holds no Lease of its own.
        result = CliRunner().invoke(main.build(list(words)), words, input=stdin, catch_exceptions=False)
        assert exits is None or result.exit_code == exits, result.output
        print(result.output)
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "-o", "json", **options).stdout)

    def error(self, *words, exits=1, **options):
        """The one line that it fails with."""
        lines = self(*words, exits=exits, **options).stderr.splitlines()
        [line] = [line for line in lines if not line.startswith("warning: ")]
        return line

    def plan(self, *manifests, **options):
        """By pool, what `plan -f` makes of these manifests."""
        found = self.json("plan", "-f", "-", stdin=yaml.safe_dump_all(manifests), **options)
        return {pool["name"]: pool for pool in found["pools"]}


@pytest.fixture
def answer(monkeypatch):
    """Gives the commands a terminal. `answer(f)` has `f` reply to each question."""
    for module in (output, requests):
        monkeypatch.setattr(module, "has_terminal", lambda: True)
    return lambda reply: monkeypatch.setattr(output.typer, "confirm", lambda question, err: reply(question))


@pytest.fixture
def world():
    """One pool, `workers`, with three hosts that run its target."""
    world = World()
    world.add_pool("workers", 3)
    world.run(30)
    return world


@pytest.fixture
def cli(world, monkeypatch):
    commands = Commands(world)

    @asynccontextmanager
    async def connect(kubeconfig, context, program=None):
        yield commands.api

    async def resolve(image, credentials):
        if (found := commands.world.catalog.look_up(image)) is None:
            raise RegistryError(f"{image} does not exist")
        return Resolved(found.digest, tuple(found.children.values()))

    class VirtualTime(datetime):
        now = staticmethod(lambda zone: commands.world.timeline.now())

    monkeypatch.setattr(cluster, "connect", connect)
    monkeypatch.setattr(fleet, "connect", connect)
    monkeypatch.setattr(
        registry_options, "Resolver", lambda ca_file, routes: SimpleNamespace(resolve=resolve)
    )
    monkeypatch.setattr(release, "POLL_SECONDS", 0)
    monkeypatch.setattr(leader, "RENEWAL_SHARE", 0)
    for module in (explain, history, inventory, leader, output, plan, release):
        monkeypatch.setattr(module, "datetime", VirtualTime)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    # The simulated agents would log into the commands' output.
    logging = structlog.get_config()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    yield commands
    structlog.configure(**logging)
