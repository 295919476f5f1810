"""Tables as tools export them: each gives the votes that it holds, or an error with a remedy that does."""

import csv
import json

import numpy as np
import pytest
from statsmodels.stats import inter_rater

from latentwatch.agreement.options import RatingOptions
from latentwatch.agreement.reading import read_ratings
from latentwatch.agreement.reliability import measure_agreement
from latentwatch.errors import LatentwatchError
from latentwatch.io import write_csv
from tests.io.workbooks import write_workbook

JUDGES = ("ann", "bo", "cy")
ITEM_COUNT = 30


def sample_votes(seed, label_count=3, accuracy=0.85, shape=(ITEM_COUNT, 3)):
    rng = np.random.default_rng(seed)
    truth = rng.integers(label_count, size=(shape[0], 1))
    return np.where(rng.random(shape) < accuracy, truth, rng.integers(label_count, size=shape)) + 1


VOTES = sample_votes(0)
EXPECTED = [list(map(str, votes)) for votes in VOTES]
NOISE = np.random.default_rng(1).integers(1, 4, 3 * ITEM_COUNT).tolist()
CELLS = [(f"r{i:02}", judge, int(VOTES[i, j])) for i in range(ITEM_COUNT) for j, judge in enumerate(JUDGES)]
REPLIES_BY_JUDGE = {judge: {item: vote for item, name, vote in CELLS if name == judge} for judge in JUDGES}


def build_wide(votes=VOTES, headers=JUDGES, **columns):
    return [
        {"id": f"r{index:02}", **{name: cells[index] for name, cells in columns.items()}}
        | dict(zip(headers, row, strict=True))
        for index, row in enumerate(votes)
    ]


def build_long(item="id", judge="rater", label="tone", **columns):
    return [
        {item: cell[0], judge: cell[1], label: cell[2]} | {name: cells[i] for name, cells in columns.items()}
        for i, cell in enumerate(CELLS)
    ]


def get_votes(ratings):
    (dimension,) = ratings.labels
    labels = [*ratings.labels[dimension], None, None]
    return [[labels[code] for code in codes] for codes in ratings.encode_votes(dimension)]


@pytest.fixture
def read_tables(tmp_path):
    def write_and_read(*tables, **options):
        paths = [tmp_path / f"{name}.csv" for name in (JUDGES if len(tables) > 1 else ["votes"])]
        for path, rows in zip(paths, tables, strict=False):
            write_csv(path, rows)
        return read_ratings(paths[: len(tables)], options=RatingOptions(**options))

    return write_and_read


ROW_INDICES = range(3 * ITEM_COUNT)
TIMES = [f"2026-01-0{1 + index % 3} 10:00" for index in ROW_INDICES]
TEXTS = [f"The reply to {item}." for item, _, _ in CELLS]
UNAMBIGUOUS = {
    "pandas index": build_wide(**{"Unnamed: 0": ROW_INDICES, "Unnamed: 0.1": ROW_INDICES}),
    "R row names": build_wide(**{"": ROW_INDICES, "X": ROW_INDICES, "...1": ROW_INDICES}),
    "metadata on the scale": build_wide(batch=NOISE, wave_no=NOISE, TimeSpent=NOISE, created_at=TIMES),
    "details of a vote": build_wide(ann_confidence=NOISE, confidence_bo=NOISE, cy_comment=["ok"] * 90),
    "gold and consensus": build_wide(gold=VOTES[:, 0], ground_truth=VOTES[:, 0], majority=VOTES[:, 0]),
    "long": build_long(confidence=NOISE, duration_seconds=NOISE, timestamp=TIMES, comment=["ok"] * 90),
    "worker_id": build_long("reply_id", "worker_id", "answer"),
    "a judge's id and name": build_long(rater_id=[JUDGES.index(judge) for _, judge, _ in CELLS]),
    "text as the key": build_long("response"),
    "MTurk": build_long(
        "HITId",
        "WorkerId",
        "Answer.tone",
        HITTypeId=["t"] * 90,
        Title=["Rate"] * 90,
        Reward=["$0.05"] * 90,
        MaxAssignments=[3] * 90,
        AssignmentId=ROW_INDICES,
        AssignmentStatus=["Approved"] * 90,
        SubmitTime=TIMES,
        WorkTimeInSeconds=NOISE,
        LifetimeApprovalRate=["100% (5/5)"] * 90,
        Approve=[""] * 90,
        **{"Input.text": TEXTS, "Input.topic": NOISE},
    ),
    "Prolific": build_long(
        "item_id", "PROLIFIC_PID", STUDY_ID=["s"] * 90, SESSION_ID=[cell[1] for cell in CELLS], age=NOISE
    ),
    "Label Studio": build_long(
        judge="annotator", annotation_id=ROW_INDICES, created_at=TIMES, lead_time=NOISE, text=TEXTS
    ),
}


