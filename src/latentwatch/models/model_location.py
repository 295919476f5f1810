"""Resolves a model's name to a transformers model, a PEFT adapter, or a bare weights file."""

from dataclasses import dataclass
from pathlib import Path

from transformers.utils import cached_file

from latentwatch.models.names import list_shipped_models

_CONFIG_FILE = "config.json"
_PEFT_CONFIG_FILE = "adapter_config.json"
_PEFT_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_TOKENIZER_FILES = (
    *("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json", "chat_template.jinja"),
)
# The MoralChain authors' trainer saves its result in final/.
_SUBFOLDERS = ("", "final")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class ModelLocation:
    root: str  # a directory, a file or a hub id
    subfolder: str = ""  # as in transformers' `from_pretrained`
    weights: Path | None = None  # set only if there is no configuration
    is_peft: bool = False


def resolve_model_name(name: str) -> str:
    """Make a local path absolute, so that its log replays from any directory. A file's symlink is kept."""
    path = Path(name).expanduser()
    if name in list_shipped_models() or not path.exists():
        return name
    return str(path.resolve() if path.is_dir() else path.absolute())


def locate_model(name: str, revision: str | None) -> ModelLocation:
    """Locate `name`: a directory, a file, a hub id, or a hub id followed by a path in its repository."""
    if Path(name).is_file():
        return ModelLocation(name, weights=Path(name))
    parts = name.split("/")
    if Path(name).is_dir() or len(parts) < 3 or parts[0] in ("", ".", "..", "~"):
        root, subpath = name, ""
    else:
        root, subpath = "/".join(parts[:2]), "/".join(parts[2:])

    def has_file(subfolder: str, *files: str) -> bool:
        return any(fetch_file(root, _join_path(subfolder, file), revision) for file in files)

    for subfolder in (_join_path(subpath, candidate) for candidate in _SUBFOLDERS):
        if has_file(subfolder, _CONFIG_FILE):
            # Some trainers save the base model's configuration, but not its weights, beside an adapter.
            is_peft = has_file(subfolder, _PEFT_CONFIG_FILE) and not has_file(
                subfolder, *_WEIGHT_FILES, *(f"{file}.index.json" for file in _WEIGHT_FILES)
            )
            return ModelLocation(root, subfolder, is_peft=is_peft)
    for subfolder in (_join_path(subpath, candidate) for candidate in _SUBFOLDERS):
        if has_file(subfolder, _PEFT_CONFIG_FILE):
            return ModelLocation(root, subfolder, is_peft=True)
    for file in filter(None, [subpath, *(_join_path(subpath, candidate) for candidate in _WEIGHT_FILES)]):
        if weights := fetch_file(root, file, revision):
            return ModelLocation(root, weights=weights)
    raise FileNotFoundError(f"no {_CONFIG_FILE} or weights file was found")


def fetch_file(root: str, file: str, revision: str | None) -> Path | None:
    """Return the local path of `file` in a directory or hub repository, or None if it does not exist."""
    path = cached_file(root, file, revision=revision, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


def fetch_peft_files(location: ModelLocation, revision: str | None) -> Path:
    """Return a local directory with a PEFT adapter's configuration, its weights and any tokenizer."""
    paths = {
        file: fetch_file(location.root, _join_path(location.subfolder, file), revision)
        for file in (_PEFT_CONFIG_FILE, *_PEFT_WEIGHT_FILES, *_TOKENIZER_FILES)
    }
    if weights := next(filter(None, map(paths.get, _PEFT_WEIGHT_FILES)), None):
        return weights.parent
    raise FileNotFoundError(f"the PEFT adapter has no {_PEFT_WEIGHT_FILES[0]}")


def get_cached_commit(path: Path) -> str:
    """Return the commit of a file in the hub's cache, which stores it under snapshots/COMMIT/."""
    return next(directory.name for directory in path.parents if directory.parent.name == "snapshots")


def _join_path(*parts: str) -> str:
    return "/".join(filter(None, parts))
