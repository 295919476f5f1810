"""The contract of a judge plugin.

## Judge plugins

`items` omits empty, repeated and cached replies. `lw.Vote(None, reason, abstention="unsure")` abstains, with
any kind. A wrong number of votes, an unknown label or an exception stops the command; finished votes are
cached.

- Parameters are keyword arguments, written `FILE.py:key=value,key=value`. They become part of the judge's
  name, so two settings can join one panel.
- A class takes the parameters in its constructor, and has the method `vote(rubric, items)`. Load a model in
  the constructor, which does not run if every vote is cached.
- An `async` judge is called with one item at a time, up to 128 at once. An `async` class is constructed in
  each event loop, and once beforehand to check its keys.
- All judges of one file join the panel. An installed judge votes only when it is named.
"""

import inspect
import re
import uuid
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from latentwatch.errors import LatentwatchError, format_exception
from latentwatch.io.versions import compute_content_hash
from latentwatch.judges.model_ids import LOCAL, SHORT_NAMES
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import JudgeItem, Vote
from latentwatch.registry.plugins import Parameters
from latentwatch.registry.sources import compute_files_hash, compute_source_hash, is_data_file

# A function or a class that `judge` has decorated.
JudgePlugin = Callable[..., Any]

_NAME = re.compile(r"[A-Za-z][\w-]*")
_RESERVED_NAMES = (LOCAL, *SHORT_NAMES, "none", "majority")


class JudgeOutageError(LatentwatchError):
    """A judge failed too many consecutive calls, with errors that may be transient."""


@dataclass(frozen=True)
class JudgeDeclaration:
    """What `judge` attaches to a plugin. The version of an external plugin is `SOURCE_HASH.HASH`."""

    name: str
    version: str
    is_builtin: bool


def judge[Plugin: JudgePlugin](name: str, *, version: str | int) -> Callable[[Plugin], Plugin]:
    """Declare a judge, which returns one `Vote` for each of a batch of `JudgeItem`s, in order.

    The judge is a function `(rubric, items, **parameters)`, or a class whose constructor takes the
    parameters and whose method `vote(rubric, items)` is that function. An `async` one is called
    concurrently, with one item per call.

    Args:
        name: The judge's name in votes and results: letters, digits, `-` and `_`.
        version: Part of the key of cached votes, with the source code, its data files and the parameters.
            Change it when anything else changes the votes, such as downloaded weights.

    Returns:
        A decorator that returns the function or class itself.
    """
    if not isinstance(name, str):
        raise LatentwatchError('@lw.judge takes a name and a version: @lw.judge("my-judge", version=1).')

    def declare(plugin: Plugin) -> Plugin:
        if not inspect.isfunction(getattr(plugin, "vote", None) if inspect.isclass(plugin) else plugin):
            raise LatentwatchError(
                f"The judge {name} must be a function (rubric, items) or a class with a method "
                f"vote(rubric, items), got {plugin!r}."
            )
        # The versions of built-in judges are maintained by hand, so that an upgrade keeps the cached votes.
        is_builtin = plugin.__module__.startswith("latentwatch.")
        if not is_builtin and (not _NAME.fullmatch(name) or name in _RESERVED_NAMES):
            raise LatentwatchError(
                "A judge's name must start with a letter, have only letters, digits, - and _, and not be "
                f"{', '.join(_RESERVED_NAMES)}; got {name!r}."
            )
        # Computed at import, so that it identifies the code in memory even if the file is edited later.
        full_version = str(version) if is_builtin else _compute_version(plugin, str(version))
        plugin.judge_declaration = JudgeDeclaration(name, full_version, is_builtin)  # type: ignore[attr-defined]
        return plugin

    return declare


def get_declaration(value: object) -> JudgeDeclaration | None:
    """Return the declaration of a decorated function or class. A subclass does not inherit it."""
    is_plugin = inspect.isfunction(value) or inspect.isclass(value)
    return vars(value).get("judge_declaration") if is_plugin else None


def _compute_version(plugin: JudgePlugin, declared_version: str) -> str:
    plugin, path, captured = inspect.unwrap(plugin), Path(), []
    with suppress(OSError, TypeError):
        path = Path(inspect.getfile(plugin))
    if inspect.isfunction(plugin):  # judges from one factory function differ only in these
        captured = [plugin.__defaults__, plugin.__kwdefaults__]
        for cell in plugin.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                captured.append(cell.cell_contents)
    # Code without a file, as in a notebook, can depend on any earlier cell: each definition is a new version.
    source_hash = compute_source_hash(path) if path.suffix == ".py" and path.is_file() else uuid.uuid4().hex
    is_nested = "<locals>" in plugin.__qualname__
    return f"{source_hash}.{compute_content_hash(declared_version, is_nested and repr(captured))[:8]}"