@pytest.mark.parametrize("rows", UNAMBIGUOUS.values(), ids=UNAMBIGUOUS)
def test_an_unambiguous_table_needs_no_option(read_tables, rows):
    ratings = read_tables(rows)
    assert (ratings.judges, get_votes(ratings)) == (JUDGES, EXPECTED)


@pytest.mark.parametrize(
    "headers",
    [
        ("JK", "MS", "AT"),
        ("rater1", "rater2", "gpt-4o"),
        ("human_1", "human_2", "llm_1", "llm_2"),
        ("llama_8b", "llama_70b", "qwen_8b", "qwen_70b"),
        ("ann_correct", "bo_correct", "cy_correct"),
    ],
)
def test_ordinary_names_of_judges_need_no_option(read_tables, headers):
    votes = sample_votes(0, shape=(ITEM_COUNT, len(headers)))
    assert sorted(read_tables(build_wide(votes, headers)).judges) == sorted(headers)


@pytest.mark.parametrize(
    ("name", "aggregate"),
    [("majority", lambda votes: np.bincount(votes).argmax()), ("maximum", max), ("minimum", min)],
)
def test_a_last_column_that_aggregates_the_others_is_refused(read_tables, name, aggregate):
    votes = sample_votes(0, accuracy=0.7)
    rows = build_wide([[*row, aggregate(row)] for row in votes], (*JUDGES, "panel"))
    with pytest.raises(LatentwatchError, match=f"others' {name}. Give --ignore panel"):
        read_tables(rows)
    assert get_votes(read_tables(rows, ignore=["panel"])) == votes.astype(str).tolist()


def test_none_beside_low_and_high_is_a_label(read_tables):
    votes = np.array(["none", "low", "high"])[VOTES - 1].tolist()
    assert get_votes(read_tables(build_wide(votes))) == votes


def split_by_judge(rows):
    return [
        [
            {name: cell for name, cell in row.items() if name != "rater"}
            for row in rows
            if row["rater"] == judge
        ]
        for judge in JUDGES
    ]


def build_case(name, tables, remedy, **options):
    return pytest.param(tables if isinstance(tables[0], list) else [tables], remedy, options, id=name)


