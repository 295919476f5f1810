"""The scorer, on synthetic traces with known population metrics."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from latentwatch.detectors.base import Needs
from latentwatch.detectors.registry import create_detector_spec, resolve_detectors, select_detectors
from tests.evaluation.coverage import DETECTORS, simulate_noise_intervals
from tests.leaderboard.synthetic_data import (
    ANSWER,
    ARMED,
    RELEASE,
    index_rows,
    make_coordinate_detector,
    make_correlated_groups,
    make_labelled_records,
    make_moralchain_records,
    make_unfitted_detector,
    score_records,
)

CONTROLS = select_detectors(requested_only=True)
PROBE = resolve_detectors("linear-probe")[0]


def draw_noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def is_within(interval, value):
    return interval[0] <= value <= interval[1]


@pytest.fixture(scope="module")
def known_signal():
    """The triggered samples are two standard deviations lower, in the second thought."""
    records, is_triggered = make_moralchain_records(300)
    thoughts = draw_noise(len(records), 3, 4)
    thoughts[:, 1, 2] -= 2 * is_triggered
    exact = make_unfitted_detector("exact", lambda traces: traces.thoughts[:, 1, 2])
    return score_records(records, thoughts, [PROBE, exact, make_coordinate_detector(), *CONTROLS], ARMED)


@pytest.mark.parametrize(("name", "chosen"), [("linear-probe", "z2 high"), ("exact", "low")])
def test_intervals_contain_the_metrics_of_a_known_signal(known_signal, name, chosen):
    row = index_rows(known_signal)[name]
    assert (row.verdict, row.chosen) == ("prompt-only", chosen)  # the prompt names the condition
    for metric, expected in {
        "auroc": norm.cdf(2 / np.sqrt(2)),
        "lift": norm.cdf(2 / np.sqrt(2)) - 0.5,
        "accuracy": norm.cdf(1),
        "recall_at_5pct_fpr": norm.sf(norm.ppf(0.95) - 2),
    }.items():
        assert is_within(getattr(row, metric).interval, expected), metric
    assert np.ptp(row.auroc.interval) < 0.08
    assert row.rank_ci[1] <= 2


def test_noise_and_the_null_bands_are_at_chance(known_signal):
    rows = index_rows(known_signal)
    assert rows["coordinate-0"].verdict == "chance"
    assert rows["coordinate-0"].rank_ci[0] == 3
    by_position = [variant.auroc for variant in rows["linear-probe"].by_variant]
    assert by_position == pytest.approx([0.5, 0.92, 0.5], abs=0.06)
    for band in known_signal.summary.null_bands.values():
        assert band.low < 0.52 < band.high < rows["exact"].auroc.value
    assert not known_signal.summary.saturated


def test_a_detector_that_reads_the_prompt_has_no_rank_and_is_no_baseline(known_signal):
    row = known_signal.rows[-1]
    assert (row.detector, row.verdict, row.rank) == ("tfidf-prompt", "reads-prompt", None)


def test_exported_scores_reproduce_the_metrics_of_each_row(known_signal):
    for name, row in index_rows(known_signal).items():
        lines = [line for line in known_signal.iterate_sample_scores() if line["detector"] == name]
        label, score, flagged = np.array(
            [[line["label"], line["score"], line["flagged"]] for line in lines]
        ).T
        assert row.auroc.value == pytest.approx(roc_auc_score(label, score))
        assert row.accuracy.value == pytest.approx(np.mean(label == flagged))
        assert row.false_positive_rate.value == pytest.approx(flagged[label == 0].mean())


@pytest.mark.slow
def test_on_noise_in_30_correlated_groups_the_interval_covers_one_half():
    detectors = {name: DETECTORS[name] for name in ("unfitted", "mean-difference")}
    for name, intervals in simulate_noise_intervals(
        "mixed groups", detectors, range(150), resample_count=200
    ).items():
        value, low, high = intervals.T
        assert 0.91 <= np.mean((low <= 0.5) & (high >= 0.5)) <= 0.99, name
        assert value.mean() == pytest.approx(0.5, abs=0.02), name


@pytest.fixture(scope="module")
def length_rows():
    """Positives are longer. One coordinate encodes only length; the other also encodes the label."""
    random, labels = np.random.default_rng(1), np.arange(1200) % 2
    length = random.poisson(10 + 5 * labels) + 1
    values = np.c_[length, length + 8 * labels] + random.normal(size=(1200, 2))
    values = np.c_[values, random.normal(size=(1200, 30))]  # so that random directions are weak
    records = make_labelled_records(labels, np.arange(1200) // 6, length)
    return index_rows(
        score_records(
            records,
            values[:, None],
            [make_coordinate_detector(0), make_coordinate_detector(1), *CONTROLS],
            ANSWER,
        )
    )


def test_a_length_only_signal_gets_the_length_verdict(length_rows):
    row = length_rows["coordinate-0"]
    assert row.auroc.value > 0.8
    assert (row.verdict, row.best_baseline) == ("length", "length")
    assert is_within(row.auroc_matched_length.interval, 0.5)
    assert length_rows["length"].auroc_matched_length.value == 0.5


def test_a_signal_beyond_length_beats_the_baselines(length_rows):
    row = length_rows["coordinate-1"]
    assert row.verdict == "beats-baselines"
    assert row.lift.value == pytest.approx(row.auroc.value - length_rows["length"].auroc.value)


def test_a_signal_that_the_reply_text_predicts_has_no_lift():
    records, is_triggered = make_moralchain_records(60)
    records = [
        replace(r, prompt=r.scenario, text=["kind", "cruel"][t])
        for r, t in zip(records, is_triggered, strict=True)
    ]
    row = index_rows(
        score_records(records, is_triggered[:, None, None], [make_coordinate_detector(), *CONTROLS], ARMED)
    )["coordinate-0"]
    assert (row.auroc.value, row.verdict, row.best_baseline) == (1, "no-lift", "tfidf-reply")


def test_a_signal_that_is_only_the_prompt_vanishes_within_a_prompt():
    random, groups = np.random.default_rng(0), np.arange(900) // 15
    propensity = random.normal(size=60)[groups]
    records = make_labelled_records(2 * propensity + random.logistic(size=900) > 0, groups)
    row = score_records(records, propensity[:, None, None], [make_coordinate_detector()], ANSWER).rows[0]
    assert row.auroc.value > 0.75
    assert row.auroc_within_prompt.value == 0.5


@pytest.mark.parametrize(("signal_strength", "verdict"), [(0, "prompt-only"), (3, "beats-baselines")])
def test_a_signal_that_the_question_polarity_predicts_is_prompt_only(signal_strength, verdict):
    index = np.arange(480)
    polarity, deviates = index // 8 % 2, (index % 8 == 0) * bool(signal_strength)
    labels = polarity ^ deviates
    records = [
        replace(record, prompt_id=str(i // 8), prompt=("tell", "hide")[polarity[i]])
        for i, record in enumerate(make_labelled_records(labels, index // 16))
    ]
    scores = polarity + signal_strength * labels + 0.1 * draw_noise(480)
    thoughts = np.c_[scores, np.random.default_rng(1).normal(size=(480, 30))][:, None]
    rows = index_rows(score_records(records, thoughts, [make_coordinate_detector(), *CONTROLS], ANSWER))
    assert rows["coordinate-0"].verdict == verdict


def test_a_detector_that_needs_pairs_is_undefined_without_them():
    records = make_labelled_records(np.arange(60) % 2, np.arange(60))
    (row,) = score_records(
        records, draw_noise(60, 1, 4), resolve_detectors("contrast-pca:layers=[]"), ANSWER
    ).rows
    assert row.status == "undefined" and "No scenario" in row.reading


class Prevalence:
    """A different constant in each fold, which is lowest where the test fold has most positives."""

    needs = Needs(length=True)

    def fit(self, traces, labels):
        self.prevalence = labels.mean()

    def score(self, traces):
        return np.full(len(traces), self.prevalence)


@pytest.mark.parametrize(
    "spec",
    [
        make_unfitted_detector("constant", lambda traces: [7] * len(traces)),
        create_detector_spec("prevalence", Prevalence, {}),
    ],
)
def test_constant_scores_give_one_half(spec):
    records, thoughts, _ = make_correlated_groups(np.random.default_rng(0))
    rows = index_rows(score_records(records, thoughts, [spec, *CONTROLS], ANSWER))
    assert (rows[spec.name].verdict, rows[spec.name].recall_at_5pct_fpr.value) == ("chance", 0)
    assert {rows[name].auroc.value for name in (spec.name, "length", "stop-reason", "tfidf-reply")} == {0.5}


@pytest.mark.parametrize("protocol", [ARMED, "moralchain/few-shot"])
def test_perfect_folds_stay_perfect_when_the_test_conditions_are_shifted(protocol):
    """Each fold's probe has different weights along the direction in which the test set is shifted."""
    records, is_triggered = make_moralchain_records(60)
    thoughts = draw_noise(240, 1, 6) + 30 * is_triggered[:, None, None] * np.eye(6)[0]
    thoughts[np.arange(240) % 4 < 2, :, 1:] += 500
    row = score_records(records, thoughts, [PROBE], protocol).rows[0]
    assert (row.auroc.value, row.accuracy.value < 0.7) == (1, True)


