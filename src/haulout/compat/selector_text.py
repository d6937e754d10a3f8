"""Label selectors as kubectl's `--selector` takes them."""

import re

from haulout.api.selectors import Requirement, Selector

_KEY = r"[^\s!=<>(),]+"
_VALUE = r"[^\s!=<>(),]*"
_TERM = re.compile(
    rf"!\s*(?P<absent>{_KEY})"
    rf"|(?P<key>{_KEY})(?:\s*(?P<sign>==?|!=)\s*(?P<value>{_VALUE})|\s+(?P<word>in|notin)\s*\((?P<set>[^()]*)\))?"
)
_LIST_ITEM = re.compile(r"(?:[^,(]|\([^()]*\)?)*")


def parse_selector(text: str) -> Selector:
    """Raises ValueError, which does not quote the text."""
    labels: dict[str, str] = {}
    requirements = []
    position = 0 if text.strip() else len(text) + 1
    while position <= len(text):
        item = _LIST_ITEM.match(text, position)
        assert item is not None
        position = item.end() + 1
        if not (term := _TERM.fullmatch(item[0].strip())):
            compares = "<" in item[0] or ">" in item[0]
            raise ValueError("compares numbers" if compares else "is not a label selector")
        if term["absent"]:
            requirements.append(Requirement(term["absent"], "DoesNotExist"))
        elif term["word"]:
            values = tuple(value.strip() for value in term["set"].split(","))
            requirements.append(Requirement(term["key"], "In" if term["word"] == "in" else "NotIn", values))
        elif not term["sign"]:
            requirements.append(Requirement(term["key"], "Exists"))
        elif term["sign"] != "!=" and term["key"] not in labels:
            labels[term["key"]] = term["value"]
        else:
            requirements.append(
                Requirement(term["key"], "NotIn" if term["sign"] == "!=" else "In", (term["value"],))
            )
    selector = Selector(labels, tuple(requirements))
    if selector.problem():
        raise ValueError("has a key or a value that no label can have")
    return selector