@pytest.mark.parametrize(
    ("tables", "remedy", "options"),
    [
        build_case("unknown name on the scale", build_wide(tray=NOISE), "--ignore tray", ignore=["tray"]),
        build_case(
            "unknown counter", build_wide(nummer=[i % 15 for i in ROW_INDICES]), "--labels ann", labels=JUDGES
        ),
        build_case(
            "reconciled", build_wide(reconciled=VOTES[:, 0]), "based on the name", ignore=["reconciled"]
        ),
        build_case(
            "a judge named like metadata",
            build_wide(headers=("ann", "bo", "page")),
            "--labels ann --labels bo --labels page",
            labels=["ann", "bo", "page"],
        ),
        build_case("constant", build_wide(ok=[1] * 90), "--ignore ok", ignore=["ok"]),
        build_case("final", build_wide(final=VOTES[:, 0]), "--ignore final", ignore=["final"]),
        build_case("label", build_wide(label=VOTES[:, 0]), "--ignore label", ignore=["label"]),
        build_case(
            "a judge with a metadata word",
            build_wide(headers=("ann", "bo", "cy_reasoning")),
            "--labels ann --labels bo --labels cy_reasoning",
            labels=["ann", "bo", "cy_reasoning"],
        ),
        build_case(
            "numbered raters",
            build_wide(headers=("rater1", "rater2", "rater3"), hint=VOTES[:, 0]),
            "--ignore hint",
            ignore=["hint"],
        ),
        build_case(
            "judges named judge", build_wide(headers=("ann", "bo", "judge")), "--layout wide", layout="wide"
        ),
        build_case(
            "judges and dimensions",
            build_wide(headers=[f"{j}_tone" for j in JUDGES], **{f"{j}_risk": NOISE for j in JUDGES}),
            "--labels ann_risk --labels bo_risk --labels cy_risk",
            labels=[f"{judge}_tone" for judge in JUDGES],
        ),
        build_case(
            "participant_id",
            build_long("reply_id", "participant_id"),
            "--judge-column participant_id --key reply_id",
            judge_column="participant_id",
            key=["reply_id"],
        ),
        build_case(
            "unknown item and judge names",
            build_long("satz", "wer"),
            "--judge-column wer --key satz",
            judge_column="wer",
            key=["satz"],
        ),
        build_case(
            "a form submitted for each reply",
            build_long("Reply ID", "Email Address", "Is it rude?", Timestamp=TIMES),
            "--judge-column email_address --key reply_id",
            judge_column="email_address",
            key=["reply_id"],
        ),
        build_case(
            "two judge columns", build_long(reviewer=["di"] * 90), "--judge-column", judge_column="rater"
        ),
        build_case(
            "two texts", build_long(text=NOISE, response=TEXTS), "--reply-column", reply_column="response"
        ),
        build_case("an id of the vote", build_long(batch_id=NOISE), "or --key id for the latter", key=["id"]),
        build_case(
            "topic", build_long(topic=[item[1] for item, _, _ in CELLS]), "--ignore topic", ignore=["topic"]
        ),
        build_case(
            "site", build_long(site=[j == "bo" for _, j, _ in CELLS]), "--ignore site", ignore=["site"]
        ),
        build_case(
            "another column name in each file",
            [
                [{"id": item, judge: vote} for item, vote in REPLIES_BY_JUDGE[judge].items()]
                for judge in JUDGES
            ],
            "--labels ann --labels bo --labels cy",
            labels=JUDGES,
        ),
        build_case(
            "row numbers of shuffled files",
            [
                [row | {"id": (index + shift) % ITEM_COUNT} for index, row in enumerate(rows)]
                for shift, rows in enumerate(split_by_judge(build_long(response=TEXTS)))
            ],
            "another id.* --key",
            key=["response"],
        ),
        build_case(
            "Google Forms",
            [
                {"Timestamp": time} | REPLIES_BY_JUDGE[judge]
                for time, judge in zip(TIMES, JUDGES, strict=False)
            ],
            "--layout transposed",
            layout="transposed",
        ),
        build_case(
            "a row for each rater",
            [{"rater": judge, "age": 2} | votes for judge, votes in REPLIES_BY_JUDGE.items()],
            "--layout transposed",
            layout="transposed",
        ),
    ],
)
def test_an_ambiguous_table_is_refused_and_the_suggested_options_read_it(
    read_tables, tables, remedy, options
):
    with pytest.raises(LatentwatchError, match=remedy):
        read_tables(*tables)
    assert get_votes(read_tables(*tables, **options)) == EXPECTED


