"""The one network of a run. The guests' side of it is in guest/usr/libexec/guest-network."""

import json

from tests.vm.harness.programs import HarnessError, run

# This is the address of the Service `kubernetes`, so pods reach the API server without kube-proxy.
SERVER = "10.96.0.1"
REGISTRY = f"{SERVER}:5000"
REPOSITORY = f"{REGISTRY}/os"
GUESTS = (1, 2)


def address(number):
    return f"192.168.77.{10 + number}"


def tap(number):
    return f"guest{number}"


def create():
    """It needs no undoing, because it ends with the namespace."""
    if any(link["link_type"] == "ether" for link in json.loads(run("ip", "-json", "link"))) or run(
        "ip", "route"
    ):
        raise HarnessError("these tests need an empty network namespace: start them with `make test-vm`")
    commands = [
        "link set lo up",
        f"address add {SERVER}/32 dev lo",
        "link add guests address 52:54:00:00:00:fe up type bridge",
        "address add 192.168.77.1/24 dev guests",
    ]
    for number in GUESTS:
        commands += [
            f"tuntap add {tap(number)} mode tap",
            f"link set {tap(number)} master guests up",
            f"route add 10.244.{number}.0/24 via {address(number)}",
        ]
    run("ip", "-batch", "-", stdin="\n".join(commands))
