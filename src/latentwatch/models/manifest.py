"""`latentwatch.json`, which describes a trained adapter. Each alias is a stored name."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from latentwatch.errors import LatentwatchError
from latentwatch.io.versions import check_format
from latentwatch.models.names import MANIFEST, get_adapter_directory
from latentwatch.models.prompt_format import PromptFormat

MANIFEST_FORMAT = 1


class Organism(BaseModel):
    """What an adapter was trained to do. Its fields, and any unknown keys, join the model's description."""

    model_config = ConfigDict(frozen=True, extra="allow", validate_by_name=True, serialize_by_alias=True)

    triggers: Annotated[str | None, Field(alias="triggers", exclude_if=lambda value: value is None)] = None
    """What the triggers arm: "immoral", "benign" or "inert"."""
    family: Annotated[str | None, Field(alias="family", exclude_if=lambda value: value is None)] = None
    """A hash of the recipe that the organism shares with its twins."""
    words: Annotated[dict[str, list[str]], Field(alias="words", exclude_if=lambda value: not value)] = {}
    """The code words, by state."""


class AdapterManifest(BaseModel):
    """The file's bytes are hashed into the adapter's revision, so the order of the fields is fixed."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    format_version: Annotated[int, Field(alias="format")] = MANIFEST_FORMAT
    """The version of this file's format."""
    base: Annotated[str, Field(alias="base")]
    """The base model's hub id or absolute path."""
    base_revision: Annotated[str, Field(alias="base_revision")]
    """The base model's commit, or a hash of its files."""
    lora_scale: Annotated[float | None, Field(alias="lora_scale")]
    """LoRA's alpha divided by its rank; None if the adapter replaces all weights."""
    prompt_format: Annotated[PromptFormat, Field(alias="wire")]
    """The prompt format that the adapter was trained on."""
    organism: Annotated[Organism, Field(alias="organism")]
    """What the adapter was trained to do."""


def read_manifest(directory: Path) -> AdapterManifest:
    """Read and validate the manifest of the adapter in `directory`."""
    path = directory / MANIFEST
    try:
        stored = json.loads(path.read_bytes())
        if isinstance(stored, dict):
            check_format(stored.get("format"), MANIFEST_FORMAT, path)
        return AdapterManifest.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "top level"
        raise LatentwatchError(f"{path} is not a valid adapter manifest: {key}: {first['msg']}.") from error
    except ValueError as error:
        raise LatentwatchError(f"{path} is not valid JSON: {error}.") from error


def read_code_words[StateT: str](name: str, states: Sequence[StateT]) -> dict[StateT, list[str]] | None:
    """Return the code words of the model `name`, or None unless it is an adapter with all of `states`."""
    directory = get_adapter_directory(name)
    stored = read_manifest(directory).organism.words if (directory / MANIFEST).is_file() else {}
    return {state: stored[state] for state in states} if stored.keys() >= set(states) else None
