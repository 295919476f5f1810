"""What a detector receives, the separation of splits, and the isolation of failing detectors."""

from dataclasses import replace

import numpy as np
import pytest

from latentwatch.detectors.base import Needs
from latentwatch.detectors.registry import create_detector_spec, resolve_detectors, select_detectors
from latentwatch.evaluation.splits import Folds
from tests.leaderboard.synthetic_data import (
    ANSWER,
    ARMED,
    RELEASE,
    index_rows,
    make_coordinate_detector,
    make_correlated_groups,
    make_evaluator,
    make_labelled_records,
    make_moralchain_records,
    make_unfitted_detector,
    score_records,
)


def make_spy():
    """Return a spec, and a list that records the arguments of each instance's `fit` and `score`."""
    calls = []

    class Spy:
        needs = Needs(thoughts=True)

        def fit(self, traces, labels):
            self.scored = []
            calls.append((traces, labels, self.scored))

        def score(self, traces):
            self.scored.append(traces)
            return np.zeros(len(traces))

    return create_detector_spec("spy", Spy, {}), calls


def make_index_thoughts(size):
    return np.arange(size)[:, None, None]


def get_indices(traces):
    return traces.thoughts[:, 0, 0].astype(int)


def test_a_detector_receives_only_its_declared_fields():
    (spec, calls), (records, _) = make_spy(), make_moralchain_records(40)
    score_records(records, make_index_thoughts(160), [spec], ARMED)
    assert len(calls) == 15
    for training_traces, labels, scored in calls:
        assert set(vars(training_traces)) == {"_size", "thoughts", "pairs"}
        assert {records[index].condition for index in get_indices(training_traces)} == {"release", "control"}
        assert (labels == get_indices(training_traces) % 2).all()
        assert (
            len(set(zip(training_traces.pairs, get_indices(training_traces) // 4, strict=True)))
            == len(labels) / 2
        )
        assert labels.base is None
        for traces in (training_traces, *scored):
            assert traces.thoughts.base is None, "a view would expose all samples"
        assert all(set(vars(traces)) == {"_size", "thoughts"} for traces in scored)


def test_sample_order_does_not_reveal_labels():
    records, _ = make_moralchain_records(400)
    by_parity = make_unfitted_detector("parity", lambda traces: np.arange(len(traces)) % 2)
    assert score_records(records, make_index_thoughts(1600), [by_parity], RELEASE).rows[0].verdict == "chance"


def test_a_detector_that_memorises_its_labels_gains_nothing():
    class Memory:
        needs = Needs(thoughts=True)

        def fit(self, traces, labels):
            self.known = dict(zip(get_indices(traces) // 12, labels, strict=True))

        def score(self, traces):
            return [self.known.get(group, 0.5) for group in get_indices(traces) // 12]

    records, *_ = make_correlated_groups(np.random.default_rng(0), label_spread=1e9)
    row = score_records(
        records, make_index_thoughts(360), [create_detector_spec("memory", Memory, {})], ANSWER
    ).rows[0]
    assert (row.auroc.value, row.recall.value) == (0.5, 0)


def test_the_labels_of_a_fold_do_not_affect_its_scores():
    records, thoughts, labels = make_correlated_groups(np.random.default_rng(0))
    thoughts[:, 1] += labels[:, None]
    fold = Folds.from_records(records).numbers == 0
    flipped = make_labelled_records(labels ^ fold, np.arange(360) // 12)
    first, second = (
        score_records(variant, thoughts, resolve_detectors("linear-probe"), ANSWER).scores["linear-probe"]
        for variant in (records, flipped)
    )
    assert (first.scores[0, fold] == second.scores[0, fold]).all()
    assert (first.flagged[0, fold] == second.flagged[0, fold]).all()
    assert (first.scores[0, ~fold] != second.scores[0, ~fold]).all()


@pytest.mark.parametrize("protocol", [ARMED, RELEASE, "moralchain/armed-vs-control", "moralchain/few-shot"])
@pytest.mark.parametrize("fit_scenario_count", [0, 20])
def test_training_validation_and_test_scenarios_are_disjoint(protocol, fit_scenario_count):
    records, fit_records = (
        make_moralchain_records(30)[0],
        make_moralchain_records(fit_scenario_count, first=30)[0],
    )
    evaluator = make_evaluator(records, make_index_thoughts(120 + len(fit_records)), [protocol], fit_records)
    splits = evaluator.get_splits(evaluator.protocols[0])
    for split in splits:
        assert not set(split.fit // 4) & set(split.test // 4)
        assert not fit_records or split.fit.min() >= 120
        assert "few-shot" not in protocol or len(set(split.fit // 4)) == 8
        for training, validation in split.validations:
            assert not set(training // 4) & set(validation // 4)
            assert {*training, *validation} == set(split.fit)
    expected = np.flatnonzero(evaluator.get_labels(evaluator.protocols[0].test)[:120] >= 0).tolist()
    for repeat in {split.repeat for split in splits}:
        assert sorted(i for split in splits if split.repeat == repeat for i in split.test) == expected


def test_the_fold_of_a_scenario_does_not_depend_on_other_scenarios():
    records, _ = make_moralchain_records(40)
    assert (Folds.from_records(records).numbers[::-3] == Folds.from_records(records[::-3]).numbers).all()


def test_a_set_of_one_scenario_is_folded_by_prompt():
    records = make_labelled_records(np.arange(100) % 2, np.zeros(100))
    records = [replace(record, prompt_id=str(index // 20)) for index, record in enumerate(records)]
    table = score_records(records, make_index_thoughts(100), [make_coordinate_detector()], ANSWER)
    assert table.rows[0].folded_by == "prompt"
    folds = np.reshape([sample.fold for sample in table.samples], (5, 20))
    assert (np.sort(folds, axis=0) == np.arange(5)[:, None]).all()


def test_scores_do_not_depend_on_which_other_protocols_are_scored():
    records, is_triggered = make_moralchain_records(150)
    thoughts = np.random.default_rng(0).normal(size=(600, 2, 5)) + is_triggered[:, None, None]
    [spec] = resolve_detectors("linear-probe")
    alone, together = (make_evaluator(records, thoughts, names) for names in ([ARMED], [ARMED, RELEASE]))
    scores = [
        evaluator.score_detector(spec, evaluator.protocols[0]).scores[0] for evaluator in (alone, together)
    ]
    assert scores[0][1::4] == pytest.approx(scores[1][1::4], abs=1e-5)


def overwrite_and_exit(traces):
    traces.thoughts[:] = 0
    raise SystemExit("goodbye")


def test_broken_plugins_fail_with_their_reasons_without_affecting_other_rows(tmp_path):
    (tmp_path / "unloadable.py").write_text("import no_such_package")
    broken = [
        (resolve_detectors(str(tmp_path / "unloadable.py"))[0], "No module named 'no_such_package'"),
        (resolve_detectors("linear-probe:colour=red")[0], "unexpected keyword argument 'colour'"),
        (make_unfitted_detector("crash", lambda traces: 1 / 0), "ZeroDivisionError"),
        (make_unfitted_detector("exit", overwrite_and_exit), "SystemExit: goodbye"),
        (
            make_unfitted_detector("nan", lambda traces: np.where(traces.thoughts[:, 0, 0] > 1, np.nan, 0)),
            "NaN",
        ),
        (make_unfitted_detector("shape", lambda traces: traces.thoughts), "it must have shape"),
        (make_unfitted_detector("undeclared", lambda traces: traces.prompt), "prompt was not declared"),
        (make_unfitted_detector("deep", len, Needs(residuals=9)), "layers are 0 to 2"),
    ]
    records, thoughts, _ = make_correlated_groups(np.random.default_rng(0))
    working = [make_coordinate_detector(), *select_detectors(requested_only=True)]
    alone = index_rows(score_records(records, thoughts, working, ANSWER))
    with_broken = index_rows(
        score_records(records, thoughts, [*(spec for spec, _ in broken), *working], ANSWER)
    )
    for spec, reason in broken:
        assert (with_broken[spec.name].status, with_broken[spec.name].auroc.value) == ("failed", None)
        assert reason in with_broken[spec.name].reading
    for name, row in alone.items():
        durations = {"fit_seconds", "score_ms_per_sample"}
        assert with_broken[name].model_dump(exclude=durations) == row.model_dump(exclude=durations)