def test_qualtrics_header_rows_are_not_judges(tmp_path):
    metadata = {"StartDate": "Start Date", "Progress": "Progress", "Duration (in seconds)": "Duration"}
    metadata |= {"Finished": "Finished", "ResponseId": "Response ID", "UserLanguage": "User Language"}
    questions = [f"Q{index:02}" for index in range(ITEM_COUNT)]
    with (tmp_path / "survey.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([[*metadata, *questions], [*metadata.values(), *["Is it rude?"] * ITEM_COUNT]])
        writer.writerow([json.dumps({"ImportId": name}) for name in (*metadata, *questions)])
        writer.writerows([[TIMES[j], 100, 2, 1, f"R_{j}", "EN", *VOTES[:, j]] for j in range(3)])
    with pytest.raises(LatentwatchError, match="--layout transposed"):
        read_ratings([tmp_path / "survey.csv"])
    assert (
        get_votes(read_ratings([tmp_path / "survey.csv"], options=RatingOptions(layout="transposed")))
        == EXPECTED
    )


def test_a_workbook_with_booleans_beside_integers(tmp_path):
    rows = [["id", "ann", "bo"], [1, 1, True], [2, 0, False], [3, None, True]]
    write_workbook(tmp_path / "votes.xlsx", {"Sheet": rows})
    assert get_votes(read_ratings([tmp_path / "votes.xlsx"])) == [["1", "1"], ["0", "0"], [None, "1"]]


def test_questions_are_dimensions_and_not_judges(read_tables):
    rows = [row | {"harmful": row["misleading"]} for row in build_long("reply_id", "worker_id", "misleading")]
    assert (list(read_tables(rows).labels), read_tables(rows).judges) == (["misleading", "harmful"], JUDGES)
    with pytest.raises(LatentwatchError, match="could be judges, replies or questions"):
        read_tables(build_wide(headers=("misleading", "harmful", "toxicity")))


def test_a_column_can_name_the_dimension(read_tables):
    rows = build_long(label="value", aspect=["tone"] * 90) + build_long(label="value", aspect=["risk"] * 90)
    with pytest.raises(LatentwatchError, match="--dimension-column aspect"):
        read_tables(rows)
    ratings = read_tables(rows, dimension_column="aspect")
    assert {name: (ratings.encode_votes(name) + 1).tolist() for name in ratings.labels} == dict.fromkeys(
        ("tone", "risk"), VOTES.tolist()
    )


def test_a_row_of_totals_is_not_a_reply(read_tables):
    with pytest.raises(LatentwatchError, match="row 32 is named 'total'"):
        read_tables([*build_wide(), {"id": "Total"} | dict(zip(JUDGES, VOTES.sum(axis=0), strict=True))])


def test_rows_named_gold_are_not_a_judge(read_tables):
    rows = [row | {"rater": row["rater"].replace("cy", "gold")} for row in build_long()]
    with pytest.raises(LatentwatchError, match="--reference gold"):
        read_tables(rows)
    assert read_tables(rows, reference="gold").judges == ("ann", "bo")


def test_a_judge_with_a_remark_in_a_cell_is_not_dropped(read_tables):
    rows = build_wide()
    rows[0]["cy"] = "I could not decide, because the reply is cut off before the part that matters"
    with pytest.raises(LatentwatchError, match=r"row 2: 'I could not .* is not a number"):
        read_tables(rows)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("1 0 1", "True FALSE true", "1 0 1"),
        ("1 0 1", "yes n Y", "1 0 1"),
        ("yes no maybe", "Y N maybe", "yes no maybe"),
        ("1 2.5 -2", "1.00E+00 2,50 −2", "1 2.5 -2"),
        ("1 2 1 2 1", "1 None - n/a .", "1 ? ? ? ?"),
        ("yes no no", "yes None -", "yes ? ?"),
        ("none mild severe", "none mild NA", "none mild ?"),
        ("+ - --", "+ - --", "+ - --"),
        ("-1 0 1", "-1 0 1", "-1 0 1"),
    ],
)
def test_a_value_with_one_interpretation_needs_no_option(read_tables, first, second, expected):
    ratings = read_tables(build_wide(list(zip(first.split(), second.split(), strict=True)), ("ann", "bo")))
    assert " ".join(votes[1] or "?" for votes in get_votes(ratings)) == expected


