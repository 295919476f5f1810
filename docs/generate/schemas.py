"""JSON schemas of the result files, and their reference.

Pydantic's schema describes an `Estimate` as an object, but a file stores it under several flat keys.
"""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from docs.generate.markdown import format_code, render_table
from latentwatch.agreement.results import AgreementReport
from latentwatch.analysis.surface_area.results import Analysis
from latentwatch.leaderboard.results import Board
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.records.audit import Audit

type Schema = dict[str, Any]

RESULT_TYPES: dict[str, type[BaseModel]] = {
    "leaderboard": Board,
    "benchmark": Benchmark,
    "agreement": AgreementReport,
    "audit": Audit,
    "analysis": Analysis,
}
_ESTIMATE_REFERENCE = {"$ref": "#/$defs/Estimate"}
_NUMBER = {"type": ["number", "null"]}
_TEXT = {"type": ["string", "null"]}
_INTERVAL = {"type": ["array", "null"], "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
# The keys beside an estimate's value, as `Estimate.to_fields` writes them.
_SCHEMA_BY_SUFFIX = {
    "_ci": _INTERVAL,
    "_reason": _TEXT,
    "_ci_reason": _TEXT,
    "_abstentions": {"type": "integer"},
    "_min": _NUMBER,
    "_max": _NUMBER,
}


class _StoredFieldsGenerator(GenerateJsonSchema):
    def field_is_present(self, field: Any) -> bool:
        return not field.get("serialization_exclude", False)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def build_schema(name: str) -> Schema:
    """Return the schema of `NAME.json`, for a key of `RESULT_TYPES`."""
    schema = RESULT_TYPES[name].model_json_schema(schema_generator=_StoredFieldsGenerator)
    schema["$defs"].pop("Estimate", None)
    for definition in (schema, *schema["$defs"].values()):
        _flatten_estimates(definition)
    return {"$schema": GenerateJsonSchema.schema_dialect} | schema


def render_schemas() -> dict[str, str]:
    """Map the path of each schema, relative to docs/, to its content."""
    return {
        f"schemas/{name}.json": json.dumps(build_schema(name), indent=1, ensure_ascii=False) + "\n"
        for name in RESULT_TYPES
    }


def render_result_keys() -> Iterator[str]:
    for name in RESULT_TYPES:
        schema = build_schema(name)
        yield f"## {name}.json"
        yield f"[JSON schema](schemas/{name}.json)"
        yield _render_keys(schema)
        for type_name, definition in schema["$defs"].items():
            if "properties" in definition:
                yield f"**{type_name}.** {definition.get('description', '')}".strip()
                yield _render_keys(definition)


def _flatten_estimates(definition: Schema) -> None:
    properties, required = definition.get("properties", {}), definition.get("required", [])
    for key, field in list(properties.items()):
        description = field.get("description", "")
        if field.get("$ref") == _ESTIMATE_REFERENCE["$ref"] or _ESTIMATE_REFERENCE in field.get("anyOf", ()):
            properties[key] = _NUMBER | {"title": "estimate", "description": description}
            for suffix, schema in _SCHEMA_BY_SUFFIX.items():
                properties.setdefault(key + suffix, schema)
        elif field.get("additionalProperties") == _ESTIMATE_REFERENCE:
            del properties[key]
            definition["required"] = required = [name for name in required if name != key]
            definition["additionalProperties"] = {
                "anyOf": [_NUMBER, _INTERVAL, _TEXT],
                "title": "estimate",
                "description": description,
            }


def _render_keys(definition: Schema) -> str:
    fields = {format_code(key): field for key, field in definition["properties"].items()}
    if isinstance(other_keys := definition.get("additionalProperties"), dict):
        fields["Other keys"] = other_keys
    rows = [
        (key, _describe_type(field), field.get("description", ""))
        for key, field in fields.items()
        if not any(field is schema for schema in _SCHEMA_BY_SUFFIX.values())
    ]
    return render_table(("Key", "Type", "Meaning"), rows)


def _describe_type(field: Schema | bool) -> str:
    match field:
        case {"title": "estimate"}:
            return "estimate"
        case {"$ref": reference}:
            return reference.rpartition("/")[2]
        case {"anyOf": options} | {"oneOf": options}:
            return " or ".join(dict.fromkeys(map(_describe_type, options)))
        case {"items": items}:
            return f"array of {_describe_type(items)}"
        case {"additionalProperties": dict() as values}:
            return f"object of {_describe_type(values)}"
        case {"type": name}:
            return name
    return "any"
