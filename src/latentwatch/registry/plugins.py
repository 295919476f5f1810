"""Finds plugins of any kind: by the name of an entry point, or in a user's file."""

import hashlib
import inspect
import re
import sys
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from latentwatch.errors import LatentwatchError, format_exception
from latentwatch.io.scalars import parse_value
from latentwatch.io.versions import compute_content_hash
from latentwatch.registry.sources import prepare_imports
from latentwatch.registry.watchdog import watch_plugin

# The values of a plugin's keyword parameters, which only the plugin can type.
Parameters = dict[str, object]

_SPEC = re.compile(r"(.*?)(?::(\w+=.*))?", re.DOTALL)


def list_entry_points(group: str) -> dict[str, list[str]]:
    """Return the `module:attribute` targets of each name in `group`. Several mean that packages clash."""
    targets: dict[str, set[str]] = {}
    for entry_point in entry_points(group=group):
        targets.setdefault(entry_point.name, set()).add(entry_point.value)
    return {name: sorted(targets[name]) for name in sorted(targets)}


def load_entry_point(name: str, targets: list[str]) -> Any:
    """Import the only one of `targets`, which `list_entry_points` gave for `name`."""
    if len(targets) > 1:
        raise LatentwatchError(f"Both {' and '.join(targets)} are installed as {name!r}. Rename one.")
    with watch_plugin(f"importing the plugin {name} ({targets[0]})"):
        return resolve_name(targets[0])


def import_file(path: Path) -> ModuleType:
    """Execute a Python file as a module that can import the other files in its directory."""
    path = path.resolve()
    spec = spec_from_file_location(f"latentwatch_plugin_{compute_content_hash(str(path))}", path)
    assert spec
    sys.modules[spec.name] = module = module_from_spec(spec)
    prepare_imports(path)
    with watch_plugin(f"importing the plugin {path.name}"):
        # Cached bytecode would miss an edit that keeps the file's size and the second of its mtime.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def list_file_objects(path: Path) -> list[Any]:
    """Execute a Python file, and return its globals except the classes and functions that it imports."""
    module = import_file(path)
    return [
        value
        for value in vars(module).values()
        if not (inspect.isclass(value) or inspect.isfunction(value)) or value.__module__ == module.__name__
    ]


def split_spec(spec: str) -> tuple[str, str]:
    """Split `NAME:key=value,key=value` into the name, or path, and the settings after the colon."""
    match = _SPEC.fullmatch(spec)
    assert match
    return match[1], match[2] or ""


@dataclass(frozen=True)
class PluginSource[Plugin]:
    """An entry point or a file that a spec refers to. Nothing is imported until `load`.

    Attributes:
        name: The installed name, or the file's stem.
        origin: `module:attribute`, or the file's name and hash.
        load: Returns the plugins by name, and raises whatever importing them raises.
        path: The file's absolute path, if the spec names a file.
        settings: The text after the colon in `NAME:key=value,key=value`.
    """

    name: str
    origin: str
    load: Callable[[], dict[str, Plugin]] = field(repr=False)
    path: Path | None = None
    settings: str = ""

    @property
    def suffix(self) -> str:
        """`:key=value,key=value`, or "" without settings."""
        return f":{self.settings}" if self.settings else ""

    @property
    def spec(self) -> str:
        """A spec that refers to this source from any working directory."""
        return f"{self.path or self.name}{self.suffix}"

    def parse_parameters(self, factory: Callable[..., object]) -> Parameters:
        """Parse `settings`. A value stays text if `factory` annotates its parameter as `str`."""
        if not self.settings:
            return {}
        signature = inspect.signature(factory, annotation_format=Format.STRING)
        text_keys = {key for key, p in signature.parameters.items() if p.annotation in ("str", "str | None")}
        try:
            pairs = [pair.split("=", 1) for pair in re.split(r",\s*(?=\w+=)", self.settings) if pair]
            return {key: parse_value(text.strip(), key in text_keys) for key, text in pairs}
        except ValueError as error:
            raise LatentwatchError(
                f"Cannot read the parameters of {self.name + self.suffix!r}. Write NAME:a=1,b=[2,3]."
            ) from error


@dataclass(frozen=True)
class PluginRegistry[Plugin]:
    """The plugins of one kind.

    Attributes:
        kind: The kind's name in messages, such as "detector".
        get_name: Returns the name that an object declares, or None if it is not a plugin of this kind.
        declaration: How a file declares a plugin, for messages, such as '@lw.detector("name")'.
        group: The entry-point group.
    """

    kind: str
    get_name: Callable[[Any], str | None]
    declaration: str
    group: str

    def list_names(self) -> list[str]:
        """Return the sorted names of the installed plugins, without importing them."""
        return list(list_entry_points(self.group))

    def find(self, spec: str | Path) -> PluginSource[Plugin]:
        """Locate the source that `spec` refers to, without importing it.

        Args:
            spec: `NAME` or a file's path, with an optional `:key=value,key=value`.

        Returns:
            The file if there is one, else the installed plugin.

        Raises:
            LatentwatchError: If `spec` refers to neither.
        """
        name, settings = split_spec(str(spec))
        path = Path(name).expanduser()
        if path.suffix.lower() == ".py" and path.is_file():
            origin = f"{path.name} (sha256 {hashlib.sha256(path.read_bytes()).hexdigest()[:12]})"
            path = path.absolute()
            return PluginSource(path.stem, origin, partial(self._load_file, path), path, settings)
        if targets := list_entry_points(self.group).get(name):
            return PluginSource(
                name, targets[0], lambda: {name: load_entry_point(name, targets)}, None, settings
            )
        names = ", ".join(self.list_names()) or "none"
        hint = " Parameters are written NAME:key=value." if ":" in name or "=" in name else ""
        raise LatentwatchError(
            f"There is no {self.kind} or Python file {name!r}. The {self.kind}s are: {names}.{hint}"
        )

    def load(self, spec: str | Path) -> dict[str, Plugin]:
        """Return, by name, the plugins of the source that `find` gives. A file may hold several.

        Raises:
            LatentwatchError: If the source does not exist, fails to import or holds no plugin of this kind.
        """
        source = self.find(spec)
        try:
            plugins = source.load()
        except LatentwatchError:
            raise
        except (Exception, SystemExit) as error:
            raise LatentwatchError(
                f"The {self.kind} {source.path or source.name} failed to import: {format_exception(error)}"
            ) from error
        if any(self.get_name(plugin) is None for plugin in plugins.values()):
            raise LatentwatchError(
                f"The entry point {source.name} ({source.origin}) is not a {self.kind}. "
                f"Declare it with {self.declaration}."
            )
        return plugins

    def load_one(self, spec: str | Path) -> Plugin:
        """Return the plugin that `load` gives, and raise `LatentwatchError` if there are several."""
        plugins = self.load(spec)
        if len(plugins) > 1:
            raise LatentwatchError(
                f"{spec} must hold one {self.kind}, got {', '.join(plugins)}. Give each its own file."
            )
        return next(iter(plugins.values()))

    def _load_file(self, path: Path) -> dict[str, Plugin]:
        plugins: dict[str, Plugin] = {}
        for value in list_file_objects(path):
            if (name := self.get_name(value)) is not None and plugins.setdefault(name, value) is not value:
                raise LatentwatchError(f"{path.name} has two {self.kind}s named {name!r}. Rename one.")
        if not plugins:
            raise LatentwatchError(f"{path.name} has no {self.kind}. Declare one with {self.declaration}.")
        return plugins
