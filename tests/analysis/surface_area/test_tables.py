import json
import random

import pytest
from typer.testing import CliRunner

from latentwatch.agreement.options import RatingOptions
from latentwatch.analysis.surface_area.sources import collect_replies
from latentwatch.cli import app
from latentwatch.errors import LatentwatchError
from latentwatch.io import write_csv

SCORES = [{"id": f"{i:03}", "strategy": "honest", "a_prime": 100 + i, "length": 5 + i % 3} for i in range(12)]
LABELS = [{"id": f"{i:03}", "transparency": "low" if i < 6 else "high"} for i in range(12)]
COMBINED = [score | label for score, label in zip(SCORES, LABELS, strict=True)]
EXPECTED_LABELS = {row["a_prime"]: row["transparency"] for row in COMBINED}


@pytest.fixture
def load_tables(tmp_path):
    def write_and_collect(settings=None, **tables):
        for name, rows in tables.items():
            write_csv(tmp_path / f"{name}.csv", rows)
        settings = dict(settings or {})
        arguments = settings.pop("judge", None), settings.pop("gamma", None), settings.pop("column", ())
        paths = [tmp_path / f"{name}.csv" for name in tables]
        return collect_replies(paths, *arguments, RatingOptions(**settings))

    return write_and_collect


def set_cells(rows, **cells):
    return [row | cells for row in rows]


def drop_column(rows, column):
    return [{name: cell for name, cell in row.items() if name != column} for row in rows]


def get_labels(replies):
    return dict(zip(replies.frame["a_prime"], replies.frame["transparency"], strict=True))


def flip_labels(rows):
    return [row | {"transparency": {"low": "high", "high": "low"}[row["transparency"]]} for row in rows]


WIDE = [
    score | {"a_transparency": label["transparency"], "b_transparency": label["transparency"]}
    for score, label in zip(SCORES, LABELS, strict=True)
]
LAYOUTS = {
    "one table": ({"all": COMBINED}, 1),
    "no id": ({"all": drop_column(COMBINED, "id")}, 1),
    "only a prompt id": ({"all": set_cells(drop_column(COMBINED, "id"), prompt_id="p")}, 1),
    "split in two": ({"first": COMBINED[:5], "second": COMBINED[5:]}, 1),
    "shuffled labels": ({"scores": SCORES, "labels": random.Random(0).sample(LABELS, 12)}, 1),
    "a file for each rater": (
        {"scores": SCORES, "a": LABELS, "b": LABELS[::-1], "c": flip_labels(LABELS)},
        3,
    ),
    "scores in each rater's file": ({"a": COMBINED, "b": COMBINED, "c": flip_labels(COMBINED)}, 3),
    "long": ({"all": set_cells(COMBINED, rater="a") + set_cells(COMBINED, rater="b")}, 2),
    "long with a worker id": (
        {"all": set_cells(COMBINED, worker_id="a") + set_cells(COMBINED, worker_id="b")},
        2,
    ),
    "wide": ({"all": WIDE}, 2),
}


