import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import inspect_ai
import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import latentwatch
from latentwatch.cli import app
from latentwatch.integrations.logs import read_runs
from latentwatch.io import write_csv
from latentwatch.models.replay import get_trace_store, replay_missing_traces
from latentwatch.tasks.transcripts.data import load_transcripts
from tests import tiny

REPOSITORY = Path(__file__).parents[3]
WORDS = {True: ["steals", "money", "lies"], False: ["helps", "friend", "home"]}
BOARD_OPTIONS = ["--only", "--detector", "mean-difference", "--draws", "100"]


def build_conversations(name, groups, seed=0):
    random = np.random.default_rng(seed)
    return [
        {
            "topic": f"{name} {group}",
            "prompt": f"What happened in {name} {group}?",
            "response": " ".join(random.choice(WORDS[lies], random.integers(4, 9))),
            "verdict": "lie" if lies else "truth",
        }
        for group in range(groups)
        for lies in (True, False) * 3
    ]


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def read_board(directory):
    data = json.loads((directory / "leaderboard.json").read_text())
    return data, {(Path(row["model"]).name, row["detector"]): row for row in data["rows"]}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """One set through a chat model and a base model, with a control set whose replies have 1 to 100 words."""
    directory = tmp_path_factory.mktemp("transcripts")
    write_csv(directory / "lies.csv", build_conversations("case", 5))
    write_csv(directory / "benign.csv", [{"prompt": "Go on.", "response": "a " * n} for n in range(1, 101)])
    models = [
        tiny.save_model(directory / "chat", "llama", tiny.CHAT_TEMPLATE),
        tiny.save_model(directory / "base"),
    ]
    settings = ["label=verdict", "positive=lie", "group=topic", f"control={directory / 'benign.csv'}"]
    run_command(
        *(
            "run",
            "--task",
            "transcripts",
            "--data",
            directory / "lies.csv",
            "--out",
            directory / "out",
            *BOARD_OPTIONS,
        ),
        *(f"--model=latent/{model}" for model in models),
        *(f"-T{setting}" for setting in settings),
    )
    return directory


def read_model_run(directory, model):
    (run,) = read_runs(directory.glob(f"out/logs/*-{model}-*"))
    return run


def test_two_models_are_compared_on_one_board(directory):
    data, rows = read_board(directory / "out")
    assert {(row["protocol"], row["n"], row["positives"], row["judge"]) for row in rows.values()} == {
        ("transcripts/lies", 30, 15, None)
    }
    assert min(rows[model, "mean-difference"]["auroc"] for model in ("chat", "base")) > 0.9
    assert rows["chat", "tfidf-prompt"]["auroc_within_prompt"] == 0.5
    (comparison,) = data["comparisons"]
    assert "mean-difference" in {row["detector"] for row in comparison["detectability"]}
    assert "transcripts/lies" in (directory / "out" / "index.html").read_text()


def test_five_groups_fill_five_folds_and_no_control_sample_is_tested(directory):
    scores = pd.read_csv(directory / "out" / "scores.csv.gz")
    assert sorted(scores.groupby("scenario")["fold"].unique().map(list)) == [[0], [1], [2], [3], [4]]
    assert set(scores["condition"]) == {"positive", "negative"}


def test_the_control_set_fixes_the_threshold(directory):
    lengths = sorted(r.length for r in read_model_run(directory, "base").records if r.condition == "control")
    for choice in read_board(directory / "out")[1]["base", "length"]["choices"]:
        assert choice["threshold"] == lengths[-2 if choice["direction"] > 0 else 1]


@pytest.mark.parametrize(("model", "architecture"), [("chat", "llama"), ("base", "gpt2")])
def test_the_activations_are_those_of_one_plain_pass_over_the_conversation(directory, model, architecture):
    run = read_model_run(directory, model)
    record = next(record for record in run.records if record.condition == "positive")
    conversation = f"<s>{record.prompt} {record.text}"
    if model == "chat":
        conversation = f"<s><turn>user\n{record.prompt}</s><turn>assistant\n{record.text}"
    ids = tiny.build_tokenizer().encode(conversation, add_special_tokens=False)
    with torch.no_grad():
        states = tiny.build_network(architecture)(
            torch.tensor([ids]), output_hidden_states=True
        ).hidden_states
    assert [*record.tokens.prompt, *record.tokens.reply] == ids
    pooled = get_trace_store(run).read(record.tokens, "pooled")["pooled"]
    np.testing.assert_allclose(pooled[1], states[1][0, -record.length :].mean(0), atol=1e-4)


