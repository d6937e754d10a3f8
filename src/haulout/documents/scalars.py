"""What a scalar means to kubectl. PyYAML differs: `22:00` is 1320 to it, and `n` is a string."""

import base64
import math
import re
from typing import Any

STANDARD = "tag:yaml.org,2002:"
_TYPED = {STANDARD + name for name in ("int", "float", "bool", "null")}
_CONSTANTS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("~ null", None))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|[1-9][0-9]*|(?P<octal>0[0-7]*))")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def tagged(text: str, tag: str) -> Any:
    """A tag that kubectl does not know leaves the text as it is. Raises ValueError for bad base64."""
    if tag == f"{STANDARD}binary":
        return base64.b64decode(text).decode(errors="replace")
    return plain(text) if tag in _TYPED else text


def plain(text: str) -> Any:
    """The value of a scalar that has no quotes and no tag."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] not in "+-.0123456789" or len(text) > 300:
        return text
    digits = text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        return int(digits, 8 if integer["octal"] else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() else number
    return text
