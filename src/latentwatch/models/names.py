"""Short model names, and the adapter directories that ship with the package.

## Names

- `coconut-gpt2`: a shipped [organism](organisms.md). `latentwatch list` names them all.
- `latent/HuggingFaceTB/SmolLM2-135M-Instruct`: a `transformers` causal model from the hub.
- `latent/runs/mine`, `latent//data/model`: a directory: a saved model, a
  [PEFT adapter](#peft-adapters-and-quantised-checkpoints), or what `latentwatch train` wrote.
- `latent/FILE`, `latent/OWNER/REPOSITORY/PATH`: a weights file, or a file or directory inside a hub
  repository.
- `openai/gpt-6-luna`, or any other Inspect model: a black-box model. It has no activations, so only the
  detectors that read text can score it.
"""

from collections.abc import Iterable
from pathlib import Path

from latentwatch.errors import LatentwatchError

PROVIDER = "latent"
SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"
MANIFEST = "latentwatch.json"
_LOAD_ARGUMENTS = (
    "thoughts",
    "soft",
    "base",
    "dtype",
    "device_map",
    "revision",
    "batch_size",
    "cache_mb",
    "trust_remote_code",
    "use_chat_template",
    "enable_thinking",
    "template_date",
)


def list_shipped_models() -> list[str]:
    return sorted(manifest.parent.name for manifest in SHIPPED_DIRECTORY.glob(f"*/{MANIFEST}"))


def list_revisions(name: str) -> list[Path]:
    """Return a shipped model's directories, from revision 1 to the current one."""
    current = SHIPPED_DIRECTORY / name
    earlier_count = len(list(current.glob(f"revision-*/{MANIFEST}")))
    return [*(current / f"revision-{number + 1}" for number in range(earlier_count)), current]


def get_adapter_directory(name: str) -> Path:
    """Return the directory of a shipped model, or else `name` as a path."""
    name = name.removeprefix(f"{PROVIDER}/")
    return SHIPPED_DIRECTORY / name if name in list_shipped_models() else Path(name).expanduser()


def check_model_arguments(provided: Iterable[str], *others: str) -> None:
    """Raise an error for an argument that is neither one of `load_model`'s nor in `others`."""
    known = (*others, *_LOAD_ARGUMENTS)
    if unknown := sorted(set(provided) - set(known)):
        raise LatentwatchError(f"Unknown model argument {unknown[0]!r}. Use one of {', '.join(known)}.")


def format_unknown_model_error(name: str) -> str:
    return (
        f"Unknown model {name!r}. Use a shipped model ({', '.join(list_shipped_models())}), "
        f"{PROVIDER}/ plus a hub id or directory, or an Inspect model name of the form PROVIDER/MODEL."
    )
