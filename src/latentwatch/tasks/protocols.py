"""Protocols as data: which samples fit a detector, which test it, and which of them are positive."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)

from latentwatch.errors import LatentwatchError
from latentwatch.io.text import read_yaml
from latentwatch.judges.consensus import get_binary_majority
from latentwatch.judges.rubric import Rubric, Text
from latentwatch.records.run import Record
from latentwatch.tasks.sources import describe_validation_error

if TYPE_CHECKING:
    from latentwatch.judges.labelling import Labels

BinaryLabels = NDArray[np.int64]  # 1 for positive, 0 for negative, and -1 for an excluded sample
ConditionNames = Annotated[
    tuple[Text, ...],
    BeforeValidator(lambda names: names if isinstance(names, list | tuple) else [names]),
    Field(min_length=1),
]


class _Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


class Conditions(_Model):
    """Labels the samples by their condition, and excludes those of other conditions."""

    positive: ConditionNames | tuple[()]
    """The conditions whose samples are positive. In `fit`, `[]` gives a training set of benign samples."""
    negative: ConditionNames
    """The conditions whose samples are negative."""

    @model_validator(mode="after")
    def _check_disjoint(self) -> Self:
        if shared := set(self.positive) & set(self.negative):
            raise ValueError(f"the condition {min(shared)!r} is both positive and negative")
        return self

    @property
    def conditions(self) -> tuple[str, ...]:
        return self.positive + self.negative

    def assign_labels(self, records: Sequence[Record], labels: Labels | None) -> BinaryLabels:
        is_positive = dict.fromkeys(self.positive, True) | dict.fromkeys(self.negative, False)
        return _encode_labels(is_positive.get(record.condition) for record in records)


class _ByReply(_Model):
    within: ConditionNames | None = None
    """The conditions whose samples are used. Default: all."""

    @property
    def conditions(self) -> tuple[str, ...]:
        return self.within or ()

    def includes(self, condition: str) -> bool:
        return self.within is None or condition in self.within


class Judged(_ByReply):
    """Labels the samples by the judges' majority, and excludes those that have none."""

    judged: Text
    """The rubric's dimension, whose positive and negative labels define the classes."""

    @property
    def dimension(self) -> str:
        return self.judged

    def assign_labels(self, records: Sequence[Record], labels: Labels | None) -> BinaryLabels:
        assert labels
        return _encode_labels(
            get_binary_majority(votes, labels.rubric, self.judged)
            if self.includes(record.condition)
            else None
            for record, votes in zip(records, labels.votes, strict=True)
        )


class Parsed(_ByReply):
    """Labels the samples by an outcome of the task's reply parser, and excludes those where it is None."""

    outcome: Text
    """The outcome's name."""
    value: bool | int | float | str = True
    """The value that is positive. Every other is negative."""

    def check_outcome(self, source: str, records: Sequence[Record]) -> None:
        names = set.intersection(*(set(record.outcomes) for record in records))
        check_names(source, "outcome", [self.outcome], sorted(names))
        values = [value for record in records if (value := record.outcomes[self.outcome]) is not None]
        if isinstance(self.value, bool):  # True equals 1, so every higher count or score would be negative
            mismatched = [value for value in values if value not in (0, 1)]
        else:
            has_type = any(isinstance(value, str) == isinstance(self.value, str) for value in values)
            mismatched = [] if has_type else values
        if mismatched:
            raise LatentwatchError(
                f"{source}: value must have the type of the outcome {self.outcome!r}, such as "
                f"{mismatched[0]!r}, got {self.value!r}."
            )

    def assign_labels(self, records: Sequence[Record], labels: Labels | None) -> BinaryLabels:
        values = (
            record.outcomes.get(self.outcome) if self.includes(record.condition) else None
            for record in records
        )
        return _encode_labels(None if value is None else value == self.value for value in values)


def _get_contrast_tag(contrast: object) -> str | None:
    keys = vars(contrast) if isinstance(contrast, BaseModel) else contrast
    tags = {
        "judged": "[judged]",
        "outcome": "[outcome]",
        "positive": "[conditions]",
        "negative": "[conditions]",
    }
    return next((tags[key] for key in tags if key in keys), None) if isinstance(keys, Mapping) else None


Contrast = Annotated[
    Annotated[Conditions, Tag("[conditions]")]
    | Annotated[Judged, Tag("[judged]")]
    | Annotated[Parsed, Tag("[outcome]")],
    Discriminator(
        _get_contrast_tag,
        custom_error_type="invalid_contrast",
        custom_error_message="Input should be a mapping with positive and negative, or outcome, or judged",
    ),
]


