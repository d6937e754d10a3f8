"""JSON merge patches (RFC 7386) between two versions of a model."""

from typing import Any

import msgspec

Json = dict[str, Any]


def merge_patch(old: object, new: object) -> Json:
    """Names only what differs, so fields that the model does not know are left as they are."""
    return _difference(msgspec.to_builtins(old) or {}, msgspec.to_builtins(new) or {})


def _difference(old: Json, new: Json) -> Json:
    patch: Json = {key: None for key in old if key not in new}
    for key, after in new.items():
        before: Any = old.get(key)
        if before != after:
            nested = isinstance(before, dict) and isinstance(after, dict)
            patch[key] = _difference(before, after) if nested else after
    return patch


def merged(target: Any, patch: Json) -> Json:
    """The result of a patch. It shares whatever the patch does not touch."""
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value) if isinstance(value, dict) else value
    return result


def merged_strategically(target: Json, patch: Json) -> Json:
    """As `merged`, for the one use of a strategic merge patch: `status.conditions` merge by their type."""
    conditions = {each["type"]: each for each in target.get("status", {}).get("conditions") or ()}
    for change in patch["status"]["conditions"]:
        if change.get("$patch") == "delete":
            conditions.pop(change["type"], None)
        else:
            conditions[change["type"]] = conditions.get(change["type"], {}) | change
    return merged(target, {**patch, "status": {**patch["status"], "conditions": list(conditions.values())}})
