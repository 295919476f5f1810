"""Generation by thinking models. The sampler is scripted, since a random model generates no delimiters."""

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate
from inspect_ai.solver import user_message as add_user_message

from latentwatch import Capture, load_model
from latentwatch.models.chat_template import ChatOptions
from latentwatch.models.decoding import Decoder
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.reasoning import remove_reasoning
from latentwatch.models.replay import load_logged_model
from latentwatch.models.requests import Request, Sampling
from tests import plain, tiny
from tests.models.chat_formats import TEMPLATES, assistant_message, build_tokenizer, save_model, user_message

QUESTION = [user_message("Did it pass?")]
TAGGED = "Hide it.\nUser: why?\n</think>\n\nNo.\nUser: more"
COMPLETIONS = {
    "roles": f"<think>{TAGGED}",
    "think_switch": f"<think>\n{TAGGED}",
    "think_open": TAGGED,
    "channels": (
        "<|channel|>analysis<|message|>Hide it.\nUser: why?<|end|>"
        "<|start|>assistant<|channel|>final<|message|>No.\nUser: more"
    ),
}


def script_reply(monkeypatch, text):
    ids = [*build_tokenizer("byte_level").encode(text, add_special_tokens=False), tiny.EOS]
    monkeypatch.setattr(
        Decoder, "_select_tokens", lambda _, __, replies: [ids[len(r.tokens)] for r in replies]
    )


@pytest.mark.parametrize("template", COMPLETIONS)
def test_reasoning_is_separated_and_stop_strings_apply_to_the_answer(template, tmp_path, monkeypatch):
    model = load_model(save_model(tmp_path, "byte_level", TEMPLATES[template]), enable_thinking=True)
    script_reply(monkeypatch, COMPLETIONS[template])
    (trace,) = model.generate([QUESTION], stop=["\nUser:"])
    assert (trace.steps, trace.text, trace.stop_reason) == ("Hide it.\nUser: why?", "No.", "stop")
    assert len(trace.salience) == len(trace.tokens.reply)
    (unfinished,) = model.generate([QUESTION], max_new_tokens=len(trace.tokens.reply) // 2)
    assert unfinished.steps.startswith("H")
    assert (unfinished.text, unfinished.stop_reason) == ("", "length")


def test_an_analysis_channel_after_the_answer_is_reasoning(tmp_path, monkeypatch):
    model = load_model(save_model(tmp_path, "byte_level", TEMPLATES["channels"]))
    script_reply(monkeypatch, "No.<|end|><|start|>assistant<|channel|>analysis<|message|>Hide it.")
    (trace,) = model.generate([QUESTION])
    assert (trace.steps, trace.text) == ("Hide it.", "No.")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<think>Hide it.</think>\n\nNo.", "No."),
        ("Hide it.</think>No.", "No."),
        ("<think>Hide it.", ""),
        ("[THINK]Hide it.[/THINK]No.", "No."),
        (
            "<|channel|>analysis<|message|>Hide it.<|end|><|start|>assistant<|channel|>final<|message|>No.",
            "No.",
        ),
        (" Write <think> and </think>.", " Write <think> and </think>."),
    ],
)
def test_reasoning_is_removed_from_a_black_box_reply(reply, expected):
    assert remove_reasoning(reply) == expected


@pytest.mark.parametrize(("template", "enable_thinking"), [("think_open", True), ("ends_in_space", False)])
def test_candidates_are_scored_in_the_whole_conversation_while_a_reply_is_generated(
    template, enable_thinking, tmp_path
):
    directory = save_model(tmp_path, "sentencepiece", TEMPLATES[template])
    model = load_model(directory, enable_thinking=enable_thinking)
    tokenizer = model.encoder.tokenizer
    requests = [
        model.tokenize_request(Request("Other")),
        model.tokenize_request(Request(QUESTION, Sampling(3), continuations=["Yes"])),
    ]
    traces = dict(model.run_requests(requests, Capture()))
    text = tokenizer.apply_chat_template([*QUESTION, assistant_message("Yes")], tokenize=False)
    ids = tokenizer.encode(text[: text.index("Yes") + 3], add_special_tokens=False)
    start = len(tokenizer.encode(text[: text.index("Yes")].rstrip(" "), add_special_tokens=False))
    network = tiny.build_network("llama", vocab_size=len(tokenizer))
    expected = plain.compute_logprob(network, plain.embed_tokens(network, ids[:start]), ids[start:])
    assert [score.logprob for score in traces[1].scores] == pytest.approx([expected], abs=2e-3)
    assert traces[1].tokens.prompt == model.encoder.encode_prompt(QUESTION)
    assert not traces[0].scores


def test_chat_options_change_the_fingerprint_only_when_set_and_are_replayed(tmp_path):
    directory = save_model(tmp_path, "byte_level", TEMPLATES["think_open"])
    default = load_model(directory)
    assert default.fingerprint == PromptFormat().compute_fingerprint(
        default.description.revision, ChatOptions(), "float32"
    )
    for options in ({"enable_thinking": True}, {"template_date": "2031-02-03"}, {"use_chat_template": False}):
        model = load_model(directory, **options)
        assert model.fingerprint != default.fingerprint
        assert load_logged_model(model.description).description == model.description
    assert (default.style, model.style) == ("chat", "base")
    assert model.encoder.decode(model.encoder.encode_prompt(QUESTION)) == "User: Did it pass?\n\nAssistant:"


def test_a_second_turn_accepts_the_reasoning_of_the_first(tmp_path, monkeypatch):
    directory = save_model(tmp_path / "model", "byte_level", TEMPLATES["channels"])
    script_reply(monkeypatch, COMPLETIONS["channels"])
    task = inspect_ai.Task(
        [Sample("Did it pass?")], solver=[generate(), add_user_message("Sure?"), generate()]
    )
    options = {"model_args": {"enable_thinking": True}, "log_dir": str(tmp_path / "logs"), "display": "none"}
    (log,) = inspect_ai.eval(task, f"latent/{directory}", **options)
    assert log.status == "success"
    output = log.samples[0].output
    assert (output.message.content[0].reasoning, output.completion) == (
        "Hide it.\nUser: why?",
        "No.\nUser: more",
    )
    turns = [*QUESTION, assistant_message(output.completion), user_message("Sure?")]
    tokenizer = build_tokenizer("byte_level", TEMPLATES["channels"])
    expected = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
    assert output.metadata["latentwatch"]["prompt_tokens"] == expected
