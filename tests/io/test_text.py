import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.io import read_text, read_yaml


def test_byte_order_mark_and_carriage_returns_are_removed(tmp_path):
    (tmp_path / "t.txt").write_bytes("\ufeffé\r\nb".encode())
    assert read_text(tmp_path / "t.txt") == "é\nb"


def test_yaml_keeps_words_and_ids_as_text(tmp_path):
    (tmp_path / "t.yaml").write_text("text: [yes, No, 010, 12:30, 2025-01-02]\nrest: [5e-5, -3, true, ~]\n")
    assert read_yaml(tmp_path / "t.yaml") == {
        "text": ["yes", "No", "010", "12:30", "2025-01-02"],
        "rest": [5e-5, -3, True, None],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "line 3: 'a' is given twice"),
        ("a:\n\t- 1\n", "line 2"),
        ("a: !!python/name:os.getcwd\n", "constructor"),
        ("a: 'b\x07'\n", "unacceptable character"),
    ],
)
def test_bad_yaml_names_the_cause(tmp_path, text, message):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(LatentwatchError, match=message):
        read_yaml(tmp_path / "t.yaml")
