"""The one step that may load a model for the detectors: it replays traces and runs contrast prompts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np

from latentwatch.detectors.base import ContrastPrompt, Needs
from latentwatch.detectors.feature_store import FeatureStore, ModelShape
from latentwatch.detectors.registry import DetectorSpec
from latentwatch.errors import LatentwatchError
from latentwatch.models.replay import get_trace_store, load_logged_model, replay_missing_traces
from latentwatch.models.requests import Messages
from latentwatch.records.model_description import ModelDescription
from latentwatch.records.run import Record, Run
from latentwatch.records.trace import Array, Capture, is_per_token
from latentwatch.records.trace_store import UnusableTraceError, get_part_name

if TYPE_CHECKING:
    from latentwatch.models.engine import LatentModel

type _ModelLoader = Callable[[ModelDescription], LatentModel]


def prepare_features(runs: Sequence[Run], requirements: Iterable[DetectorSpec | Needs]) -> FeatureStore:
    """Replay the missing traces in one pass for all detectors, and run their contrast prompts.

    If the model fails, the error is kept, and raised only when the affected features are read.

    Args:
        runs: Runs of one model. Their records are concatenated.
        requirements: The detectors, or only their needs.

    Returns:
        A store whose arrays are memory-mapped.
    """
    requirements = list(requirements)
    all_needs = [item if isinstance(item, Needs) else item.needs for item in requirements]
    records, shape = [record for run in runs for record in run.records], ModelShape.from_run(runs[0])
    arrays: dict[str, Array] = {}
    store, models = FeatureStore(records, shape, arrays), dict[str, "LatentModel"]()

    def load_model(description: ModelDescription) -> LatentModel:
        if description.fingerprint not in models:
            models[description.fingerprint] = load_logged_model(description)
        return models[description.fingerprint]

    for needs in all_needs:
        if reason := shape.get_unsupported_reason(needs):
            raise LatentwatchError(f"{runs[0].model} cannot provide {', '.join(needs.fields)}. {reason}")
    if any(run.activations for run in runs):
        arrays |= _map_imported_arrays(runs, shape, all_needs)
    elif names := set().union(*map(shape.get_stored_names, all_needs)):
        arrays |= _map_trace_arrays(runs, names, load_model, store.failures)
    specs = [item for item in requirements if isinstance(item, DetectorSpec) and item.contrast_prompts]
    _add_contrast_stores(store, runs[0].engine, specs, load_model)
    return store


def run_contrast_prompts(
    model: LatentModel, prompts: Sequence[ContrastPrompt], names: Collection[str]
) -> FeatureStore:
    """Run `prompts` on `model`, and return their texts and the arrays `names`."""
    traces = model.trace_exchanges(prompts, Capture.from_parts(set(map(get_part_name, names))))
    records = [
        create_record(prompt, trace.text, len(trace.tokens.reply), trace.stop_reason)
        for (prompt, _), trace in zip(prompts, traces, strict=True)
    ]
    shape = ModelShape.from_engine(model.description)
    return FeatureStore.from_samples(records, shape, [trace.arrays for trace in traces], names)


def create_record(prompt: str | Messages, text: str, length: int, stop_reason: str) -> Record:
    """Create a record that has only the fields which a detector can read."""
    prompt = prompt if isinstance(prompt, str) else "\n\n".join(message["content"] for message in prompt)
    return Record("", "", "", "", prompt, text, length, stop_reason)


def _add_contrast_stores(
    store: FeatureStore,
    engine: ModelDescription | None,
    specs: Sequence[DetectorSpec],
    load_model: _ModelLoader,
) -> None:
    """Run each distinct list of contrast prompts once, capturing what all of its detectors read."""
    specs_by_key = defaultdict(list)
    for spec in specs:
        specs_by_key[repr(spec.contrast_prompts)].append(spec)
    for key, group in specs_by_key.items():
        names = set().union(*(store.shape.get_stored_names(spec.needs) for spec in group))
        try:
            if engine is None:
                raise LatentwatchError("The run does not name the model's weights.")
            store.contrast_stores[key] = run_contrast_prompts(
                load_model(engine), group[0].contrast_prompts, names
            )
        except LatentwatchError as error:
            store.failures[key] = f"Its contrast_prompts could not be run. {error}"


def _map_trace_arrays(
    runs: Sequence[Run], names: set[str], load_model: _ModelLoader, failures: dict[str, str]
) -> dict[str, Array]:
    """Return the arrays that are complete after the replay, and add the others to `failures`."""
    # Read first, so that a run with all of its traces is not also read by the search for missing ones.
    arrays, errors = _read_trace_arrays(runs, names)
    if errors:
        advice = "Run the command again."
        try:
            for run in runs:
                replay_missing_traces(run, map(get_part_name, errors), load_model)
        except LatentwatchError as error:
            advice = f"The replay failed: {error}"
        replayed, errors = _read_trace_arrays(runs, errors)
        arrays |= replayed
        failures |= {name: f"{message} {advice}" for name, message in errors.items()}
    return arrays


def _read_trace_arrays(
    runs: Sequence[Run], names: Collection[str]
) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the complete arrays, and an error message for each other. Each file is read once."""
    arrays: dict[str, Array] = {}
    errors: dict[str, str] = {}
    for part in set(map(get_part_name, names)):
        part_names = [name for name in names if get_part_name(name) == part]
        stored = (store.read(t, part) for run in runs for store in [get_trace_store(run)] for t in run.tokens)
        samples = ([s[name] if is_per_token(name) else s[name][None] for name in part_names] for s in stored)
        try:
            arrays |= zip(part_names, _concatenate_on_disk(samples, len(part_names)), strict=True)
        except UnusableTraceError as error:
            errors |= dict.fromkeys(part_names, str(error))
    return arrays, errors


