"""What the scenarios with HealthGates share."""

import dataclasses

from haulout.api.gate import Finding
from haulout.kube.interface import ApiError
from tests.simulation.gates import URL

DOWN = Finding("Unknown", "Unreachable", f"{URL} cannot be reached")
FIRING = Finding("False", "SeriesReturned", "the query returns errors{}")
QUIET = Finding("True", "Passing", "the query returns nothing")
FOR_EVER = 10**6


def slots(world):
    """When each slot was given."""
    writes = (each for each in world.ledger.entries if each.kind == "ManagedHost" and each.old and each.new)
    return [
        each.seconds for each in writes if "attempt" in each.new.raw["spec"].keys() - each.old.raw["spec"]
    ]


def uncordons(world):
    writes = (each for each in world.ledger.entries if each.kind == "Node" and each.old and each.new)
    return [e.seconds for e in writes if "unschedulable" in e.old.raw["spec"].keys() - e.new.raw["spec"]]


def closed_pool(world, size=2, **spec):
    nodes = world.settled_pool("w", size, **spec)
    world.gates.add("storage")
    world.gates.degrade(FOR_EVER)
    world.run(5)
    return nodes


def roll_out_errors(world):
    image = world.roll_out("w")
    world.gates.raises_errors = {world.admin.release_of(image)}.__contains__
    return image


def prometheus_gate(world, query="errors", **spec):
    world.settings = dataclasses.replace(world.settings, prometheus_urls=(URL,))
    world.restart_controller()
    world.admin.put("HealthGate", "errors", {"prometheus": {"url": URL, "query": query}, **spec})


def refuse(world, kind):
    def intercept(verb, kind_name, key):
        if kind_name == kind:
            raise ApiError(403, f"{kind} is forbidden")

    world.api.intercept = intercept
    world.controller.relist()


def outcome(world, node):
    return world.host(node).spec.last_outcome
