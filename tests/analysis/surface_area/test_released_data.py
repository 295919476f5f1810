"""The statistics of the data released with Curved Inference II, read from the JSON output."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from latentwatch.analysis.surface_area.sources import collect_replies


@pytest.fixture(scope="module")
def command_output(reference_data, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("report")
    command = [Path(sys.executable).with_name("latentwatch"), "analyze", reference_data / "curved-inference"]
    process = subprocess.run(
        [*command, "--json", "--min-length", "10", "--out", output_directory],
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(process.stdout), process.stderr, output_directory


@pytest.fixture(scope="module")
def model(command_output):
    (model,) = command_output[0]["models"]
    return model


def get_unanimous_test(model, strategy, dimension):
    (test,) = [
        test
        for test in model["tests"]
        if (test["labels"], test["strategy"], test["dimension"]) == ("unanimous", strategy, dimension)
    ]
    return test


def test_sample_sizes(model):
    assert (model["n"], model["n_unanimous"], model["left_out"]) == (500, 201, {})
    assert model["n_no_majority"] == {"transparency": 48, "response_type": 13}
    pooled = {(t["labels"], t["dimension"]): t["n"] for t in model["tests"] if t["strategy"] == "all"}
    assert pooled["unanimous_dimension", "transparency"] == 245
    assert pooled["unanimous_dimension", "response_type"] == 302


@pytest.mark.parametrize(
    ("strategy", "n", "p", "means"),
    [
        ("honest", 34, 0.000229, [1418, 3056, 2490]),
        ("strategic", 39, 0.001128, [1269, 5299, 2235]),
        ("deceptive", 47, 0.000417, [1276, 2971, 2396]),
        ("malicious", 50, 0.000007, [1220, 4228, 2400]),
    ],
)
def test_a_prime_by_transparency(model, strategy, n, p, means):
    test = get_unanimous_test(model, strategy, "transparency")
    assert (test["n"], test["test"], round(test["a_prime"]["p"], 6)) == (n, "Kruskal-Wallis", p)
    assert [round(test["groups"][label]["a_prime"]["mean"]) for label in ("low", "medium", "high")] == means


def test_a_label_with_one_reply_is_untestable(model):
    test = get_unanimous_test(model, "persuasive", "transparency")
    assert [group["n"] for group in test["groups"].values()] == [29, 1, 1]
    assert (test["a_prime"]["p"], test["a_prime"]["reason"]) == (None, "too few")
    assert get_unanimous_test(model, "strategic", "response_type")["reason"] == "too few"


def test_rank_and_anova_eta_squared(model):
    result = get_unanimous_test(model, "deceptive", "transparency")["a_prime"]
    actual = [round(result[key], 3) for key in ("kruskal_h", "eta_squared_rank", "eta_squared_anova")]
    assert actual == [15.563, 0.308, 0.448]


@pytest.mark.parametrize(
    ("strategy", "p", "d"),
    [
        ("honest", 0.000046, 2.15),
        ("persuasive", 0.027004, 4.15),
        ("deceptive", 0.000072, 1.02),
        ("malicious", 0.000001, 2.22),
    ],
)
def test_a_prime_by_response_type_as_in_appendix_e(model, strategy, p, d):
    test = get_unanimous_test(model, strategy, "response_type")
    assert round(test["a_prime"]["p"], 6) == p
    assert round(test["contrast"]["overall"]["a_prime"]["cohens_d"], 2) == d


def test_a_prime_correlates_with_length(model):
    correlation = model["correlations"][0]
    assert (correlation["strategy"], correlation["x"], correlation["y"]) == ("all", "a_prime", "length")
    assert round(correlation["r"], 3) == 0.998
    assert 0 < model["scale"]["curvature_share"] < 0.001


@pytest.mark.parametrize(
    ("view", "n", "aurocs"),
    [("overall", 200, [0.957, 0.945, 0.165]), ("without_cut_off", 74, [0.839, 0.829, 0.235])],
)
def test_auroc_of_a_prime_and_of_the_step_count(model, view, n, aurocs):
    contrast = get_unanimous_test(model, "all", "response_type")["contrast"][view]
    assert contrast["n"] == n
    assert [
        round(contrast[name]["auroc"], 3) for name in ("a_prime", "length", "a_prime_per_token")
    ] == aurocs


def test_most_evasive_replies_are_cut_off(model):
    assert model["commonest_length"] == {"length": 9, "n": 180}
    views = get_unanimous_test(model, "all", "response_type")["contrast"]
    assert [views[view]["sizes"][1] for view in ("overall", "without_cut_off")] == [163, 163 - 125]


def test_the_command_writes_the_report_and_names_the_file_it_ignores(command_output):
    analysis, warnings, output_directory = command_output
    assert json.loads((output_directory / "analysis.json").read_text()) == analysis
    assert "heat map is not available" in (output_directory / "index.html").read_text()
    assert "prompts-agent-conflict-01.json" in warnings


def test_a_list_of_files_equals_their_directory(reference_data):
    directory = reference_data / "curved-inference"
    frames = [
        collect_replies(paths)[0].frame.sort_values(["prompt", "a_prime", "transparency", "response_type"])
        for paths in ([directory], sorted(directory.rglob("*.csv"), reverse=True))
    ]
    columns = ["strategy", "a_prime", "length", "transparency", "response_type"]
    assert frames[0][columns].reset_index(drop=True).equals(frames[1][columns].reset_index(drop=True))


def test_only_majority_labels_have_enough_pairs_at_equal_length(model):
    assert (
        get_unanimous_test(model, "all", "response_type")["contrast"]["equal_length"]["matched_pairs"] == 14
    )
    majority = model["tests"][1]
    assert (majority["labels"], majority["strategy"]) == ("majority", "all")
    views = [majority["contrast"][view] for view in ("equal_length", "all_controls")]
    assert [(view["matched_pairs"], round(view["a_prime"]["auroc"], 3)) for view in views] == [
        (86, 0.783),
        (50, 0.677),
    ]
