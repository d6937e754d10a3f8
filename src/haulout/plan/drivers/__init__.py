"""What the planner must know about each kind of host. No other part of it tells the kinds apart."""

from typing import assert_never

from haulout.api.pool import Driver
from haulout.plan.drivers.base import PoolDriver
from haulout.plan.drivers.bootc import BootcPools
from haulout.plan.drivers.bottlerocket import BottlerocketPools
from haulout.plan.drivers.external import ExternalPools
from haulout.plan.drivers.packages import PackagePools

_BOOTC, _BOTTLEROCKET, _PACKAGES, _EXTERNAL = (
    BootcPools(),
    BottlerocketPools(),
    PackagePools(),
    ExternalPools(),
)


def driver_for(name: Driver) -> PoolDriver:
    match name:
        case "bootc":
            return _BOOTC
        case "bottlerocket":
            return _BOTTLEROCKET
        case "packages":
            return _PACKAGES
        case "external":
            return _EXTERNAL
    assert_never(name)
