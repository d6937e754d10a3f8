"""Reads what a cluster's hosts run."""

from datetime import UTC, datetime

import typer

from haulout.api import names
from haulout.api.pool import HostPool
from haulout.cli.connect import Failure
from haulout.kube.interface import Api, NotInstalledError
from haulout.operations.answers import Answer
from haulout.operations.inventory import Inventory, identify_in, take_inventory
from haulout.operations.releases import Wanted, parse_release
from haulout.plan.core.snapshot import Settings
from haulout.runtime.inputs import read_until_settled


def release_from(text: str) -> Wanted:
    try:
        return parse_release(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


async def read_inventory(api: Api) -> Inventory:
    now = datetime.now(UTC)
    inventory, snapshot = await read_until_settled(api, lambda found: take_inventory(found, now), Settings())
    if not inventory.installed:
        raise NotInstalledError(names.API_VERSION, HostPool.KIND)
    if all(each.error for each in snapshot.inputs.values()):
        raise Failure(snapshot.read(HostPool).error)
    return inventory


def identified(wanted: Wanted, answers: list[Answer[Inventory]]) -> Wanted:
    try:
        return identify_in(wanted, (answer.value for answer in answers if answer.value))
    except ValueError as error:
        raise Failure(str(error)) from None
