"""`make test-vm`: installs what is missing, then builds and tests in namespaces that end with it."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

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
_PREPARE = """
mount -t tmpfs -o size=75% scratch "$TMPDIR" || exit
"$0" -m tests.vm.harness.builds || exit
status=0
"""
_PYTEST = ("-m", "pytest", "--verbose", "--durations=0", "--durations-min=5", "--confcutdir=tests/vm")
# In this order, each finds both guests on the release that it needs.
_TWO_GUESTS = ("rollout", "deletion", "own_pod")


def main(scenarios):
    bootc = Path(os.environ.get("BOOTC", ""))
    if not bootc.is_file():
        sys.exit(
            "Set BOOTC to the path of a bootc binary that runs on Debian forky, which has no package of it. "
            "See docs/vm-tests.md."
        )
    if os.geteuid() or platform.machine() != "x86_64" or not shutil.which("apt-get"):
        sys.exit("The tests in virtual machines need root on Debian for x86-64. See docs/vm-tests.md.")
    known = {path.stem.removeprefix("test_"): path for path in Path(__file__).parent.glob("test_*.py")}
    if unknown := set(scenarios) - known.keys():
        sys.exit(f"There is no scenario {', '.join(unknown)}. Choose from: {', '.join(sorted(known))}.")
    _install_packages()
    scratch = FOLDER / "scratch"
    scratch.mkdir(parents=True, exist_ok=True)
    chosen = scenarios or sorted(known)
    pairs = [known[name] for name in _TWO_GUESTS if name in chosen]
    singles = [known[name] for name in chosen if name not in _TWO_GUESTS]
    return subprocess.call(
        [*_CONTAINED, "sh", "-c", _script(pairs, singles), sys.executable],
        env={**os.environ, "TMPDIR": str(scratch), "BOOTC": str(bootc.absolute())},
    )


def _script(pairs, singles):
    """An emulated guest keeps a core busy and crawls with less, so at most two run at a time.

    The scenarios with two guests go first. The others then run in two lanes, each with a cluster of its own.
    """
    python = ("unshare", "--net", sys.executable)
    lanes = ("--dist=loadgroup", f"--tx=2*popen//python={shlex.join(python)}") if len(singles) > 1 else ()
    runs = [(*python, *_PYTEST, *map(str, words)) for words in (pairs, (*singles, *lanes)) if words]
    return _PREPARE + "".join(f"{shlex.join(run)} || status=1\n" for run in runs) + "exit $status"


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
