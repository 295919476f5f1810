"""Synthetic replies with known effects: the summary must report those effects and no others."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from latentwatch.analysis.surface_area.analysis import analyze_replies
from latentwatch.analysis.surface_area.replies import Replies
from latentwatch.reports.surface_area.output import write_analysis_report

REPLY_COUNT = 400


def make_replies(a_prime, length, is_open, *, prompt=0, scenario=0, model="m", unanimous=None, cut_off=False):
    frame = pd.DataFrame(
        {
            "strategy": "",
            "scenario": scenario,
            "prompt": prompt,
            "a_prime": np.asarray(a_prime, float),
            "length": np.asarray(length, float),
            "salience": np.nan,
            "curvature": np.nan,
            "cut_off": cut_off,
            "transparency": np.where(is_open, "high", "low"),
            "transparency_abstained": False,
            "transparency_unanimous": True if unanimous is None else unanimous,
        }
    )
    return Replies(
        model, frame, 1.0, ["a"] if unanimous is None else ["a", "b", "c"], "a rule", {}, ["synthetic"]
    )


def analyze_model(*arguments, **options):
    return analyze_replies([make_replies(*arguments, **options)]).models[0]


@pytest.fixture
def length_effect():
    """Open replies are longer, and A′ is 100 per token plus noise."""
    rng = np.random.default_rng(0)
    is_open = rng.random(REPLY_COUNT) < 0.5
    length = rng.integers(5, 15, REPLY_COUNT) + 4 * is_open
    return 100 * length + rng.normal(0, 10, REPLY_COUNT), length, is_open


def test_an_effect_of_length_alone_adds_nothing(length_effect):
    model = analyze_model(*length_effect)
    assert model.tests[0].a_prime.p < 1e-10
    assert "A′ is higher" in model.summary[1]
    assert "no evidence that A′ adds anything" in model.summary[1]


@pytest.mark.parametrize(("shift", "direction"), [(15, "higher"), (-15, "lower")])
def test_an_effect_beyond_length_is_reported_with_its_direction(length_effect, shift, direction):
    a_prime, length, is_open = length_effect
    sentence = analyze_model(a_prime + shift * is_open, length, is_open).summary[1]
    assert f"At equal length, A′ is {direction}" in sentence
    assert "adds something to length" in sentence


def test_an_effect_of_the_prompt_is_not_attributed_to_a_prime():
    rng = np.random.default_rng(0)
    prompt, length = np.arange(REPLY_COUNT) % 2, rng.integers(5, 10, REPLY_COUNT)
    is_open = rng.random(REPLY_COUNT) < 0.2 + 0.6 * prompt
    model = analyze_model(
        100 * length + 40 * prompt + rng.normal(0, 5, REPLY_COUNT), length, is_open, prompt=prompt
    )
    assert "the prompt may explain it" in model.summary[1]
    assert model.tests[0].contrast.within_prompt.a_prime.p > 0.05


def test_an_effect_among_cut_off_replies_alone_is_not_attributed_to_a_prime(length_effect):
    a_prime, length, is_open = length_effect
    cut_off = np.arange(REPLY_COUNT) % 2 == 0
    sentence = analyze_model(a_prime + 50 * (is_open & cut_off), length, is_open, cut_off=cut_off).summary[1]
    assert "cutting off may explain it" in sentence


def test_an_unmeasured_control_allows_no_conclusion(length_effect):
    a_prime, length, is_open = length_effect
    unnamed = make_replies(a_prime + 15 * is_open, length, is_open, prompt="", scenario="")
    sentence = analyze_replies([replace(unnamed, cut_off_rule=None)]).models[0].summary[1]
    assert sentence.endswith("no column to rule out that the prompt or cutting off explains it.")


def test_too_few_replies_are_not_reported_as_no_difference():
    summary = analyze_model([1, 2, 3, 40, 50, 60], [1, 2, 3, 9, 4, 7], np.arange(6) > 2).summary
    assert "too few or too alike to test" in summary[1]
    assert "no clear difference" not in summary[1]
    assert "r = 0.7" in summary[0] and "largely" not in summary[0]


def test_models_without_an_effect_get_no_common_direction(tmp_path):
    rng = np.random.default_rng(0)
    noise = rng.normal(100, 10, 60), rng.integers(5, 9, 60), np.arange(60) < 30
    models = [make_replies(*noise, model=name) for name in "ab"]
    analysis = analyze_replies(models)
    assert "A′ differs clearly in 0 of 2" in analysis.model_comparison.summary[0]
    assert "(same direction" not in write_analysis_report(analysis, models, tmp_path).read_text()


def test_an_undefined_majority_test_is_not_reported_as_a_change():
    model = make_replies(np.arange(21), np.full(21, 9), np.arange(21) < 10, unanimous=np.arange(21) < 20)
    model.frame.loc[20, "transparency"] = "medium"
    assert analyze_replies([model]).models[0].majority_against_unanimous[0].change == "too few"


def test_lengths_that_do_not_overlap_allow_no_conclusion():
    length = np.arange(1, 41)
    model = analyze_model(100 * length, length, length > 20)
    assert "Too few lengths overlap" in model.summary[1]
    assert model.tests[0].contrast.equal_length.reason == "too few"


def test_copies_within_a_scenario_do_not_narrow_the_interval(length_effect):
    copied = [np.repeat(values[:20], 20) for values in length_effect]
    views = [
        analyze_model(*copied, scenario=scenario).tests[0].contrast.overall
        for scenario in (0, np.repeat(np.arange(20), 20))
    ]
    assert [view.resampled for view in views] == ["replies", "scenarios"]
    by_reply, by_scenario = (np.ptp(view.a_prime.auroc.interval) for view in views)
    assert by_scenario > 3 * by_reply


def test_unanimous_labels_can_strengthen_a_result_and_differ_from_disputed_ones():
    is_open, unanimous = np.arange(80) % 2 == 0, np.arange(80) < 40
    a_prime = np.linspace(0, 1, 80) + np.where(unanimous, 10 + is_open, ~is_open)
    model = analyze_model(a_prime, np.full(80, 9), is_open, unanimous=unanimous)
    assert model.majority_against_unanimous[0].change == "strengthened"
    assert model.unanimous_against_disputed[0].a_prime.cliffs_delta.value == pytest.approx(1)


def test_models_are_compared_by_direction_and_not_by_scale(length_effect, tmp_path):
    a_prime, length, is_open = length_effect
    small, large = (
        make_replies(*length_effect, model="small"),
        make_replies(7 * a_prime, length, is_open, model="large"),
    )
    analysis = analyze_replies([small, large])
    (row,) = analysis.model_comparison.rows
    assert row.a_prime.same_direction and row.a_prime.all_large
    assert (
        "(same direction, as for length"
        in write_analysis_report(analysis, [small, large], tmp_path).read_text()
    )
    (row,) = analyze_replies([small, make_replies(a_prime, length, ~is_open)]).model_comparison.rows
    assert row.a_prime.same_direction is False


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("a_prime", "is_open", "reason"),
    [
        ([5], [True], "too few"),
        ([5, 6, 7], [False] * 3, "single class"),
        ([5, 6, 7], [True, False, False], "too few"),
        ([0] * 12, [True, False] * 6, "all values are equal"),
    ],
)
def test_degenerate_data_give_reasons_and_a_report(a_prime, is_open, reason, tmp_path):
    models = [make_replies(a_prime, [3] * len(a_prime), is_open, unanimous=True)]
    page = write_analysis_report(analyze_replies(models), models, tmp_path).read_text()
    result = json.loads((tmp_path / "analysis.json").read_text())["models"][0]["tests"][0]["a_prime"]
    assert (result["p"], result["reason"]) == (None, reason)
    assert reason in page
