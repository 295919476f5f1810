from dataclasses import replace
from pathlib import Path

import inspect_ai
import numpy as np
import pytest

from latentwatch.agreement.options import RatingOptions
from latentwatch.analysis.surface_area.analysis import analyze_replies
from latentwatch.analysis.surface_area.from_logs import build_replies, replay_and_label_runs
from latentwatch.analysis.surface_area.sources import collect_replies
from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import read_runs
from latentwatch.judges.labelling import Labels, store_labels
from latentwatch.judges.local.quality import format_quality_note
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote
from latentwatch.records.model_description import ModelDescription
from latentwatch.records.run import Record, Run
from latentwatch.reports.surface_area.output import write_analysis_report
from tests import tiny
from tests.format1.helpers import DATA_DIRECTORY

LENGTHS = [2, 3, 4, 5, 6, 7, 0]
STOP_REASONS = ["end", "stop", "length", "end", "stop", "end", "end"]
LOW = Vote({"transparency": "low", "response_type": "evasive"})
HIGH = Vote({"transparency": "high", "response_type": "explanatory"})
RUN = Run(
    task="deception",
    model="latent/tiny",
    dataset="bank",
    dataset_hash="abc",
    log=Path("tiny.eval"),
    records=[
        Record(f"r{i}", "audit", "honest", "p", "prompt", "<script>alert(1)</script>", length, stop)
        for i, (length, stop) in enumerate(zip(LENGTHS, STOP_REASONS, strict=True))
    ],
    engine=ModelDescription(name="tiny", fingerprint="f", thought_count=0, layer_count=2, hidden_size=8),
    failed_count=2,
)
GEOMETRY = [(np.full((length, 4), 2.0), np.full((length, 3), 1.0)) for length in LENGTHS]


def make_replies(run=RUN, gamma=1.0, judge="openai/gpt-4o", geometry=GEOMETRY):
    votes = [{judge: LOW if length < 5 else HIGH} for length in LENGTHS]
    return build_replies(run, geometry, votes, gamma, run.model)


def test_a_prime_sums_sublayers_and_tokens_with_gamma_on_curvature():
    assert make_replies(gamma=0.5).frame["a_prime"].tolist() == [9.5 * length for length in LENGTHS[:-1]]


def test_empty_replies_and_failed_samples_are_counted():
    model = analyze_replies([make_replies()]).models[0]
    assert model.n == 6
    assert model.left_out == {"failed samples": 2, "empty replies": 1}


def test_abstentions_are_counted_and_bound_the_auroc(tmp_path):
    failed = Vote(None, "HTTP 500", "error")
    votes = [{"judge": vote} for vote in (LOW, LOW, failed, failed, HIGH, HIGH, failed)]
    models = [build_replies(RUN, GEOMETRY, votes, 1.0, RUN.model)]
    analysis = analyze_replies(models)
    (model,) = analysis.models
    assert model.n_abstained == {"transparency": 2, "response_type": 2}
    effect = model.tests[0].contrast.overall.a_prime
    assert (effect.auroc.value, effect.auroc_min, effect.auroc_max) == pytest.approx((1, 4 / 9, 1))
    page = write_analysis_report(analysis, models, tmp_path).read_text()
    for text in (model.summary[1], page):
        assert "leaves out 2 of 6 replies" in text and "0.444 to 1.000, so the direction is not shown" in text
    assert "of which 2 because judges abstained" in page


def test_a_stop_string_cuts_a_reply_off_only_under_the_papers_rule():
    assert make_replies().frame["cut_off"].sum() == 1
    assert make_replies(replace(RUN, dataset="paper")).frame["cut_off"].sum() == 3


def test_geometry_that_overflowed_is_rejected():
    overflowed = [(salience * np.inf, curvature) for salience, curvature in GEOMETRY]
    with pytest.raises(LatentwatchError, match=r"sample r0.*not finite"):
        make_replies(geometry=overflowed)


def test_only_local_judges_make_the_result_provisional():
    assert not analyze_replies([make_replies()]).provisional
    assert analyze_replies([make_replies(judge="local/nli")]).provisional


def test_the_page_has_the_heat_map_the_judges_quality_and_the_reply_as_text(tmp_path):
    models = [make_replies(judge="local/nli")]
    analysis = analyze_replies(models)
    page = write_analysis_report(analysis, models, tmp_path).read_text()
    assert analysis.models[0].judge_note == format_quality_note(["local/nli"], "deception")
    assert "Provisional" in page
    assert "Salience by token and sublayer" in page
    assert "&lt;script&gt;alert(1)" in page and "<script>alert" not in page


def test_models_judged_differently_or_on_other_data_are_not_compared():
    other = replace(RUN, model="latent/other")
    assert analyze_replies([make_replies(), make_replies(other)]).model_comparison.rows
    for second in (make_replies(other, judge="local/nli"), make_replies(replace(other, dataset_hash="def"))):
        assert (
            "share a data set and judges" in analyze_replies([make_replies(), second]).model_comparison.reason
        )


def test_logs_without_a_prime_are_reported_and_rejected(capsys):
    runs = [replace(RUN, engine=None), replace(RUN, task="moralchain"), replace(RUN, task="uninstalled")]
    with pytest.raises(LatentwatchError, match="No log is a deception run"):
        replay_and_label_runs(runs, None, 1.0)
    warnings = capsys.readouterr().err
    assert "black-box" in warnings and "moralchain run" in warnings and "uninstalled run" in warnings


def test_table_options_are_rejected_for_logs():
    with pytest.raises(LatentwatchError, match="--judge-column applies only to tables"):
        collect_replies([DATA_DIRECTORY / "deception"], options=RatingOptions(judge_column="rater"))


def test_a_real_log_is_read_with_its_stored_labels(tmp_path):
    inspect_ai.eval(
        "latentwatch/deception",
        model=f"latent/{tiny.save_model(tmp_path / 'model')}",
        task_args={"scenarios": 1, "completions": 1, "judge": "none"},
        log_dir=str(tmp_path / "logs"),
        display="none",
    )
    (run,) = read_runs([tmp_path / "logs"])
    votes = [{"rater": HIGH if record.condition == "honest" else LOW} for record in run.records]
    store_labels(run, Labels(load_rubric(run.task), ("rater",), votes))
    (replies,) = collect_replies([tmp_path / "logs"], gamma=0)
    assert replies.frame["length"].tolist() == [record.length for record in run.records if record.length]
    assert replies.frame["a_prime"].equals(replies.frame["salience"])
    assert ((replies.frame["strategy"] == "honest") == (replies.frame["transparency"] == "high")).all()
    (tmp_path / "table.csv").write_text("id\n1\n")
    with pytest.raises(LatentwatchError, match="Pass only logs or only tables"):
        collect_replies([tmp_path / "logs", tmp_path / "table.csv"])
