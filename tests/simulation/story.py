"""Turns a seed into a cluster, a series of edits and faults, and a verdict."""

import random

from tests.simulation import faults, packages
from tests.simulation.cluster import build_cluster
from tests.simulation.promises import Breach
from tests.simulation.themes import ANYTHING, ORDERLY, THEMES
from tests.simulation.world import World


class Story:
    def __init__(self, seed):
        self.seed = seed
        self.worlds = []
        """The last is the one to read."""

    @property
    def theme(self):
        # Not stored: a worker would get a copy, and themes are told apart by identity.
        return THEMES[self.seed % len(THEMES)]

    @property
    def has_packages(self):
        """Seeds 90 to 99 of each hundred, so that package hosts meet every theme."""
        return self.seed // len(THEMES) % 10 == 9

    def __str__(self):
        return f"seed {self.seed}"

    def run(self):
        """Raises Breach, or whatever the product raised."""
        if self.theme is not ORDERLY:
            self._chaos()
            return
        calm, stormy = (_ending(self._orderly(faulty)) for faulty in (False, True))
        if calm != stormy:
            raise Breach("once", f"without faults it ends as {calm}, and with them as {stormy}")

    def _begin(self):
        rng, world = random.Random(f"story {self.seed}"), World(self.seed)
        self.worlds.append(world)
        world.ledger.remark("story", f"seed {self.seed}, on the theme of {self.theme.name}")
        pools = build_cluster(world, rng, self.theme, packages=self.has_packages)
        if self.theme is not ORDERLY:
            world.gates.add_at_random(random.Random(f"gates {self.seed}"))
        return world, rng, pools

    def _chaos(self):
        """Edits and faults strike between any two of Haulout's writes."""
        world, rng, pools = self._begin()
        if rng.random() < 0.7:
            world.settle(quiet=10)
        world.fate_of_effect = faults.mishaps(rng, rng.choice((0, 0.01, 0.05)))
        _edit(world, rng, self.theme.openings, pools)
        for _ in range(rng.randint(3, 10)):
            _wait(world, rng)
            theme, roll = self.theme if rng.random() < 0.8 else ANYTHING, rng.random()
            if roll < 0.4:
                _edit(world, rng, theme.edits, pools)
            elif self.has_packages and rng.random() < 0.3:
                _strike(world, rng, packages.FAULTS)
            else:
                _strike(world, rng, theme.faults if roll < 0.7 else faults.HARMLESS)
        _wait(world, rng)
        world.finish()

    def _orderly(self, faulty):
        """Each edit waits for the one before it, so only a bug lets a fault change the end."""
        world, rng, pools = self._begin()
        dice = random.Random(f"faults {self.seed}")
        world.settle(quiet=10)
        for choices in (ORDERLY.openings, ORDERLY.edits):
            if faulty:
                world.fate_of_effect = faults.mishaps(dice, 0.02)
            _edit(world, rng, choices, pools)
            for _ in range(4 * faulty):
                _wait(world, dice)
                _strike(world, dice, ORDERLY.faults)
            world.settle()
        world.finish()
        for stall in world.events("Stalled"):
            raise Breach("explained", f"it calls for a person, and needs none: {stall.message}")
        return world


def _ending(world):
    return {name: (node.reboots, node.machine.release, node.files) for name, node in world.nodes.items()}


def _wait(world, rng):
    effects = world.effects + rng.choice(
        (0, 1, 2, rng.randint(3, 15), rng.randint(3, 15), rng.randint(15, 50))
    )
    world.run(rng.choice((30, 250)), until=lambda: world.effects >= effects)
    world.run(rng.choice((0, 0, 0.01, 1)))


def _edit(world, rng, choices, pools):
    edit, pool = rng.choice(choices), rng.choice(pools)
    if world.pool(pool):
        world.ledger.remark("edit", f"{edit.__name__} {pool}")
        edit(world, rng, pool)


def _strike(world, rng, choices):
    fault = rng.choice(choices)
    world.ledger.remark("fault", fault.__name__)
    fault(world, rng)
