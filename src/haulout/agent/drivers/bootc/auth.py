"""The pull secret on a bootc host.

bootc reads only the first auth.json that exists. Ours is that one, so it carries the host's own logins too.
"""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct

from haulout.agent.failures import HostFailure
from haulout.agent.filesystem import Entry, FileSystem, resolve
from haulout.agent.record import Record

_RUNTIME = "/run/ostree/auth.json"
_PERSISTENT = ("/etc/ostree/auth.json", "/usr/lib/ostree/auth.json")


class _Loan(Struct, frozen=True):
    """Kept in /run, so that it ends with the file that it describes."""

    own: Entry | None = None
    """What the host itself had at the runtime path."""
    ours: str = ""
    """The hash of what we wrote there. Anything else is the host's again."""


class _Logins(Struct, rename="camel"):
    auths: dict[str, Any] = {}
    cred_helpers: dict[str, str] = {}


class AuthFile:
    def __init__(self, disk: FileSystem) -> None:
        self._disk = disk
        self._loan = Record(disk, "/run/haulout/auth.json", _Loan)

    def install(self, auths: dict[str, dict[str, str]]) -> None:
        self.remove()
        document = self._hosts_own()
        document["auths"] = document.get("auths", {}) | auths
        for name in auths:  # A registry's credential helper would win over the pool's login.
            document.get("credHelpers", {}).pop(name.partition("/")[0], None)
        entry = Entry(msgspec.json.encode(document), 0o600)
        self._loan.update(own=self._disk.read(_RUNTIME), ours=_hash(entry))
        self._disk.write(_RUNTIME, entry)

    def remove(self) -> None:
        loan = self._loan.value
        if not loan.ours:
            return
        present = self._disk.read(_RUNTIME)
        if present and _hash(present) == loan.ours:
            if loan.own:
                self._disk.write(_RUNTIME, loan.own)
            else:
                self._disk.remove(_RUNTIME)
        self._loan.update(own=None, ours="")

    def _hosts_own(self) -> dict[str, Any]:
        for path in (_RUNTIME, *_PERSISTENT):
            if entry := self._disk.read(resolve(self._disk, path)):
                try:
                    document = msgspec.json.decode(entry.data, type=dict[str, Any])
                    msgspec.convert(document, _Logins)
                except ValueError as error:
                    raise HostFailure(f"the host's {path} is not a valid auth file: {error}") from None
                return document
        return {}


def _hash(entry: Entry) -> str:
    return hashlib.sha256(entry.data).hexdigest()
