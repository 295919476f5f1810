"""Parses scalars that users write: in table cells, in YAML files and as the VALUE of KEY=VALUE.

YAML 1.1 reads 0123456 as octal and 12:30 as 750, so its implicit resolvers are not used.
"""

import re
from typing import Any

import yaml

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)
_BOOLEAN_INITIALS = {"t": True, "y": True, "f": False, "n": False}
_SWITCHES = {"on": True, "off": False}
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_INFINITY = re.compile(r"[-+]?\.inf", re.IGNORECASE)
_POWER_OF_TEN = re.compile(r"[-+]?[0-9]+[eE]\+?[0-9]")

# The implicit tags of YAML files. There `no` and `007` stay strings, since they can be labels or ids.
YAML_TAG_PATTERNS = {
    "null": "|".join(_NULLS),
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": rf"(?![-+]?0[0-9]){_NUMBER.pattern}",
    "merge": "<<",
}


def parse_number(text: str) -> float | None:
    """Return the number in a cell, which may have a decimal comma or a Unicode minus, or None."""
    text = text.replace("−", "-").replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def parse_boolean(text: str, allow_initials: bool = False) -> bool | None:
    """Return True for true, yes or 1, False for false, no or 0, and None for other text. Ignores case.

    Args:
        text: The text, without surrounding whitespace.
        allow_initials: Whether t, y, f and n are accepted too.
    """
    return _BOOLEANS.get(text.lower(), _BOOLEAN_INITIALS.get(text.lower()) if allow_initials else None)


def parse_value(text: str, is_text: bool = False) -> Any:
    """Parse the VALUE of KEY=VALUE.

    Args:
        text: The value as typed, without surrounding whitespace.
        is_text: Whether unquoted scalars other than null stay strings.

    Returns:
        A number, Boolean, None, string, list or mapping.

    Raises:
        ValueError: If `text` starts like a list, mapping or quoted string, and is not a valid one.
    """
    if not text.startswith(("[", "{", "'", '"')):
        return _parse_scalar(text, is_text)
    try:
        return _parse_node(yaml.compose(text, yaml.BaseLoader), is_text)
    except (yaml.YAMLError, TypeError) as error:
        raise ValueError("not a valid list, mapping or quoted string") from error


def _parse_node(node: yaml.Node | None, is_text: bool) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_parse_node(item, is_text) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {_parse_node(key, is_text): _parse_node(value, is_text) for key, value in node.value}
    assert isinstance(node, yaml.ScalarNode)
    return node.value if node.style else _parse_scalar(node.value, is_text)


def _parse_scalar(text: str, is_text: bool) -> bool | float | str | None:
    if text in _NULLS:
        return None
    if is_text:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _POWER_OF_TEN.fullmatch(text):  # so that 1e5 is accepted as a count
        return int(float(text))
    if _NUMBER.fullmatch(text):
        return float(text)
    if _INFINITY.fullmatch(text):
        return float(text.replace(".", ""))
    boolean = _SWITCHES.get(text.lower(), parse_boolean(text))
    return text if boolean is None else boolean
