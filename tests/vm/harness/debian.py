"""Root file systems made of Debian's packages."""

import os

from tests.vm.harness.programs import run

_GUEST_PACKAGES = (
    *("linux-image-cloud-amd64", "dracut", "kmod", "e2fsprogs", "zstd"),
    *("systemd", "systemd-sysv", "udev", "dbus", "iproute2", "procps", "mount", "util-linux"),
    *("ostree", "ostree-boot", "composefs", "skopeo", "podman", "bubblewrap", "ca-certificates"),
    *("containerd", "runc", "containernetworking-plugins", "iptables", "busybox-static"),
)


def guest_packages(result, work):
    """Forky is the first Debian whose ostree has composefs, and is new enough for bootc."""
    # The initramfs is made later, so the kernel's package need not make one.
    _bootstrap("forky", result / "root.tar", _GUEST_PACKAGES, INITRD="No")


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
