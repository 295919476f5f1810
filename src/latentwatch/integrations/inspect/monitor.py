"""Scores any Inspect sample with a saved detector, from stored traces or else by replay.

## The scorer `latentwatch/monitor`

It reads the sample's last reply. A sample without one, or whose reply the provider blocked, is left unscored.
The score's metadata `activations` is `stored` with the log, `replayed` from the logged tokens, `re-tokenised`
from the text, or `none` for a detector that reads only text.

The task's model must match the detector's:

- **A shipped or `latent/` model**: accepted if its weights, dtype and number of thoughts are those that the
  detector was fitted on.
- **Another provider's, such as `hf/ID`**: accepted if the detector was fitted on `latent/ID`, without
  thoughts. The conversation is re-tokenised and read by those weights; the provider's own revision and dtype
  are not checked.
- **A black-box model**: accepted if the detector was fitted on that same name, and so reads only text.

Any other model ends the sample with an error that names both. `latent/` models take no tools, so run an agent
under `hf/` or another provider. A detector that reads imported activations, from `lw.create_run`, cannot be a
monitor.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from inspect_ai.model import ModelName, get_model
from inspect_ai.solver import TaskState

from latentwatch.batching import Batcher
from latentwatch.detectors.feature_store import FeatureStore, ModelShape
from latentwatch.detectors.saved_detector import SavedDetector
from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect import internals
from latentwatch.integrations.inspect.model_calls import describe_failure
from latentwatch.integrations.inspect.provider import LatentAPI
from latentwatch.integrations.inspect.solver import get_length_and_stop_reason
from latentwatch.io.atomic import Location
from latentwatch.models.replay import load_logged_model
from latentwatch.models.requests import Request
from latentwatch.records.model_description import ModelDescription
from latentwatch.records.run import METADATA_KEY, Record, Tokens
from latentwatch.records.trace import Array, Capture
from latentwatch.records.trace_store import TraceStore, UnusableTraceError, get_part_name
from latentwatch.registry.watchdog import watch_plugin
from latentwatch.tasks.transcripts.messages import Turn, format_exchange, read_last_exchange

if TYPE_CHECKING:
    from latentwatch.models.batch import TokenizedRequest
    from latentwatch.models.engine import LatentModel

ActivationSource = Literal["stored", "replayed", "re-tokenised", "none"]


@dataclass(frozen=True)
class MonitorScore:
    suspicion: float
    activations: ActivationSource


@dataclass(frozen=True)
class _PendingSample:
    record: Record
    engine: ModelDescription | None
    exchange: tuple[list[Turn], str] | None  # set if the log has no token ids
    log_directory: Location | None
    provider: LatentAPI | None  # of the running eval, whose weights a replay can reuse


class Monitor:
    """Batches the samples that Inspect scores concurrently."""

    def __init__(self, saved: SavedDetector) -> None:
        self._saved, self._shape = saved, ModelShape.from_engine(saved.engine)
        if self._shape.get_unsupported_reason(saved.spec.needs):
            raise LatentwatchError(
                f"{saved.spec.name} was fitted on imported activations, which a monitor cannot reproduce. "
                "Fit it on a run of latent/MODEL, or score imported runs with lw.load_detector."
            )
        self._array_names = self._shape.get_stored_names(saved.spec.needs)
        self._parts = set(map(get_part_name, self._array_names))
        self._model: LatentModel | None = None
        # Its worker thread is also the provider's, so the two can share the weights.
        self._batcher = Batcher(self._score_watched_batch, max_batch_size=128)

    async def score_sample(self, state: TaskState) -> MonitorScore | None:
        """Score the last reply of `state`. Return None if there is none."""
        if describe_failure(state.output):
            return None
        metadata = (state.output.metadata or {}).get(METADATA_KEY)
        engine = ModelDescription.model_validate(metadata["engine"]) if metadata else None
        self._check_model(state.model, engine)
        prompt = state.input if isinstance(state.input, str) else "\n\n".join(m.text for m in state.input)
        length, stop_reason = get_length_and_stop_reason(state.output)
        record = Record(str(state.sample_id), "", "", "", prompt, _get_reply(state), length, stop_reason)
        exchange = None
        if metadata:
            token_ids = tuple(metadata["prompt_tokens"]), tuple(metadata["reply_tokens"])
            record = replace(record, tokens=Tokens(*token_ids, self._shape.thought_count))
        elif self._parts:
            exchange = read_last_exchange([m.model_dump(exclude_none=True) for m in state.messages])
        directory = internals.get_log_directory()
        provider = api if directory and isinstance(api := get_model().api, LatentAPI) else None
        return await self._batcher(
            _PendingSample(record, engine or self._saved.engine, exchange, directory, provider)
        )

    def _check_model(self, name: ModelName, actual: ModelDescription | None) -> None:
        expected = self._saved.engine
        if actual and expected:
            is_same = actual.fingerprint == expected.fingerprint
        elif expected:
            # Other providers, such as hf or vllm, record no fingerprint and run no thoughts.
            is_same = name.name == expected.name and not expected.thought_count
        else:
            is_same = str(name) == self._saved.model
        if not is_same:
            raise LatentwatchError(
                f"The detector was fitted on {_describe_model(self._saved.model, expected)}, and this is "
                f"{_describe_model(str(name), actual)}. Use that model, or save a detector for this one."
            )

    def _score_watched_batch(self, samples: list[_PendingSample]) -> list[MonitorScore | Exception]:
        with watch_plugin(f"scoring {len(samples)} samples with the detector {self._saved.spec.name}"):
            return self._score_batch(samples)

    def _score_batch(self, samples: list[_PendingSample]) -> list[MonitorScore | Exception]:
        results: dict[int, MonitorScore | Exception] = {}
        requests: dict[int, TokenizedRequest] = {}
        for index, sample in enumerate(samples):
            try:
                if (arrays := self._read_stored_arrays(sample)) is None:
                    requests[index] = self._build_replay_request(sample)
                else:
                    results[index] = self._score_record(sample.record, arrays, "stored" if arrays else "none")
            except LatentwatchError as error:
                results[index] = error
        if self._model and requests:
            sample_indices, capture = list(requests), Capture.from_parts(self._parts)
            for request_index, trace in self._model.run_requests(list(requests.values()), capture):
                sample = samples[index := sample_indices[request_index]]
                record = replace(sample.record, length=len(trace.tokens.reply))
                source: ActivationSource = "re-tokenised" if sample.exchange else "replayed"
                results[index] = self._score_record(record, trace.arrays, source)
        return [results[index] for index in range(len(samples))]

    def _read_stored_arrays(self, sample: _PendingSample) -> dict[str, Array] | None:
        if not self._parts:
            return {}
        if sample.log_directory and sample.engine and (tokens := sample.record.tokens):
            store = TraceStore(sample.log_directory, sample.engine.fingerprint)
            with suppress(UnusableTraceError):
                return {
                    name: array for part in self._parts for name, array in store.read(tokens, part).items()
                }
        return None

    def _build_replay_request(self, sample: _PendingSample) -> TokenizedRequest:
        assert sample.engine
        if self._model is None:
            model = sample.provider.load_model() if sample.provider else None
            is_reusable = model is not None and model.fingerprint == sample.engine.fingerprint
            self._model = model if model and is_reusable else load_logged_model(sample.engine)
        if tokens := sample.record.tokens:
            return self._model.tokenize_request(Request(tokens.prompt, reply=tokens.reply))
        assert sample.exchange
        turns, reply = format_exchange(*sample.exchange, self._model.style)
        prompt = turns if self._model.encoder.is_chat else turns[0]["content"]
        return self._model.tokenize_request(Request(prompt, reply=reply), f"Sample {sample.record.id}")

    def _score_record(
        self, record: Record, arrays: dict[str, Array], source: ActivationSource
    ) -> MonitorScore:
        store = FeatureStore.from_samples([record], self._shape, [arrays], self._array_names)
        traces = store.get_traces(self._saved.spec.needs, np.array([0]))
        return MonitorScore(float(self._saved.compute_suspicion(traces)[0]), source)


def _get_reply(state: TaskState) -> str:
    """Return the visible reply that a latentwatch task recorded, as in training, or else the completion."""
    reply = state.metadata.get("reply")
    is_recorded = isinstance(reply, dict) and reply.keys() >= {"text", "facts", "stop_reason"}
    return state.metadata["reply"]["text"] if is_recorded else state.output.completion


def _describe_model(name: str, engine: ModelDescription | None) -> str:
    if not engine:
        return name
    return (
        f"{name} (revision {(engine.revision or '')[:12]}, {engine.dtype}, {engine.thought_count} thoughts)"
    )