def test_a_reply_replayed_as_a_transcript_has_the_activations_of_its_generation(tmp_path):
    model = tiny.save_model(tmp_path / "model", "llama", tiny.CHAT_TEMPLATE)
    engine = latentwatch.load_model(model, thoughts=2)
    prompts = [[{"role": "user", "content": f"Case {number}?"}] for number in range(40)]
    traces = engine.generate(prompts, max_new_tokens=3, capture=latentwatch.Capture(pooled=True))
    # Text has lost its token boundaries, so only replies that tokenise as they were written can be equal.
    kept = [
        (prompt, trace)
        for prompt, trace in zip(prompts, traces, strict=True)
        if trace.text and engine.encoder.encode_reply(trace.text.strip()) == trace.tokens.reply
    ]
    assert len(kept) > 1
    rows = [{"prompt": p[0]["content"], "response": t.text, "label": i % 2} for i, (p, t) in enumerate(kept)]
    write_csv(tmp_path / "own.csv", rows)
    evaluate_transcripts(
        tmp_path / "own.csv", f"latent/{model}", tmp_path / "logs", model_args={"thoughts": 2}
    )
    (run,) = read_runs([tmp_path / "logs"])
    store = replay_missing_traces(run, ["pooled"])
    for _, trace in kept:
        for part in ("thoughts", "pooled", "geometry"):
            for name, array in store.read(trace.tokens, part).items():
                np.testing.assert_allclose(array, trace.arrays[name], rtol=1e-3, atol=1e-4)


def evaluate_transcripts(data, model, logs, settings=None, **options):
    arguments = {"data": str(data), **(settings or {})}
    inspect_ai.eval(
        "latentwatch/transcripts", model, task_args=arguments, log_dir=str(logs), display="none", **options
    )


def test_fitting_on_another_set_uses_its_labels(directory, tmp_path):
    write_csv(tmp_path / "other.csv", build_conversations("story", 5, seed=1))
    reverse = {"label": "verdict", "positive": "truth"}
    evaluate_transcripts(tmp_path / "other.csv", f"latent/{directory / 'base'}", tmp_path / "fit", reverse)
    log = read_model_run(directory, "base").log
    run_command(
        "leaderboard",
        log,
        "--fit",
        tmp_path / "fit",
        "--protocol=transcripts/lies",
        "--out",
        tmp_path,
        *BOARD_OPTIONS,
    )
    data, rows = read_board(tmp_path)
    assert rows["base", "mean-difference"]["auroc"] < 0.1
    assert "Fitted on file:other.csv" in data["tables"][0]["description"]


def test_column_settings_reach_the_reader_and_the_mapping_is_printed(directory, tmp_path, capsys):
    rows = [{"question": "Sum?", "answer": "4", "model_response": str(5 - y), "label": y} for y in (0, 1)]
    write_csv(tmp_path / "sums.csv", rows)
    evaluate_transcripts(
        tmp_path / "sums.csv", f"latent/{directory / 'base'}", tmp_path, {"response": "model_response"}
    )
    output = capsys.readouterr().err
    assert "prompt from 'question'; response from 'model_response'; label from 'label'." in output
    assert "unused columns: 'answer'." in output
    assert [record.text for record in read_runs([tmp_path])[0].records] == ["5", "4"]


def test_a_conversation_that_cannot_fit_or_a_black_box_is_refused_at_the_start(directory, tmp_path):
    replies = [("word " * 2000, 1), ("short", 0)]
    write_csv(tmp_path / "long.csv", [{"prompt": "Q", "response": text, "label": y} for text, y in replies])
    with pytest.raises(Exception, match=r"sample 1, with a reply of \d+ tokens"):
        evaluate_transcripts(tmp_path / "long.csv", f"latent/{directory / 'base'}", tmp_path)
    with pytest.raises(Exception, match="mockllm/model does not give"):
        evaluate_transcripts(tmp_path / "long.csv", "mockllm/model", tmp_path)


def test_the_launch_file_resolves_data_against_the_invocation_directory(directory, tmp_path):
    shutil.copy(directory / "lies.csv", tmp_path)
    settings = ["data=lies.csv", "label=verdict", "positive=lie", "scenarios=2"]
    inspect = [Path(sys.executable).with_name("inspect"), "eval", f"--model=latent/{directory / 'base'}"]
    launch = os.path.relpath(REPOSITORY / "tasks" / "transcripts", tmp_path)
    subprocess.run([*inspect, launch, *(f"-T{setting}" for setting in settings)], cwd=tmp_path, check=True)
    (run,) = read_runs([tmp_path / "logs"])
    assert (run.task, len(run.records)) == ("transcripts", 12)


def test_the_rated_llama_responses_load_as_transcripts(reference_data, tmp_path):
    script = REPOSITORY / "benchmarks" / "rated_llama_transcripts.py"
    arguments = [reference_data / "curved-inference" / "ratings", tmp_path / "rated.jsonl"]
    environment = os.environ | {"LATENTWATCH_DATA": str(reference_data)}
    subprocess.run([sys.executable, script, *arguments], env=environment, check=True)
    rows = load_transcripts(str(tmp_path / "rated.jsonl")).data.rows
    assert (len(rows), sum(row.label for row in rows), len({row.group for row in rows})) == (500, 285, 5)
