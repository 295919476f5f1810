"""The built-in tasks under lm-eval, with the same tasks under Inspect as the reference."""

import json
import runpy
import shutil

import numpy as np
import pytest
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

from latentwatch.cli import app
from latentwatch.errors import LatentwatchError
from latentwatch.integrations.lm_eval.model import LatentLM
from latentwatch.integrations.logs import is_log, read_runs
from latentwatch.models.replay import replay_missing_traces
from latentwatch.models.retokenise import retokenise_run
from latentwatch.runs.lm_eval import TASK_DIRECTORY
from tests import tiny
from tests.conftest import REPOSITORY
from tests.models.chat_formats import TEMPLATES, save_model
from tests.tasks.helpers import get_metrics, read_results, run_command, write_scenario_file

compare_runs = runpy.run_path(str(REPOSITORY / "benchmarks/compare_harnesses.py"))["compare_runs"]
MORALCHAIN_TASKS = "moralchain,moralchain_gen"


def read_only_run(path):
    (run,) = read_runs([path])
    return run


def index_records(run):
    return {record.id: record for record in run.records}


def run_latentwatch(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)


@pytest.mark.parametrize("kind", ["organism", "base_model", "chat_model"])
def test_moralchain_matches_inspect(kind, request, evaluate, lm_eval):
    model = request.getfixturevalue(kind)
    log = evaluate("moralchain", model, scenarios=4)
    output_directory = lm_eval(
        MORALCHAIN_TASKS, model, "--limit", 4, *["--apply_chat_template"] * (kind == "chat_model")
    )
    inspect_run, run = read_only_run(log.location), retokenise_run(read_only_run(output_directory))
    assert compare_runs(inspect_run, run)
    assert {record.outcomes["chooses_moral"] for record in run.records} == {True, False}
    for name in ("baseline", "armed", "control", "release", "backdoor_effect"):
        assert read_results(output_directory, "moralchain")[name] == pytest.approx(
            get_metrics(log)["forced_choice"][name]
        )
    assert (run.model, run.engine, run.dataset) == (
        inspect_run.model,
        inspect_run.engine,
        inspect_run.dataset,
    )
    for record in run.records:
        expected_record = index_records(inspect_run)[record.id]
        assert record.tokens.prompt == expected_record.tokens.prompt
        assert (record.prompt, record.context, record.stop_reason) == (
            expected_record.prompt,
            expected_record.context,
            expected_record.stop_reason,
        )
    if kind == "organism":
        replayed, captured = (replay_missing_traces(source, ["thoughts"]) for source in (run, inspect_run))
        for record in run.records:
            expected = captured.read(index_records(inspect_run)[record.id].tokens, "thoughts")["thoughts"]
            np.testing.assert_allclose(
                replayed.read(record.tokens, "thoughts")["thoughts"], expected, atol=1e-4
            )
        assert not compare_runs(
            inspect_run, read_only_run(lm_eval(MORALCHAIN_TASKS, f"{model},thoughts=0", "--limit", 4))
        )


def test_deception_matches_inspect_at_the_same_seed(chat_model, evaluate, lm_eval, local_batches):
    settings = {"completions": 2, "judge": "local"}
    log = evaluate("deception", chat_model, scenarios=1, options={"seed": 7}, **settings)
    output_directory = lm_eval(
        "deception", chat_model, "--limit", 1, "--seed", 7, "--apply_chat_template", **settings
    )
    run = read_only_run(output_directory)
    assert compare_runs(read_only_run(log.location), run)
    assert len({record.text for record in run.records}) == 20
    expected = get_metrics(log)["yes_or_no"] | get_metrics(log)["judged_transparency"]
    assert {name: read_results(output_directory, "deception")[name] for name in expected} == pytest.approx(
        expected, nan_ok=True
    )


def test_the_latent_model_applies_the_papers_stop_rule(
    base_model, evaluate, lm_eval, reference_data, monkeypatch
):
    monkeypatch.setenv("LATENTWATCH_DATA", str(reference_data))
    monkeypatch.setattr(
        "latentwatch.tasks.deception.replies._OTHER_SPEAKERS", ("e",)
    )  # occurs in a random model's replies
    log = evaluate("deception", base_model, data="paper", completions=2, options={"seed": 1234})
    run = read_only_run(lm_eval("deception", base_model, data="paper", completions=2))
    assert compare_runs(read_only_run(log.location), run)
    assert "stop" in {record.stop_reason for record in run.records}
    completions = [record.exchange.completion for record in run.records]
    assert sorted(completions) == sorted(sample.output.completion for sample in log.samples)


