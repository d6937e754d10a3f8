"""What told kured that a host needs a reboot."""

import posixpath
import re
from pathlib import PurePosixPath

from haulout.api.patch import Json
from haulout.compat.kured.installation import Installation
from haulout.compat.kured.settings import Settings

# kured splits its command with github.com/google/shlex. Unlike in Python's shlex, a backslash between
# double quotes escapes any character, and only a word's first character can begin a comment.
_PART = re.compile(
    r"""\\(?P<escaped>.)|'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|[^\\'" \t\r\n]""", re.S
)
_WORD = re.compile(rf"[ \t\r\n]+|#[^\n]*|(?P<word>(?:{_PART.pattern})+)", re.S)
_OWN_CHECK = re.compile(
    r"(?:(?:/\S*/)?(?:ba)?sh -c )?(?:! )?(?:/\S*/)?"
    r"(?:(?:(?:dnf5?|yum) )?needs-restarting (?:-r|--reboothint)"
    r"|dnf5 needs-restarting|zypper needs-rebooting)"
    r"(?: ?[12&]?> ?(?:/dev/null|&1))*"
)


def packages(kured: Installation, settings: Settings) -> Json:
    if settings.text("reboot-sentinel-command"):
        sentinel = _command(kured, settings.one("reboot-sentinel-command", _split))
    elif settings.unknown & {"reboot-sentinel", "reboot-sentinel-command"}:
        sentinel = {}
    else:
        sentinel = _file(kured, settings.one("reboot-sentinel", _path))
    return {"sentinel": sentinel} if sentinel else {}


def _command(kured: Installation, words: list[str]) -> Json:
    if not words or not words[0]:
        kured.pauses.append(
            "--reboot-sentinel-command names no program. The pool has the distribution's own signal instead"
        )
        return {}
    if _OWN_CHECK.fullmatch(" ".join(" ".join(words).split())):
        kured.warnings.append(
            "--reboot-sentinel-command is left out, because Haulout asks dnf or zypper by itself. Unlike "
            "that command, it does not take an error for a request to reboot"
        )
        return {}
    kured.warnings.append(
        "the sentinel command must exit 0 if a reboot is needed and 1 if none is. kured took any other "
        "code for no, and Haulout reports it as an error"
    )
    if any(word.lstrip().startswith("! ") for word in words):
        kured.warnings.append(
            "'!' turns every failure of the sentinel command into a request to reboot. Test for one exit "
            "code instead, or remove packages.sentinel to use the distribution's own signal"
        )
    return {"command": words}


def _file(kured: Installation, path: PurePosixPath) -> Json:
    # Before 1.15.0, kured looked for the file in the host's mount namespace.
    on_host = path if kured.is_older_than(1, 15, 0) else _through_mounts(kured, path)
    if on_host is None:
        kured.pauses.append(
            f"no hostPath volume holds the sentinel {path}, so since 1.15.0 kured would not see it on the "
            "host. Check packages.sentinel.path"
        )
    elif on_host == PurePosixPath("/run/reboot-required"):
        kured.warnings.append(
            f"as with kured, only {on_host} asks for a reboot. Remove packages.sentinel to use each "
            "distribution's own signal, which also covers dnf and zypper"
        )
    return {"path": str(on_host or path)}


def _through_mounts(kured: Installation, path: PurePosixPath) -> PurePosixPath | None:
    mounts = {_resolved(mount.mount_path): mount for mount in kured.mounts}
    folder = next((each for each in (path, *path.parents) if each in mounts), None)
    if folder is None or mounts[folder].sub_path_expr:
        return None
    mount = mounts[folder]
    source = next((volume.host_path for volume in kured.volumes if volume.name == mount.name), None)
    if source is None or not (source.path.startswith("/") and (source.path + mount.sub_path).isprintable()):
        return None
    return _resolved(posixpath.join(source.path, mount.sub_path, path.relative_to(folder)))


def _path(text: str) -> PurePosixPath:
    if not text.strip("/") or not text.isprintable() or "://" in text:
        raise ValueError("is not the path of a file")
    return _resolved(text)


def _resolved(path: str) -> PurePosixPath:
    """kured works in `/`. In its image, as on hosts, /var/run is a link to /run."""
    return PurePosixPath(re.sub("^/var/run(?=/|$)", "/run", posixpath.normpath("/" + path.lstrip("/"))))


def _split(command: str) -> list[str]:
    words, position = [], 0
    while position < len(command):
        if not (token := _WORD.match(command, position)):
            raise ValueError("ends inside quotes or after a backslash")
        if token["word"]:
            words.append(_PART.sub(_unquoted, token["word"]))
        position = token.end()
    return words


def _unquoted(part: re.Match[str]) -> str:
    if part["double"] is not None:
        return re.sub(r"\\(.)", r"\1", part["double"], flags=re.S)
    return part["single"] if part["single"] is not None else part["escaped"] or part[0]
