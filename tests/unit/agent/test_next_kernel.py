"""Which kernel each boot loader would start."""

import pytest

from haulout.agent.drivers.packages.host_files import HostFiles
from haulout.agent.drivers.packages.kernels import next_kernel
from haulout.agent.filesystem import Entry
from haulout.sandbox.hosts.memory import MemoryFiles

NEW, OLD = "6.12.10+deb14-amd64", "6.12.9+deb14-amd64"
EFI = "/sys/firmware/efi/efivars/{}-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"


def header(default):
    return f"""
if [ "${{next_entry}}" ] ; then
   set default="${{next_entry}}"
   set next_entry=
else
   set default="{default}"
fi
function savedefault {{
  saved_entry="${{chosen}}"
}}
"""


def entry(title, name, kernel):
    return f"""
menuentry '{title}' --class os $menuentry_id_option '{name}' {{
	if [ x$grub_platform = xxen ]; then insmod xzio; fi
	echo	'Loading Linux {kernel} ...'
	linux	/@/boot/vmlinuz-{kernel} root=UUID=1 ro
}}
"""


MENU = f"""
{entry("Debian", "simple", NEW)}
submenu 'Advanced options' $menuentry_id_option 'advanced' {{
{entry("New", "new", NEW)}{entry("Old", "old", OLD)}
}}
if [ "$grub_platform" = "efi" ]; then
	menuentry 'Firmware' --id=firmware {{
		fwsetup
	}}
fi
"""


def next_of(files):
    disk = MemoryFiles()
    common = {
        "/proc/cmdline": "BOOT_IMAGE=/vmlinuz ro",
        f"/boot/vmlinuz-{NEW}": "",
        f"/boot/vmlinuz-{OLD}": "",
    }
    for path, content in (common | files).items():
        disk.write(path, content if isinstance(content, Entry) else Entry(content.encode()))
    return next_kernel(HostFiles(disk))


@pytest.mark.parametrize(
    ("default", "environment", "kernel"),
    [
        ("0", "", NEW),
        ("1", "", NEW),
        ("1>1", "", OLD),
        ("Advanced options>Old", "", OLD),
        ("advanced>old", "", OLD),
        ("advanced>removed", "", NEW),
        ("old", "", NEW),
        ("firmware", "", ""),
        ("0", "saved_entry=1>1", NEW),
        ("${saved_entry}", "", NEW),
        ("${saved_entry}", "# GRUB Environment Block\nsaved_entry=advanced>old\nnext_entry=\n####", OLD),
        ("${saved_entry}", "saved_entry=advanced>old\nnext_entry=simple", NEW),
        ("0", "next_entry=1>1", OLD),
    ],
)
def test_grubs_default(default, environment, kernel):
    files = {"/boot/grub/grub.cfg": header(default) + MENU, "/boot/grub/grubenv": environment}
    assert next_of(files) == kernel


@pytest.mark.parametrize(
    "doubt",
    [
        {"/proc/cmdline": "root=/dev/vda1"},
        {"/sys/kernel/kexec_loaded": "1\n"},
        {"/usr/sbin/transactional-update": ""},
        {"/boot/grub/custom.cfg": 'if cmostest 1:2; then\n set default="1>1"\nfi'},
        {"/boot/grub/grub.cfg": "configfile /elsewhere/grub.cfg"},
        {"/boot/grub/grub.cfg": header("0") + MENU[:200]},
        {"/boot/grub/grub.cfg": "menuentry 'unclosed {"},
        {"/boot/grub/grub.cfg": entry("Another system", "other", "5.10.0-1")},
        {"/boot/grub/grub.cfg": entry("Rescue", "rescue", "0-rescue-1"), "/boot/vmlinuz-0-rescue-1": ""},
        {"/boot/grub/grub.cfg": entry("Copy", "copy", f"{NEW}.old"), f"/boot/vmlinuz-{NEW}.old": ""},
        {"/boot/grub/grub.cfg": Entry(b"grub.cfg", kind="link")},
    ],
)
def test_a_doubt_gives_no_kernel(doubt):
    assert next_of({"/boot/grub/grub.cfg": header("0") + MENU} | doubt) == ""


@pytest.mark.parametrize("name", ["vmlinuz", f"vmlinuz-{OLD}.efi.signed"])
def test_an_image_by_another_name(name):
    link = Entry(f"vmlinuz-{OLD}".encode(), kind="link")
    script = f"menuentry Linux {{\n linux /boot/{name} ro\n}}"
    assert next_of({"/boot/grub/grub.cfg": script, f"/boot/{name}": link}) == OLD


def test_a_script_on_the_efi_partition():
    assert (
        next_of({"/boot/efi/EFI/BOOT/x.efi": "", "/boot/efi/EFI/rocky/grub.cfg": header("1>1") + MENU}) == OLD
    )


def entries(partition, new=f"m-{NEW}"):
    return {
        f"{partition}/loader/entries/{name}.conf": f"title Linux {kernel}\nversion {kernel}\n{image}\n"
        for name, kernel, image in (
            (new, NEW, f"linux /vmlinuz-{NEW}"),
            (f"m-{OLD}", OLD, f"linux   /vmlinuz-{OLD}"),
            ("m-0-rescue", "0-rescue-m", "linux /vmlinuz-0-rescue-m"),
        )
    }


@pytest.mark.parametrize(
    ("environment", "kernel"),
    [
        (f"saved_entry=m-{OLD}", OLD),
        (f"saved_entry=Linux {OLD}", OLD),
        ("saved_entry=0", NEW),
        ("saved_entry=m-0-rescue", ""),
        (f"saved_entry=m-{NEW}\nboot_counter=0", ""),
    ],
)
def test_grub_with_a_file_for_each_entry(environment, kernel):
    counting = 'if [ "${boot_counter}" = "0" ]; then\n  set default=1\nfi\n'
    files = entries("/boot")
    files["/boot/grub2/grub.cfg"] = f"{header('${saved_entry}')}{counting}insmod blscfg\nblscfg\n"
    assert next_of(files | {"/boot/grub2/grubenv": environment}) == kernel


def variable(name, value):
    return {EFI.format(name): Entry(b"\6\0\0\0" + f"{value}\0".encode("utf-16-le"))}


@pytest.mark.parametrize(
    ("files", "kernel"),
    [
        (entries("/efi"), NEW),
        (entries("/boot/efi", new=f"m-{NEW}+2-1"), NEW),
        (entries("/boot/efi", new=f"m-{NEW}+0-3"), OLD),
        (entries("/efi") | {"/efi/loader/loader.conf": "timeout 3\ndefault m-6.12.9*\n"}, OLD),
        (entries("/efi") | variable("LoaderEntryDefault", f"m-{OLD}.conf"), OLD),
        (
            entries("/efi") | variable("LoaderEntryDefault", "m-*") | variable("LoaderEntryOneShot", "*.9*"),
            OLD,
        ),
        (entries("/efi") | variable("LoaderEntryDefault", "auto-windows"), ""),
        (entries("/efi") | {"/efi/EFI/Linux/unified.efi": ""}, ""),
    ],
)
def test_systemd_boot(files, kernel):
    unused = {"/boot/grub/grub.cfg": header("0") + MENU}
    assert next_of(files | unused | variable("LoaderInfo", "systemd-boot 257")) == kernel
