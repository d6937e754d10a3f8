"""Hosts whose own package manager installs updates."""

from haulout.agent.drivers.packages.driver import PackagesDriver

__all__ = ["PackagesDriver"]