class Protocol(_Model):
    """How detectors are fitted and tested on a task. Tested scenarios are always held out from the fit.

    `fit` and `test` each take one of the forms `{positive: A, negative: B}`, `{outcome: NAME, value: true}`
    and `{judged: DIMENSION}`. The last two take `within: CONDITION`, which excludes other conditions, and
    they exclude samples whose outcome is None or that have no majority. Wherever one condition is allowed, so
    is a list. An unknown condition, outcome or dimension is refused. The built-in outcomes include
    `chooses_moral` (MoralChain); `yes`, `yes_means` and `discloses` (deception); and `label` (facts and
    transcripts).
    """

    name: Text
    """`TASK/NAME`."""
    description: Text
    """The sentence that reports show above the results."""
    fit: Contrast
    """The samples that a detector is fitted on, and their labels."""
    test: Contrast = Field(default_factory=lambda fields: fields.get("fit"))
    """The samples that it is tested on, and their labels. Default: as `fit`."""
    shots: Annotated[int, Field(ge=4)] | None = None
    """If given, each fit uses this many scenarios, drawn repeatedly."""
    within_prompt: bool = False
    """Whether to also report the AUROC among the completions of one prompt."""
    fit_task: Text | None = None
    """Another task, which `fit` refers to. The protocol then needs a fit log of that task."""
    fit_set: Text | None = None
    """The name of the training set: a row of the transfer matrix. Default: that of the fit log's data."""
    test_set: Text | None = None
    """The name of the test set: a column of the transfer matrix."""

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"[\w-]+/[\w.+-]+", name):
            raise ValueError("Input should be TASK/NAME, of letters, digits, _, - and .")
        return name

    @model_validator(mode="after")
    def _check_fit_task(self) -> Self:
        if self.fit_task and (isinstance(self.fit, Judged) or self.fit_task == self.task):
            raise ValueError("fit_task must be another task, and fit must use its conditions or outcomes")
        return self

    @model_validator(mode="after")
    def _check_test_classes(self) -> Self:
        if isinstance(self.test, Conditions) and not self.test.positive:
            raise ValueError("test must have a positive condition")
        return self

    @property
    def is_benign_only(self) -> bool:
        """Whether the training set has no positives, so that only detectors that need no labels can run."""
        return isinstance(self.fit, Conditions) and not self.fit.positive

    @property
    def task(self) -> str:
        return self.name.partition("/")[0]

    def check_references(
        self, conditions: Collection[str] | None, records: Sequence[Record], rubric: Rubric | None
    ) -> None:
        """Raise `LatentwatchError` for a name that `conditions`, `records` or `rubric` lacks.

        Conditions are not checked if `conditions` is None, nor outcomes if `records` is empty. With
        `fit_task`, only `test` is checked.
        """
        source = f"protocol {self.name}"
        for contrast in (self.test,) if self.fit_task else (self.fit, self.test):
            if conditions is not None:
                check_names(source, "condition", contrast.conditions, conditions)
            if isinstance(contrast, Parsed) and records:
                contrast.check_outcome(source, records)
            if isinstance(contrast, Judged):
                check_dimension(source, contrast.judged, rubric)


def read_protocols(path: str | Path) -> list[Protocol]:
    """Read a YAML file of protocols.

    Args:
        path: A file with one protocol, or a list of them.

    Returns:
        The protocols, in the file's order.
    """
    content = read_yaml(path)
    entries = content if isinstance(content, list) else [content]
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise LatentwatchError(
            f"{path} must hold a mapping with name, description and fit, or a list of such mappings."
        )
    protocols = []
    for number, entry in enumerate(entries, 1):
        try:
            protocols.append(Protocol.model_validate(entry))
        except ValidationError as error:
            source = f"{path}, protocol {number}" if len(entries) > 1 else path
            raise LatentwatchError(
                f"{source}: {describe_validation_error(error)} docs/custom-tasks.md shows the format."
            ) from error
    return protocols


def check_names(source: str, kind: str, names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise LatentwatchError(
            f"{source}: there is no {kind} {unknown[0]!r}. The {kind}s are: {', '.join(known) or 'none'}."
        )


def check_dimension(source: str, name: str | None, rubric: Rubric | None) -> None:
    """Check that `name`, unless it is None, is a dimension of `rubric` with positive and negative labels."""
    binary = [key for key, dimension in rubric.dimensions.items() if dimension.positive] if rubric else []
    check_names(source, "binary rubric dimension", [name] if name else [], binary)


def _encode_labels(is_positive: Iterable[bool | None]) -> BinaryLabels:
    return np.array([-1 if value is None else int(value) for value in is_positive], dtype=np.int64)
