"""The hosts of a `packages` pool that ask for a reboot, as several commands show them."""

from collections.abc import Iterator
from datetime import UTC

from haulout.api.packages import RebootsNeeded, WaitingHost
from haulout.api.text import listed
from haulout.cli.output import count


def wanted_for(host: WaitingHost) -> str:
    """The end of a sentence. Empty if the host does not say."""
    packages = f", for {listed(host.packages, host.more_packages)}" if host.packages else ""
    return packages + (f", to boot {host.kernel}" if host.kernel else "")


def waiting_lines(needed: RebootsNeeded | None) -> Iterator[tuple[str, str]]:
    """Label and message. Hosts that wait for the same packages share a line."""
    if needed is None:
        return
    alike: dict[str, list[WaitingHost]] = {}
    for host in needed.hosts:
        alike.setdefault(wanted_for(host), []).append(host)
    for what, hosts in alike.items():
        names = ", ".join(sorted(host.name for host in hosts))
        since = f"{hosts[0].since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        yield "Asking", f"{names}: {'the first ' * (len(hosts) > 1)}since {since}{what}"
    if more := needed.count - len(needed.hosts):
        yield "Asking", f"{count(more, 'more host')}, none of them for longer"
    if needed.unknown_count:
        yield "No answer", f"whether a reboot is needed is unknown on {count(needed.unknown_count, 'host')}"
