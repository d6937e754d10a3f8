"""The guests' operating system: a bootc image, and disks on which it is deployed."""

import json
import shutil

from tests.vm.harness import network, oci
from tests.vm.harness.programs import run

FIRST_RELEASE = "first"
# Each release has its own name as the content of both.
NAME_FILE = "/usr/lib/release-name"
DEFAULT_FILE = "/etc/release-default.conf"

_UNITS = ("guest-network.service", "guest-shell.socket", "guest-boot-record.service", "kubelet.service")
# Each update checks the whole tree out, so a file that no scenario needs costs time again and again.
_ARRANGE = """
kernel=$(ls usr/lib/modules)
[ -e usr/lib/modules/$kernel/vmlinuz ] || cp boot/vmlinuz-$kernel usr/lib/modules/$kernel/vmlinuz
rm -rf boot/* var/* var/.[!.]* dev/* run/* tmp/* home root opt srv mnt media vmlinuz* initrd.img*
rm -rf etc/systemd/system/* etc/hostname etc/resolv.conf etc/apt etc/cni usr/share/perl* usr/share/zoneinfo
rm -rf usr/lib/*/gconv usr/lib/*/perl* usr/lib/modules/*/kernel/drivers/infiniband
find usr/lib/cni -type f ! -name ptp ! -name host-local ! -name loopback -delete
mkdir sysroot usr/lib/coreos
ln -s sysroot/ostree ostree
ln -s var/roothome root
ln -s var/home home
ln -s var/opt opt
rm -f etc/machine-id
touch etc/machine-id
"""
# This runs once prepare-root.conf is in place. Without a copy of it, the initramfs mounts no composefs.
_INITRAMFS = """
version=$(ls /usr/lib/modules)
dracut --force --no-hostonly --compress 'zstd -3' --add ostree \
    --drivers 'virtio_pci virtio_blk ext4 erofs overlay loop' \
    /usr/lib/modules/$version/initramfs.img $version
rm -r /usr/lib/dracut
"""
_DEPLOY = """
ostree admin init-fs --modern /target
ostree config --repo=/target/ostree/repo set sysroot.bootloader none
ostree config --repo=/target/ostree/repo set core.fsync false
ostree admin stateroot-init --sysroot=/target default
bootc internals ostree-container image deploy --sysroot=/target --stateroot=default \
    --imgref=ostree-unverified-image:oci:/image --target-imgref="ostree-unverified-registry:$1" \
    --karg=root=LABEL=root --karg=rw
ostree config --repo=/target/ostree/repo unset core.fsync
# ostree makes the deployment's folder immutable, and then it could not be cleared away.
chattr -i /target/ostree/deploy/default/deploy/*/
"""


def operating_system(result, work, packages, guest_files, bootc, kubelet):
    root, target, layout = work / "root", work / "target", result / "image"
    unpack(packages / "root.tar", root)
    run("sh", "-ec", _ARRANGE, cwd=root)
    run("cp", "--recursive", f"{guest_files}/.", root)
    run("install", bootc, root / "usr/bin/bootc")
    run("install", kubelet, root / "usr/bin/kubelet")
    for unit in _UNITS:
        (root / "usr/lib/systemd/system/multi-user.target.wants" / unit).symlink_to(f"../{unit}")
    confined(root, (), _INITRAMFS)
    shutil.copy(next(root.glob("usr/lib/modules/*/vmlinuz")), result / "vmlinuz")

    run("tar", "--create", "--numeric-owner", "--file", work / "base.tar", "--directory", root, ".")
    base = oci.add_layer(layout, work / "base.tar")
    (work / "base.tar").unlink()
    (result / "base-layer.json").write_text(json.dumps(base))
    write_release(layout, base, FIRST_RELEASE, {})

    target.mkdir()
    mounts = ("--bind", target, "/target", "--ro-bind", layout, "/image")
    confined(root, mounts, _DEPLOY, f"{network.REPOSITORY}:{FIRST_RELEASE}")
    (target / "boot").rename(work / "boot")
    (target / "boot").mkdir()
    make_disk(work / "boot", result / "boot.raw", "256M")
    make_disk(target, result / "root.raw", "8G")


def write_release(layout, base, name, files):
    """A release is the base and one small layer. Returns its digest."""
    layer = oci.add_files(layout, {NAME_FILE: f"{name}\n", DEFAULT_FILE: f"{name}\n", **files})
    labels = {"containers.bootc": "1", "org.opencontainers.image.version": name}
    return oci.write_image(layout, [base, layer], {"Labels": labels})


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
