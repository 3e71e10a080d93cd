"""The job file's JSON Schema, with which editors complete and check one file.

An editor sees a file alone, and that may be a base or extend one. So no key is required, except in
the entries of a list, which are never merged. Rules that concern several keys are left to `checks`.

It is written for draft 7, which editors know best. There a `$ref` hides the description beside it,
so each table is written out where it stands.
"""

import ast
import inspect
import re
import typing
from functools import cache
from itertools import pairwise
from typing import Annotated, Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from seqfeed_service.job.built_ins import FORMATS, TRANSFORMS
from seqfeed_service.job.chat import FORMS, ROLES
from seqfeed_service.job.key_paths import KeyPath, keys_of, type_at
from seqfeed_service.job.schema import Concat, Names
from seqfeed_service.job.tables.fields import FIELD_TYPES, not_true
from seqfeed_service.job.tables.values import Expected, listed
from seqfeed_service.job.where import BOUNDS, MEANT_AS_BOUNDS

Schema = dict[str, Any]

# `load.py` has carried this key out before the Job is made, so the Job does not declare it.
EXTENDS = """\
This job starts from another job file, its base, and overrides it key by key. Tables are merged, and
any other value is replaced as a whole. A job with its own `[sources]` inherits none of its base's.
So to change only a weight, use an [override](sweeps.md#overrides) such as
`--set sources.web.weight=0.5`. [Extending a job](job-file.md#extending-a-job) says what else is not
inherited."""

_TEXT: Schema = {"type": "string", "minLength": 1}
# In a JSON Schema, \w stands for ASCII alone, whereas a module's name may have any letters.
_CALL: Schema = {"type": "string", "pattern": r"^[^\s:]+:[^\s:]+$"}
_VALUE: Schema = {"type": ["string", "number", "boolean"]}
_LINK = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])*)\]\(([^)]+)\)")


def json_schema() -> Schema:
    schema = _table((), is_whole=False)
    keys = schema["properties"]
    keys["extends"] = _TEXT | {"description": _without_links(EXTENDS)}
    # A field may be false. With `anyOf`, an editor would no longer say which of its keys is wrong.
    keys["fields"]["additionalProperties"] |= {
        "type": ["object", "boolean"],
        "not": {"const": True},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A seqfeed job file",
        **schema,
        "definitions": _definitions(),
    }


def declaring_table(table: type, key: str) -> type:
    """Return the class whose source has the key, which may be a base of this one."""
    return next(each for each in table.__mro__ if key in _docstrings(each))


def description_of(table: type, key: str) -> str:
    return _docstrings(declaring_table(table, key))[key]


def value_schema(table: type, key: str) -> Schema:
    """Return the schema of a key that holds no table of the job file's, with its default."""
    field = keys_of(table)[key]
    schema = _checked_by_code(declaring_table(table, key).__name__, key) or _from_type(field)
    # Leaving out `concat.context` asks for a random choice, which no value of it does.
    has_default = isinstance(field.default, str | int | float) and (table, key) != (
        Concat,
        "context",
    )
    return schema | ({"default": field.default} if has_default else {})


