"""What came of asking one cluster of several."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Answer(Generic[T]):
    context: str
    value: T | None = None
    error: str = ""
    """Why there is no value. With neither, Haulout is not installed there."""

    @property
    def installed(self) -> bool:
        """True unless the cluster has said otherwise."""
        return self.value is not None or bool(self.error)
