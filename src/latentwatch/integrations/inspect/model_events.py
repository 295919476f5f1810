"""Finds the settings that a provider omitted from the request in a model event."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def find_unsent_settings(request: Mapping[str, Any], names: Iterable[str]) -> set[str]:
    """Return those of the `GenerateConfig` settings `names` that are absent from the provider's `request`.

    Providers drop settings that an API rejects, nest them, and spell them top_p or topP.
    """
    sent = set(_iterate_field_names(request))
    return {name for name in names if name.replace("_", "") not in sent}


def _iterate_field_names(request: Mapping[str, Any]) -> Iterator[str]:
    """Yield the fields that are set at any depth, in lower case and without underscores."""
    for name, value in request.items():
        if isinstance(value, Mapping):
            yield from _iterate_field_names(value)
        elif value is not None:
            yield name.lower().replace("_", "")
