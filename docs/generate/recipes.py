"""The reference of the keys of a training recipe."""

import json
from collections.abc import Iterator
from typing import get_args

from pydantic import BaseModel

from docs.generate.docstrings import get_description, get_object
from docs.generate.markdown import format_code, render_table
from latentwatch.training.recipe import Recipe


def render_recipe(settings: type[BaseModel] = Recipe, heading: str = "Recipe") -> Iterator[str]:
    definition, schema = (
        get_object(f"{settings.__module__}.{settings.__name__}"),
        settings.model_json_schema(),
    )
    rows = [
        (
            format_code(key),
            format_code(json.dumps(field["default"])) if _has_plain_default(field) else "",
            get_description(definition[key]),
        )
        for key, field in schema["properties"].items()
    ]
    yield from (
        f"## {heading}",
        get_description(definition),
        render_table(("Key", "Default", "Meaning"), rows),
    )
    for key, field in settings.model_fields.items():
        for nested in (field.annotation, *get_args(field.annotation)):
            if isinstance(nested, type) and issubclass(nested, BaseModel):
                yield from render_recipe(nested, format_code(key))


def _has_plain_default(field: dict[str, object]) -> bool:
    """A nested object's defaults are in its own table."""
    return "default" in field and not isinstance(field["default"], dict)
