"""A simulated Bottlerocket host: two partition sets, and the update API in front of them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import parse_qs, urlsplit

from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import Clock, NoReply, Reply
from haulout.api.release import version_order
from haulout.sandbox.hosts.machine import Fate, Machine, Power, Timing, Why

_FALLS_BACK = (Fate.GREENBOOT, Fate.BOOT_LOADER, Fate.FINALIZATION)
_API_OUTLIVES_REQUEST_SECONDS = 10
_NO_REPOSITORY = "Metadata error: Failed to fetch timestamp.json\n"
_NO_DISPATCHER = "Unable to start the update dispatcher: No such file or directory (os error 2) "
_OTHER_SETTINGS = {"kubernetes": {"bootstrap-token": "simulated.secret"}}
_ACTIONS = {
    "/actions/refresh-updates": ("refresh", ("Idle", "Available", "Staged", "Ready")),
    "/actions/prepare-update": ("prepare", ("Available", "Staged")),
    "/actions/activate-update": ("activate", ("Staged",)),
    "/actions/deactivate-update": ("deactivate", ("Ready",)),
}


@dataclass(frozen=True)
class Update:
    fate: Fate = Fate.GOOD
    wave: int = 2048
    """Hosts with a seed up to this one are offered it."""


class BottlerocketMachine(Machine):
    """`updates` is the update repository, by version. It is read afresh, so publish by changing it."""

    _state: str
    _available: list[str]
    _chosen: str | None
    _staged: str | None
    _command: dict[str, Any] | None

    def __init__(
        self,
        name: str,
        clock: Clock,
        updates: Mapping[str, Update],
        version: str,
        *,
        seed: int = 1024,
        files: FileSystem | None = None,
        timing: Timing | None = None,
    ) -> None:
        super().__init__(name, clock, files, timing)
        self.updates = updates
        self.settings: dict[str, Any] = {"version-lock": "latest", "ignore-waves": False, "seed": seed}
        """`settings.updates`."""
        self.failing: dict[str, str] = {}
        """By `cmd_type`: what an action prints as it fails."""
        self.repository_down = False
        """Every action fails, because updog loads the repository before it looks at its subcommand."""
        self.updates_in_place = True
        """A variant that is built without in-place updates has no program to run the actions."""
        self.dies_before_reply = False
        """A request for a reboot gets no answer."""
        self.active = version
        self.inactive: str | None = None
        self.inactive_is_next = False
        self.calls: list[tuple[str, str]] = []
        self._actions = 0
        self._stopping_since = 0.0
        self._lose_memory()
        self._start(Why.INSTALLED)

    @property
    def release(self) -> str:
        return self.active

    @property
    def staged_release(self) -> str | None:
        return self._staged

    @property
    def next_release(self) -> str:
        return self.inactive if self.inactive and self.inactive_is_next else self.active

    def request(self, method: str, target: str, body: bytes = b"") -> Reply:
        self.advance()
        late = self.now - self._stopping_since > _API_OUTLIVES_REQUEST_SECONDS
        if not self.running or (self.power is Power.STOPPING and late):
            raise ConnectionRefusedError("Connection refused")
        url = urlsplit(target)
        query = parse_qs(url.query)
        transaction = query.get("tx", ["default"])[0]
        self.calls.append((method, url.path))
        match method, url.path:
            case "GET", "/os":
                image = self._image(self.active)
                names = {"variant_id": image["variant"], "pretty_name": f"Bottlerocket OS {self.active}"}
                return _json({"version_id": self.active, "arch": image["arch"], "build_id": "0"} | names)
            case "GET", "/settings":
                prefix = query.get("prefix", [""])[0].removeprefix("settings.")
                groups = {"updates": self.settings, **_OTHER_SETTINGS}
                return _json({name: group for name, group in groups.items() if name.startswith(prefix)})
            case "PATCH", "/settings":
                self._transactions.setdefault(transaction, {}).update(json.loads(body)["updates"])
                return Reply(204)
            case "POST", "/tx/commit_and_apply":
                return self._commit(transaction)
            case "POST", "/actions/reboot":
                if not self.request_reboot():
                    return Reply(500, "Failed to reboot, exit code: 1")
                if self.dies_before_reply:
                    raise NoReply("the connection closed")
                return Reply(204)
            case "GET", "/updates/status":
                return self._locked() or self._status()
            case "POST", path if path in _ACTIONS:
                return self._locked() or self._begin(*_ACTIONS[path])
        return Reply(404, "Not found")

    def _locked(self) -> Reply | None:
        return Reply(423, "Update lock held") if self._busy else None

    def _commit(self, transaction: str) -> Reply:
        changes = self._transactions.pop(transaction, None)
        if not changes:
            return Reply(422, "Tried to commit with no pending changes")
        self.settings |= changes
        self.after(self.timing.configure, lambda: self._config.update(self.settings))
        return _json([f"settings.updates.{key}" for key in changes])

    def _status(self) -> Reply:
        if self._command is None:
            return Reply(404, "Update status is uninitialized, refresh-updates to initialize it")
        staged = self._staged and {"image": self._image(self._staged), "next_to_boot": self.inactive_is_next}
        return _json(
            {
                "update_state": self._state,
                "available_updates": self._available,
                "chosen_update": self._chosen and self._image(self._chosen),
                "active_partition": {
                    "image": self._image(self.active),
                    "next_to_boot": not self.inactive_is_next,
                },
                "staging_partition": staged,
                "most_recent_command": self._command,
            }
        )

    def _begin(self, action: str, allowed: tuple[str, ...]) -> Reply:
        if not self.updates_in_place:
            return Reply(500, _NO_DISPATCHER)
        if self._state not in allowed:
            return Reply(409, "Update action not allowed according to update state")
        if action == "prepare" and self._chosen is None:
            return Reply(404, "Chosen update does not exist")
        work: Callable[[], str] = getattr(self, f"_{action}")

        def finish() -> None:
            error = _NO_REPOSITORY if self.repository_down else self.failing.get(action)
            stderr = error or work()
            if error and action == "refresh" and self._state == "Available":
                self._state = "Idle"
            self._busy = False
            self._actions += 1
            at = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(microseconds=self._actions)
            self._command = {
                "cmd_type": action,
                "cmd_status": "Failed" if error else "Success",
                "timestamp": at.isoformat(),
                "exit_status": int(bool(error)),
                "stderr": stderr,
            }

        self._busy = True
        self.after(self.timing.download if action == "prepare" else self.timing.action, finish)
        return Reply(204)

    def _offers(self) -> tuple[list[str], str | None]:
        """What the configuration files admit, and their choice. They lag behind the settings."""
        config = self._config
        due = [
            v for v, update in self.updates.items() if config["ignore-waves"] or config["seed"] <= update.wave
        ]
        due.sort(key=version_order, reverse=True)
        lock = config["version-lock"].removeprefix("v")
        if lock == "latest":
            return due, next((v for v in due if version_order(v) > version_order(self.active)), None)
        return due, lock if lock in due and lock != self.active else None

    def _refresh(self) -> str:
        self._available, self._chosen = self._offers()
        if self._state in ("Idle", "Available"):
            self._state = "Available" if self._chosen else "Idle"
        return ""

    def _prepare(self) -> str:
        """Writes what the lock says now, if anything, and reports what the last refresh chose."""
        _, version = self._offers()
        self._staged, self._state = self._chosen, "Staged"
        if version is None:
            return "No update required\n"
        self.inactive = version
        return f"Starting update to {version}\n"

    def _activate(self) -> str:
        self.inactive_is_next, self._state = True, "Ready"
        return ""

    def _deactivate(self) -> str:
        self.inactive_is_next, self._state = False, "Staged"
        return ""

    def _image(self, version: str) -> dict[str, str]:
        return {"arch": "x86_64", "version": version, "variant": "aws-k8s-1.34"}

    def _fate(self, version: str) -> Fate:
        return self.fates.get(version, self.updates.get(version, Update()).fate)

    def _set_power(self, power: Power) -> None:
        self._stopping_since = self.now
        super()._set_power(power)

    def _shut_down(self) -> bool:
        return False

    def _lose_memory(self) -> None:
        self._config = dict(self.settings)
        self._transactions: dict[str, dict[str, Any]] = {}
        self._busy = False
        self._state = "Idle"
        self._available = []
        self._chosen = None
        self._staged = None
        self._command = None

    def _load(self) -> Fate:
        # A new image gets one attempt, so after a hang the next boot is on the old one.
        hung = bool(self.boots) and self._fate(self.active) is Fate.HANG
        if self.inactive and (
            hung or (self.inactive_is_next and self._fate(self.inactive) not in _FALLS_BACK)
        ):
            self.active, self.inactive = self.inactive, self.active
        self.inactive_is_next = False
        return self._fate(self.active)


def _json(value: object) -> Reply:
    return Reply(200, json.dumps(value))
