"""The requests and fields that Haulout uses of Bottlerocket's API."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from haulout.agent.failures import HostFailure
from haulout.agent.ports import Http, NoReply, Reply
from haulout.api.agent_report import ErrorReason
from haulout.api.meta import Word

_NOT_FOUND = 404
_LOCKED = 423
_NO_DISPATCHER = "Unable to start the update dispatcher: No such file or directory"
_TRANSACTION = "tx=haulout"
_ACTIONS = {
    "refresh": "/actions/refresh-updates",
    "prepare": "/actions/prepare-update",
    "activate": "/actions/activate-update",
    "deactivate": "/actions/deactivate-update",
}

T = TypeVar("T")


class Image(Struct, frozen=True):
    version: Word


class Partition(Struct, frozen=True):
    image: Image


class Command(Struct, frozen=True):
    cmd_type: str
    cmd_status: str
    timestamp: str
    stderr: str | None = None

    @property
    def failure(self) -> str:
        if self.cmd_status == "Success":
            return ""
        return f"Bottlerocket's `{self.cmd_type}` failed: {self.stderr or self.cmd_status}"

    def wrote(self, version: str) -> bool:
        """`prepare` also succeeds with nothing to do, or with another version than the status names."""
        return f"Starting update to {version}" in (self.stderr or "").splitlines()


class UpdateStatus(Struct, frozen=True):
    update_state: str = "Idle"
    available_updates: tuple[Word, ...] = ()
    chosen_update: Image | None = None
    staging_partition: Partition | None = None
    most_recent_command: Command | None = None

    @property
    def ready(self) -> bool:
        """Any next boot uses the staged version."""
        return self.update_state == "Ready"

    @property
    def staged(self) -> str:
        written = self.update_state in ("Staged", "Ready")
        return self.staging_partition.image.version if written and self.staging_partition else ""


class UpdateSettings(Struct, frozen=True, rename="kebab"):
    version_lock: str = "latest"
    ignore_waves: bool = False


class _Settings(Struct):
    updates: UpdateSettings = UpdateSettings()


class _Os(Struct):
    version_id: Word


class BottlerocketApi:
    def __init__(self, http: Http) -> None:
        self._http = http

    async def version(self) -> str | None:
        """None if this is not Bottlerocket."""
        try:
            reply = await self._request("GET", "/os", also=(_NOT_FOUND,))
        except FileNotFoundError:
            return None
        return None if reply.status == _NOT_FOUND else _decode(reply, _Os).version_id

    async def status(self) -> UpdateStatus | None:
        """None while an action holds the lock. After each boot there is no status until the first one."""
        reply = await self._request("GET", "/updates/status", also=(_NOT_FOUND, _LOCKED))
        if reply.status == _LOCKED:
            return None
        return UpdateStatus() if reply.status == _NOT_FOUND else _decode(reply, UpdateStatus)

    async def begin(self, action: str) -> bool:
        """False if another action holds the lock."""
        return (await self._request("POST", _ACTIONS[action], also=(_LOCKED,))).status != _LOCKED

    async def settings(self) -> UpdateSettings:
        """Only those of updates, because the others hold secrets."""
        return _decode(await self._request("GET", "/settings?prefix=updates"), _Settings).updates

    async def set(self, key: str, value: str | bool) -> None:
        """In a transaction of our own, which leaves others' pending changes pending."""
        await self._request(
            "PATCH", f"/settings?{_TRANSACTION}", msgspec.json.encode({"updates": {key: value}})
        )
        await self._request("POST", f"/tx/commit_and_apply?{_TRANSACTION}")

    async def reboot(self) -> None:
        try:
            reply = await self._http.request("POST", "/actions/reboot")
        except NoReply:
            return  # The shutdown can outrun the answer.
        # While the kubelet delays a shutdown the API still answers, and systemd refuses a second request.
        if reply.status >= 300 and "in progress" not in reply.body:
            raise HostFailure(f"Bottlerocket refused to reboot: {reply.status} {reply.body}")

    async def _request(
        self, method: str, path: str, body: bytes = b"", *, also: tuple[int, ...] = ()
    ) -> Reply:
        try:
            reply = await self._http.request(method, path, body)
        except (NoReply, ConnectionError, PermissionError) as error:
            raise HostFailure(f"cannot reach Bottlerocket's API: {error}") from None
        if reply.status >= 300 and reply.status not in also:
            if _NO_DISPATCHER in reply.body:
                refusal = "this Bottlerocket variant is built without in-place updates: replace the node"
                raise HostFailure(refusal, ErrorReason.REFUSED)
            raise HostFailure(f"Bottlerocket's API answered {method} {path} with {reply.status} {reply.body}")
        return reply


def _decode(reply: Reply, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(reply.body, type=kind)
    except ValueError as error:
        raise HostFailure(f"cannot read an answer of Bottlerocket's API: {error}") from None
