"""The boot menus of simulated package hosts. The first kernel is the default."""

from haulout.agent.filesystem import Entry, FileSystem
from haulout.sandbox.hosts.memory import replace_tree

_HEADER = """\
load_env
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
else
   set default="%s"
fi
"""


def write_menu(files: FileSystem, directory: str, kernels: list[str]) -> None:
    """As on Debian and SUSE."""

    def entry(title: str, kernel: str) -> str:
        return f"menuentry '{title}' {{\n\tlinux\t/boot/vmlinuz-{kernel} root=/dev/vda1 ro\n}}\n"

    advanced = "".join(entry(f"Linux {kernel}", kernel) for kernel in kernels)
    script = f"{_HEADER % 0}{entry('Linux', kernels[0])}submenu 'Advanced options' {{\n{advanced}}}\n"
    files.write(f"{directory}/grub.cfg", Entry(script.encode()))


def write_entries(files: FileSystem, kernels: list[str]) -> None:
    """As on Fedora and RHEL, with a file for each entry."""
    files.write("/boot/grub2/grub.cfg", Entry(f"{_HEADER % '${saved_entry}'}blscfg\n".encode()))
    files.write("/boot/grub2/grubenv", Entry(f"saved_entry=machine-{kernels[0]}\n".encode()))
    entries = {
        f"/boot/loader/entries/machine-{kernel}.conf": Entry(
            f"title Linux {kernel}\nversion {kernel}\nlinux /vmlinuz-{kernel}\n"
            f"initrd /initramfs-{kernel}.img $tuned_initrd\n".encode()
        )
        for kernel in kernels
    }
    replace_tree(files, "/boot/loader/entries", entries)