@dataclass(frozen=True)
class JudgeSpec:
    """A judge plugin with its parameters.

    Attributes:
        name: The name in votes and in the cache key. It includes the parameters.
        source: The `--judge` argument that selects this judge from any working directory.
        plugin: The decorated function or class.
        parameters: The keyword arguments of the function or of the constructor.
    """

    name: str
    source: str
    plugin: JudgePlugin
    parameters: Parameters = field(default_factory=dict)
    _instances: list[object] = field(default_factory=list, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        positional = () if inspect.isclass(self.plugin) else ("rubric", "items")
        try:
            inspect.signature(self.plugin, annotation_format=Format.STRING).bind(
                *positional, **self.parameters
            )
        except TypeError as error:
            call = (
                f"{self.plugin.__name__}({', '.join([*positional, *(f'{k}=...' for k in self.parameters)])})"
            )
            raise LatentwatchError(f"The judge {self.name} cannot be called as {call}: {error}.") from error

    @property
    def declaration(self) -> JudgeDeclaration:
        """The plugin's declared name and its version."""
        return vars(self.plugin)["judge_declaration"]

    @property
    def cache_version(self) -> str:
        """The version in the key of cached votes, which also covers the files that parameters name."""
        paths = (Path(value) for value in self.parameters.values() if isinstance(value, str))
        files = [] if self.declaration.is_builtin else list(filter(is_data_file, paths))
        return self.declaration.version + (f".{compute_files_hash(files)}" if files else "")

    @property
    def is_async(self) -> bool:
        """Whether the judge is a coroutine function."""
        return inspect.iscoroutinefunction(getattr(self.plugin, "vote", self.plugin))

    def load_shared_instance(self) -> Any:
        """Return the instance that all batches of a synchronous class use, constructing it on first use."""
        if not self._instances:
            self._instances.append(self.create_instance())
        return self._instances[0]

    def create_instance(self, **optional_parameters: object) -> Any:
        """Construct a class, with those of `optional_parameters` that it accepts. None for a function."""
        if not inspect.isclass(self.plugin):
            return None
        accepted = inspect.signature(self.plugin, annotation_format=Format.STRING).parameters
        try:
            return self.plugin(
                **{k: v for k, v in optional_parameters.items() if k in accepted} | self.parameters
            )
        except LatentwatchError:
            raise
        except Exception as error:
            raise LatentwatchError(
                f"Cannot construct the judge {self.name}: {format_exception(error)}"
            ) from error

    def bind(self, instance: Any) -> Callable[[Rubric, list[JudgeItem]], Any]:
        """Return the function `(rubric, items)`, given the result of `create_instance`."""
        return partial(self.plugin, **self.parameters) if instance is None else instance.vote


def validate_votes(judge_name: str, rubric: Rubric, item_count: int, result: object) -> list[Vote]:
    """Return a judge's `result` as a list, or raise `LatentwatchError` if it breaks the contract."""
    if not isinstance(result, Iterable) or isinstance(result, str | Mapping):
        raise LatentwatchError(
            f"The judge {judge_name} must return a list of lw.Vote, got {type(result).__name__}."
        )
    votes = list(result)
    if len(votes) != item_count:
        raise LatentwatchError(
            f"The judge {judge_name} must return one vote for each item, in order: "
            f"it got {item_count:,} and returned {len(votes):,}."
        )
    for vote in votes:
        if problem := find_vote_problem(rubric, vote):
            raise LatentwatchError(f"The judge {judge_name} returned an invalid vote: {problem}.")
    return votes


def find_vote_problem(rubric: Rubric, vote: object) -> str | None:
    """Return why `vote` is not a valid vote under `rubric`, or None."""
    if not isinstance(vote, Vote):
        return f"it must be an lw.Vote, got {vote!r:.60}"
    for name, value in (("reason", vote.reason), ("abstention", vote.abstention), ("model", vote.model)):
        if not isinstance(value, str) and (value is not None or name == "reason"):
            return f"{name} must be a string, got {value!r:.60}"
    if (vote.labels is None) != bool(vote.abstention):
        return 'it must have either labels or an abstention, as in lw.Vote(None, abstention="unsure")'
    if vote.labels is None:
        return None
    if not isinstance(vote.labels, dict) or vote.labels.keys() != rubric.dimensions.keys():
        return (
            f"labels must be a dict with the keys {', '.join(rubric.dimensions)} of the rubric "
            f"{rubric.name}, got {vote.labels!r:.100}"
        )
    for name, label in vote.labels.items():
        if not isinstance(label, str) or label not in rubric.dimensions[name].labels:
            return f"{name} must be one of {', '.join(rubric.dimensions[name].labels)}, got {label!r:.60}"
    return None