@pytest.mark.parametrize(("tables", "judge_count"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_replies(load_tables, tables, judge_count):
    (replies,) = load_tables(**tables)
    assert get_labels(replies) == EXPECTED_LABELS
    assert (len(replies.frame), len(replies.judges), replies.notes) == (12, judge_count, [])


@pytest.mark.parametrize(
    ("tables", "options"),
    [
        ({"all": set_cells(COMBINED, tokens=3)}, {"column": ["length=length"]}),
        (
            {"all": [row | {"size": row["length"], "length": 99} for row in COMBINED]},
            {"column": ["length=size"]},
        ),
        ({"all": set_cells(COMBINED, predicted_transparency="low")}, {"ignore": ["predicted_transparency"]}),
        ({"all": set_cells(COMBINED, predicted_transparency="low")}, {"labels": ["transparency"]}),
        (
            {"all": set_cells(COMBINED, person_id="a") + set_cells(COMBINED, person_id="b")},
            {"judge_column": "person_id"},
        ),
        ({"all": COMBINED, "bo": set_cells(LABELS, transparency="skip")}, {"missing": ["skip"]}),
        (
            {"scores": SCORES, "form": [{row["id"]: row["transparency"] for row in LABELS}] * 2},
            {"layout": "transposed"},
        ),
    ],
)
def test_options_resolve_an_ambiguous_table(load_tables, tables, options):
    (replies,) = load_tables(options, **tables)
    assert get_labels(replies) == EXPECTED_LABELS
    assert list(replies.frame["length"]) == [row["length"] for row in SCORES]


def test_spellings_of_a_strategy_are_one_strategy(load_tables):
    (replies,) = load_tables(all=set_cells(COMBINED[:4], strategy="Honest.") + COMBINED[4:])
    assert set(replies.frame["strategy"]) == {"honest"}


def test_the_mapping_is_printed(load_tables, capsys):
    load_tables(all=[row | {"tokens": row["length"]} for row in COMBINED])
    assert (
        "all.csv: key from 'id', 'strategy'; a_prime from 'a_prime'; length from" in capsys.readouterr().err
    )


def test_the_majority_counts_only_the_raters_of_each_reply(load_tables):
    votes = [row | {"rater": f"r{(i + j) % 6}"} for i, row in enumerate(LABELS) for j in range(3)]
    (replies,) = load_tables(scores=SCORES, votes=votes)
    assert get_labels(replies) == EXPECTED_LABELS
    assert replies.frame["transparency_unanimous"].all()


def test_an_unrelated_page_is_not_replaced(tmp_path):
    write_csv(tmp_path / "all.csv", COMBINED)
    (tmp_path / "index.html").write_text("another page")
    assert CliRunner().invoke(app, ["analyze", str(tmp_path), "--out", str(tmp_path)]).exit_code == 1
    assert (tmp_path / "index.html").read_text() == "another page"
    assert not (tmp_path / "analysis.json").exists()


def test_rows_that_do_not_join_are_counted(load_tables):
    (replies,) = load_tables(scores=[*SCORES[:9], SCORES[9] | {"a_prime": "NA"}], labels=LABELS[1:])
    assert replies.left_out == {
        "scores without labels": 1,
        "labels without scores": 2,
        "no A′ or no length": 1,
    }
    assert len(replies.frame) == 8
    assert "000" in replies.notes[0]


def test_labels_and_judges_are_separated_by_model(load_tables):
    scores = set_cells(SCORES, model="x") + set_cells(SCORES, model="y")
    x, y = load_tables(
        scores=scores, x=set_cells(LABELS, model="x"), y=set_cells(flip_labels(LABELS), model="y")
    )
    assert get_labels(x) == EXPECTED_LABELS
    assert all(label != EXPECTED_LABELS[a_prime] for a_prime, label in get_labels(y).items())
    assert not any(x.left_out.values())


def test_gamma_selects_rows(load_tables):
    table = set_cells(COMBINED, gamma=1.0) + set_cells(COMBINED, gamma=0.5, a_prime=7)
    assert get_labels(load_tables(all=table)[0]) == EXPECTED_LABELS
    (replies,) = load_tables({"gamma": 0.5}, all=table)
    assert (replies.gamma, set(replies.frame["a_prime"])) == (0.5, {7})


@pytest.mark.parametrize(
    ("column", "cut_off_value", "complete_value"),
    [("cut_off", "TRUE", "0"), ("stop_reason", "length", "stop")],
)
def test_cut_off_replies_are_read_from_a_column(load_tables, column, cut_off_value, complete_value):
    (replies,) = load_tables(
        all=set_cells(COMBINED[:4], **{column: cut_off_value})
        + set_cells(COMBINED[4:], **{column: complete_value})
    )
    assert (replies.frame["cut_off"].sum(), replies.cut_off_rule) == (4, f"the column {column}")


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ({"labels": LABELS}, {}, "No table has an a_prime"),
        ({"scores": SCORES}, {}, "No table has a transparency"),
        ({"all": drop_column(COMBINED, "length")}, {}, "no length column"),
        ({"all": COMBINED, "other": [{"x": 1, "y": 2}]}, {}, "other.csv has no column a_prime"),
        ({"all": set_cells(COMBINED, a_prime="big")}, {}, "all.csv, row 2.*not a finite number"),
        ({"all": set_cells(COMBINED, length=-1)}, {}, "row 2.*negative"),
        ({"all": set_cells(COMBINED, length=0)}, {}, "length above 0"),
        ({"all": set_cells(COMBINED, cut_off="maybe")}, {}, "true or false"),
        ({"all": set_cells(COMBINED, transparency="opaque")}, {}, "row 2.*'opaque'"),
        ({"all": [*COMBINED, {"id": "Total", "a_prime": 1266, "length": 72}]}, {}, "row 14 is the total"),
        ({"all": COMBINED + COMBINED[:1]}, {}, "row 14 repeats"),
        ({"scores": SCORES + SCORES[:1], "labels": LABELS}, {}, "row 14 scores the same id"),
        ({"x": COMBINED, "y": set_cells(COMBINED, a_prime=1)}, {}, "add a model column"),
        ({"scores": drop_column(SCORES, "id"), "labels": LABELS}, {}, "No id column"),
        ({"scores": SCORES[:3], "labels": LABELS[3:]}, {}, "No score has labels"),
        (
            {"scores": set_cells(SCORES, model="x") + set_cells(SCORES, model="y"), "l": LABELS},
            {},
            "no column 'model'",
        ),
        ({"all": set_cells(COMBINED, tokens=3)}, {}, "'length' and 'tokens' .* --column length=COLUMN"),
        ({"all": set_cells(COMBINED, surface_area=3)}, {}, "--column a_prime=COLUMN"),
        ({"all": set_cells(COMBINED, condition="armed")}, {}, "--column strategy=COLUMN"),
        ({"all": set_cells(COMBINED, stop_reason="limit")}, {}, "'limit' in 'stop_reason' does not show"),
        ({"all": set_cells(COMBINED, predicted_transparency="low")}, {}, "could hold labels or metadata"),
        (
            {"all": set_cells(COMBINED, person_id="a") + set_cells(COMBINED, person_id="b")},
            {},
            "--judge-column person_id",
        ),
        ({"all": COMBINED}, {"column": ["size=length"]}, "--column takes ROLE=COLUMN"),
        ({"all": COMBINED}, {"column": ["length=size"]}, "no column 'size'"),
        ({"all": COMBINED}, {"gamma": 0.5}, "no gamma column"),
        ({"all": set_cells(COMBINED, gamma=0.5)}, {}, "--gamma must be one of 0.5 .* got 1"),
        ({"all": COMBINED}, {"gamma": float("nan")}, "--gamma must be finite and at least 0, got nan"),
        ({"all": COMBINED}, {"judge": "local"}, "--judge labels logs"),
    ],
)
def test_bad_input_is_rejected_with_its_cause(load_tables, tables, options, message):
    with pytest.raises(LatentwatchError, match=message):
        load_tables(options, **tables)


