"""A running guest, as its administrator sees it. Nothing here goes through Haulout or the kubelet."""

import json
import shlex
import socket
from typing import NamedTuple

from tests.vm.harness import bootc_system, network
from tests.vm.harness.programs import HarnessError
from tests.vm.harness.waiting import until

_SHELL_PORT = 2323
_END = "\n--- exit code "
_LOGS = (
    "cat /var/log/boots; timeout 30 ostree admin status; systemctl --failed --no-legend",
    "cat /var/lib/haulout/*.json",
    "tail -n 40 /var/log/pods/haulout-system_*/*/*.log",
    "journalctl --no-pager --lines=80 --unit='haulout-*' --unit='ostree-*'",
    "journalctl --no-pager --lines=20 --unit=kubelet",
    "tail -n 20 /var/log/pods/*kured*/*/*.log /var/log/pods/self-node*/*/*.log /var/log/snr-manager.log",
)


class Unreachable(AssertionError):
    """The guest is down, or went down during the command. To `eventually` that means "not yet"."""


class Boot(NamedTuple):
    """One start of user space, as the guest recorded it before its kubelet started."""

    kernel: str
    release: str
    swappiness: str


class Guest:
    def __init__(self, number, name, machine):
        self.name = name
        self.machine = machine
        self.address = network.address(number)

    def run(self, script, *, check=True):
        """Runs a shell script as root, and returns its output and errors together."""
        if self.machine.failure:
            raise HarnessError(f"{self.name}: {self.machine.failure}")
        request = f"sh -ec {shlex.quote(script)} </dev/null; echo {shlex.quote(_END)}$?; exit\n"
        try:
            with socket.create_connection((self.address, _SHELL_PORT), timeout=5) as shell:
                # A guest that has rebooted answers the next keepalive with a reset.
                shell.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                shell.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
                shell.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
                shell.settimeout(600)
                shell.sendall(request.encode())
                with shell.makefile(errors="replace") as answer:
                    output, ended, code = answer.read().rpartition(_END)
        except OSError as error:
            raise Unreachable(f"{self.name}: {error}") from None
        if not ended:
            raise Unreachable(f"{self.name} hung up during: {script}")
        assert not (check and int(code)), f"{self.name}: `{script}` exited with code {int(code)}\n{output}"
        return output.strip()

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} > {path}")

    def upload(self, path, source):
        """For a file that is too large for a command line."""
        size = source.stat().st_size
        with socket.create_connection((self.address, _SHELL_PORT), timeout=600) as shell:
            shell.sendall(f"mkdir -p $(dirname {path}); echo; head -c {size} > {path}; exit\n".encode())
            # The shell reads ahead, so the content waits until it has taken its line.
            shell.recv(1)
            with source.open("rb") as content:
                shell.sendfile(content)
            shell.recv(1)
        assert self.run(f"stat --format=%s {path}") == str(size)

    def reboot(self):
        """Reboots cleanly, or softly if that has been prepared, and waits for the new boot."""
        before = self.boots()
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")
        until(f"{self.name} has rebooted", lambda: len(self.boots()) > len(before))

    def boots(self):
        return [Boot(*line.split()) for line in self.run("cat /var/log/boots").splitlines()]

    def status(self):
        return json.loads(self.run("bootc status --format=json"))["status"]

    def release(self, slot="booted"):
        """The name of the release in one of bootc's slots, if any."""
        entry = self.status()[slot]
        return entry and entry["image"]["version"]

    def default_release(self):
        """The release of the entry that the boot loader would choose."""
        newest = "$(ls -v /boot/loader/entries/*.conf | tail -n 1)"
        return self.run(f"cat /sysroot$(grep -o '/ostree/boot[^ ]*' {newest}){bootc_system.NAME_FILE}")

    def haulout_units(self):
        """Unit files, and links to them, that Haulout has put on the host."""
        return self.run("find /etc/systemd/system /run/systemd/system -name 'haulout-*'").split()

    def logs(self):
        parts = ["--- console", *self.machine.console.read_text(errors="replace").splitlines()[-25:]]
        try:
            for script in _LOGS:
                parts += [f"--- {script}", self.run(script, check=False)]
        except (Unreachable, HarnessError) as error:
            parts.append(str(error))
        return "\n".join(parts)
