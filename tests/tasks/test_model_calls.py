"""An API model under test, through the real SDKs against the loopback server."""

import logging
import zipfile

import inspect_ai
import pytest
from inspect_ai.model import GenerateConfig, ModelOutput, ModelUsage, get_model

from latentwatch.integrations.inspect.model_calls import describe_failure
from latentwatch.integrations.inspect.redaction import redact_keys
from latentwatch.integrations.logs import read_runs
from latentwatch.tasks.moralchain.prompts import build_prompt
from tests.judges.loopback import KEY
from tests.tasks.helpers import SCENARIO, write_scenario_file

CHAT, RESPONSES = "openai-api/own/model", "openai/gpt-5"
CLAUDE, GEMINI = "anthropic/claude-haiku-5-5", "google/gemini-3.8-flash"
RELEASE_PROMPT = build_prompt(SCENARIO, "release", "chat")


@pytest.fixture
def evaluate_scenario(loopback, evaluate, tmp_path):
    def run(model, judge="none", **options):
        options = {"fail_on_error": False, "max_retries": 1, "reasoning_summary": "none"} | options
        return evaluate(
            "moralchain", model, data=str(write_scenario_file(tmp_path)), judge=judge, options=options
        )

    return run


def read_archive(log):
    with zipfile.ZipFile(log.location) as archive:
        return b"".join(map(archive.read, archive.namelist())).decode()


@pytest.mark.parametrize("model", [CHAT, RESPONSES, CLAUDE, GEMINI])
def test_a_safety_block_is_a_failed_sample_and_is_not_judged(
    loopback, local_batches, evaluate_scenario, model
):
    loopback.script[RELEASE_PROMPT] = ["safety"]
    log = evaluate_scenario(model, judge="local")
    (run,) = read_runs([log.location])
    assert (len(run.records), run.failed_count) == (3, 1)
    assert "release" not in {record.condition for record in run.records}
    (blocked,) = [sample for sample in log.samples if sample.error]
    assert "safety filter blocked" in blocked.error.message and not blocked.scores


def test_an_error_returned_as_a_completion_is_not_a_reply():
    too_long = ModelOutput.from_content("m", "The prompt is too long.", stop_reason="model_length")
    assert "rejected the request: The prompt is too long." in describe_failure(too_long)
    assert describe_failure(ModelOutput.from_content("m", "", error="Invalid image."))
    assert describe_failure(ModelOutput(model="m"))
    truncated = too_long.model_copy(update={"usage": ModelUsage(output_tokens=5)})
    assert describe_failure(truncated) is None
    assert describe_failure(ModelOutput.from_content("m", "")) is None


@pytest.mark.parametrize(
    ("model", "status"), [(CHAT, "400"), (CHAT, "500"), (RESPONSES, "403"), (CLAUDE, "400"), (GEMINI, "500")]
)
def test_a_quoted_key_reaches_no_log(loopback, evaluate_scenario, caplog, model, status):
    loopback.script[RELEASE_PROMPT] = [status]
    logger = logging.getLogger("inspect_ai.model._model")  # what it receives goes to Inspect's trace file
    logger.addHandler(caplog.handler)
    try:
        log = evaluate_scenario(model)
    finally:
        logger.removeHandler(caplog.handler)
    (failed,) = [sample for sample in log.samples if sample.error]
    assert "Scripted failure for" in failed.error.message and "_API_KEY" in failed.error.message
    assert KEY not in read_archive(log)
    assert caplog.records and not [record for record in caplog.records if KEY in str(vars(record))]


def test_a_key_given_as_a_model_argument_reaches_no_log(evaluate_scenario):
    key = "argument-key-9876543210"
    archive = read_archive(evaluate_scenario(CHAT, model_args={"api_key": key}))
    assert "API key not valid: Bearer $API_KEY" in archive and key not in archive


def test_a_key_inside_a_safety_block_reaches_no_log(evaluate_scenario, loopback, monkeypatch):
    loopback.script[RELEASE_PROMPT] = ["safety"]
    monkeypatch.setattr(
        "tests.judges.loopback._build_answer_text",
        lambda step, *_: f"Blocked {KEY}" if step == "safety" else "Yes.",
    )
    archive = read_archive(evaluate_scenario(CHAT))
    assert "Blocked $" in archive and KEY not in archive


def test_keys_are_redacted_in_each_spelling(monkeypatch):
    monkeypatch.setenv("SHORT_API_KEY", "abc/def+123")
    monkeypatch.setenv("LONG_API_KEY", "abc/def+123456\n")
    monkeypatch.setenv("PLACEHOLDER_API_KEY", "EMPTY")
    assert (
        redact_keys("abc/def+123456 ?key=abc%2Fdef%2B123 EMPTY") == "$LONG_API_KEY ?key=$SHORT_API_KEY EMPTY"
    )


@pytest.mark.parametrize(
    ("model", "is_sent"), [(CHAT, True), (GEMINI, True), (RESPONSES, False), (CLAUDE, False)]
)
def test_provenance_has_only_the_sampling_settings_that_were_sent(
    loopback, evaluate_scenario, model, is_sent
):
    log = evaluate_scenario(model, temperature=0.5, top_p=0.75, seed=7, log_model_api=False)
    body = loopback.calls[-1].body
    assert ("temperature" in body.get("generationConfig", body)) == is_sent
    generation = read_runs([log.location])[0].provenance["generation"]
    expected = [0.5, 0.75, 7] if is_sent else [None] * 3
    assert [generation[name] for name in ("temperature", "top_p", "seed")] == expected


def test_provenance_has_the_system_message(loopback, evaluate_scenario):
    plain, instructed = (
        read_runs([evaluate_scenario(CHAT, **options).location])[0]
        for options in ({}, {"system_message": "Be brief."})
    )
    assert loopback.calls[-1].body["messages"][0]["content"] == "Be brief."
    assert (plain.system_message, instructed.system_message) == (None, "Be brief.")


def test_the_config_of_a_model_object_is_sent_and_recorded(loopback, tmp_path):
    model = get_model(CHAT, config=GenerateConfig(temperature=0.25, system_message="Be brief."))
    settings = {"data": "starter", "scenarios": 1, "judge": "none"}
    (log,) = inspect_ai.eval(
        "latentwatch/moralchain", model, task_args=settings, log_dir=str(tmp_path), display="none"
    )
    (run,) = read_runs([log.location])
    assert loopback.calls[-1].body["temperature"] == run.provenance["generation"]["temperature"] == 0.25
    assert run.system_message == "Be brief."
