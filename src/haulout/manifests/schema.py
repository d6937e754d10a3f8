"""Models as structural OpenAPI schemas, described by their docstrings."""

import ast
import inspect
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import inspect as types

from haulout.api.meta import Condition, Object
from haulout.api.patch import Json
from haulout.api.selectors import Selector
from haulout.manifests.validation import Rules

# The API server's `date-time` also lets through texts that are no time, and those would not decode.
_RFC_3339 = r"^[1-9]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$"


def object_schema(kind: type[Object], rules: Rules, *, defaults: bool) -> Json:
    """With `defaults`, the API server fills in the spec's. It is given none for a status."""
    return _Converter(rules, defaults).convert(types.type_info(kind))


@dataclass(frozen=True)
class _Converter:
    rules: Rules
    defaults: bool

    def convert(self, type_: types.Type) -> Json:
        match type_:
            case types.StructType():
                return self._struct(type_)
            case types.UnionType(types=(only, types.NoneType())):
                return self.convert(only)
            case types.UnionType(types=(types.IntType(), types.StrType() as text)):
                return {"x-kubernetes-int-or-string": True, "maxLength": text.max_length}
            case types.VarTupleType(item_type=item, min_length=least, max_length=most):
                schema = _set(type="array", minItems=least, maxItems=most, items=self.convert(item))
                if isinstance(item, types.StructType) and item.cls is Condition:
                    schema |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
                return schema
            case types.DictType(value_type=value, max_length=most):
                return _set(type="object", maxProperties=most, additionalProperties=self.convert(value))
            case types.StrType(min_length=least, max_length=most):
                return _set(type="string", minLength=least, maxLength=most)
            case types.IntType(ge=least, le=most):
                return _set(type="integer", format="int64", minimum=least, maximum=most)
            case types.BoolType():
                return {"type": "boolean"}
            case types.DateTimeType():
                return {"type": "string", "format": "date-time", "maxLength": 35, "pattern": _RFC_3339}
            case types.LiteralType(values=values):
                return {"type": "string", "enum": list(values)}
            case types.EnumType(cls=enum):
                return {"type": "string", "enum": [member.value for member in enum]}
        raise TypeError(f"no CRD schema for {type_}")

    def _struct(self, struct: types.StructType) -> Json:
        fields = struct.fields
        properties: Json = {}
        if issubclass(struct.cls, Object):
            fields = tuple(field for field in fields if field.name != "metadata")
            properties = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
            properties["metadata"] = {"type": "object"}
        properties |= {field.encode_name: self._field(struct.cls, field) for field in fields}
        schema = _set(
            description=_docstrings(struct.cls).get(""),
            type="object",
            required=[field.encode_name for field in fields if field.required] or None,
            properties=properties or None,
        )
        if struct.cls is Selector:
            # As in Kubernetes' own kinds: server-side apply must not merge two writers' selectors.
            schema["x-kubernetes-map-type"] = "atomic"
        return self._with_rules(schema, struct.cls, "")

    def _field(self, model: Any, field: types.Field) -> Json:
        is_status = issubclass(model, Object) and field.name == "status"
        converter = replace(self, defaults=False) if is_status else self
        schema = converter.convert(field.type)
        about = [schema.pop("description", None), _docstrings(model).get(field.name)]
        schema = _set(description=" ".join(filter(None, about)) or None) | schema
        if converter.defaults and _worth_publishing(field.default):
            schema["default"] = msgspec.json.decode(msgspec.json.encode(field.default))
        return self._with_rules(schema, model, field.name)

    def _with_rules(self, schema: Json, model: Any, attribute: str) -> Json:
        for rule in self.rules.get((model, attribute), ()):
            schema.setdefault("x-kubernetes-validations", []).append(rule._asdict())
        return schema


def _worth_publishing(default: object) -> bool:
    return default not in (msgspec.NODEFAULT, None, "", ())


def _set(**keywords: object) -> Json:
    return {key: value for key, value in keywords.items() if value is not None}


@cache
def _docstrings(model: type) -> dict[str, str]:
    """By attribute, with the class's own under "". Python keeps no attribute docstrings at run time."""
    (definition,) = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    found = {"": ast.get_docstring(definition) or ""}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = text
    return {name: " ".join(text.split()) for name, text in found.items() if text}