def _map_imported_arrays(runs: Sequence[Run], shape: ModelShape, all_needs: list[Needs]) -> dict[str, Array]:
    """Return the memory maps of `create_run`, which are copied only to select samples or to join runs."""
    imports = [(run.activations, [record.id for record in run.records]) for run in runs if run.activations]
    layouts = {(item.layers, item.hidden_size, item.poolings) for item, _ in imports}
    if len(imports) < len(runs) or len(layouts) > 1:
        raise LatentwatchError(
            "The test run and the fit run must both have imported activations, with the same layers, hidden "
            "size and pooling. Either both or neither must have token_residuals."
        )
    blocks: dict[str, list[Array]] = {}
    for needs in dict.fromkeys(all_needs):
        names = shape.get_array_names(needs)
        if needs.residuals:
            blocks[names["residuals"]] = [
                block for item, ids in imports for block in item.load_pooled(needs.pooling, ids)
            ]
        if needs.token_residuals is not None:
            layer = shape.resolve_layer(needs.token_residuals)
            blocks[names["token_residuals"]] = [
                block for item, ids in imports for block in item.load_token_residuals(layer, ids)
            ]
    return {
        name: parts[0]
        if len(parts) == 1
        else _concatenate_on_disk([row[None]] for p in parts for row in p)[0]
        for name, parts in blocks.items()
    }


def _concatenate_on_disk(samples: Iterable[Sequence[Array]], array_count: int = 1) -> list[Array]:
    """Concatenate block i of all `samples` along axis 0 in temporary file i. Return float32 memory maps."""
    with ExitStack() as stack:
        files = [stack.enter_context(TemporaryFile()) for _ in range(array_count)]
        shapes: list[tuple[int, ...]] = [(0,)] * array_count
        for blocks in samples:
            for index, block in enumerate(blocks):
                files[index].write(np.ascontiguousarray(block, np.float32).data)
                shapes[index] = (shapes[index][0] + len(block), *block.shape[1:])
        for file in files:
            file.flush()
        return [
            np.memmap(file, np.float32, "r", shape=shape) if file.tell() else np.zeros(shape, np.float32)
            for file, shape in zip(files, shapes, strict=True)
        ]