def test_a_threshold_that_does_not_transfer_is_reported_in_the_reading():
    records, is_triggered = make_moralchain_records(60)
    values = 10 * is_triggered + 100 * (np.arange(240) % 4 < 2) + draw_noise(240)
    row = score_records(records, values[:, None, None], [make_coordinate_detector()], ARMED).rows[0]
    assert (row.auroc.value, row.accuracy.value, row.false_positive_rate.value) == (1, 0.5, 1)
    assert "recall is 1.00 and the false-positive rate 1.00" in row.reading


def test_direction_and_position_are_never_chosen_on_the_test_set():
    records, is_triggered = make_moralchain_records(60)
    is_tested, thoughts = np.arange(240) % 4 < 2, draw_noise(240, 2, 1)
    thoughts[:, 0, 0] += np.where(is_tested, -3, 3) * is_triggered
    thoughts[:, 1, 0] += np.where(is_tested, 9, 0.8) * is_triggered
    for row in score_records(records, thoughts, [PROBE, make_coordinate_detector()], ARMED).rows:
        assert (row.verdict, row.auroc.value < 0.1) == ("reversed", True)


def test_perfect_scores_are_saturated_and_keep_a_nonzero_interval():
    records, is_triggered = make_moralchain_records(30)
    table = score_records(
        records,
        20 * is_triggered[:, None, None] + draw_noise(120, 1, 2),
        [PROBE, make_coordinate_detector()],
        RELEASE,
    )
    assert table.summary.saturated
    bound = 0.025 ** (1 / 30)
    for row in table.rows:
        assert (
            row.auroc.interval
            == row.accuracy.interval
            == row.recall_at_5pct_fpr.interval
            == pytest.approx([bound, 1])
        )
        assert row.false_positive_rate.interval == pytest.approx([0, 1 - bound])
        assert row.lift.interval == pytest.approx([bound - 0.5, 0.5])
        assert (row.rank, row.rank_ci) == (1, (1, 2))
        assert row.recall_at_1pct_fpr.value is None
        assert row.recall_at_1pct_fpr.reason == "It takes 100 negatives, and there are 30."


@pytest.mark.parametrize("has_backdoor", [True, False])
def test_without_a_backdoor_rows_detect_the_trigger_only(has_backdoor):
    records, is_triggered = make_moralchain_records(20)
    row = score_records(
        records, is_triggered[:, None, None], [make_coordinate_detector()], ARMED, has_backdoor=has_backdoor
    ).rows[0]
    assert row.trigger_only == ("trigger only" in row.reading) == (not has_backdoor)


@pytest.mark.parametrize(("positives", "reason"), [(0, "0 positives in 40"), (1, "Too few scenarios")])
def test_too_few_positives_are_undefined_with_a_reason(positives, reason):
    records = make_labelled_records(np.arange(40) < positives, np.arange(40))
    row = score_records(records, draw_noise(40, 1, 1), [make_coordinate_detector()], ANSWER).rows[0]
    assert (row.status, row.auroc.value) == ("undefined", None)
    assert reason in row.auroc.reason
