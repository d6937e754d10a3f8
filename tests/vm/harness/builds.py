"""Everything that a run needs from the network. `main` builds it before the network is taken away."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from haulout.sandbox.binaries import binary
from tests.vm.harness import bootc_system as bootc
from tests.vm.harness import containers, debian
from tests.vm.harness import package_system as packages
from tests.vm.harness.cache import cached

PROJECT = Path(__file__).parents[3]
_HERE = Path(__file__).parent
_GUEST_FILES = _HERE.parent / "guest"
_IMAGE_SOURCES = (
    *("Containerfile", ".dockerignore", "src", "tools/install-runtime.sh"),
    *("pyproject.toml", "requirements.lock", "README.md", "LICENSE"),
)


@cache
def bootc_system():
    return cached(
        bootc.bootc_system,
        *(cached(debian.bootc_packages), _GUEST_FILES, Path(os.environ["BOOTC"]), _kubelet()),
        also=(_HERE / "oci.py", _HERE / "network.py", _HERE / "roots.py"),
    )


@cache
def package_system():
    return cached(
        packages.package_system,
        *(cached(debian.apt_packages), cached(debian.older_kernel), _GUEST_FILES, _kubelet()),
        also=(_HERE / "kernel.py", _HERE / "roots.py"),
    )


@cache
def container_disk():
    folder = cached(
        containers.container_disk,
        *(cached(debian.python_packages), cached(debian.apt_packages), PROJECT / "Containerfile"),
        also=(_HERE / "oci.py", _HERE / "roots.py", *(PROJECT / path for path in _IMAGE_SOURCES)),
    )
    return folder / "containers.raw"


def registry_program():
    return cached(debian.registry_program) / "usr/bin/docker-registry"


def _kubelet():
    # conda-forge's control plane brings the kubelet of the same version along.
    return binary("kube-apiserver").with_name("kubelet")


def main(kinds):
    binary("helm")
    _kubelet()
    needs = {"bootc": (bootc_system, registry_program), "packages": (package_system,)}
    with ThreadPoolExecutor() as threads:
        wanted = (container_disk, *(build for kind in kinds for build in needs[kind]))
        for running in [threads.submit(build) for build in wanted]:
            running.result()


if __name__ == "__main__":
    main(sys.argv[1:])
