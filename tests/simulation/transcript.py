"""Tells a run as people read it: one line for each write and for each thing that happened to a machine."""

import heapq
import json
import re

from haulout.api.names import LIFECYCLE_CONDITIONS
from haulout.api.patch import merge_patch

_NOISE = ("resourceVersion", "generation", "creationTimestamp", "lastTransitionTime", "apiVersion")
_NOISE += ("children", "ownerReferences", "observedGeneration", "hostUID", "earlierSteps")


def transcript(ledger):
    writes = ((each.revision, 0, each.seconds, each.author, _change(each)) for each in ledger.entries)
    remarks = ((revision, 1, seconds, who, text) for revision, seconds, who, text in ledger.remarks)
    lines = heapq.merge(writes, remarks, key=lambda line: line[:2])
    return "\n".join(f"{seconds:9.2f}  {who!s:<18} {_abridged(text)}" for *_, seconds, who, text in lines)


def _change(entry):
    subject = f"{entry.kind} {entry.key}"
    if entry.new is None:
        return f"removes {subject}"
    patch = merge_patch(entry.old and entry.old.raw, entry.new.raw)
    patch.pop("kind", None)
    if entry.old and patch.get("status") and (conditions := patch["status"].get("conditions")):
        earlier = [_essence(each) for each in entry.old.raw.get("status", {}).get("conditions") or ()]
        changed = [text for text in map(_essence, conditions) if text not in earlier]
        types = [each["type"] for each in conditions]
        changed += [f"no {type_}" for text in earlier if (type_ := text.partition("=")[0]) not in types]
        patch["status"] = patch["status"] | {"conditions": changed}
    return f"{'changes' if entry.old else 'creates'} {subject}: {_flat(patch)}"


def _essence(condition):
    why = " ".join(filter(None, (condition.get("reason"), condition.get("message"))))
    if condition["type"] in LIFECYCLE_CONDITIONS:
        why = ""  # It is the same in all three, and says no more than the attempt does.
    return f"{condition['type']}={condition['status']}" + (f" ({why})" if why else "")


def _flat(value):
    if isinstance(value, dict):
        parts = [
            f"{key}={text}" for key in sorted(value) if key not in _NOISE and (text := _flat(value[key]))
        ]
        return f"{{{' '.join(parts)}}}" if parts else ""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flat, value))}]" if value else ""
    return value.replace("\n", "\\n") if isinstance(value, str) else json.dumps(value)


def _abridged(text):
    text = re.sub(r"sha256:([0-9a-f]{6})[0-9a-f]*", r"\1", text)
    text = re.sub(r"\b([0-9a-f]{8})-[0-9a-f-]{27}\b", r"\1", text)
    return re.sub(r"2030-01-07T([\d:]{8})[.\d]*Z", r"\1", text)
