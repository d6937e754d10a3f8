"""A bootc guest's operating system: an image, and disks on which it is deployed."""

import json
import shutil

from tests.vm.harness import network, oci
from tests.vm.harness.programs import run
from tests.vm.harness.roots import confined, make_disk, unpack

FIRST_RELEASE = "first"
# Each release has its own name as the content of both.
NAME_FILE = "/usr/lib/release-name"
DEFAULT_FILE = "/etc/release-default.conf"

# Each update checks the whole tree out, so a file that no scenario needs costs time again and again.
_ARRANGE = """
kernel=$(ls usr/lib/modules)
[ -e usr/lib/modules/$kernel/vmlinuz ] || cp boot/vmlinuz-$kernel usr/lib/modules/$kernel/vmlinuz
rm -rf boot/* var/* var/.[!.]* dev/* run/* tmp/* home root opt srv mnt media vmlinuz* initrd.img*
rm -rf etc/systemd/system/* etc/hostname etc/resolv.conf etc/apt etc/cni usr/share/perl* usr/share/zoneinfo
rm -rf usr/lib/*/gconv usr/lib/*/perl* usr/lib/dracut usr/lib/udev/hwdb.d usr/libexec/podman
rm -rf etc/ssl/certs/*.0 etc/ssl/certs/*.pem
rm -rf usr/share/bug usr/share/ca-certificates usr/share/gnupg usr/share/lintian usr/share/terminfo
find usr/lib/cni -type f ! -name ptp ! -name host-local ! -name loopback -delete
mkdir sysroot usr/lib/coreos
ln -s sysroot/ostree ostree
ln -s var/roothome root
ln -s var/home home
ln -s var/opt opt
rm -f etc/machine-id
touch etc/machine-id
"""
# The initramfs has no systemd, which would take a quarter of an emulated boot.
_INITRAMFS = """
version=$(ls /usr/lib/modules)
needed() {
    modprobe --set-version=$version --show-depends --all "$@" | awk '/^insmod/ && !seen[$2]++ {print $2}'
}
needed virtio_blk erofs overlay virtio_net virtio_rng veth | xargs realpath > /run/modules
find /usr/lib/modules -name '*.ko*' | grep -vxFf /run/modules | xargs rm
find /usr/lib/modules -type d -empty -delete
xargs busybox unxz < /run/modules
depmod $version

mkdir /run/initramfs
cd /run/initramfs
mkdir dev proc run sys sysroot
prepare=/usr/lib/ostree/ostree-prepare-root
needed virtio_blk erofs overlay > modules
cp --parents /usr/bin/busybox /usr/lib/ostree/prepare-root.conf $prepare $(ldd $prepare | grep -o '/[^ ]*') \\
    $(cat modules) .
cp /usr/libexec/guest-initramfs init
find . | busybox cpio -o -H newc > /usr/lib/modules/$version/initramfs.img
"""
_DEPLOY = """
ostree admin init-fs --modern /target
ostree config --repo=/target/ostree/repo set sysroot.bootloader none
ostree config --repo=/target/ostree/repo set core.fsync false
ostree admin stateroot-init --sysroot=/target default
bootc internals ostree-container image deploy --sysroot=/target --stateroot=default \
    --imgref=ostree-unverified-image:oci:/image --target-imgref="ostree-unverified-registry:$1" \
    --karg=root=/dev/vda --karg=rw
ostree config --repo=/target/ostree/repo unset core.fsync
# ostree makes the deployment's folder immutable, and then it could not be cleared away.
chattr -i /target/ostree/deploy/default/deploy/*/
"""


def bootc_system(result, work, packages, guest_files, bootc, kubelet):
    root, target, layout = work / "root", work / "target", result / "image"
    unpack(packages / "root.tar", root)
    run("sh", "-ec", _ARRANGE, cwd=root)
    run("cp", "--recursive", f"{guest_files}/.", root)
    run("install", bootc, root / "usr/bin/bootc")
    run("install", kubelet, root / "usr/bin/kubelet")
    confined(root, (), "/usr/libexec/guest-trim" + _INITRAMFS)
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