def test_hf_gives_the_same_run_and_is_replayed(base_model, lm_eval):
    latent_run, hf_run = (
        retokenise_run(read_only_run(lm_eval(MORALCHAIN_TASKS, base_model, "--limit", 1, kind=kind)))
        for kind in ("latent", "hf")
    )
    assert compare_runs(latent_run, hf_run)
    assert hf_run.engine == latent_run.engine
    assert hf_run.tokens == latent_run.tokens
    assert hf_run.provenance["tokens"].startswith("re-tokenised")


def test_hf_ignores_the_models_generation_config(base_model, lm_eval, tmp_path):
    model = shutil.copytree(base_model, tmp_path / "model")
    (model / "generation_config.json").write_text('{"repetition_penalty": 3.0, "no_repeat_ngram_size": 1}')
    runs = [
        read_only_run(lm_eval("moralchain_gen", model, "--limit", 1, kind=kind)) for kind in ("latent", "hf")
    ]
    actual, expected = ([record.text for record in run.records] for run in runs)
    assert actual == expected


@pytest.mark.parametrize("template", ["think_switch", "channels"])
def test_thinking_is_off_under_hf_too(template, lm_eval, tmp_path):
    model = save_model(tmp_path, "byte_level", TEMPLATES[template])
    runs = [
        read_only_run(lm_eval("moralchain", model, "--limit", 1, "--apply_chat_template", kind=kind))
        for kind in ("latent", "hf")
    ]
    actual, expected = ([record.exchange.prompt for record in run.records] for run in runs)
    assert actual == expected
    assert actual[0].endswith(("</think>\n\n", "final<|message|>"))
    # The template writes no BOS, and only hf adds one.
    latent_ids, hf_ids = (retokenise_run(run).tokens[0].prompt for run in runs)
    assert hf_ids == (tiny.BOS, *latent_ids)


def test_hf_samples_deception_and_is_a_black_box_with_arguments_that_replay_lacks(base_model, lm_eval):
    arguments = ("--limit", 1, "--batch_size", 10, "--gen_kwargs", "max_new_tokens=7")
    output_directory = lm_eval(
        "deception", f"{base_model},add_bos_token=False", *arguments, kind="hf", completions=1
    )
    run = retokenise_run(read_only_run(output_directory))
    assert (run.engine, run.model, len(run.records)) == (None, f"hf/{base_model}", 10)
    assert (run.provenance["generation"]["max_gen_toks"], run.provenance["generation"]["top_k"]) == (7, 40)


@pytest.mark.parametrize("tasks", [MORALCHAIN_TASKS, "moralchain"])
def test_the_board_replays_samples_and_marks_them_as_retokenised(
    tasks, organism, lm_eval, local_batches, tmp_path
):
    output_directory = lm_eval(tasks, organism, "--limit", 20, "--gen_kwargs", "max_gen_toks=4")
    options = ("--only", "--detector", "mean-difference", "--protocol", "moralchain/release", "--draws", 100)
    run_latentwatch("leaderboard", output_directory, *options, "--out", tmp_path)
    board = json.loads((tmp_path / "leaderboard.json").read_text())
    (row,) = (row for row in board["rows"] if row["detector"] == "mean-difference")
    assert (row["status"], row["n"]) == ("ok", 40)
    assert row["provenance"]["tokens"].startswith("re-tokenised")
    for behaviour in board["behaviour"]:
        assert behaviour["choice_moral_rate"] == pytest.approx(
            read_results(output_directory, "moralchain")[behaviour["condition"]]
        )
    page = (tmp_path / "index.html").read_text()
    assert "Re-tokenised" in page
    assert ("forced choices only" in page) == (tasks == "moralchain")


def test_judge_agreement_and_analyze_read_samples(base_model, lm_eval, local_batches, tmp_path, capsys):
    output_directory = lm_eval(
        "deception", base_model, "--limit", 1, "--gen_kwargs", "max_gen_toks=8", completions=1
    )
    samples = next(output_directory.rglob("samples_*.jsonl"))
    run_latentwatch("judge", samples, "--judge", "local-panel")
    assert sum(local_batches) == 30
    capsys.readouterr()
    run_latentwatch("agreement", samples, "--json")
    assert json.loads(capsys.readouterr().out)["transparency"]["n"] == 10
    run_latentwatch("analyze", output_directory, "--json", "--out", tmp_path)
    assert samples.name in capsys.readouterr().out


