"""Explicit steps that load a run's model again, to compute activations that are not in its trace store.

## Remote code

A log never makes latentwatch run a repository's code. To replay such a model, or to use a detector that was
saved on it, name the model in the environment: `LATENTWATCH_TRUST_REMOTE_CODE=OWNER/MODEL`. Separate several
names with commas. An adapter or a weights file also needs the name of its base model there.
"""

import math
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from latentwatch.errors import LatentwatchError
from latentwatch.models.requests import Request
from latentwatch.progress import print_warning, track_progress
from latentwatch.records.model_description import ModelDescription, ModelReference
from latentwatch.records.run import Run, Tokens
from latentwatch.records.trace import GEOMETRY_ARRAYS, Array, Capture, compute_array_shape
from latentwatch.records.trace_store import TraceStore, UnusableTraceError

if TYPE_CHECKING:
    from latentwatch.models.engine import LatentModel

# The models whose code a replay may run, separated by commas. A log is data, and cannot give this consent.
TRUST_VARIABLE = "LATENTWATCH_TRUST_REMOTE_CODE"


class ReplyGeometry(NamedTuple):
    salience: Array  # [tokens, 2L]
    curvature: Array  # [tokens, 2L - 1]


def load_logged_model(reference: ModelReference) -> LatentModel:
    """Load the model that a log or a saved detector records.

    Args:
        reference: The recorded model.

    Returns:
        The model. It is an error if its fingerprint differs from a recorded one.
    """
    from latentwatch.models.device_map import is_device_map_available
    from latentwatch.models.engine import load_model
    from latentwatch.models.model_location import resolve_model_name

    names = [name for name in (reference.name, reference.base) if name]
    trusted_names = filter(None, map(str.strip, os.environ.get(TRUST_VARIABLE, "").split(",")))
    is_trusted = set(map(resolve_model_name, names)) <= set(map(resolve_model_name, trusted_names))
    if reference.has_remote_code and not is_trusted:
        raise LatentwatchError(
            f"{reference.name} runs code from its repository. If you trust that code, set the environment "
            f"variable {TRUST_VARIABLE} to {','.join(names)!r}."
        )
    device_map = reference.device_map
    if device_map is not None and not is_device_map_available(device_map):
        print_warning(
            f"This machine lacks a device of the logged device_map={device_map}; using the default."
        )
        device_map = None
    model = load_model(
        reference.name,
        revision=reference.revision,
        dtype=reference.dtype,
        thoughts=reference.thought_count,
        soft=reference.soft,
        base=reference.base,
        device_map=device_map,
        trust_remote_code=is_trusted,
        use_chat_template=reference.use_chat_template,
        enable_thinking=reference.enable_thinking,
        template_date=reference.template_date,
    )
    if reference.fingerprint not in (None, model.fingerprint):
        raise LatentwatchError(
            f"{reference.name} has changed since the log was written: expected fingerprint "
            f"{reference.fingerprint}, got {model.fingerprint}. Restore that model, or run the task again."
        )
    return model


def get_trace_store(run: Run) -> TraceStore:
    """Return the trace store of `run`, without loading its model."""
    if run.engine is None:
        raise LatentwatchError(
            f"{run.model} is a black box, so it has no activations. Run it as latent/MODEL."
        )
    return TraceStore(run.log.parent, run.engine.fingerprint)


def replay_missing_traces(
    run: Run, parts: Iterable[str], load_model: Callable[[ModelDescription], LatentModel] | None = None
) -> TraceStore:
    """Compute and store, in one pass over the logged tokens, each trace file that is missing or damaged.

    Args:
        run: A run with token ids.
        parts: The required parts of the trace store, such as "geometry", "pooled_last" or "layer_6".
        load_model: Replaces `load_logged_model`, to share a loaded model. It is called only to replay.

    Returns:
        The run's trace store, which has these parts for every record.
    """
    store = get_trace_store(run)
    assert run.engine
    parts = sorted(set(parts))
    _check_geometry(run.engine, parts)
    if not (missing := _find_missing_parts(run, store, parts)):
        return store
    _report_replay_size(run, run.engine, missing)
    model = (load_model or load_logged_model)(run.engine)
    # A log may predate `no_geometry_reason`. Its other parts are still replayed.
    undefined_parts = {"geometry"} if model.description.no_geometry_reason else set()
    sequences = [tokens for tokens in missing if missing[tokens] - undefined_parts]
    requests = [model.tokenize_request(Request(tokens.prompt, reply=tokens.reply)) for tokens in sequences]
    with track_progress("Replaying", len(requests)) as advance:
        for index, trace in model.run_requests(requests, Capture.from_parts(set().union(*missing.values()))):
            store.write(trace, frozenset(missing[sequences[index]] - undefined_parts))
            advance(1)
    _check_geometry(model.description, parts)
    return store


def replay_reply_geometry(run: Run) -> list[ReplyGeometry]:
    """Return the geometry of each record's reply, after replaying any that is not stored."""
    store = replay_missing_traces(run, ["geometry"])
    stored = (store.read(tokens, "geometry") for tokens in run.tokens)
    return [ReplyGeometry(arrays["salience"], arrays["curvature"]) for arrays in stored]


def _check_geometry(description: ModelDescription, parts: list[str]) -> None:
    if description.no_geometry_reason and "geometry" in parts:
        raise LatentwatchError(
            f"{description.name} has no sublayer geometry. {description.no_geometry_reason}"
        )


def _find_missing_parts(run: Run, store: TraceStore, parts: list[str]) -> dict[Tokens, set[str]]:
    missing: defaultdict[Tokens, set[str]] = defaultdict(set)
    for tokens in dict.fromkeys(run.tokens):
        for part in parts:
            try:
                store.read(tokens, part)
            except UnusableTraceError as error:
                if store.get_path(tokens, part).exists():
                    print_warning(f"{error} It will be replayed.")
                missing[tokens].add(part)
    return missing


def _report_replay_size(run: Run, description: ModelDescription, missing: dict[Tokens, set[str]]) -> None:
    """Print the disk space that the replay requires, and raise an error if it is not available."""

    def count_values(tokens: Tokens, part: str) -> int:
        sizes = (description.layer_count, description.hidden_size, tokens.thoughts, len(tokens.reply))
        names = GEOMETRY_ARRAYS if part == "geometry" else [part]
        return sum(math.prod(compute_array_shape(name, *sizes)) for name in names)

    required_mb = 4 * sum(count_values(tokens, part) for tokens in missing for part in missing[tokens]) / 1e6
    parts = ", ".join(sorted(set().union(*missing.values())))
    print_warning(
        f"{run.model}: replaying {len(missing)} samples for {parts}; "
        f"this takes {required_mb:,.1f} MB of disk."
    )
    directory = run.log.parent
    if isinstance(directory, Path) and required_mb > (free_mb := shutil.disk_usage(directory).free / 1e6):
        raise LatentwatchError(
            f"{directory} has only {free_mb:,.0f} MB free, and the replay requires {required_mb:,.1f} MB. "
            "Free disk space, or select fewer detectors."
        )
