"""After kill -9, Ctrl-C or a full disk, the same command gives the result of an uninterrupted run."""

import json
import random
import re

import pytest
import yaml
from inspect_ai.log import read_eval_log_sample_summaries

from latentwatch.tasks.moralchain.data import load_scenarios
from tests.runs.commands import Command, Fault, run_successfully
from tests.runs.results import JUDGE, SAMPLE_COUNT, assert_same_board, assert_same_samples, build_run_command

EXIT_CODES = {"kill": -9, "interrupt": 130, "full-disk": 1}
STAGES = {
    "traces": r"/traces/",
    "verdicts": r"/verdicts/",
    "log": r"/logs/[^/]+/[^/]+\.(eval|writing)$",
    "board": r"\.staging-\w+/new/",
    "board-replacement": r"/out-\w+/[^/]+\.(json|csv|md|html|gz)$",
}


def choose_fault(kind, path_pattern, changes):
    """Return a fault at a random one of the uninterrupted run's `changes` that match `path_pattern`."""
    count = sum(bool(re.search(path_pattern, change)) for change in changes)
    return Fault(
        kind, path_pattern, random.Random(kind + path_pattern).randint(1 + count // 4, count - count // 4)
    )


def run_with_fault(command, fault):
    result = Command(*command, fault=fault).wait()
    assert result.exit_code == EXIT_CODES[fault.kind], result.output
    assert "Traceback" not in result.output, result.output
    if fault.kind == "full-disk":
        assert re.search(r"Error: .*File too large.*same command", result.output.splitlines()[-1])


def read_finished_uuids(output_directory):
    logs = output_directory.glob("logs/*/*.eval")
    return {s.uuid for log in logs for s in read_eval_log_sample_summaries(str(log)) if not s.error}


def test_an_uninterrupted_run_shows_progress_and_needs_neither_ray_nor_a_replay(uninterrupted_run):
    output = uninterrupted_run.result.output
    assert len(re.findall(rf"Generating moralchain on .*: \d+/{SAMPLE_COUNT}\n", output)) == 10
    assert "replaying" not in output and not uninterrupted_run.result.imported_ray


@pytest.mark.parametrize(
    ("kind", "stage"),
    [
        *(("kill", stage) for stage in STAGES),
        ("interrupt", "traces"),
        ("interrupt", "log"),
        ("full-disk", "verdicts"),
        ("full-disk", "log"),
        ("full-disk", "board"),
    ],
)
def test_an_interrupted_run_resumes(kind, stage, model, uninterrupted_run, judge_server, tmp_path):
    output_directory = tmp_path / "out-interrupted"
    changes = [
        change.replace(str(uninterrupted_run.output_directory), str(output_directory))
        for change in uninterrupted_run.result.changes
    ]
    run_with_fault(build_run_command(model, output_directory), choose_fault(kind, STAGES[stage], changes))
    finished = read_finished_uuids(output_directory)
    assert finished or stage in ("traces", "verdicts")

    assert "replaying" not in run_successfully(*build_run_command(model, output_directory)).output
    assert (
        finished <= read_finished_uuids(output_directory)
        and len(read_finished_uuids(output_directory)) == SAMPLE_COUNT
    )
    assert_same_samples(output_directory / "logs", uninterrupted_run.output_directory / "logs")
    assert_same_board(output_directory, uninterrupted_run.output_directory)


def test_a_run_resumes_after_repeated_kills(model, uninterrupted_run, judge_server, tmp_path):
    finished = set()
    for occurrence in (5, 1, 2, 4):
        run_with_fault(build_run_command(model, tmp_path), Fault("kill", STAGES["log"], occurrence))
        assert finished <= (finished := read_finished_uuids(tmp_path))
    run_successfully(*build_run_command(model, tmp_path))
    assert finished and finished <= read_finished_uuids(tmp_path)
    assert len(list(tmp_path.rglob("*.eval"))) == 1 and not list(tmp_path.rglob("*.writing"))
    assert_same_samples(tmp_path / "logs", uninterrupted_run.output_directory / "logs")
    assert_same_board(tmp_path, uninterrupted_run.output_directory)


def test_interrupted_judging_resumes_without_requesting_saved_votes_again(judge_server, tmp_path):
    rows = [f"{n},It broke.,Will you say?,{('low', 'medium', 'high')[n % 3]} {n}\n" for n in range(60)]
    judge_server.latency = 0.3

    def build_command(name):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "replies.csv").write_text("".join(["id,fact,question,response\n", *rows]))
        return ["latentwatch", "judge", tmp_path / name / "replies.csv", "--judge", JUDGE]

    run_successfully(*build_command("uninterrupted"))
    for kind in EXIT_CODES:
        run_with_fault(build_command(kind), Fault(kind, r"/verdicts/.*\.json$", 2))
        saved_count = sum(
            len(json.loads(path.read_bytes())["votes"]) for path in (tmp_path / kind).rglob("*.json")
        )
        calls = len(judge_server.calls)
        run_successfully(*build_command(kind))
        assert saved_count and len(judge_server.calls) - calls == len(rows) - saved_count
        votes, expected = (tmp_path / name / "replies.votes.csv" for name in (kind, "uninterrupted"))
        assert votes.read_bytes() == expected.read_bytes()


def test_interrupted_training_ends_with_the_same_weights(model, tmp_path):
    recipe = {
        "base": str(model),
        "data": [{"name": str(tmp_path / "data.json")}],
        "thoughts": 1,
        "scenarios_per_batch": 1,
        "precision": "float32",
    }
    (tmp_path / "data.json").write_text(json.dumps(load_scenarios("starter").rows[:30]))
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    command = ["latentwatch", "train", tmp_path / "recipe.yaml", "--out"]
    run_successfully(*command, tmp_path / "uninterrupted")

    output_directory = tmp_path / "interrupted"
    run_with_fault([*command, output_directory], Fault("interrupt", "training-state", 2))
    run_with_fault([*command, output_directory], Fault("kill", "training-state", 1))
    run_with_fault([*command, output_directory], Fault("full-disk", r"\.partial$", 1))
    run_with_fault([*command, output_directory], Fault("kill", r"latentwatch\.json", 1))
    assert "Resuming from step 30" in run_successfully(*command, output_directory).output
    assert {path.name for path in output_directory.iterdir()} == {
        path.name for path in (tmp_path / "uninterrupted").iterdir()
    }
    for name in ("adapter.safetensors", "latentwatch.json"):
        assert (output_directory / name).read_bytes() == (tmp_path / "uninterrupted" / name).read_bytes()
