"""The guests of a run. A first boot is slow, so a scenario takes over those that the last one left sound."""

from itertools import count

from tests.vm.harness import network
from tests.vm.harness.cluster import holds
from tests.vm.harness.guest import Guest
from tests.vm.harness.machine import BootcMachine
from tests.vm.harness.waiting import until


class Fleet:
    def __init__(self, cluster):
        self.guests = []
        self._cluster = cluster
        self._serials = count(1)

    def take(self, wanted, kind):
        """Returns that many Ready guests, and ends the others to spare the processor."""
        self.keep(wanted if all(isinstance(guest.machine, kind) for guest in self.guests) else 0)
        new = [self._start(number, kind) for number in network.GUESTS[len(self.guests) : wanted]]
        for guest in new:
            self._join(guest)
        until("the nodes are Ready", lambda: all(holds(self._cluster.node(g), "Ready") for g in self.guests))
        return list(self.guests)

    def keep(self, wanted):
        while len(self.guests) > wanted:
            guest = self.guests.pop()
            guest.machine.destroy()
            self._cluster.kubectl("delete", "node", guest.name)
            on_it = f"--field-selector=spec.nodeName={guest.name}"
            self._cluster.kubectl("delete", "pods", "--all-namespaces", on_it, "--force")

    def _start(self, number, kind):
        name = f"guest-{next(self._serials)}"
        self.guests.append(Guest(number, name, kind(number, self._cluster.folder / name)))
        return self.guests[-1]

    def _join(self, guest):
        until(f"{guest.name} has booted", guest.boots)
        if isinstance(guest.machine, BootcMachine):
            # As on a real bootc host. A writable root would hide faults, and breaks a soft reboot.
            assert guest.run("findmnt --noheadings --output=SOURCE /") == "composefs"
            certificate = self._cluster.certificate.read_text()
            guest.write(f"/etc/containers/certs.d/{network.REGISTRY}/ca.crt", certificate)
        guest.write("/var/lib/kubelet/kubeconfig", self._cluster.kubeconfig.read_text())
        guest.run(f"echo {guest.name} | tee /etc/hostname /proc/sys/kernel/hostname; systemctl start kubelet")
