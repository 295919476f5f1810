"""A point estimate with its confidence interval, and the base class of the results that hold estimates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    FiniteFloat,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    model_serializer,
    model_validator,
)

Interval = tuple[float, float]
EstimateFields = dict[str, float | list[float] | str | None]

_KEY_SUFFIXES = ("", "_ci", "_reason", "_ci_reason", "_abstentions", "_min", "_max")


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval, or the reason why either is undefined.

    Attributes:
        value: The point estimate, or None if it is undefined. NaN is converted to None.
        interval: The 95% confidence interval, or None if it is undefined.
        reason: Why `value` or, failing that, `interval` is None. Discarded if both are defined.
        abstention_count: For judged outcomes, how many of them abstentions leave undetermined.
        bounds: For judged outcomes, the range of `value` over all votes that could replace the abstentions.
    """

    value: FiniteFloat | None = None
    interval: tuple[FiniteFloat, FiniteFloat] | None = None
    reason: str | None = None
    abstention_count: int | None = None
    bounds: tuple[FiniteFloat, FiniteFloat] | None = None

    def __post_init__(self) -> None:
        value = None if self.value is None or math.isnan(self.value) else float(self.value)
        interval = None if value is None or self.interval is None else tuple(map(float, self.interval))
        object.__setattr__(self, "value", value)
        object.__setattr__(self, "interval", interval)
        if interval:
            object.__setattr__(self, "reason", None)

    def explain(self, value_reason: str | None, interval_reason: str | None = None) -> Self:
        """Return a copy whose `reason`, unless already set, is the argument that applies.

        Args:
            value_reason: The reason to use if `value` is None.
            interval_reason: The reason to use if only `interval` is None.
        """
        return replace(self, reason=self.reason or (value_reason if self.value is None else interval_reason))

    def to_fields(self, name: str) -> EstimateFields:
        """Return the stored form: `NAME` and `NAME_ci`, then the reason and abstention keys that apply."""
        fields: EstimateFields = {name: self.value, f"{name}_ci": self.interval and list(self.interval)}
        if self.abstention_count is not None:
            minimum, maximum = self.bounds or (None, None)
            fields[f"{name}_abstentions"] = self.abstention_count
            fields[f"{name}_min"], fields[f"{name}_max"] = minimum, maximum
        if self.reason is not None:
            fields[f"{name}_reason" if self.value is None else f"{name}_ci_reason"] = self.reason
        return fields

    @staticmethod
    def from_fields(name: str, fields: Mapping[str, object]) -> Estimate:
        """Parse the output of `to_fields`. Raises `pydantic.ValidationError` on a value of the wrong type."""
        value, interval, reason, interval_reason, abstention_count, minimum, maximum = (
            fields.get(name + suffix) for suffix in _KEY_SUFFIXES
        )
        arguments = {
            "value": value,
            "interval": interval,
            "reason": reason or interval_reason,
            "abstention_count": abstention_count,
            "bounds": None if abstention_count is None or minimum is None else (minimum, maximum),
        }
        return _get_estimate_adapter().validate_python({name: arguments})[name]  # so that errors name the key


class _Encoding(Enum):
    DEFAULT = auto()
    ALWAYS_WRITE_REASON = auto()
    FLATTEN = auto()


# `Annotated[Estimate, ALWAYS_WRITE_REASON]` stores `NAME_reason` even if it is null.
ALWAYS_WRITE_REASON = _Encoding.ALWAYS_WRITE_REASON
# `Annotated[dict[str, Estimate], FLATTEN]` stores each estimate under its own key, beside the other fields.
FLATTEN = _Encoding.FLATTEN


def is_none(value: object) -> bool:
    """Return whether `value` is None. `Field(None, exclude_if=is_none)` omits a key that has no value."""
    return value is None


class ResultModel(BaseModel):
    """A result whose `Estimate` fields are serialised to, and parsed from, the keys of `Estimate.to_fields`.

    A field of type `Estimate | None` has no keys while it is None.
    """

    model_config = ConfigDict(
        use_attribute_docstrings=True, serialize_by_alias=True, validate_by_name=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _parse_estimates(cls, data: Any) -> Any:
        encodings = _get_encodings(cls)
        if not encodings or not isinstance(data, Mapping):
            return data
        fields = dict(data)
        for key, (_, encoding) in encodings.items():
            is_stored_value = not isinstance(fields.get(key), Estimate | Mapping | None)
            if encoding is not FLATTEN and (f"{key}_ci" in fields or is_stored_value):
                fields[key] = _pop_estimate(cls, fields, key)
        for key, (_, encoding) in encodings.items():
            if encoding is FLATTEN and key not in fields:
                names = [name for name in fields if f"{name}_ci" in fields and name not in _list_keys(cls)]
                fields[key] = {name: _pop_estimate(cls, fields, name) for name in names}
        return fields

    @model_serializer(mode="wrap")
    def _serialize_estimates(self, serialize: SerializerFunctionWrapHandler) -> Any:
        encodings, fields = _get_encodings(type(self)), {}
        for key, serialized in serialize(self).items():
            if key not in encodings:
                fields[key] = serialized
                continue
            attribute, encoding = encodings[key]
            value = getattr(self, attribute)
            for name, estimate in (value or {}).items() if encoding is FLATTEN else [(key, value)]:
                if estimate is not None:
                    fields |= estimate.to_fields(name)
                    if encoding is ALWAYS_WRITE_REASON:
                        fields.setdefault(f"{name}_reason", None)
        return fields


@cache
def _get_estimate_adapter() -> TypeAdapter[dict[str, Estimate]]:
    return TypeAdapter(dict[str, Estimate])


@cache
def _get_encodings(model: type[ResultModel]) -> dict[str, tuple[str, _Encoding]]:
    """Map the name and the alias of each estimate field of `model` to its attribute and its encoding."""
    encodings = {}
    for name, field in model.model_fields.items():
        encoding = next((item for item in field.metadata if isinstance(item, _Encoding)), _Encoding.DEFAULT)
        if encoding is FLATTEN or field.annotation in (Estimate, Estimate | None):
            encodings[name] = encodings[field.serialization_alias or name] = (name, encoding)
    return encodings


@cache
def _list_keys(model: type[ResultModel]) -> frozenset[str]:
    return frozenset(field.serialization_alias or name for name, field in model.model_fields.items())


def _pop_estimate(model: type[ResultModel], fields: dict[str, object], name: str) -> Estimate:
    """Parse the estimate `name`, and remove its keys from `fields` unless `model` declares them."""
    estimate = Estimate.from_fields(name, fields)
    for key in {name + suffix for suffix in _KEY_SUFFIXES} - _list_keys(model):
        fields.pop(key, None)
    return estimate
