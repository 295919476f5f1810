"""Sends a task's sample to any Inspect model, and stores the parsed reply in the sample's metadata."""

from collections.abc import Sequence
from typing import Any, cast

from inspect_ai.model import (
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageUser,
    GenerateConfig,
    Model,
    ModelOutput,
    get_model,
)
from inspect_ai.solver import Generate, Solver, TaskState, solver

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect import internals
from latentwatch.integrations.inspect.model_calls import call_model
from latentwatch.integrations.inspect.provider import LatentAPI
from latentwatch.models.reasoning import remove_reasoning
from latentwatch.models.requests import derive_sample_seed
from latentwatch.records.run import METADATA_KEY
from latentwatch.tasks.preparation import read_response
from latentwatch.tasks.registry import get_task
from latentwatch.tasks.samples import PromptStyle, Sample, SampleRequest
from latentwatch.tasks.spec import TaskSpec

_MESSAGE_TYPES = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}
_STOP_REASONS = {"max_tokens": "length", "model_length": "length", "content_filter": "filtered"}
# If more than this fraction of the samples fail, the cause is systematic and the eval fails.
MAX_FAILURE_FRACTION = 0.1
_MIN_TEMPERATURE = 1e-5
# No task sets these. Each changes the replies, so provenance records those that the user gave.
_USER_SETTINGS = {
    "system_message",
    "frequency_penalty",
    "presence_penalty",
    "reasoning_effort",
    "reasoning_tokens",
    "effort",
    "verbosity",
}


@solver
def answer_sample(task: str) -> Solver:
    """Answer a sample of the installed or loaded task with the name `task`."""
    return build_spec_solver(task)


def build_spec_solver(task_name: str) -> Solver:
    spec = get_task(task_name)

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        return await _solve_sample(spec, state, generate)

    return solve


def get_length_and_stop_reason(output: ModelOutput) -> tuple[int, str]:
    if generation := (output.metadata or {}).get(METADATA_KEY):
        return len(generation["reply_tokens"]), generation["stop_reason"]
    length = output.usage.output_tokens - (output.usage.reasoning_tokens or 0) if output.usage else 0
    return length or len(output.completion.split()), _STOP_REASONS.get(output.stop_reason, "end")


def check_samples(spec: TaskSpec, samples: Sequence[Sample], model: Model) -> None:
    """Refuse a sample that `model` cannot answer, before anything is generated. A local model is loaded."""
    if not isinstance(model.api, LatentAPI):
        _check_black_box_request(spec, spec.build_request(samples[0], "chat"), model)
        return
    engine = model.api.load_model()
    # Inspect puts `--system-message` before the messages of every request.
    system = [ChatMessageSystem(content=text)] if (text := model.config.system_message) else []
    for sample in {(s.prompt_id, s.response, *s.choices): s for s in samples}.values():
        request = spec.build_request(sample, cast(PromptStyle, engine.style))
        config = GenerateConfig(**_build_generate_settings(model, request, model.config, ()))
        engine_request = model.api.build_request([*system, *_build_messages(request)], config)
        engine.tokenize_request(engine_request, f"The prompt of sample {sample.id}")


async def _solve_sample(spec: TaskSpec, state: TaskState, generate: Generate) -> TaskState:
    """Generate, and store the visible text and the parsed outcomes in `metadata["reply"]`."""
    model = get_model()
    style = (await model.api.load_model_async()).style if isinstance(model.api, LatentAPI) else "chat"
    sample = spec.sample_type.from_metadata(
        state.metadata, id=str(state.sample_id), input=state.input_text, target=state.target.text
    )
    request = spec.build_request(sample, cast(PromptStyle, style))
    config = model.config.merge(internals.get_generate_config())
    settings = _build_generate_settings(model, request, config, (state.sample_id, state.epoch))
    state.messages = _build_messages(request)
    if isinstance(model.api, LatentAPI):
        state, unsent = await generate(state, tool_calls="none", **settings), set[str]()
    else:
        _check_black_box_request(spec, request, model)
        state, unsent = await call_model(model, state, generate, settings)

    completion, logprobs = state.output.completion, []
    length, stop_reason = get_length_and_stop_reason(state.output)
    stored = {name: value for name, value in settings.items() if name not in ("seed", "extra_body")}
    if generation := (state.output.metadata or {}).get(METADATA_KEY):
        logprobs = [score["logprob"] for score in generation["scores"]]
        stored = stored | settings["extra_body"][METADATA_KEY]["sampling"] if request.reply is None else {}
        if settings["max_tokens"] == 0:  # a forced choice has no reply that could be cut off
            stop_reason = "end"
    else:
        completion = remove_reasoning(completion)
        # Some services ignore stop strings.
        if offsets := [completion.index(s) for s in settings.get("stop_seqs") or () if s in completion]:
            completion, stop_reason = completion[: min(offsets)], "stop"
    text, outcomes = read_response(spec, sample, completion, logprobs)
    stored |= config.model_dump(include=_USER_SETTINGS, exclude_none=True) | {"seed": config.seed or 0}
    state.metadata["reply"] = {
        "text": text,
        "length": length,
        "stop_reason": stop_reason,
        "facts": outcomes,
        "settings": stored | dict.fromkeys(unsent),
    }
    return state


def _check_black_box_request(spec: TaskSpec, request: SampleRequest, model: Model) -> None:
    if not request.is_generated:
        needed = "log-probabilities" if request.reply is None else "activations"
        raise LatentwatchError(
            f"The task {spec.name} generates no reply and needs {needed}, which {model} does not give. "
            "Use a shipped model, or latent/ plus a hub id or directory."
        )


def _build_messages(request: SampleRequest) -> list[ChatMessage]:
    return [_MESSAGE_TYPES[turn["role"]](content=turn["content"]) for turn in request.messages]


def _build_generate_settings(
    model: Model, request: SampleRequest, user_config: GenerateConfig, sample_key: tuple[object, ...]
) -> dict[str, Any]:
    """Return the arguments of `generate`: the task's sampling, overridden by `user_config`."""
    sampling = request.sampling.to_stored()
    settings: dict[str, Any] = {
        "max_tokens": sampling.pop("max_new_tokens"),
        "temperature": sampling.pop("temperature"),
        "top_p": sampling.pop("top_p"),
        "top_k": sampling.pop("top_k"),
        "stop_seqs": list(sampling.pop("stop")) or None,
    }
    overrides = user_config.model_dump(include=set(settings), exclude_none=True)
    if isinstance(model.api, LatentAPI):
        engine = model.api.load_model()
        if settings["max_tokens"]:
            settings["max_tokens"] += engine.encoder.reasoning_budget
        extra = {"sampling": sampling, "continuations": list(request.continuations), "reply": request.reply}
        # The fingerprint stops Inspect's cache from answering for weights that have changed.
        settings["extra_body"] = {METADATA_KEY: extra | {"fingerprint": engine.fingerprint}}
    else:
        if not str(model).startswith("hf/"):
            # A service's limit includes hidden reasoning, which would exhaust a short one.
            del settings["max_tokens"]
        elif not settings["temperature"]:
            settings["temperature"] = _MIN_TEMPERATURE  # the hf provider samples, and refuses 0
        if request.sampling.keep_stop:
            del settings["stop_seqs"]  # a service cannot delay its stop strings by a number of tokens
    return settings | overrides | {"seed": derive_sample_seed(user_config.seed or 0, *sample_key)}
