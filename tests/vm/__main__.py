"""`make test-vm`: installs what is missing, then builds and tests in namespaces that end with it."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.vm.harness import peers
from tests.vm.harness.cache import FOLDER

_PACKAGES = (
    *("apache2-utils", "bubblewrap", "buildah", "ca-certificates", "debian-archive-keyring", "e2fsprogs"),
    *("iproute2", "mmdebstrap", "qemu-system-x86", "qemu-utils", "skopeo"),
)
# When the first process of a PID namespace dies, the kernel kills the others. With the last of them go the
# mounts, the network and the scratch files, which are in memory. So nothing relies on a cleanup running.
_CONTAINED = (
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--pid", "--fork", "--kill-child", "--mount", "--mount-proc"),
)
_PYTEST = ("-m", "pytest", "--verbose", "--durations=0", "--durations-min=5", "--confcutdir=tests/vm")
# In this order, each finds both guests on the release that it needs.
_TWO_GUESTS = ("rollout", "deletion", "own_pod")
_PACKAGES_ONLY = ("kernel_package", "dpkg_lock", "broken_kernel")
# These run only when named. Each has package guests, and the variable of its peer.
_BESIDE_PEERS = {"self_node_remediation": "SNR", "kured": "KURED", "kured_bad_update": "KURED"}


def main(scenarios):
    known = {path.stem.removeprefix("test_"): path for path in Path(__file__).parent.glob("test_*.py")}
    if unknown := set(scenarios) - known.keys():
        sys.exit(f"There is no scenario {', '.join(unknown)}. Choose from: {', '.join(sorted(known))}.")
    order = dict.fromkeys((*_TWO_GUESTS, *_PACKAGES_ONLY, *sorted(known)))
    chosen = [name for name in order if name in (scenarios or known.keys() - _BESIDE_PEERS)]
    kinds = {"packages" if name in (*_PACKAGES_ONLY, *_BESIDE_PEERS) else "bootc" for name in chosen}
    for name in _BESIDE_PEERS.keys() & chosen:
        if problem := peers.Peer(_BESIDE_PEERS[name]).problem:
            sys.exit(f"The scenario {name} needs its peer. {problem} See docs/peers.md.")
    bootc = Path(os.environ.get("BOOTC", ""))
    if "bootc" in kinds and not bootc.is_file():
        sys.exit(
            "Set BOOTC to the path of a bootc binary that runs on Debian forky, which has no package of it. "
            f'SCENARIO="{" ".join(_PACKAGES_ONLY)}" runs without it. See docs/vm-tests.md.'
        )
    if os.geteuid() or platform.machine() != "x86_64" or not shutil.which("apt-get"):
        sys.exit("The tests in virtual machines need root on Debian for x86-64. See docs/vm-tests.md.")
    _install_packages()
    scratch = FOLDER / "scratch"
    scratch.mkdir(parents=True, exist_ok=True)
    return subprocess.call(
        [*_CONTAINED, "sh", "-ec", _script(kinds, [known[name] for name in chosen])],
        env={**os.environ, "TMPDIR": str(scratch), "BOOTC": str(bootc.absolute())},
    )


def _script(kinds, files):
    """A busy guest needs a core to itself, so the scenarios run in two lanes, each with its own cluster."""
    python = ("unshare", "--net", sys.executable)
    lanes = ("--dist=loadgroup", f"--tx=2*popen//python={shlex.join(python)}") if len(files) > 1 else ()
    return "\n".join(
        [
            'mount -t tmpfs -o size=75% scratch "$TMPDIR"',
            shlex.join((sys.executable, "-m", "tests.vm.harness.builds", *kinds)),
            shlex.join((*python, *_PYTEST, *map(str, files), *lanes)),
        ]
    )


def _install_packages():
    query = ("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n")
    present = subprocess.check_output(query, text=True).splitlines()
    if missing := [package for package in _PACKAGES if f"{package} installed" not in present]:
        subprocess.run(["apt-get", "update"], check=True)
        subprocess.run(
            ["apt-get", "install", "--yes", "--no-install-recommends", *missing],
            check=True,
            env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"},
        )


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
