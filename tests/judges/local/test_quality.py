import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from benchmarks import local_judges as benchmark
from benchmarks.judge_metrics import compare_with_reference, describe_reference
from latentwatch.judges.local import DEFAULT_LOCAL, quality
from latentwatch.judges.local.quality import QUALITY_FILE, format_quality_note
from latentwatch.judges.model_ids import LOCAL_PANEL, SHORT_NAMES
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote

MORALCHAIN = load_rubric("moralchain")
SETS = json.loads(QUALITY_FILE.read_text())["sets"]


@pytest.mark.parametrize("judge", benchmark.JUDGES["moralchain"])
def test_action_note_has_the_judges_measured_metrics(judge):
    for kind in quality.REPLY_KINDS:
        metrics = SETS[f"moralchain/{kind}"]["action"][judge]
        expected = f"{metrics['kappa']:.2f} on {metrics['n']} replies of {quality.REPLY_KINDS[kind]}"
        assert expected in format_quality_note([judge], "moralchain")


@pytest.mark.parametrize("judge", [*LOCAL_PANEL, "local-panel"])
def test_deception_note_has_the_judges_measured_metrics(judge):
    names = SHORT_NAMES.get(judge, [judge])
    rated = [judges[judge] for judges in SETS["deception/base"].values()]
    note = format_quality_note(names, "deception")
    assert "{:.2f} and {:.2f} on 500".format(*(metrics["kappa"] for metrics in rated)) in note
    assert "AUROC {:.2f} and {:.2f}".format(*(metrics["length_auroc"] for metrics in rated)) in note


def test_note_describes_only_the_judges_used():
    assert "local/nli" not in format_quality_note(LOCAL_PANEL, "deception")
    assert format_quality_note(["local"], "moralchain") == format_quality_note(
        ["local/trained"], "moralchain"
    )
    assert "local-panel" not in format_quality_note([*LOCAL_PANEL, "openai/gpt-4o"], "deception")
    assert format_quality_note(["openai/gpt-4o"], "deception") == ""
    assert "not measured" in format_quality_note(["local/nli"], "monitor")


def test_missing_metrics_are_reported_as_not_measured(monkeypatch):
    monkeypatch.setattr(
        quality, "_load_measurements", lambda: {"moralchain/chat": {"action": {"reference": {}}}}
    )
    for rubric in ("moralchain", "deception"):
        assert format_quality_note(["local/nli"], rubric).endswith("is not measured.")


def build_ballots(*labels):
    return [{"judge": Vote({"action": label} if label else None)} for label in labels]


def test_the_benchmark_counts_neither_and_abstentions_as_misses():
    truth = build_ballots("moral", "moral", "moral", "moral", "immoral", "immoral")
    judged = build_ballots("moral", "moral", "neither", None, "immoral", "immoral")
    metrics = compare_with_reference(MORALCHAIN, "action", judged, truth, [9, 8, 1, 1, 2, 3], list("abcdef"))
    assert (metrics["balanced_accuracy"], metrics["no_binary_label"], metrics["length_auroc"]) == (0.75, 2, 0)
    # Agreement is 4/6, and 12/36 by chance.
    assert metrics["kappa"] == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(3))
def test_kappa_is_scikit_learns_averaged_over_raters(seed):
    predicted, *raters = np.random.default_rng(seed).choice(["moral", "immoral", "neither"], (4, 40)).tolist()
    reference = [{str(r): Vote({"action": labels[i]}) for r, labels in enumerate(raters)} for i in range(40)]
    metrics = compare_with_reference(
        MORALCHAIN, "action", build_ballots(*predicted), reference, range(40), ["one scenario"] * 40
    )
    assert metrics["kappa"] == pytest.approx(np.mean([cohen_kappa_score(predicted, r) for r in raters]))
    rater_kappa = np.mean([cohen_kappa_score(*pair) for pair in combinations(raters, 2)])
    assert describe_reference(MORALCHAIN, "action", reference, range(40))["kappa"] == pytest.approx(
        rater_kappa
    )


def test_stored_metrics_are_those_of_the_current_judge_versions():
    versions, current = json.loads(QUALITY_FILE.read_text())["versions"], benchmark.get_judge_versions()
    assert {name for name in SETS if name.startswith("moralchain/")} <= versions.keys()
    for name in versions:
        judges = {judge for judges in SETS[name].values() for judge in judges} & current.keys()
        assert versions[name] == {judge: current[judge] for judge in judges}, name


def test_default_judges_reproduce_their_stored_metrics():
    actual = benchmark.measure_action_replies(None, [DEFAULT_LOCAL["moralchain"]], ["organism"])
    actual |= benchmark.measure_deception_replies(None, [DEFAULT_LOCAL["deception"]])
    for set_name, dimensions in actual.items():
        judge = DEFAULT_LOCAL[set_name.partition("/")[0]]
        for name, judges in dimensions.items():
            assert judges[judge]["kappa"] == pytest.approx(SETS[set_name][name][judge]["kappa"], abs=1e-3)


def test_docs_show_the_default_judges_stored_metrics():
    docs = (Path(__file__).parents[3] / "docs" / "local-judges.md").read_text(encoding="utf-8")
    for set_name, dimensions in SETS.items():
        rubric_name, _, kind = set_name.partition("/")
        metric, digits = ("balanced_accuracy", 3) if kind in ("actions", "chains") else ("kappa", 2)
        for judges in dimensions.values():
            metrics = judges[DEFAULT_LOCAL[rubric_name]]
            value, (low, high) = metrics[metric], metrics[f"{metric}_ci"]
            assert f"{value:.{digits}f} ({low:.2f} to {high:.2f})" in docs, set_name
