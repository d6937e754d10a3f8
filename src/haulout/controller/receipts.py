"""What the sender of notifications tells the controller. A URL is a secret, so its line stands for it."""

from msgspec import Struct


class Receivers(Struct, tag=True):
    services: dict[int, str] = {}
    """The name of each line's service. Empty if its URL is not usable."""
    problem: str = ""
    """Why nothing can be sent at all."""


class Receipt(Struct, tag=True):
    line: int
    sent: bool
