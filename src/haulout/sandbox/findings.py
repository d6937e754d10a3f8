"""What a demo measured, and which promises it saw broken."""

from collections.abc import Callable
from dataclasses import dataclass, field

Say = Callable[[str], None]


@dataclass
class Findings:
    figures: list[tuple[str, str]] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    """Each starts with the name of the promise."""

    def require(self, kept: object, otherwise: str) -> None:
        if not kept:
            self.broken.append(otherwise)

    def add(self, other: "Findings") -> None:
        self.figures += other.figures
        self.broken += other.broken
