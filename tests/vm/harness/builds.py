"""Everything that a run needs from the network, fetched or built before the network is taken away."""

import os
from dataclasses import dataclass
from pathlib import Path

from haulout.sandbox.binaries import binary
from tests.vm.harness import containers, debian, system
from tests.vm.harness.cache import cached

PROJECT = Path(__file__).parents[3]
_HERE = Path(__file__).parent
_IMAGE_SOURCES = (
    *("Containerfile", ".dockerignore", "src", "tools/install-runtime.sh"),
    *("pyproject.toml", "requirements.lock", "README.md", "LICENSE"),
)


@dataclass(frozen=True)
class Builds:
    system: Path
    containers: Path
    registry: Path


def build():
    binary("helm")
    # conda-forge's control plane brings the kubelet of the same version along.
    kubelet = binary("kube-apiserver").with_name("kubelet")
    packages = cached(debian.guest_packages)
    bootc = Path(os.environ["BOOTC"])
    return Builds(
        system=cached(
            system.operating_system,
            *(packages, _HERE.parent / "guest", bootc, kubelet),
            also=(_HERE / "oci.py", _HERE / "network.py"),
        ),
        containers=cached(
            containers.container_disk,
            *(packages, cached(debian.python_packages), PROJECT / "Containerfile"),
            also=(_HERE / "oci.py", _HERE / "system.py", *(PROJECT / path for path in _IMAGE_SOURCES)),
        ),
        registry=cached(debian.registry_program) / "usr/bin/docker-registry",
    )


if __name__ == "__main__":
    build()