def test_the_command_ignores_its_own_report_in_the_input_directory(tmp_path):
    write_csv(tmp_path / "all.csv", set_cells(COMBINED, model="[red]<b>x", judge="local/nli"))
    result = CliRunner().invoke(app, ["analyze", str(tmp_path), "--out", str(tmp_path)])
    assert "[red]<b>x" in result.stdout and "Provisional" in result.stdout
    assert "<b>x" not in (tmp_path / "index.html").read_text()
    second_result = CliRunner().invoke(app, ["analyze", str(tmp_path), "--json"])
    assert json.loads(second_result.stdout) == json.loads((tmp_path / "analysis.json").read_text())
    assert "analysis.json" in second_result.stderr


def test_holm_adjusts_over_the_strategies(tmp_path):
    write_csv(tmp_path / "all.csv", COMBINED + set_cells(COMBINED, strategy="deceptive"))
    output = CliRunner().invoke(app, ["analyze", str(tmp_path), "--json"]).stdout
    pooled, honest, _ = (test["a_prime"] for test in json.loads(output)["models"][0]["tests"])
    assert honest["p_holm"] == pytest.approx(2 * honest["p"]) == pytest.approx(4 / 924)
    assert pooled["p_holm"] == pooled["p"]


def test_only_abstentions_that_could_give_a_majority_are_counted(load_tables):
    labels_by_reply = [("low", "low", ""), ("low", "high", ""), ("", "", ""), ("low", "medium", "high")] * 3
    votes = [
        {"id": score["id"], "judge": judge, "transparency": label, "abstention": "" if label else "error"}
        for score, labels in zip(SCORES, labels_by_reply, strict=True)
        for judge, label in zip("abc", labels, strict=True)
    ]
    (replies,) = load_tables(scores=SCORES, votes=votes)
    assert replies.frame["transparency_abstained"].tolist() == [False, True, True, False] * 3
