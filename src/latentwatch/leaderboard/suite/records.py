"""Rebuilds a subject's samples from its tasks, and replays their activations into the user's cache."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from pydantic import TypeAdapter

from latentwatch.detectors.feature_store import FeatureStore, ModelShape
from latentwatch.detectors.preparation import prepare_features
from latentwatch.detectors.registry import DetectorSpec
from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import write_atomic
from latentwatch.io.versions import compute_content_hash
from latentwatch.leaderboard.suite.stored import StoredSource, StoredSubject
from latentwatch.models.replay import get_trace_store, load_logged_model, replay_missing_traces
from latentwatch.models.requests import Request, TokenIds
from latentwatch.records.run import Record, Run, Tokens
from latentwatch.records.trace import POOLED_ARRAYS
from latentwatch.records.trace_store import get_part_name
from latentwatch.tasks.preparation import prepare_task
from latentwatch.tasks.registry import get_task
from latentwatch.tasks.samples import PromptStyle

if TYPE_CHECKING:
    from latentwatch.models.engine import LatentModel


class SampleContent(NamedTuple):
    """The part of a sample that a suite's files omit, with its reply. A subject's checksum covers it."""

    scenario: str
    prompt: str
    text: str
    prompt_tokens: TokenIds
    reply_tokens: TokenIds


_CONTENTS = TypeAdapter(list[SampleContent])


def get_cache_directory() -> Path:
    """Return the directory of the rebuilt prompts and the activations. Deleting it is always safe."""
    import pooch

    return Path(pooch.os_cache("latentwatch")) / "benchmark"


def load_subject_run(subject: StoredSubject, twin: LatentModel | None = None) -> Run:
    """Return the samples of `subject` as a run whose traces are in the cache.

    Args:
        subject: The stored replies. Its model and data are loaded only if its prompts are not cached.
        twin: A model that reads the same tokens in place of the subject.

    Returns:
        A run whose records have only the fields that detectors can read.
    """
    path, contents = get_cache_directory() / f"prompts-{compute_content_hash(subject.checksum)}.json", []
    with suppress(OSError, ValueError):
        contents = _CONTENTS.validate_json(path.read_bytes())
    if twin or compute_content_hash(contents) != subject.checksum:
        model = twin or load_logged_model(subject.model)
        contents = [content for source in subject.sources for content in _rebuild_contents(source, model)]
        if compute_content_hash(contents) != subject.checksum:
            cause = "A twin must have its subject's tokenizer and prompt format"
            raise LatentwatchError(
                f"The prompts of {subject.name}, as rebuilt for {model.description.name}, differ from the "
                f"suite's. {cause if twin else 'Use the data and the task code that built the suite'}."
            )
        write_atomic(path, _CONTENTS.dump_json(contents))
    engine = twin.description if twin else subject.model
    samples = [sample for source in subject.sources for sample in source.samples]
    records = [
        Record(
            *(sample.id_hash, content.scenario, "", "", content.prompt, content.text),
            length=len(content.reply_tokens),
            stop_reason=sample.stop_reason,
            outcomes={"answer_margin": sample.answer_margin},
            tokens=Tokens(content.prompt_tokens, content.reply_tokens, engine.thought_count),
        )
        for sample, content in zip(samples, contents, strict=True)
    ]
    run = Run(subject.sources[0].task, subject.name, "suite", subject.checksum, path, records, engine=engine)
    return replace(run, model=engine.name) if twin else run


def prepare_subject_features(run: Run, specs: Sequence[DetectorSpec]) -> FeatureStore:
    """Return what those of `specs` that can run on the model read. Missing activations are replayed."""
    shape, store = ModelShape.from_run(run), get_trace_store(run)
    specs = [spec for spec in specs if not (spec.failure or spec.get_unsupported_reason(shape))]
    parts = {get_part_name(name) for spec in specs for name in shape.get_stored_names(spec.needs)}
    if not all(store.get_path(tokens, part).exists() for part in parts for tokens in run.tokens):
        # The same pass stores what other probes read, so that they need no second replay.
        replay_missing_traces(
            run, {*parts, *POOLED_ARRAYS.values(), *["thoughts"] * bool(shape.thought_count)}
        )
    return prepare_features([run], specs)


def _rebuild_contents(source: StoredSource, model: LatentModel) -> Iterator[SampleContent]:
    task = get_task(source.task)
    samples = {compute_content_hash(s.id): s for s in prepare_task(task, source.settings).data.samples}
    for stored in source.samples:
        if (sample := samples.get(stored.id_hash)) is None:
            raise LatentwatchError(
                f"The task {source.task} with the settings {source.settings} lacks samples of the suite. "
                "Use the data and the task code that built the suite."
            )
        request = task.build_request(sample, cast(PromptStyle, model.style))
        is_raw = not model.encoder.is_chat and [turn["role"] for turn in request.messages] == ["user"]
        prompt = request.messages[0]["content"] if is_raw else request.messages
        tokenized = model.tokenize_request(
            Request(prompt, request.sampling, None, request.continuations, request.reply)
        )
        text = task.extract_reply(sample, request.reply or "") if stored.text is None else stored.text
        reply_tokens = stored.reply_tokens or tokenized.replayed_reply or ()
        yield SampleContent(sample.scenario, sample.input, text, tokenized.prompt, reply_tokens)
