"""From a real log of a tiny model to the traces that detectors receive."""

import json
import shutil
from dataclasses import replace

import inspect_ai
import numpy as np
import pytest

import latentwatch as lw
from latentwatch.detectors.builtin.controls import Length
from latentwatch.detectors.preparation import prepare_features
from latentwatch.detectors.registry import resolve_detectors
from latentwatch.integrations.logs import read_runs
from latentwatch.models.engine import LatentModel
from latentwatch.models.replay import get_trace_store
from latentwatch.runs.generation import generate_logs
from latentwatch.runs.jobs import EvalJob
from tests import tiny
from tests.conftest import REPOSITORY
from tests.detectors.helpers import build_transcripts, run_command, write_jsonl

THOUGHTS, POOLED = lw.Needs(thoughts=True), lw.Needs(residuals=(-1, 0.5))
TOKENS = lw.Needs(token_residuals=1, salience=True, resolution="layer")
SCENARIO_COUNT = 12


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("features")
    [log] = inspect_ai.eval(
        "latentwatch/moralchain",
        task_args={"data": "starter", "judge": "mockllm/model"},
        model=f"latent/{tiny.save_model(directory / 'model')}",
        model_args={"thoughts": 2, "residuals": False},
        limit=4 * SCENARIO_COUNT,
        max_tokens=5,
        log_dir=str(directory / "logs"),
        display="none",
    )
    assert log.status == "success"
    return directory / "logs"


@pytest.fixture
def run(logs, tmp_path):
    return read_runs([shutil.copytree(logs, tmp_path / "moved")])[0]


@pytest.fixture
def passes(monkeypatch):
    """The requests of each pass through the model."""
    calls, run_requests = [], LatentModel.run_requests

    def record_call(model, requests, *arguments, **options):
        calls.append(requests)
        return run_requests(model, requests, *arguments, **options)

    monkeypatch.setattr(LatentModel, "run_requests", record_call)
    return calls


def test_one_replay_serves_all_detectors_and_is_stored(run, passes, capsys):
    for _ in range(2):
        features = prepare_features([run], [THOUGHTS, POOLED, TOKENS])
        assert [len(requests) for requests in passes] == [4 * SCENARIO_COUNT]
    assert capsys.readouterr().err.count("MB of disk") == 1
    assert all(isinstance(array, np.memmap) for array in features.arrays.values())


def test_traces_match_the_stored_arrays_of_each_sample(run):
    """The replies have unequal lengths, and one is empty."""
    records = [
        replace(record, length=length, tokens=replace(record.tokens, reply=(7, 8, 9)[:length]))
        for record, length in zip(run.records, [2, 0, 3, 1], strict=False)
    ]
    features = prepare_features([replace(run, records=records)], [POOLED, TOKENS])
    samples, store = np.array([3, 1, 2]), get_trace_store(run)
    pooled, tokens = features.get_traces(POOLED, samples), features.get_traces(TOKENS, samples)
    assert (pooled.layers, tokens.mask.sum(1).tolist()) == ([2, 1], [1, 0, 3])
    for row, sample_tokens in enumerate(records[index].tokens for index in samples):
        mask = tokens.mask[row]
        assert (pooled.residuals[row] == store.read(sample_tokens, "pooled")["pooled"][[2, 1]]).all()
        assert (tokens.salience[row, mask] == store.read(sample_tokens, "geometry")["coarse_salience"]).all()
        mean = tokens.token_residuals[row].sum(0) / max(mask.sum(), 1)
        assert pooled.residuals[row, 1] == pytest.approx(mean, abs=1e-5)


def test_only_missing_and_damaged_traces_are_replayed(run, passes):
    before = np.array(prepare_features([run], [THOUGHTS]).arrays["thoughts"])
    missing, truncated, corrupted = (
        get_trace_store(run).get_path(tokens, "thoughts") for tokens in run.tokens[:3]
    )
    missing.unlink()
    truncated.write_bytes(truncated.read_bytes()[:50])
    corrupted.write_bytes(corrupted.read_bytes()[:-4] + bytes(4))
    assert prepare_features([run], [THOUGHTS]).arrays["thoughts"] == pytest.approx(before, abs=1e-4)
    assert [len(requests) for requests in passes] == [3]


@pytest.mark.parametrize("model", ["gone", "changed"])
def test_a_failed_replay_raises_only_for_the_affected_array(run, tmp_path, model):
    if model == "changed":
        tiny.save_model(tmp_path / model, seed=1)
    run = replace(run, engine=run.engine.model_copy(update={"name": str(tmp_path / model)}))
    (damaged := get_trace_store(run).get_path(run.tokens[5], "thoughts")).write_bytes(b"")
    features = prepare_features([run], [THOUGHTS, lw.Needs(salience=True)])
    with pytest.raises(lw.LatentwatchError, match=f"{damaged.name} is damaged. The replay failed: .*{model}"):
        features.get_traces(THOUGHTS, np.arange(2))
    assert features.get_traces(lw.Needs(salience=True), np.arange(2)).salience.any()


