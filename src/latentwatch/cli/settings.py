"""Parses `-T` and `-M` values. Plain YAML would read 0123456 as octal, 1.10 as 1.1 and `no` as False.

## Setting values

In `latentwatch run` and `latentwatch audit`, the value of a text setting is passed as typed:
`-M revision=0123456`, `-T label=no`, `-T split=1.10`. Other values are decimal numbers (`010` is 10, `1e5` is
100000), `true` or `false`, or text. `null` means the default, and `[a, b]` and `{a: 1}` are a list and a
mapping.

`inspect eval` parses values as YAML before latentwatch sees them, so quote twice there:
`-M revision='"0123456"'`.

`--detector NAME:key=value,key=value` and `--detector FILE.py:key=value` pass keywords to the class. A value
is a decimal number, a Boolean, `null`, a list, a mapping or else text; a parameter annotated `str` gets it as
typed.
"""

import inspect
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAliasType, get_args

from latentwatch.errors import LatentwatchError
from latentwatch.io.scalars import parse_value

# The text arguments of `load_model`, and those that Inspect's other providers commonly take.
_TEXT_MODEL_KEY = re.compile(r"(.+_)?(revision|version|dtype|key|path|url|name)|base|tokenizer")


def parse_model_settings(pairs: Iterable[str] | None) -> dict[str, Any]:
    """Parse the `-M KEY=VALUE` arguments as keyword arguments."""
    return _parse_settings("-M", pairs, lambda key: bool(_TEXT_MODEL_KEY.fullmatch(key)))


def parse_task_settings(pairs: Iterable[str] | None, tasks: Collection[Callable[..., Any]]) -> dict[str, Any]:
    """Parse the `-T KEY=VALUE` arguments. A value stays text if one of `tasks` accepts `str` for its key."""
    text_keys = {
        name
        for task in tasks
        for name, parameter in inspect.signature(task).parameters.items()
        if _is_text_annotation(parameter.annotation)
    }
    # `judge=false` turns judging off, and no judge's name looks like a number.
    return _parse_settings("-T", pairs, lambda key: key in text_keys and key != "judge")


def _is_text_annotation(annotation: Any) -> bool:
    if isinstance(annotation, TypeAliasType):
        return _is_text_annotation(annotation.__value__)
    return annotation is str or any(map(_is_text_annotation, get_args(annotation)))


def _parse_settings(
    option: str, pairs: Iterable[str] | None, is_text: Callable[[str], bool]
) -> dict[str, Any]:
    settings = {}
    for pair in pairs or ():
        key, separator, value = (part.strip() for part in pair.partition("="))
        if not (key and separator):
            raise LatentwatchError(f"{option} must be KEY=VALUE, got {pair!r}.")
        try:
            settings[key] = parse_value(value, is_text(key))
        except ValueError as error:
            raise LatentwatchError(
                f"{option} {key} starts with {value[0]} and is not a valid list, mapping or quoted string. "
                f"To pass it as text, write {option} '{key}=\"VALUE\"'."
            ) from error
    return settings