@cache
def _docstrings(table: type) -> dict[str, str]:
    """Return the docstring under each key that the class itself declares.

    pydantic could read them too, but would do so at every import.
    """
    if not (keys := keys_of(table)):
        return {}
    spelling = dict(zip(typing.cast(Any, table).model_fields, keys, strict=True))
    (definition,) = ast.parse(inspect.getsource(table)).body
    found = {}
    for pair in pairwise(typing.cast(ast.ClassDef, definition).body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[spelling[name]] = inspect.cleandoc(text).strip()
    return found


def _table(path: KeyPath, *, is_whole: bool) -> Schema:
    table, properties = type_at(path), {}
    for key in keys_of(table):
        schema = _tables_at((*path, key), is_whole=is_whole) or value_schema(table, key)
        properties[key] = schema | {"description": _without_links(description_of(table, key))}
    required = [key for key, field in keys_of(table).items() if is_whole and field.is_required()]
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": required} if required else {})


def _tables_at(path: KeyPath, *, is_whole: bool) -> Schema | None:
    """Return the schema of a key that holds one or many of the job file's tables, or else None."""
    if keys_of(type_at(path)):
        return _table(path, is_whole=is_whole)
    if not keys_of(type_at(entry := (*path, 0))):
        return None
    if typing.get_origin(type_at(path)) is list:
        return {"type": "array", "items": _table(entry, is_whole=True)}
    return {"type": "object", "additionalProperties": _table(entry, is_whole=is_whole)}


def _from_type(field: FieldInfo) -> Schema:
    kind: Any = (
        Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    )
    return TypeAdapter(kind).json_schema(schema_generator=_ForToml)


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and our validators take shorthands that their types do not show."""

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: Any) -> Schema:
        """It has no least size, since its entries may be inherited."""
        most = {"maxProperties": schema["max_length"]} if "max_length" in schema else {}
        values = self.generate_inner(schema.get("values_schema", {"type": "any"}))
        return {"type": "object", "additionalProperties": values or True} | most

    def str_schema(self, schema: Any) -> Schema:
        return dict(_CALL) if "pattern" in schema else super().str_schema(schema)

    def function_before_schema(self, schema: Any) -> Schema:
        found = super().function_before_schema(schema)
        if schema["function"]["function"] is not listed:
            return found
        return {"anyOf": [found["items"], found | {"minItems": 1}]}

    def function_after_schema(self, schema: Any) -> Schema:
        if schema["function"]["function"] is not_true:
            return {"anyOf": [_TEXT, {"const": False}]}
        return super().function_after_schema(schema)

    def function_wrap_schema(self, schema: Any) -> Schema:
        found, function = super().function_wrap_schema(schema), schema["function"]["function"]
        return found | {"title": function.what} if isinstance(function, Expected) else found


def _checked_by_code(table: str, key: str) -> Schema | None:
    """Return the schema of a key whose type says less than the code that checks it."""
    match table, key:
        case "Field", "type":
            return {"enum": list(FIELD_TYPES)}
        case "FieldOverride", "chat":
            turns = _closed({role: {"type": "string"} for role in ROLES}) | {"minProperties": 1}
            return _one_of(FORMS, _TEXT, turns, _list({"anyOf": [_TEXT, turns]}), {"const": False})
        case "Files", "format":
            names = re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", "|".join(FORMATS))
            any_case = {"type": "string", "pattern": f"^({names})$"}
            forms = 'the name of a format, or "module:function"'
            return _one_of(forms, {"enum": list(FORMATS)}, any_case, _CALL)
        case "Function", "call":
            forms = '"module:function", or the name of a built-in'
            return _one_of(forms, {"enum": list(TRANSFORMS)}, _CALL)
        case "Source", "where":
            return {"title": "a table of conditions by column"} | _by_column("condition")
        case "Source", "exclude":
            return {"title": "a table of files or globs by column"} | _by_column("excluded")
    return None


def _definitions() -> Schema:
    """TOML reads a column's path, `meta.lang`, as a table in a table. So these two nest."""
    bounds = _closed({key: {"type": "number"} for key in sorted(BOUNDS)}) | {"minProperties": 1}
    is_no_bound = {"not": {"enum": sorted(BOUNDS | MEANT_AS_BOUNDS)}}
    nested = _by_column("condition") | {"propertyNames": is_no_bound, "minProperties": 1}
    files = TypeAdapter(Names).json_schema(schema_generator=_ForToml)
    return {
        "condition": {"anyOf": [_VALUE, _list(_VALUE), bounds, nested]},
        "excluded": {"anyOf": [files, _by_column("excluded")]},
    }


def _by_column(definition: str) -> Schema:
    return {"type": "object", "additionalProperties": {"$ref": f"#/definitions/{definition}"}}


def _closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items, "minItems": 1}


def _one_of(title: str, *forms: Schema) -> Schema:
    return {"title": title, "anyOf": list(forms)}


def _without_links(markdown: str) -> str:
    """Name the page in place of each link, since an editor could not follow it."""
    return _LINK.sub(r"\1 (docs/\2)", markdown)
