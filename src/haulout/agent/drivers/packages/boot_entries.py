"""Entries of the Boot Loader Specification, and which of them systemd-boot starts."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from haulout.agent.drivers.packages.host_files import HostFiles

_VARIABLE = "/sys/firmware/efi/efivars/{}-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
_PARTITIONS = ("/efi", "/boot/efi", "/boot")
_FILE_NAME = re.compile(r"(.+?)(?:\+(\d+)(?:-\d+)?)?\.conf")
_SETTING = re.compile(r"^[ \t]*([\w-]+)[ \t]+(.*\S)", re.MULTILINE)
_VERSION = re.compile(r"\d+\.\d[\w.+~^-]{0,200}", re.ASCII)


class BootEntry(NamedTuple):
    id: str
    """The file's name, without its count of tries and `.conf`."""
    title: str
    linux: str
    initrds: tuple[str, ...]
    version: str
    """Empty unless it looks like a kernel's."""
    sort_key: str
    machine: str
    exhausted: bool


def version_key(version: str) -> list[tuple[int, int, str]]:
    """rpm's order, which both boot loaders follow: numbers by value and above letters, `~` below the end."""
    parts = re.findall(r"~|[0-9]+|[A-Za-z]+", version)
    ranked = [(3, int(part), "") if part.isdecimal() else (2 * (part != "~"), 0, part) for part in parts]
    return [*ranked, (1, 0, "")]


def read_entries(files: HostFiles, partition: str) -> list[BootEntry]:
    entries, directory = [], f"{partition}/loader/entries"
    for name in files.names(directory):
        if found := _FILE_NAME.fullmatch(name):
            settings = dict(_SETTING.findall(files.text(f"{directory}/{name}")))
            version = settings.get("version", "")
            entry = BootEntry(
                id=found[1],
                title=settings.get("title", ""),
                linux=settings.get("linux", ""),
                initrds=tuple(settings.get("initrd", "").split()),
                version=version if _VERSION.fullmatch(version) else "",
                sort_key=settings.get("sort-key", ""),
                machine=settings.get("machine-id", ""),
                exhausted=found[2] is not None and int(found[2]) == 0,
            )
            entries.append(entry)
    return entries


def booted_by_systemd_boot(files: HostFiles) -> bool:
    return _variable(files, "LoaderInfo").startswith("systemd-boot")


def systemd_boot_default(files: HostFiles) -> BootEntry | None:
    if any(files.names(f"{partition}/EFI/Linux") for partition in _PARTITIONS):
        return None  # A unified kernel image has its version and its place in the menu inside it.
    entries = _in_menu_order([each for partition in _PARTITIONS for each in read_entries(files, partition)])
    config = next(filter(None, (files.text(f"{each}/loader/loader.conf") for each in _PARTITIONS)), "")
    patterns = (
        _variable(files, "LoaderEntryOneShot"),
        _variable(files, "LoaderEntryDefault"),
        dict(_SETTING.findall(config)).get("default", "").strip("\"'"),
    )
    if pattern := next(filter(None, patterns), ""):
        pattern = (_variable(files, "LoaderEntryLastBooted") if pattern == "@saved" else pattern).lower()
        # What happens when nothing matches differs between its versions.
        entries = [each for each in entries if fnmatchcase(f"{each.id}.conf".lower(), pattern)]
    return entries[0] if entries else None


def _in_menu_order(entries: list[BootEntry]) -> list[BootEntry]:
    entries.sort(key=lambda each: version_key(each.id), reverse=True)
    entries.sort(key=lambda each: version_key(each.version if each.sort_key else ""), reverse=True)
    entries.sort(
        key=lambda each: (each.exhausted, not each.sort_key, each.sort_key, each.sort_key and each.machine)
    )
    return entries


def _variable(files: HostFiles, name: str) -> str:
    """Its first four bytes are attributes."""
    return files.data(_VARIABLE.format(name))[4:].decode("utf-16-le", errors="replace").rstrip("\0")