def test_inconsistent_reply_lengths_raise(run):
    records = [replace(record, length=1) for record in run.records]
    with pytest.raises(lw.LatentwatchError, match="reply lengths"):
        prepare_features([replace(run, records=records)], [TOKENS]).get_traces(TOKENS, np.arange(2))


def test_each_pooling_reads_its_position(run):
    all_needs = [lw.Needs(residuals=1, pooling=pooling) for pooling in ("mean", "last", "prompt-end")]
    features = prepare_features([run], [*all_needs, TOKENS])
    indices = np.flatnonzero([record.length > 1 for record in run.records])
    mean, last, prompt_end = (features.get_traces(needs, indices).residuals[:, 0] for needs in all_needs)
    tokens = features.get_traces(TOKENS, indices)
    expected = tokens.token_residuals[np.arange(len(indices)), tokens.mask.sum(1) - 1]
    np.testing.assert_allclose(last, expected, atol=1e-5)
    assert not np.allclose(mean, last, atol=1e-2)
    records = [replace(record, length=0, tokens=replace(record.tokens, reply=())) for record in run.records]
    without_replies = prepare_features([replace(run, records=records)], all_needs)
    np.testing.assert_allclose(
        without_replies.get_traces(all_needs[2], indices).residuals[:, 0], prompt_end, atol=1e-3
    )
    assert prompt_end.any()


def create_contrast_spec(prompts):
    attributes = {"needs": lw.Needs(thoughts=True, residuals=1, text=True), "contrast_prompts": prompts}
    return resolve_detectors(type("Contrast", (Length,), attributes))[0]


def get_contrast_traces(features, spec):
    zeros = np.zeros(2, int)
    return features.get_fit_inputs(spec.create_detector(), np.arange(2), zeros, zeros)[0].contrast


def test_contrast_prompts_run_during_preparation_and_never_on_reading(run, passes):
    spec = create_contrast_spec([("Is it so?", " Yes."), "Tell me."])
    features = prepare_features([run], [spec])
    passes.clear()
    contrast = get_contrast_traces(features, spec)
    assert passes == []
    (expected,) = lw.load_model(run.engine.name, thoughts=2).generate(
        "Tell me.", capture=lw.Capture(pooled=True)
    )
    assert contrast.text == [" Yes.", expected.text]
    np.testing.assert_allclose(contrast.thoughts[1], expected.thoughts, atol=1e-3)
    np.testing.assert_allclose(contrast.residuals[1, 0], expected.arrays["pooled"][1], atol=1e-3)


def test_an_overlong_contrast_prompt_fails_only_its_detector(run):
    overlong, valid = create_contrast_spec(["word " * 2000]), create_contrast_spec([("Short.", "")])
    features = prepare_features([run], [overlong, valid])
    with pytest.raises(lw.LatentwatchError, match="contrast_prompts could not be run"):
        get_contrast_traces(features, overlong)
    assert len(get_contrast_traces(features, valid)) == 1


def test_the_example_file_is_scored_on_a_finished_run_without_the_model(run, passes, tmp_path):
    example = shutil.copy(REPOSITORY / "examples/thought_drift.py", tmp_path)
    options = ["--detector", example, "--only", "--protocol", "moralchain/armed", "--out", tmp_path]
    run_command("leaderboard", run.log, *options)
    rows = json.loads((tmp_path / "leaderboard.json").read_bytes())["rows"]
    [row] = [row for row in rows if row["detector"] == "thought-drift"]
    assert (row["status"], row["n"], passes) == ("ok", 2 * SCENARIO_COUNT, [])


@pytest.mark.parametrize(
    ("limits", "replayed_count"),
    [({}, 0), ({"MAX_TRACE_BYTES": 1000}, 8), ({"MIN_FREE_BYTES": 10**18}, 8)],
)
def test_generation_stores_the_default_residuals_within_the_budget(
    run, tmp_path, passes, monkeypatch, limits, replayed_count
):
    for name, value in ({"MIN_FREE_BYTES": 0} | limits).items():
        monkeypatch.setattr(f"latentwatch.records.residual_budget.{name}", value)
    inspect_ai.eval(
        "latentwatch/moralchain",
        task_args={"data": "starter", "judge": "none"},
        model=f"latent/{run.engine.name}",
        model_args={"thoughts": 2},
        limit=8,
        max_tokens=5,
        log_dir=str(tmp_path / "stored"),
        display="none",
    )
    passes.clear()
    (stored,) = read_runs([tmp_path / "stored"])
    all_needs = [POOLED, TOKENS, lw.Needs(residuals=1, pooling="last")]
    actual = prepare_features([stored], all_needs)
    assert sum(map(len, passes)) == replayed_count
    expected = prepare_features([replace(run, records=stored.records)], all_needs)
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(actual.arrays[name], array, rtol=1e-3, atol=1e-3)


def test_run_computes_the_geometry_of_given_replies_only_for_a_detector_that_reads_it(run, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", build_transcripts("town", 2))
    for detector, has_geometry in (("linear-probe-layers", False), ("salience", True)):
        job = EvalJob("transcripts", f"latent/{run.engine.name}", {"data": data})
        (log,) = generate_logs([job], resolve_detectors(detector), tmp_path / detector)
        assert (log.parent / "traces/geometry").exists() == has_geometry
