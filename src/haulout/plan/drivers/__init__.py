"""What the planner must know about each kind of host. No other part of it tells the kinds apart."""

from typing import assert_never

from haulout.api.pool import Driver
from haulout.plan.drivers.base import PoolDriver
from haulout.plan.drivers.bootc import BootcPools
from haulout.plan.drivers.bottlerocket import BottlerocketPools
from haulout.plan.drivers.external import ExternalPools

_BOOTC, _BOTTLEROCKET, _EXTERNAL = BootcPools(), BottlerocketPools(), ExternalPools()


def driver_for(name: Driver) -> PoolDriver:
    match name:
        case "bootc":
            return _BOOTC
        case "bottlerocket":
            return _BOTTLEROCKET
        case "external":
            return _EXTERNAL
    assert_never(name)
