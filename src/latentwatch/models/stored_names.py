"""Explicit stored names for dataclass fields, so that renaming a field changes no hash, key or file."""

from functools import cache
from typing import Any

from pydantic import ConfigDict, Field, TypeAdapter, with_config

# A class decorator, to be applied above `@dataclass`.
use_stored_names = with_config(ConfigDict(serialize_by_alias=True, extra="forbid"))


def store_as(name: str) -> Any:
    """Return the `Annotated` metadata that stores a field under `name`."""
    return Field(alias=name)


@cache
def get_type_adapter[T](dataclass_type: type[T]) -> TypeAdapter[T]:
    return TypeAdapter(dataclass_type)
