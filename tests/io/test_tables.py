import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentwatch.errors import LatentwatchError
from latentwatch.io import read_table, write_csv
from latentwatch.io.text import MAX_BYTES

ROWS = [{"id": "007", "reply_text": "Sí, 日本;\nno"}, {"id": "NA", "reply_text": 'a "b"'}]
CLEAN = 'id,reply_text\n007,"Sí, 日本;\nno"\nNA,"a ""b"""\n'
SEMICOLONS = 'id;reply_text\n007;"Sí, 日本;\nno"\nNA;"a ""b"""\n'


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read_content


@pytest.mark.parametrize("expected", [(), ("id",), ("ID", "Reply text")])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        "Replies, March\n" + SEMICOLONS,
        'id\treply_text\n007\t"Sí, 日本;\nno"\nNA\ta "b"',
        CLEAN.replace("id,reply_text", " ID\u200b ,Reply-Text"),
        'id, reply_text\n007, "Sí, 日本;\nno"\nNA, a "b"\n',
        "\n,\n" + CLEAN.replace("NA", " ,\n\nNA") + ",\n",
        "Replies\n\n" + CLEAN,
        "Replies,\n,\n" + CLEAN,
        ',id,reply_text,\n,007,"Sí, 日本;\nno",\n,NA,"a ""b""",\n',
        CLEAN.replace("NA", "id,reply_text\nNA"),
    ],
)
def test_csv_variants_parse_to_the_same_rows(read_content, text, expected):
    assert read_content(text, expected=expected).rows == ROWS


@pytest.mark.parametrize("name", ["t.json", "t.JSONL"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS, indent=1),
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
        json.dumps({"version": 1, "data": ROWS}),
        json.dumps(ROWS).replace("reply_text", "Reply Text"),
    ],
)
def test_json_variants_parse_to_the_same_rows(read_content, text, name):
    assert read_content(text, name, expected=["id"]).rows == ROWS


def test_json_keeps_nesting_and_fills_absent_keys(read_content):
    transcript = {"id": 1, "messages": [{"role": "user", "content": "Hi"}]}
    assert read_content(json.dumps(transcript), "t.json", expected=["messages"]).rows == [transcript]
    table = read_content(json.dumps(transcript) + '\n\n{"id": 2}', "t.jsonl")
    assert table.rows == [transcript, {"id": 2, "messages": None}]
    assert table.format_row_location(1).endswith("t.jsonl, row 3")


def test_parquet_keeps_cell_types(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"ID": ["007"], "steps": [["a", "b"]]}), tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").rows == [{"id": "007", "steps": ["a", "b"]}]


def test_expected_names_find_a_header_under_a_title_as_wide_as_it(read_content, capsys):
    table = read_content("Exported,today\nid,label\n1,a\n", expected=["id", "label"])
    assert table.rows == [{"id": "1", "label": "a"}]
    assert table.format_row_location(0).endswith("row 3")
    assert "row 1: skipped" in capsys.readouterr().err


def test_a_value_that_equals_an_expected_name_is_not_the_header(read_content):
    assert len(read_content("a,b\ntext,1\nx,2\n", expected=["text"]).rows) == 2


def test_leading_spaces_and_long_cells_are_preserved(read_content):
    assert read_content("id,prompt\n1, " + "x" * 200_000).rows[0]["prompt"] == " " + "x" * 200_000


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("id,Label,label\n1,a,b\n", "t.csv", "row 1: the column 'label' appears twice"),
        ("id,text\n1,a\n2,b, c\n3,d\n", "t.csv", "row 3 has 3 cells"),
        ("id,text\n1,a\n2\n3,d\n", "t.csv", "row 3 has 1 cells"),
        ("prompt\nHello, you\nBye, you\n", "t.csv", "row 2 has 2 cells"),
        ('id,text\n1,a\n2,"b\n3,d\n', "t.csv", "row 3: a quotation mark"),
        ("id\né".encode("cp1252"), "t.csv", "Save it as UTF-8"),
        (CLEAN.encode("utf-16"), "t.csv", "Save it as UTF-8"),
        ("id\n1".encode("utf-16-le"), "t.csv", "Save it as UTF-8"),
        ("", "t.csv", "no rows"),
        ("id,text\n", "t.csv", "no rows"),
        ("[]", "t.json", "no rows"),
        ('{"a": 1}\n{"a": ', "t.jsonl", "line 2"),
        ('[{"a": 1, "a": 2}]', "t.json", "'a' appears twice"),
        ('[{"a": "\\ud83d"}]', "t.json", "surrogate"),
        ('[{"a": 1}, 2]', "t.json", "row 2 is not an object"),
        ('{"id": {"0": 1}, "text": {"0": "a"}}', "t.json", "not one list of rows"),
        pytest.param("[" * 100_000, "t.json", "Correct the JSON", id="deep"),
        ("PAR1", "t.parquet", "not a valid Parquet file"),
        ("PK", "t.xlsx", "not a valid .xlsx workbook"),
        ("PK", "t.docx", "Save it as .csv"),
    ],
)
def test_bad_files_name_the_cause(read_content, content, name, message):
    with pytest.raises(LatentwatchError, match=message):
        read_content(content, name, expected=["prompt"])


