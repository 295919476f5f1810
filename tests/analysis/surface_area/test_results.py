"""The stored form of an analysis. The key names are pinned here, independently of the result classes."""

import numpy as np
import pytest

from latentwatch.analysis.surface_area.analysis import analyze_replies
from latentwatch.analysis.surface_area.results import Analysis
from tests.analysis.surface_area.test_findings import make_replies
from tests.format1.helpers import DATA_DIRECTORY, read_json

TEST_KEYS = "p kruskal_h kruskal_p eta_squared_rank eta_squared_anova reason p_holm"
MATCHED_EFFECT_KEYS = "p auroc auroc_ci reason p_holm"
EFFECT_KEYS = f"{MATCHED_EFFECT_KEYS} u cliffs_delta cliffs_delta_ci cohens_d cohens_d_ci"
CONTRAST_KEYS = "n sizes matched_pairs resampled reason gain_over_length a_prime length a_prime_per_token"
SUMMARY_KEYS = (
    "p eta_squared_rank reason contrast_p differs_from_chance cohens_d cliffs_delta contrast_reason"
)


@pytest.fixture(scope="module")
def analysis():
    rng = np.random.default_rng(0)
    values = rng.normal(100, 10, 40), rng.integers(5, 7, 40), np.arange(40) % 2 == 0
    return analyze_replies([make_replies(*values, model=name, unanimous=np.arange(40) < 30) for name in "ab"])


def test_the_format_1_analysis_round_trips():
    stored = read_json(DATA_DIRECTORY / "analysis" / "analysis.json")
    assert Analysis.model_validate(stored).model_dump(mode="json") == stored


def test_an_analysis_round_trips_through_json(analysis):
    assert Analysis.model_validate_json(analysis.model_dump_json()) == analysis


@pytest.mark.parametrize(
    ("path", "expected_keys"),
    [
        ("models.0.tests.0.a_prime", TEST_KEYS),
        ("models.0.tests.0.salience", TEST_KEYS),
        ("models.0.tests.0.contrast.overall", CONTRAST_KEYS),
        ("models.0.tests.0.contrast.overall.a_prime", f"{EFFECT_KEYS} auroc_min auroc_max"),
        ("models.0.tests.1.contrast.overall.a_prime", EFFECT_KEYS),
        ("models.0.tests.0.contrast.overall.gain_over_length", "auroc auroc_ci reason"),
        ("models.0.tests.0.contrast.equal_length.a_prime", MATCHED_EFFECT_KEYS),
        ("models.0.unanimous_against_disputed.0", f"strategy {CONTRAST_KEYS}"),
        ("models.0.majority_against_unanimous.0", "strategy dimension majority unanimous change"),
        ("models.0.majority_against_unanimous.0.majority.length", SUMMARY_KEYS),
        ("model_comparison.rows.0", "labels strategy dimension models a_prime length"),
        ("model_comparison.rows.0.models.0", "model n a_prime length"),
        ("model_comparison.rows.0.a_prime", "same_direction all_large all_significant reason"),
    ],
)
def test_stored_keys(analysis, path, expected_keys):
    stored = analysis.model_dump(mode="json")
    for key in path.split("."):
        stored = stored[int(key) if key.isdigit() else key]
    assert set(stored) == set(expected_keys.split())


def test_abstention_counts_are_stored_only_for_majority_labels(analysis):
    model = analysis.model_dump(mode="json")["models"][0]
    assert (model["n_abstained"], model["identifies_prompts"]) == ({"transparency": 0}, True)
    assert ["abstentions" in test for test in model["tests"]] == [True, False]