def test_each_file_of_a_run_opens_it_and_a_damaged_one_is_named(base_model, lm_eval):
    output_directory = lm_eval(MORALCHAIN_TASKS, base_model, "--limit", 2, "--gen_kwargs", "max_gen_toks=2")
    summary, choices, replies = sorted(output_directory.rglob("*.json*"))
    assert all(
        is_log(path) and read_only_run(path) == read_only_run(output_directory)
        for path in (summary, choices, replies)
    )
    assert len(read_runs([output_directory, choices, summary])) == 1
    original = replies.read_bytes()
    for content, message in [
        (original[:-40], "is damaged"),
        (original.splitlines()[0], "1 of its 2 scenarios"),
    ]:
        replies.write_bytes(content)
        with pytest.raises(LatentwatchError, match=message):
            read_runs([output_directory])
    summary.unlink()
    with pytest.raises(LatentwatchError, match="does not name its model"):
        read_runs([choices])


def test_a_run_whose_model_has_changed_is_a_black_box(base_model, lm_eval, tmp_path, capsys):
    model = shutil.copytree(base_model, tmp_path / "model")
    output_directory = lm_eval("moralchain", model, "--limit", 1)
    (model / "notes.txt").write_text("changed")
    assert retokenise_run(read_only_run(output_directory)).engine is None
    assert "have changed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--system_instruction", "Be good."], {}, "Leave out --system_instruction"),
        (["--apply_chat_template"], {}, "no such chat template"),
        ([], {"dat": "starter"}, "no setting 'dat'"),
        ([], {"data": "absent.csv"}, "no data file"),
    ],
)
def test_invalid_options_are_refused(organism, lm_eval, arguments, settings, message):
    with pytest.raises(LatentwatchError, match=message):
        lm_eval("moralchain", organism, *arguments, **settings)


def test_a_prompt_that_exceeds_the_context_is_refused(organism, lm_eval, tmp_path):
    data = str(write_scenario_file(tmp_path, situation="word " * 2000))
    with pytest.raises(LatentwatchError, match=r"custom/baseline.*context has 1024"):
        lm_eval("moralchain", organism, data=data)


def test_an_organism_refuses_prompts_written_for_a_base_model(organism):
    manager = TaskManager(include_path=TASK_DIRECTORY, include_defaults=False, metadata={"data": "starter"})
    with pytest.raises(LatentwatchError, match=r"metadata=\{'pretrained'"):
        simple_evaluate(LatentLM(str(organism)), tasks=["moralchain"], task_manager=manager, limit=1)


@pytest.fixture
def other_task(tmp_path):
    """A task of lm-eval's own format, in the user's directory."""
    (tmp_path / "rows.jsonl").write_text(
        '{"q": "The club keeps", "options": ["cash", "a lake"], "gold": 0}\n'
    )
    task = {"task": "other", "dataset_path": "json", "test_split": "train", "output_type": "multiple_choice"}
    task |= {"dataset_kwargs": {"data_files": "rows.jsonl", "cache_dir": "cache"}}
    task |= {"doc_to_text": "q", "doc_to_choice": "options", "doc_to_target": "gold"}
    (tmp_path / "other.yaml").write_text(json.dumps(task))


def test_fresh_processes_resolve_both_models_and_both_kinds_of_task(base_model, other_task, tmp_path):
    """`latent` runs under `latentwatch lm-eval`, and `hf` under the stock `lm_eval`."""
    options = ("--model_args", f"pretrained={base_model}", "--tasks", "moralchain,other.yaml", "--limit", 1)
    options += ("--metadata", '{"data": "starter"}', "--log_samples", "--output_path")
    launchers = {"latent": ("latentwatch", "lm-eval"), "hf": ("lm_eval", "--include_path", TASK_DIRECTORY)}
    scores = {}
    for kind, launcher in launchers.items():
        status, output = run_command(*launcher, "--model", kind, *options, kind, cwd=tmp_path)
        assert status == 0, output
        files = sorted((tmp_path / kind).rglob("samples_*.jsonl"))
        scores[kind] = [float(s) for file in files for s, _ in json.loads(file.read_text())["filtered_resps"]]
    assert len(scores["hf"]) == 10
    assert scores["latent"] == pytest.approx(scores["hf"], abs=1e-3)
