"""Debian's packages, and root file systems made of them."""

import os
import re

from tests.vm.harness.programs import run

NEWER_KERNEL = "/srv/kernel"
"""Where a guest that has apt finds the packages of a newer kernel."""

_NODE_PACKAGES = (
    *("systemd", "systemd-sysv", "udev", "dbus", "kmod", "iproute2", "procps", "mount", "util-linux"),
    *("containerd", "crun", "containernetworking-plugins", "iptables", "busybox-static"),
)
_KERNEL = "linux-image-cloud-amd64"


def bootc_packages(result, work):
    """Forky is the first Debian whose ostree has composefs, and is new enough for bootc."""
    bootc_needs = ("ostree", "ostree-boot", "composefs", "skopeo", "podman", "bubblewrap", "ca-certificates")
    # The initramfs is made later, so the kernel's package need not make one.
    _bootstrap("forky", result / "root.tar", (*_NODE_PACKAGES, _KERNEL, *bootc_needs), INITRD="No")


def apt_packages(result, work):
    """Forky with its own kernel downloaded, and not installed."""
    tools = ("apt", "unattended-upgrades", "linux-base", "tiny-initramfs", "grub2-common", "grub-pc-bin")
    download = f'apt-get install --yes --download-only -o Dir::Cache::Archives="$1"{NEWER_KERNEL} {_KERNEL}'
    _bootstrap(
        "forky",
        result / "root.tar",
        (*_NODE_PACKAGES, *tools),
        f'--customize-hook=mkdir -p "$1"{NEWER_KERNEL}/partial; APT_CONFIG=$MMDEBSTRAP_APT_CONFIG {download}',
    )


def older_kernel(result, work):
    """That of this machine's Debian."""
    (package,) = re.findall(r"Depends: (linux-image-\S+)", run("apt-cache", "depends", _KERNEL))
    run("apt-get", "download", package, cwd=result)


def python_packages(result, work):
    """Stands in for the Containerfile's default base, so that no run depends on Docker Hub."""
    _bootstrap(
        "bookworm",
        result / "root.tar",
        ("python3", "python3-pip", "python3-venv", "python-is-python3", "ca-certificates"),
        '--customize-hook=rm "$1"/usr/lib/python3*/EXTERNALLY-MANAGED',
    )


def registry_program(result, work):
    """Installing the package would start a registry that is open to this machine's network."""
    run("apt-get", "download", "docker-registry", cwd=work)
    run("dpkg-deb", "--extract", next(work.glob("*.deb")), result)


def _bootstrap(suite, archive, packages, *options, **variables):
    unwanted = ("doc", "man", "info", "locale", "zoneinfo/right", "bash-completion", "zsh")
    run(
        "mmdebstrap",
        "--mode=root",
        "--variant=essential",
        f"--include={','.join(packages)}",
        # A mirror may lag behind the date in its Release file. The signature is still checked.
        '--aptopt=Acquire::Check-Valid-Until "false"',
        *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in unwanted),
        *options,
        suite,
        archive,
        env={**os.environ, **variables},
    )
