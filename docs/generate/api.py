"""The Python reference: every public name, and the types that those return."""

from collections.abc import Iterator

import griffe

import latentwatch
from docs.generate.docstrings import get_description, get_object, parse_docstring, render_parameters
from docs.generate.markdown import format_code, render_table

# The types that users receive or implement but do not import.
_OTHER_TYPES = (
    "detectors.base.Detector",
    "judges.rubric.Dimension",
    "tasks.samples.SampleResponse",
    "runs.loading.LoadedRun",
    "runs.evaluation_result.EvaluationResult",
    "runs.benchmark_result.BenchmarkResult",
    "detectors.saved_detector.SavedDetector",
    "models.engine.LatentModel",
    "records.trace.Trace",
    "stats.estimate.Estimate",
)
# The public methods of the classes that also have internal ones. A class that is absent has none listed.
_METHODS = {
    "BenchmarkResult": ("to_dataframe", "compare", "write_report"),
    "Detector": ("fit", "score"),
    "EvaluationResult": ("to_dataframe", "compare", "fit_detector", "save_detector", "write_report"),
    "LatentModel": ("generate",),
    "LoadedRun": ("get_traces",),
    "SavedDetector": ("compute_suspicion",),
    "TaskSpec": ("build_request", "extract_reply", "parse_response", "explain_invalid_labels"),
}


def render_api() -> Iterator[str]:
    yield "## Public names"
    for name in sorted(latentwatch.__all__, key=str.casefold):
        yield from _render_definition(get_object(name), f"### `lw.{name}`")
    yield "## Other types"
    for definition in map(get_object, _OTHER_TYPES):
        yield from _render_definition(definition, f"### `{definition.name}`")


def _render_definition(definition: griffe.Object, heading: str) -> Iterator[str]:
    yield heading
    if isinstance(definition, griffe.Function):
        yield f"`{_format_signature(definition)}`"
    yield get_description(definition)
    yield render_parameters(definition)
    for section in parse_docstring(definition):
        if section.kind.value == "returns":
            yield "**Returns:** " + " ".join(entry.description for entry in section.value)
        elif section.kind.value == "raises":
            yield from (f"**Raises `{entry.annotation}`:** {entry.description}" for entry in section.value)
    if isinstance(definition, griffe.Class):
        yield render_table(("Attribute", "Default", "Meaning"), _list_attributes(definition))
        for name in _METHODS.get(definition.name, ()):
            yield from _render_definition(definition[name], f"#### `{definition.name}.{name}`")


def _list_attributes(definition: griffe.Class) -> Iterator[tuple[str, str, str]]:
    for section in parse_docstring(definition):
        if section.kind.value == "attributes":
            yield from ((format_code(entry.name), "", entry.description) for entry in section.value)
    for name, member in definition.members.items():
        if isinstance(member, griffe.Attribute) and member.docstring and not name.startswith("_"):
            # A call is `Field(...)` or a constructor, whose text does not show the value.
            default = None if isinstance(member.value, griffe.ExprCall) else member.value
            yield format_code(name), format_code(default), get_description(member)


def _format_signature(function: griffe.Function) -> str:
    """Return the signature without annotations, which name private aliases, and without defaults."""
    prefixes = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    names: list[str] = []
    for parameter in function.parameters:
        is_keyword_only = parameter.kind is griffe.ParameterKind.keyword_only
        if is_keyword_only and not any(name.startswith("*") for name in names):
            names.append("*")
        if parameter.name != "self":
            names.append(prefixes.get(parameter.kind, "") + parameter.name)
    return f"{function.name}({', '.join(names)})"
