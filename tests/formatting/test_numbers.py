from latentwatch.formatting import numbers
from latentwatch.formatting.numbers import format_estimate, format_interval
from latentwatch.stats.estimate import Estimate


def test_numbers_are_formatted_and_undefined_values_are_named():
    assert format_estimate(Estimate(0.3637, (-0.0001, 0.41))) == "0.364 [0.000, 0.410]"
    assert format_estimate(Estimate(float("nan"), reason="one class")) == "undefined (one class)"
    assert (numbers.format_percent(0.125), numbers.format_number(1234.4, 0)) == ("12.5%", "1,234")
    assert list(map(numbers.format_p_value, (0.04, 0.000229, None))) == ["0.040", "2.3e-04", "undefined"]


def test_rounding_does_not_misstate_an_estimate():
    assert format_interval([0.9963, 1], 2) == "[0.996, 1.000]"
    assert format_interval([0.4871, 0.4874], 2) == "[0.4871, 0.4874]"
    assert format_estimate(Estimate(0.56, (0.503, 0.62)), 2) == "0.560 [0.503, 0.620]"
    assert format_estimate(Estimate(0.998), 2) == "0.998"
    assert format_estimate(Estimate(0.5, (0.5, 0.5)), 2) == "0.50 [0.50, 0.50]"


def test_an_estimate_is_followed_by_its_abstentions():
    assert format_estimate(Estimate(1, abstention_count=10, bounds=(0.5, 1))) == (
        "1.000 (10 abstained: 0.50 to 1.00)"
    )
    assert format_estimate(Estimate(abstention_count=3)) == "undefined (3 abstained)"
    assert format_estimate(Estimate(1, abstention_count=0, bounds=(1, 1))) == "1.000"
