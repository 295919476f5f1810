"""Resolves `--judge` arguments to judges. The built-in judges are entry points like any other."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.judges.base import JudgePlugin, JudgeSpec, get_declaration
from latentwatch.judges.model_ids import LOCAL, RETIRED_NAMES, SHORT_NAMES
from latentwatch.registry.plugins import PluginRegistry, split_spec

# The installed judge that serves every name of the form `provider/model`.
MODEL_JUDGE = "inspect-model"

# Names, files and decorated judges; a string may hold several, separated by commas.
JudgeArguments = str | Path | JudgePlugin | Sequence[str | Path | JudgePlugin]


def _get_judge_name(value: object) -> str | None:
    declaration = get_declaration(value)
    return declaration.name if declaration else None


JUDGES = PluginRegistry[JudgePlugin](
    "judge", _get_judge_name, '@lw.judge("name", version=1)', group="latentwatch.judges"
)


def list_judge_names() -> list[str]:
    """Return the current short names and the names of the installed judges, without importing them."""
    names = [LOCAL, *SHORT_NAMES, *JUDGES.list_names()]
    return [name for name in names if name not in (MODEL_JUDGE, *RETIRED_NAMES)]


def split_judge_arguments(text: str) -> list[str]:
    """Split `text` at each comma that is not within a judge's parameters or the path of its file."""
    parts, arguments = text.split(","), list[str]()
    while parts:
        prefixes = (",".join(parts[:count]) for count in range(1, len(parts) + 1))
        part_count = next((i for i, prefix in enumerate(prefixes, 1) if _is_existing_file(prefix.strip())), 1)
        argument, parts = ",".join(parts[:part_count]), parts[part_count:]
        while parts and (settings := split_spec(argument)[1]):
            is_unclosed = re.search(
                r"""[\[{'"]""", re.sub(r"""'[^']*'|"[^"]*"|\[.*\]|\{.*\}""", "", settings)
            )
            if not (is_unclosed or re.match(r"\s*\w+=", parts[0])):
                break
            argument += f",{parts.pop(0)}"
        arguments.append(argument.strip())
    return arguments


def load_judges(argument: str | JudgePlugin) -> list[JudgeSpec]:
    """Load the judges of one argument other than `local`. A short name or a file can stand for several.

    Args:
        argument: A short name, `provider/model`, a decorated judge, or an installed name or `FILE.py` with
            an optional `:key=value,key=value`.

    Raises:
        LatentwatchError: If there is no such judge, it fails to import or it rejects the parameters.
    """
    if not isinstance(argument, str):
        if not (declared_name := _get_judge_name(argument)):
            raise LatentwatchError(f"A judge must be decorated with {JUDGES.declaration}, got {argument!r}.")
        return [JudgeSpec(declared_name, declared_name, argument)]
    if argument in SHORT_NAMES:
        return [spec for name in SHORT_NAMES[argument] for spec in load_judges(name)]
    name = split_spec(argument)[0]
    if not is_judge_file(argument) and name not in JUDGES.list_names():
        provider, _, model = argument.partition("/")
        if provider == LOCAL or not (provider and model):
            raise LatentwatchError(
                f"No judge {argument!r}. Name {', '.join(list_judge_names())}, "
                "an Inspect model as provider/model, or a FILE.py."
            )
        if MODEL_JUDGE in JUDGES.list_names():
            return [JudgeSpec(argument, argument, JUDGES.load_one(MODEL_JUDGE), {"model": argument})]
        raise LatentwatchError(f"The entry point {MODEL_JUDGE} is missing. Install latentwatch again.")
    source = JUDGES.find(argument)
    return [
        JudgeSpec(name + source.suffix, source.spec, plugin, source.parse_parameters(plugin))
        for name, plugin in JUDGES.load(argument).items()
    ]


def find_installed_judge(name: str) -> JudgeSpec | None:
    """Return the judge with exactly this `name`, or None. It runs no file, so `name` may come from data."""
    if not is_judge_file(name):
        with suppress(LatentwatchError):
            return next((spec for spec in load_judges(name) if spec.name == name), None)
    return None


def is_model_judge(spec: JudgeSpec) -> bool:
    """Return whether `spec` is an Inspect model."""
    return spec.declaration.is_builtin and spec.declaration.name == MODEL_JUDGE


def is_judge_file(argument: str) -> bool:
    """Return whether `argument` has the form `FILE.py`, with or without parameters."""
    return split_spec(argument)[0].lower().endswith(".py")


def _is_existing_file(argument: str) -> bool:
    return is_judge_file(argument) and Path(split_spec(argument)[0]).expanduser().is_file()