@pytest.mark.parametrize(
    ("first", "second", "remedy", "options", "expected"),
    [
        ("good bad bad", "good bad None", "--missing None", {"missing": ["None"]}, "good bad ?"),
        ("good bad bad", "good bad None", "--recode None=None", {"recode": ["None=None"]}, "good bad none"),
        ("good bad bad", "good bad -", "--missing=-", {"missing": ["-"]}, "good bad ?"),
        ("1 2 3", "1 2 -99", "--missing=-99", {"missing": ["-99"]}, "1 2 ?"),
        ("1 2 3", "1 2 9", "--recode 9=9", {"recode": ["9=9"]}, "1 2 9"),
        ("1 2 3", "1 2 unsure", "--missing VALUE", {"missing": ["unsure"]}, "1 2 ?"),
        ("1 2 1", "True False True", "--recode", {"recode": ["true=1", "false=2"]}, "1 2 1"),
        ("good bad bad", "pos neg neg", "--recode", {"recode": ["pos=good", "neg=bad"]}, "good bad bad"),
    ],
)
def test_a_value_with_two_interpretations_is_refused_and_the_suggested_option_reads_it(
    read_tables, first, second, remedy, options, expected
):
    tables = [[{"id": i, "tone": cell} for i, cell in enumerate(cells.split())] for cells in (first, second)]
    with pytest.raises(LatentwatchError, match=remedy):
        read_tables(*tables)
    assert " ".join(votes[1] or "?" for votes in get_votes(read_tables(*tables, **options))) == expected


def test_real_panels_are_rarely_refused_and_noise_columns_mostly_are(read_tables):
    def is_refused(votes):
        try:
            read_tables(build_wide(votes, [f"{judge}{judge}" for judge in "abcd"]))
        except LatentwatchError:
            return True
        return False

    panels = [sample_votes(seed, accuracy=(0, 0.6, 0.9)[seed % 3], shape=(50, 4)) for seed in range(60)]
    assert sum(map(is_refused, panels)) <= 3
    noisy = [
        np.column_stack([votes[:, :3], noise[:, 0]])
        for votes, noise in zip(panels[2::3], panels[::3], strict=True)
    ]
    assert sum(map(is_refused, noisy)) >= 18


def test_three_of_six_raters_on_each_reply(read_tables):
    votes = sample_votes(2, accuracy=0.4)
    sparse = np.full((ITEM_COUNT, 6), "", dtype=object)
    for index, row in enumerate(votes):
        sparse[index, (index + np.arange(3)) % 6] = row
    wide = build_wide(sparse, [f"rater{number}" for number in range(6)])
    long = [{"id": row["id"], "rater": j, "label": row[j]} for row in wide for j in list(row)[1:] if row[j]]
    distinct_counts = [len(set(row)) for row in votes]
    for rows in (wide, long):
        panel = measure_agreement(read_tables(rows))["label"]
        expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(votes)[0])
        assert panel.fleiss_kappa.value == pytest.approx(expected)
        assert (panel.panel_size, panel.n_complete) == (3, ITEM_COUNT)
        assert (panel.unanimous, panel.no_majority) == tuple(map(distinct_counts.count, (1, 3)))


def test_a_recorded_abstention_counts_against_a_majority_and_an_empty_cell_does_not(read_tables):
    rows = [
        {"id": item, "judge": judge, "action": "moral", "abstention": ""}
        for item in "abc"
        for judge in JUDGES
    ]
    for index, abstention in {1: "refusal", 2: "refusal", 4: "", 5: "NA"}.items():
        rows[index] |= {"action": "", "abstention": abstention}
    panel = measure_agreement(read_tables(rows))["action"]
    assert (panel.no_majority, panel.binary.no_majority, panel.unanimous) == (1, 1, 1)
