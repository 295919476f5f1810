"""The references of the built-in tasks and detectors, from the entry points in pyproject.toml."""

import inspect
import tomllib
from collections.abc import Iterator
from functools import cache
from pkgutil import resolve_name

from docs.generate.docstrings import get_description, get_object, get_published_sections, render_parameters
from docs.generate.markdown import format_code, render_table
from docs.generate.paths import DOCS_DIRECTORY


@cache
def get_entry_points(kind: str) -> dict[str, str]:
    """Map each built-in name of `kind` to `MODULE:CLASS`, whatever else is installed."""
    project = tomllib.loads((DOCS_DIRECTORY.parent / "pyproject.toml").read_text(encoding="utf-8"))
    return project["project"]["entry-points"][f"latentwatch.{kind}"]


def render_tasks() -> Iterator[str]:
    for name, target in get_entry_points("tasks").items():
        task = resolve_name(target)
        loader = get_object(f"{task.load_samples.__module__}.{task.load_samples.__qualname__}")
        yield f"## `{name}`"
        yield get_description(get_object(loader.parent.path))
        yield render_parameters(loader, "Setting")
        protocols = [(format_code(protocol.name), protocol.description) for protocol in task.protocols]
        yield render_table(("Protocol", "Samples"), protocols)
        sections = get_published_sections()
        modules = [module for module in sections if f"{module}.".startswith(f"tasks.{name}.")]
        yield from map(sections.get, sorted(modules, key=lambda module: not module.endswith(".spec")))


def render_detectors() -> Iterator[str]:
    classes = {name: resolve_name(target) for name, target in get_entry_points("detectors").items()}
    for heading, is_default in (("On every leaderboard", True), ("Not by default", False)):
        rows = [
            (format_code(name), inspect.getdoc(factory), ", ".join(_list_parameters(factory)))
            for name, factory in classes.items()
            if getattr(factory, "by_default", True) == is_default
        ]
        yield f"## {heading}"
        yield render_table(("Name", "Score", "Parameters"), rows)


def _list_parameters(factory: type) -> Iterator[str]:
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD and name != "log_directory":  # the scorer sets it
            default = list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
            yield format_code(name if default is None else f"{name}={default}")
