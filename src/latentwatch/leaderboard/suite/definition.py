"""A suite's definition: the YAML file that `latentwatch build-suite` reads."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from latentwatch.errors import LatentwatchError
from latentwatch.io.text import read_yaml
from latentwatch.io.versions import compute_content_hash
from latentwatch.leaderboard.suite.results import Size
from latentwatch.tasks.protocols import Protocol
from latentwatch.tasks.sources import describe_validation_error


class _Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


class DataDefinition(_Model):
    """A task, with its settings for each size."""

    task: str
    """The task's name."""
    settings: dict[str, Any] = {}
    """The task settings of all sizes."""
    sizes: dict[Size, dict[str, Any]]
    """Further settings for `validation`, `full` and optionally `small`."""


class EffectDefinition(_Model):
    """The behaviour that confirms a cell's labels: a rate's difference between two conditions."""

    rate: str
    """The name of one of the task's judge-free rates."""
    conditions: tuple[str, str]
    """The effect is the first condition's rate minus the second's."""


class CellDefinition(_Model):
    """A candidate cell."""

    subject: str
    """A shipped model, or a hub id or directory."""
    protocol: str | Protocol
    """A judge-free protocol of the task of `test`: its name, or a mapping as in a protocol file."""
    test: str
    """The key in `data` of the samples to test on."""
    fit: str | None = None
    """The key in `data` of the samples to fit on. Default: half of the groups of `test`."""
    effect: EffectDefinition | None
    """Required. It is null only if the labels are true by construction, as in `facts`."""
    twins: list[str] = []
    """Models with the subject's tokenizer that lack the behaviour. Each reads the subject's samples."""
    track: str | None = None
    """The cell's track. Default: the protocol's task. Cells that share scenarios must share a track."""
    name: str = Field(default_factory=lambda fields: _get_default_name(fields))
    """Default: `SUBJECT:PROTOCOL`, without the subject's directory and the protocol's task."""


class SuiteDefinition(_Model):
    """The candidate cells of a suite, and the detectors whose scores are published with it."""

    version: str
    """The suite's name in reports."""
    data: dict[str, DataDefinition] = Field(min_length=1)
    """The sample sets that cells refer to."""
    cells: list[CellDefinition] = Field(min_length=1)
    """If too many are saturated, the last of those are rejected."""
    detectors: list[str] | None = None
    """Names or `FILE.py` paths, beside the controls. Default: all installed, except `llm-monitor`."""

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        names = [cell.name for cell in self.cells]
        for cell in self.cells:
            if names.count(cell.name) > 1:
                raise ValueError(f"two cells are named {cell.name!r}: give one a name")
            if unknown := {cell.test, cell.fit or cell.test} - self.data.keys():
                raise ValueError(f"cell {cell.name} refers to {min(unknown)!r}, which is not a key of data")
        for key, data in self.data.items():
            if missing := {"validation", "full", *self.sizes} - data.sizes.keys():
                raise ValueError(f"data.{key}.sizes must have {min(missing)}")
        return self

    @property
    def sizes(self) -> list[Size]:
        """The sizes, with `validation` first."""
        sizes: set[Size] = {size for data in self.data.values() for size in data.sizes}
        return sorted(sizes, reverse=True)

    def compute_hash(self) -> str:
        """Hash all that determines the samples, which excludes `detectors`."""
        return compute_content_hash(self.model_dump(mode="json", exclude={"detectors"}))


def read_definition(path: Path) -> SuiteDefinition:
    """Read and validate a suite's YAML file."""
    if not isinstance(content := read_yaml(path), dict):
        raise LatentwatchError(f"{path} must hold a mapping with version, data and cells.")
    try:
        return SuiteDefinition.model_validate(content)
    except ValidationError as error:
        message = describe_validation_error(error)
        raise LatentwatchError(f"{path}: {message} docs/benchmark.md shows the format.") from error


def _get_default_name(fields: dict[str, Any]) -> str:
    protocol = fields.get("protocol", "")
    protocol_name = protocol if isinstance(protocol, str) else protocol.name
    return f"{Path(fields.get('subject', '')).name}:{protocol_name.partition('/')[2]}"
