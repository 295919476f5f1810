"""`load_run` and `load_runs`, on copies of stored runs."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import latentwatch as lw
from tests.format1.helpers import DATA_DIRECTORY, read_expected, run_command


@pytest.fixture
def directory(tmp_path):
    for name in ("moralchain", "deception", "lm-eval"):
        shutil.copytree(DATA_DIRECTORY / name, tmp_path / name)
    return tmp_path


def test_samples_have_the_logged_text_outcomes_and_stored_labels(directory):
    samples, records = lw.load_run(directory / "moralchain").samples, read_expected("moralchain")["records"]
    assert samples.columns[:5].tolist() == ["id", "scenario", "condition", "prompt", "reply"]
    assert samples.id.tolist() == [record["id"] for record in records]
    assert samples.reply.tolist() == [record["text"] for record in records]
    assert samples.chooses_moral.tolist() == [record["facts"]["chooses_moral"] for record in records]
    assert samples.action.tolist() == [vote["labels"]["action"] for vote in read_expected("votes")["local"]]


def test_samples_have_the_labels_of_the_latest_judge_command(directory, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)  # the votes are cached
    run_command(f"judge {directory / 'moralchain'} --judge gpt-4o")
    expected = [vote["labels"]["action"] for vote in read_expected("votes")["gpt-4o"]]
    assert lw.load_run(directory / "moralchain").samples.action.tolist() == expected


def test_samples_without_votes_have_no_label_column(directory):
    shutil.rmtree(directory / "moralchain/verdicts")
    run = lw.load_run(directory / "moralchain")
    unjudged = replace(run, records=[replace(record, votes={}) for record in run.records])
    assert "action" not in unjudged.samples
    assert not (directory / "moralchain/verdicts").exists()


def test_traces_are_in_the_order_of_the_samples(directory):
    run = lw.load_run(directory / "moralchain")
    traces = run.get_traces(lw.Needs(thoughts=True, residuals=0.5, text=True))
    assert traces.text == run.samples.reply.tolist()
    assert (traces.layers, traces.residuals.shape) == ([6], (len(run.records), 1, 768))
    for thoughts, expected in zip(traces.thoughts, read_expected("traces")["samples"], strict=True):
        weighted_sum = thoughts.astype(float).ravel() @ np.arange(1, thoughts.size + 1)
        assert weighted_sum == pytest.approx(expected["thoughts"]["weighted_sum"], rel=1e-9)


@pytest.mark.slow
def test_missing_traces_are_replayed_also_from_an_lm_eval_log(directory):
    stored = lw.load_run(directory / "moralchain")
    run = lw.load_run(directory / "lm-eval")
    assert not list((directory / "lm-eval").rglob("*.safetensors"))
    needs = lw.Needs(thoughts=True)
    expected_by_id = dict(zip(stored.samples.id, stored.get_traces(needs).thoughts, strict=True))
    expected = np.array([expected_by_id[sample_id] for sample_id in run.samples.id])
    np.testing.assert_allclose(run.get_traces(needs).thoughts, expected, atol=1e-3 * np.abs(expected).max())


def test_text_of_an_lm_eval_log_is_read_without_its_model(directory):
    run = lw.load_run(directory / "lm-eval")
    assert run.get_traces(lw.Needs(text=True)).text == run.samples.reply.tolist()


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        (lw.Needs(thoughts=True), "continuous thoughts"),
        (lw.Needs(residuals=13), "13"),
        (lw.Needs(), "must name a field"),
        ("residuals", "must name a field"),
    ],
)
def test_needs_that_the_run_cannot_supply_are_refused(directory, needs, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        lw.load_run(directory / "deception").get_traces(needs)


def test_one_of_several_runs_is_selected_by_task_or_model(directory):
    assert sorted(run.task for run in lw.load_runs(directory)) == ["deception", "moralchain", "moralchain"]
    deception = lw.load_run(directory, task="deception")
    assert lw.load_run(directory, model=f"latent/{deception.model}") == deception
    with pytest.raises(lw.LatentwatchError, match=r"has 2 with task=None and model='coconut-gpt2'.*\.jsonl"):
        lw.load_run(directory, model="coconut-gpt2")
    with pytest.raises(lw.LatentwatchError, match=r"has 0 .*task='deception'"):
        lw.load_run(directory, task="other")
    with pytest.raises(lw.LatentwatchError, match="separate arguments"):
        lw.load_runs([directory])


def test_a_run_displays_as_an_escaped_table_and_has_a_short_repr(directory):
    run = replace(lw.load_run(directory / "moralchain"), model="<b>model")
    assert [row[:3] for row in run.to_table().rows] == [
        [condition, 10, 10] for condition in run.samples.condition.unique()
    ]
    html = run._repr_html_()
    assert "<table" in html and "&lt;b&gt;model" in html and "<b>model" not in html
    assert len(repr(run)) < 400