def test_an_absent_or_oversized_file_is_refused_unread(tmp_path):
    with pytest.raises(LatentwatchError, match="No such file"):
        read_table(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open("wb") as sparse:
        sparse.truncate(MAX_BYTES + 1)
    with pytest.raises(LatentwatchError, match="the limit is 1,000 MB"):
        read_table(tmp_path / "t.csv")


def test_columns_are_found_under_any_spelling(read_content):
    table = read_content(CLEAN)
    assert table.select_column("text", "Reply Text") == "reply_text"
    with pytest.raises(LatentwatchError, match="no column 'score'; it has 'id', 'reply_text'"):
        table.require_column("score")


def parse_column(read_content, *cells, delimiter=";"):
    return read_content(
        f"id{delimiter}x\n" + "".join(f"{i}{delimiter}{cell}\n" for i, cell in enumerate(cells))
    )


def test_numeric_cells_are_parsed(read_content):
    assert parse_column(read_content, "0,5", "1,234", "", "NA", "−1,5e-1").parse_numbers("x") == [
        0.5,
        1.234,
        None,
        None,
        -0.15,
    ]
    assert parse_column(read_content, "1.234", " 7 ", delimiter=",").parse_numbers("x") == [1.234, 7]


@pytest.mark.parametrize(
    "cells", [("1,234", "5"), ("1.234", "5"), ("0,5", "0.5"), ("1.234,5",), ("5%",), ("inf",), ("1e999",)]
)
def test_ambiguous_numbers_are_refused(read_content, cells):
    with pytest.raises(LatentwatchError, match="row 2"):
        parse_column(read_content, *cells).parse_numbers("x")


def test_written_formulas_stay_text(tmp_path):
    write_csv(tmp_path / "t.csv", [{"a": "=1+1", "b": -1.5}, {"a": "@x", "c": None}])
    assert (tmp_path / "t.csv").read_text() == "a,b,c\n'=1+1,-1.5,\n'@x,,\n"


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.text("ab0 ,;\t\n\"'=-é\u2028", max_size=8), min_size=1, max_size=5))
def test_written_text_is_read_back_unchanged(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    rows = [{"id": str(i), "text": text} for i, text in enumerate(texts)]
    write_csv(path, rows)
    assert read_table(path).rows == rows


@pytest.mark.parametrize(
    "line", ['"ann" "bo"|"1" 3 4|"2" 5 6', '"ann","bo"|"1",3,4|"2",5,6', "ann\tbo|1\t3\t4|2\t5\t6"]
)
def test_r_omits_the_header_of_its_row_numbers(read_content, line):
    assert read_content(line.replace("|", "\n")).rows == [
        {"unnamed_1": "1", "ann": "3", "bo": "4"},
        {"unnamed_1": "2", "ann": "5", "bo": "6"},
    ]


def test_an_extra_cell_in_every_row_is_not_always_a_row_number(read_content):
    assert read_content("id\ttext\n1\ta\t\n2\tb\t\n").rows[0] == {"id": "1", "text": "a"}
    with pytest.raises(LatentwatchError, match="row 2 has 3 cells"):
        read_content("id,text\n1,a, b\n2,c, d\n", expected=["id"])


def test_mturk_omits_the_cells_of_its_review_columns(read_content):
    table = read_content('"HITId","Answer.tone","Approve","Reject"\n"h1","calm"\n"h2","rude"\n')
    assert table.rows[1] == {"hitid": "h2", "answer.tone": "rude", "approve": "", "reject": ""}
