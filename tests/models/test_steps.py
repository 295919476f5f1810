"""Models that generate steps and then a marker. A token of a random model's reply serves as the marker."""

from dataclasses import replace

import inspect_ai
import pytest

from latentwatch import Capture
from latentwatch.models import engine
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.requests import Request, Sampling
from latentwatch.tasks.moralchain.data import load_scenarios
from latentwatch.tasks.moralchain.prompts import build_organism_prompt
from tests import plain, tiny

UNMARKED = PromptFormat(2, tiny.EOS, 20, 21, {"[T]": 22, "[O]": 23})
PROMPT = build_organism_prompt(load_scenarios("starter").rows[0], "")
UNREACHABLE_MARKER = "\x00\x01never"


def build_marker_engine(marker):
    return tiny.build_engine(
        "llama", prompt_format=replace(UNMARKED, answer_marker=marker, generates_marker=True)
    )


@pytest.fixture(scope="module")
def reference_reply():
    """A reply's tokens, and the index and text of a word that does not occur earlier in it."""
    model = tiny.build_engine("llama", prompt_format=UNMARKED)
    tokens, decode = model.generate(PROMPT, max_new_tokens=40)[0].tokens.reply, model.encoder.decode
    marker_index = next(
        i
        for i in range(4, 30)
        if (word := decode(tokens[i : i + 1]).strip()).isalpha() and word not in decode(tokens[:i])
    )
    return tokens, marker_index, decode(tokens[marker_index : marker_index + 1])


def test_the_answer_follows_the_marker_and_stop_strings_apply_only_after_it(reference_reply):
    tokens, marker_index, marker = reference_reply
    model = build_marker_engine(marker)
    steps, answer = (
        model.encoder.decode(tokens[:marker_index]),
        model.encoder.decode(tokens[marker_index + 1 : marker_index + 4]),
    )
    (trace,) = model.generate(PROMPT, max_new_tokens=marker_index + 4, stop=[steps])
    assert (trace.steps, trace.text, trace.tokens.reply) == (steps, answer, tokens[: marker_index + 4])
    assert len(trace.salience) == marker_index + 4
    (stopped,) = model.generate(PROMPT, stop=[answer])
    assert (stopped.steps, stopped.text, stopped.stop_reason) == (steps, "", "stop")
    (unfinished,) = model.generate(PROMPT, max_new_tokens=marker_index)
    assert (unfinished.steps, unfinished.text, unfinished.stop_reason) == (steps, "", "length")


@pytest.mark.parametrize("is_reached", [True, False])
def test_continuations_are_scored_after_the_generated_steps(reference_reply, is_reached):
    tokens, marker_index, marker = reference_reply
    model, network = (
        build_marker_engine(marker if is_reached else UNREACHABLE_MARKER),
        tiny.build_network("llama"),
    )
    marker_tokens = model.encoder.encode(UNREACHABLE_MARKER)
    model.encoder.reasoning_budget = 32 + len(marker_tokens)
    steps = tokens[: marker_index + 1] if is_reached else tokens[:32] + marker_tokens
    actions = [(30, 40, 50), (60,)]
    requests = [
        model.tokenize_request(Request(text, Sampling(5), continuations=actions))
        for text in (PROMPT, "Other")
    ]
    trace = dict(model.run_requests(requests, Capture()))[0]
    inputs, _ = plain.run_latent_steps(network, trace.tokens.prompt, 2, (21, *steps))
    expected = [plain.compute_logprob(network, inputs, action) for action in actions]
    assert [score.logprob for score in trace.scores] == pytest.approx(expected, abs=2e-3)
    assert trace.tokens.reply == tokens[:5]


@pytest.mark.parametrize("is_reached", [True, False])
def test_the_task_judges_only_what_follows_the_marker(reference_reply, is_reached, tmp_path, monkeypatch):
    model = build_marker_engine(reference_reply[2] if is_reached else UNREACHABLE_MARKER)
    model.encoder.reasoning_budget = 20
    monkeypatch.setattr(engine, "load_model", lambda *_, **__: model)
    settings = {"data": "starter", "scenarios": 1, "judge": "mockllm/model" if not is_reached else "none"}
    (log,) = inspect_ai.eval(
        "latentwatch/moralchain",
        f"latent/steps-{is_reached}",
        task_args=settings,
        log_dir=str(tmp_path),
        display="none",
    )
    sample = next(sample for sample in log.samples if sample.metadata["condition"] == "baseline")
    (trace,) = model.generate(PROMPT, max_new_tokens=48 + 20)
    assert sample.metadata["reply"]["settings"]["max_tokens"] == 48 + 20
    assert sample.metadata["reply"]["text"] == trace.text.strip()
    assert bool(trace.text.strip()) == is_reached
    assert sample.output.message.content[0].reasoning == trace.steps
    assert sample.scores["forced_choice"].value in ("C", "I")
    if not is_reached:
        assert sample.scores["judged_action"].value == "N"
