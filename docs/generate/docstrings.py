"""Reads the package's docstrings statically, so that no model library is imported."""

import re
from collections.abc import Iterator
from functools import cache

import griffe

from docs.generate.markdown import format_code, render_table
from docs.generate.paths import SOURCE_DIRECTORY

_HEADING = re.compile(r"^##+ ", re.MULTILINE)


@cache
def load_package() -> griffe.Module:
    package = griffe.load("latentwatch", search_paths=[SOURCE_DIRECTORY], allow_inspection=False)
    assert isinstance(package, griffe.Module)
    return package


def get_object(path: str) -> griffe.Object:
    """Return the definition at `path`, a dotted name with or without the package's name."""
    member = load_package()[path.removeprefix("latentwatch.")]
    return member.final_target if member.is_alias else member


@cache
def get_published_sections() -> dict[str, str]:
    """Map each module to its docstring from the first Markdown heading on. Omit modules without one."""
    sections = {}
    for module in _iterate_modules(load_package()):
        if module.docstring and (heading := _HEADING.search(text := module.docstring.value)):
            sections[module.path.removeprefix("latentwatch.")] = text[heading.start() :]
    return dict(sorted(sections.items()))


def parse_docstring(definition: griffe.Object) -> list[griffe.DocstringSection]:
    return definition.docstring.parse("google", warnings=False) if definition.docstring else []


def get_description(definition: griffe.Object) -> str:
    """Return the docstring without its sections of arguments, attributes, results and errors."""
    return "\n\n".join(part.value for part in parse_docstring(definition) if part.kind.value == "text")


def render_parameters(definition: griffe.Object, heading: str = "Parameter") -> str:
    """Return a table of the docstring's `Args`, with their defaults."""
    rows = [
        (format_code(parameter.name), _format_default(parameter), parameter.description)
        for section in parse_docstring(definition)
        if section.kind.value == "parameters"
        for parameter in section.value
    ]
    return render_table((heading, "Default", "Meaning"), rows)


def _format_default(parameter: griffe.DocstringParameter) -> str:
    """Return the default's source text, or its value if it is a module's constant."""
    default = None if parameter.name.startswith("*") else parameter.default
    if isinstance(default, griffe.ExprName) and default.canonical_path.startswith("latentwatch."):
        default = getattr(get_object(default.canonical_path), "value", default)
    return format_code(default)


def _iterate_modules(package: griffe.Module) -> Iterator[griffe.Module]:
    yield package
    for member in package.members.values():
        if not member.is_alias and isinstance(member, griffe.Module):
            yield from _iterate_modules(member)
