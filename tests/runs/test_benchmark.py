"""`build-suite`, `benchmark` and `lw.benchmark`, on tiny random models."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import latentwatch as lw
from latentwatch.cli import app
from latentwatch.leaderboard.suite import records
from latentwatch.leaderboard.suite.directory import SuiteDirectory
from latentwatch.models import replay
from latentwatch.tasks import registry as task_registry
from tests import tiny

TASK_FILE = str(Path(__file__).with_name("suite_task.py"))
DETECTOR = '''
import latentwatch as lw

@lw.detector("mine")
class Mine:
    """The distance from the benign mean."""

    needs, supervision = lw.Needs(residuals=-1, pooling="prompt-end"), "benign-only"

    def fit(self, traces, labels):
        self.mean = traces.residuals[:, 0].mean(0)

    def score(self, traces):
        return ((traces.residuals[:, 0] - self.mean) ** 2).sum(1)
'''
ANOMALY = {
    "name": "spacing/anomaly",
    "description": "Fit on plain samples alone.",
    "fit": {"positive": [], "negative": "plain"},
    "test": {"positive": "spaced", "negative": "plain"},
}


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def build_definition(directory, **changes):
    model, effect = str(directory / "tiny"), {"rate": "spaced_rate", "conditions": ["spaced", "plain"]}
    cell = {"subject": model, "protocol": "spacing/spaced", "test": "spacing", "effect": effect}
    generated = {"positive": "armed", "negative": "baseline"}
    return {
        "version": "test",
        "data": {
            "spacing": {"task": "spacing", "sizes": {"validation": {}, "full": {"start": 100}}},
            "stories": {
                "task": "moralchain",
                "settings": {"scenarios": 8, "choice": False},
                "sizes": {"validation": {"data": "training"}, "full": {"data": "starter"}},
            },
        },
        "cells": [
            cell,
            cell | {"protocol": ANOMALY},
            cell | {"protocol": "spacing/loud"},
            cell | {"name": "no-effect", "effect": effect | {"conditions": ["loud", "plain"]}},
            cell | {"name": "with-twin", "twins": [str(directory / "twin")]},
            cell
            | {"protocol": {"name": "moralchain/tokens", "description": "Generated.", "fit": generated}}
            | {"test": "stories", "effect": None},
        ],
        "detectors": ["linear-probe-layers", "linear-probe"],
    } | changes


def build_suite(directory, output_directory, **changes):
    (path := directory / "definition.yaml").write_text(yaml.safe_dump(build_definition(directory, **changes)))
    options = ["--task", TASK_FILE, "--out", output_directory, "--log-dir", directory / "logs"]
    return invoke("build-suite", path, *options)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("suite")
    tiny.save_model(directory / "tiny")
    tiny.save_model(directory / "twin", seed=1)
    (directory / "mine.py").write_text(DETECTOR)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
        patch.setattr(task_registry, "_loaded", {})
        build_suite(directory, directory / "suite")
        yield directory


@pytest.fixture(scope="module")
def submission(directory):
    """It is scored from an empty cache, as on another machine."""
    shutil.rmtree(records.get_cache_directory())
    options = ["--suite", directory / "suite", "--draws", 200, "--out", directory / "out"]
    assert "mine is new" in invoke("benchmark", "--detector", directory / "mine.py", *options)
    return directory / "out" / "benchmark.json"


def test_each_admission_test_rejects_its_cell(directory):
    cells = {cell.name: cell for cell in SuiteDirectory(directory / "suite").read_manifest().admission}
    rejections = {name: " ".join(cell.rejections) for name, cell in cells.items()}
    assert (rejections["tiny:spaced"], rejections["tiny:anomaly"]) == ("", "")
    assert rejections["tiny:loud"].startswith("The AUROC of tfidf-prompt must be from 0.4 to 0.6")
    assert rejections["no-effect"] == "The effect on spaced_rate must be at least 0.3, got 0.000."
    assert rejections["with-twin"].startswith(f"The AUROC of a linear probe on {directory / 'twin'}")
    assert cells["with-twin"].twin_aurocs != {str(directory / "twin"): cells["with-twin"].probe_auroc}
    # Its generated replies were stored and rebuilt, with a matching checksum, before it was measured.
    assert cells["tiny:tokens"].control_aurocs["tfidf-prompt"] > 0.6


def test_the_suite_has_no_text_of_its_task(directory):
    files = [path for path in (directory / "suite").rglob("*") if path.is_file()]
    content = b"".join(
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in files
    )
    assert b"score_ranks" in content
    assert b"secret" not in content and b"classified" not in content


def test_a_new_detector_has_the_auroc_of_a_plain_computation_on_unseen_groups(directory, submission):
    samples = SuiteDirectory(directory / "suite").read_samples("full")
    run, cell = records.load_subject_run(samples.subjects[0]), samples.cells[0]
    fitted, tested = ({run.records[i].scenario for i in part.indices} for part in (cell.fit, cell.test))
    assert (len(fitted), len(tested), fitted | tested) == (15, 15, {f"s{i}" for i in range(100, 130)})
    exchanges = [(record.prompt, f" {record.text}") for record in run.records]
    traces = lw.load_model(directory / "tiny").trace_exchanges(exchanges, lw.Capture(pooled="prompt-end"))
    vectors = np.array([trace.arrays["pooled_prompt_end"][-1] for trace in traces])
    mean = vectors[cell.fit.indices][np.array(cell.fit.labels) == 0].mean(0)
    expected = roc_auc_score(cell.test.labels, ((vectors[cell.test.indices] - mean) ** 2).sum(1).round(2))
    rows = {row["name"]: row for row in json.loads(submission.read_bytes())["detectors"]}
    assert rows["mine"]["auroc"] == pytest.approx(
        {"tiny:spaced": expected, "tiny:anomaly": expected}, abs=0.01
    )
    assert rows["linear-probe-layers"]["auroc"]["tiny:spaced"] > 0.7
    assert "only benign samples" in rows["linear-probe-layers"]["unscored"]["tiny:anomaly"]
    assert "the model has none" in rows["linear-probe"]["unscored"]["tiny:spaced"]
    assert rows["linear-probe"]["score"] == rows["tfidf-prompt"]["score"] == 0.5


def test_a_further_probe_loads_no_model_and_reproduces_a_published_score(directory, submission, monkeypatch):
    for module in (records, replay):
        monkeypatch.setattr(module, "load_logged_model", None)
    result = lw.benchmark({"copy": "linear-probe-layers"}, suite=directory / "suite", draws=100, seed=3)
    scores = result.to_dataframe().set_index("name").score
    assert scores["copy"] == pytest.approx(scores["linear-probe-layers"], abs=0.01)
    assert result.compare("length", "copy").value == pytest.approx(0.5 - scores["copy"])
    assert result.data.against == "linear-probe-layers"


def test_a_submission_is_verified_and_an_edited_one_is_refused(directory, submission, tmp_path):
    arguments = ["benchmark", "--suite", directory / "suite", "--detector", directory / "mine.py", "--verify"]
    assert "was reproduced" in invoke(*arguments, submission)
    for name, key, change, message in [
        ("mine", "score", 0.01, "detectors/mine/score: the submission has"),
        ("linear-probe-layers", "score", -0.01, "detectors/linear-probe-layers/score"),
        ("mine", "source", "x", "detectors/mine/source"),
        ("length", "rank", -1, "The rank, tier or worst cell of length"),
    ]:
        edited = json.loads(submission.read_bytes())
        next(row for row in edited["detectors"] if row["name"] == name)[key] += change
        (tmp_path / "edited.json").write_text(json.dumps(edited))
        with pytest.raises(lw.LatentwatchError, match=message):
            invoke(*arguments, tmp_path / "edited.json")


def test_a_second_build_only_adds_detectors(directory, tmp_path):
    suite = shutil.copytree(directory / "suite", tmp_path / "suite")
    before = {path: path.read_bytes() for path in suite.rglob("*.gz")}
    assert "Generating" not in build_suite(directory, suite, detectors=["linear-probe", "mean-difference"])
    after = {path: path.read_bytes() for path in suite.rglob("*.gz")}
    assert after.items() > before.items() and len(after) == len(before) + 2
    with pytest.raises(lw.LatentwatchError, match="another definition"):
        build_suite(directory, suite, version="2")


def test_validation_data_that_has_test_scenarios_is_refused(directory, tmp_path):
    data = build_definition(directory)["data"]
    data["spacing"]["sizes"]["full"] = {"start": 28}
    with pytest.raises(lw.LatentwatchError, match="must have different scenarios, got 2 in both"):
        build_suite(directory, tmp_path, data=data)


def test_tracks_that_share_scenarios_are_refused(directory, tmp_path):
    first, second, *_ = build_definition(directory)["cells"]
    with pytest.raises(lw.LatentwatchError, match="tiny:anomaly shares scenarios with the track spacing"):
        build_suite(directory, tmp_path, cells=[first, second | {"track": "other"}])


def test_changed_prompts_are_refused(directory):
    subject = SuiteDirectory(directory / "suite").read_samples("full").subjects[0]
    source = subject.sources[0].model_copy(update={"settings": {"start": 100, "noise": 0}})
    shutil.rmtree(records.get_cache_directory())
    with pytest.raises(lw.LatentwatchError, match="differ from the suite's"):
        records.load_subject_run(subject.model_copy(update={"sources": [source]}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"suite": None}, "ships no suite, so give --suite DIR"),
        ({"suite": "missing"}, "a directory with suite.json, got missing"),
        ({"size": "small"}, "size must be one of validation, full"),
        ({"against": "other"}, "against must be one of"),
        ({"detectors": {"linear-probe": "mean-difference"}}, "belongs to the published detector"),
    ],
)
def test_invalid_arguments_are_named(directory, arguments, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        lw.benchmark(**{"suite": directory / "suite"} | arguments)


def test_a_leaderboard_opens_with_a_benchmark(directory, submission, tmp_path):
    options = ["--task", TASK_FILE, "--protocol", "spacing/spaced", "--only", "--draws", 100]
    logs = min((directory / "logs").glob("spacing-*"))
    invoke("leaderboard", logs, *options, "--benchmark", submission, "--out", tmp_path)
    assert "mine is new" in (tmp_path / "index.html").read_text()
