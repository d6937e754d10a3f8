"""Every flag of kured 1.23.0, and what becomes of it."""

from enum import StrEnum
from typing import Literal, NamedTuple

Type = Literal["text", "bool", "int", "duration", "regexp", "list", "repeated"]
"""A `list` is repeated or has commas. In a `repeated` flag a comma is part of the value."""


class Fate(StrEnum):
    CARRIED = "carried over"
    NOT_NEEDED = "not needed"
    WARNED = "warned about"


class Flag(NamedTuple):
    type: Type
    default: str
    fate: Fate
    note: str = ""
    """Why it is not needed, or the warning for any value but the default."""
    limits_reboots: bool = False
    """Without its value, Haulout could disrupt what kured left alone."""


def _carried(type_: Type, default: str = "", *, limits_reboots: bool = True) -> Flag:
    return Flag(type_, default, Fate.CARRIED, limits_reboots=limits_reboots)


def _not_needed(type_: Type, default: str, why: str) -> Flag:
    return Flag(type_, default, Fate.NOT_NEEDED, why)


def _warned(type_: Type, default: str, warning: str) -> Flag:
    return Flag(type_, default, Fate.WARNED, warning)


_OWN_METRICS = "the controller serves the metrics"
_IGNORED = "kured does not use it"
_OWN_REBOOT = "Haulout asks systemd for an ordinary reboot"
_OWN_TEXTS = "Haulout's notifications have fixed texts"
_OWN_MARKS = "Haulout sets the Node conditions MaintenanceInProgress, DrainInProgress and Drained instead"

FLAGS: dict[str, Flag] = {
    "reboot-days": _carried("list", "su,mo,tu,we,th,fr,sa"),
    "start-time": _carried("text", "0:00"),
    "end-time": _carried("text", "23:59:59"),
    "time-zone": _carried("text", "UTC"),
    "concurrency": _carried("int", "1", limits_reboots=False),
    "reboot-sentinel": _carried("text", "/var/run/reboot-required"),
    "reboot-sentinel-command": _carried("text"),
    "drain-timeout": _carried("duration", "0", limits_reboots=False),
    "force-reboot": _carried("bool", "false", limits_reboots=False),
    "drain-delay": _carried("duration", "0"),
    "reboot-delay": _carried("duration", "0"),
    "lock-release-delay": _carried("duration", "0"),
    "drain-pod-selector": _carried("text"),
    "blocking-pod-selector": _carried("repeated"),
    "prometheus-url": _carried("text"),
    "alert-filter-regexp": _carried("regexp"),
    "alert-filter-match-only": _carried("bool", "false"),
    "alert-firing-only": _carried("bool", "false"),
    "notify-url": _carried("text", limits_reboots=False),
    "slack-hook-url": _carried("text", limits_reboots=False),
    # These three say where the lock is, and a lock that is held pauses the pool.
    "ds-namespace": _carried("text", "kube-system"),
    "ds-name": _carried("text", "kured"),
    "lock-annotation": _carried("text", "weave.works/kured-node-lock"),
    "node-id": _not_needed("text", "", "each agent knows its node"),
    "period": _not_needed("duration", "1h", "the agent keeps watching the signal"),
    "metrics-host": _not_needed("text", "", _OWN_METRICS),
    "metrics-port": _not_needed("int", "8080", _OWN_METRICS),
    "log-format": _not_needed("text", "text", "it is no setting of a pool"),
    "slack-username": _not_needed("text", "kured", _IGNORED),
    "slack-channel": _not_needed("text", "", _IGNORED),
    "reboot-method": _warned("text", "command", _OWN_REBOOT),
    "reboot-command": _warned("text", "/bin/systemctl reboot", _OWN_REBOOT),
    "reboot-signal": _warned("int", "39", _OWN_REBOOT),
    "drain-grace-period": _warned("int", "-1", "each pod gets its own terminationGracePeriodSeconds"),
    "skip-wait-for-delete-timeout": _warned(
        "int", "0", "a pod that is stuck terminating holds the drain, and the status names it"
    ),
    "lock-ttl": _warned(
        "duration", "0", "a host that does not come back counts against maxUnavailable until it is deleted"
    ),
    "prefer-no-schedule-taint": _warned(
        "text", "", "Haulout taints the next hosts haulout.dev/outdated. Remove any taint that kured leaves"
    ),
    "annotate-nodes": _warned("bool", "false", _OWN_MARKS),
    "pre-reboot-node-labels": _warned("list", "", _OWN_MARKS),
    "post-reboot-node-labels": _warned("list", "", _OWN_MARKS),
    "message-template-drain": _warned("text", "Draining node %s", _OWN_TEXTS),
    "message-template-reboot": _warned("text", "Rebooting node %s", _OWN_TEXTS),
    "message-template-uncordon": _warned("text", "Node %s rebooted & uncordoned successfully!", _OWN_TEXTS),
}

VARIABLE_PREFIX = "KURED_"


def variable_of(flag: str) -> str:
    return VARIABLE_PREFIX + flag.upper().replace("-", "_")
