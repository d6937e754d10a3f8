"""Which entry GRUB starts, from the kind of script that `grub-mkconfig` writes."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from haulout.agent.drivers.packages.boot_entries import read_entries, version_key
from haulout.agent.drivers.packages.host_files import HostFiles

_DEFAULT = re.compile(r"\s*(?:set\s+)?default=(.*)")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_LINUX = ("linux", "linuxefi", "linux16", "$linux")
_ID_OPTIONS = ("$menuentry_id_option", "--id")


@dataclass
class _Item:
    """An entry or a submenu."""

    names: tuple[str, ...] = ()
    """Its title and its ID."""
    images: set[str] = field(default_factory=set)
    items: list["_Item"] = field(default_factory=list)


def default_image(files: HostFiles) -> str:
    """The kernel's path as GRUB spells it. Empty if the script does not make that plain."""
    directory = next((each for each in _directories(files) if files.exists(f"{each}/grub.cfg")), None)
    if directory is None:
        return ""
    lines = f"{files.text(f'{directory}/grub.cfg')}\n{files.text(f'{directory}/custom.cfg')}".splitlines()
    environment = dict(line.partition("=")[::2] for line in files.text(f"{directory}/grubenv").splitlines())
    try:
        menu = _menu(lines, files)
        item = _chosen(menu, _default(lines, environment))
    except ValueError:
        return ""
    return next(iter(item.images)) if len(item.images) == 1 else ""


def _directories(files: HostFiles) -> Iterator[str]:
    yield from ("/boot/grub", "/boot/grub2")
    # RHEL 8 keeps the script on the EFI partition. Looking there may mount it, so that comes last.
    yield from (f"/boot/efi/EFI/{vendor}" for vendor in files.names("/boot/efi/EFI"))


def _default(lines: list[str], environment: dict[str, str]) -> str:
    assignments = {found[1].strip() for line in lines if (found := _DEFAULT.match(line))}
    if '"${next_entry}"' in assignments and environment.get("next_entry"):
        return environment["next_entry"]
    assignments.discard('"${next_entry}"')
    # Fedora's script picks the second entry when a count of boots has run out.
    if not environment.get("boot_counter") and any("boot_counter" in line for line in lines):
        assignments.discard("1")
    values = {
        _VARIABLE.sub(lambda found: environment.get(found[1], ""), "".join(shlex.split(each, comments=True)))
        for each in assignments
    }
    if len(values) > 1:
        raise ValueError("the default depends on a condition")
    return values.pop() if values else ""


def _menu(lines: list[str], files: HostFiles) -> _Item:
    path = [_Item()]
    for line in lines:
        match line.split():
            case ["menuentry" | "submenu", *_]:
                words = shlex.split(line)
                ids = (words[at + 1] for at, word in enumerate(words[:-1]) if word in _ID_OPTIONS)
                ids_joined = (word.removeprefix("--id=") for word in words if word.startswith("--id="))
                path[-1].items.append(_Item((*words[1:2], *ids, *ids_joined)))
                if words[-1] != "}":
                    path.append(path[-1].items[-1])
            case ["function", *_]:
                path.append(_Item())
            case ["}"] if len(path) > 1:
                path.pop()
            case [command, image, *_] if command in _LINUX:
                path[-1].images.add(image.strip("\"'"))
            case ["blscfg"]:
                entries = read_entries(files, "/boot")
                entries.sort(key=lambda each: [*map(version_key, each.id.rsplit("-", 2))], reverse=True)
                path[-1].items += [_Item((each.title, each.id), {each.linux}) for each in entries]
    if len(path) > 1 or not path[0].items:
        raise ValueError("this is not a menu that grub-mkconfig wrote")
    return path[0]


def _chosen(menu: _Item, default: str) -> _Item:
    """At each level, GRUB starts the first item unless a number, a title or an ID picks another."""
    steps = default.split(">")
    while menu.items:
        step = steps.pop(0) if steps else ""
        matching = (
            item
            for number, item in enumerate(menu.items)
            if step == str(number) or (step and step in item.names)
        )
        menu = next(matching, menu.items[0])
    return menu
