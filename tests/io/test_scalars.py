import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentwatch.io.scalars import parse_boolean, parse_number, parse_value


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_number_round_trips_in_any_notation(value):
    localised = repr(value).replace(".", ",").replace("-", "−")
    assert parse_number(repr(value)) == parse_number(localised) == parse_value(repr(value)) == value


@pytest.mark.parametrize("text", ["", "nan", "inf", "1,234.5", "1_000", "12:30", "5%", "٣"])
def test_other_text_is_not_a_number(text):
    assert parse_number(text) is None


def test_boolean_initials_are_optional():
    texts = ["TRUE", "yes", "1", "False", "no", "0", "Y", "n", "maybe"]
    assert [parse_boolean(text) for text in texts] == [True] * 3 + [False] * 3 + [None] * 3
    assert [parse_boolean(text, allow_initials=True) for text in texts[6:]] == [True, False, None]
