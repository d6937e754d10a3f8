"""A guest that installs its own updates: Debian with apt, GRUB and a newer kernel to install."""

import shutil

from tests.vm.harness import kernel
from tests.vm.harness.programs import run
from tests.vm.harness.roots import confined, make_disk, unpack

_MODULES = ("virtio*", "*failover", "dimlib", "overlay", "veth")
_FILES = {
    "etc/fstab": "/dev/vdb /var/lib/containerd ext4 defaults 0 0\n",
    "etc/machine-id": "",
    "etc/tiny-initramfs/tiny-initramfs.conf": "AUTO_MODULES=no\nINCLUDE_MODULES=virtio_pci,virtio_blk\n",
    "etc/default/grub": (
        "GRUB_DEFAULT=0\nGRUB_TIMEOUT=0\nGRUB_TERMINAL=console\nGRUB_DISABLE_LINUX_UUID=true\n"
        f'GRUB_CMDLINE_LINUX="rw {kernel.ARGUMENTS}"\n'
    ),
    # depmod unpacks every module, which would take minutes under emulation.
    "etc/dpkg/dpkg.cfg.d/modules": "path-exclude=*/modules/*.ko*\n"
    + "".join(f"path-include=*/{name}.ko*\n" for name in _MODULES),
    # update-grub needs a real disk, so the first boot has this menu. A kernel's package replaces it.
    "boot/grub/grub.cfg": f"""set default=0
set timeout=0
menuentry 'Debian' {{
    linux /vmlinuz root=/dev/vda rw {kernel.ARGUMENTS}
    initrd /initrd.img
}}
""",
    # What an administrator would type at the console to start the kernel before the newest.
    "boot/grub/rescue.cfg": f"""set root=hd0
linux /vmlinuz.old root=/dev/vda rw {kernel.ARGUMENTS}
initrd /initrd.img.old
boot
""",
}
_INSTALL = """
/usr/libexec/guest-trim
rm -rf /etc/systemd/system/* /etc/hostname /etc/cni
container=bwrap DEBIAN_FRONTEND=noninteractive dpkg --install /older/*.deb
rm -f /var/run/reboot-required*
cp -r /usr/lib/grub/i386-pc /boot/grub/
image() { grub-mkimage --format=i386-pc --prefix='(hd0)/boot/grub' "$@" biosdisk ext2 linux; }
image --output=/result/grub.img normal
image --output=/result/rescue.img --config=/boot/grub/rescue.cfg
"""


def package_system(result, work, packages, older_kernel, guest_files, kubelet):
    root = work / "root"
    unpack(packages / "root.tar", root)
    run("cp", "--recursive", f"{guest_files}/.", root)
    run("install", kubelet, root / "usr/bin/kubelet")
    for path, text in _FILES.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    confined(root, ("--ro-bind", older_kernel, "/older", "--bind", result, "/result"), _INSTALL)
    shutil.copy(next(root.glob("boot/vmlinuz-*")), result / "vmlinuz")
    make_disk(root, result / "root.raw", "4G")
