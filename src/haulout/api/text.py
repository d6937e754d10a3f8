"""What a Kubernetes name looks like, and how any other text is shown."""

import re
from collections.abc import Iterable

# Python and CEL read these alike.
DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"


def is_name(text: str) -> bool:
    """Whether an object may be called so."""
    return len(text) <= 253 and re.fullmatch(DNS_NAME, text) is not None


def listed(names: Iterable[str], more: int) -> str:
    """`a, b, c and 4 more`. `more` may be negative, so that a caller can subtract its limit from a count."""
    return ", ".join(names) + (f" and {more} more" if more > 0 else "")


def printable(value: object) -> str:
    """One line in which control and invisible characters are spelled out, as in `\\x1b`."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))
