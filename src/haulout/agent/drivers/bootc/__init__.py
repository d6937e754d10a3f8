"""Hosts that boot a container image with bootc."""

from haulout.agent.drivers.bootc.driver import BootcDriver

__all__ = ["BootcDriver"]
