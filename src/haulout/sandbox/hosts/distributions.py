"""The kinds of simulated package host. The command line imports this at every start."""

from enum import StrEnum


class Distribution(StrEnum):
    DEBIAN = "debian"
    """With unattended-upgrades, whose hook writes the flag for a kernel."""
    BARE_DEBIAN = "bare-debian"
    """Nothing writes the flag."""
    DNF4 = "dnf4"
    DNF5 = "dnf5"
    SUSE = "suse"
