"""A root file system in a folder: unpacking it, running its programs, and making a disk of it."""

from tests.vm.harness.programs import run


def unpack(archive, root):
    root.mkdir()
    run("tar", "--extract", "--numeric-owner", "--file", archive, "--directory", root)


def confined(root, mounts, script, *arguments):
    """Runs the guest's programs where they see none of this machine's files, disks, processes or network."""
    run(
        *("bwrap", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--die-with-parent"),
        *("--bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/run", "--tmpfs", "/var/tmp"),
        *mounts,
        *("--cap-add", "ALL", "--clearenv", "--setenv", "PATH", "/usr/sbin:/usr/bin"),
        *("sh", "-ec", script, "sh", *arguments),
    )


def make_disk(folder, disk, size):
    run("mkfs.ext4", "-q", "-L", disk.stem, "-E", "lazy_itable_init=0", "-d", folder, disk, size)
