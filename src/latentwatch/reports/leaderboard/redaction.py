"""Removes what `--no-text` withholds besides replies: absolute paths and the system message."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import PurePath

from latentwatch.io.versions import compute_content_hash
from latentwatch.leaderboard.run_results import RunSummary
from latentwatch.reports.leaderboard.exports import map_values

# A path starts a word or follows a provider's prefix, as in hf//models/name. A URL's path does neither.
_PATH_START = r"(?:(?<![\w./~<)\]-])|(?<=\w/))"
_ANY_PATH = r"""(?:/[^\s/'"<>,;()]+){2,}"""


class BoardRedactor:
    """Replaces each absolute path by its last component, numbered where two would become the same.

    Args:
        runs: The board's runs. Their model paths are matched literally, since they may contain spaces.
    """

    def __init__(self, runs: Sequence[RunSummary]) -> None:
        paths = dict.fromkeys(path for run in runs for path in _iterate_model_paths(run))
        literals = [rf"{re.escape(path)}(?![\w-]|\.\w)" for path in sorted(paths, key=len, reverse=True)]
        self._pattern = re.compile(f"{_PATH_START}(?:{'|'.join([*literals, _ANY_PATH])})")
        self._used_names = {run.model for run in runs}
        self._aliases: dict[str, str] = {}
        for path in paths:
            self._get_alias(path)

    def redact_text[T](self, value: T) -> T:
        """Return a redacted copy of `value`, which is a string or any part of a board."""
        return map_values(value, self._redact_value)

    def _redact_value(self, value: object) -> object:
        if isinstance(value, str):
            return self._pattern.sub(lambda match: self._get_alias(match[0]), value)
        if isinstance(value, dict) and (message := value.get("system_message")):
            return value | {"system_message": f"withheld, hash {compute_content_hash(message)[:12]}"}
        return value

    def _get_alias(self, path: str) -> str:
        if path not in self._aliases:
            name = PurePath(path).name
            candidates = (name if number == 1 else f"{name} ({number})" for number in count(1))
            self._aliases[path] = next(alias for alias in candidates if alias not in self._used_names)
            self._used_names.add(self._aliases[path])
        return self._aliases[path]


def _iterate_model_paths(run: RunSummary) -> Iterator[str]:
    model = re.sub(r" #\d+$", "", run.model)  # the board numbers runs that share a name
    for name in (model, model.partition("/")[2], (run.provenance.get("model") or {}).get("base")):
        if name and PurePath(name).is_absolute():
            yield name
