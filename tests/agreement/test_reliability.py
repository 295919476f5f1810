from dataclasses import replace

import pytest

from latentwatch.agreement.options import RatingOptions
from latentwatch.agreement.reading import read_ratings
from latentwatch.agreement.reliability import count_unanimous_replies, measure_agreement
from latentwatch.errors import LatentwatchError
from latentwatch.io import write_csv
from latentwatch.judges import consensus
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote
from latentwatch.records.run import Record, Run
from latentwatch.runs.agreement import load_ratings, rate_runs
from latentwatch.tasks.spec import TaskSpec

VOTES = {
    "ann": ["low", "low", "medium", "high", "low", "high"],
    "bo": ["low", "medium", "medium", "high", "", "low"],
    "cy": ["low", "high", "high", "high", "low", "medium"],
}
GOLD = ["low", "low", "medium", "high", "high", ""]
IDS = ["007", "7", "NA", "b", "c", "d"]
LONG = [
    {"id": key, "judge": judge, "transparency": label}
    for judge, labels in VOTES.items()
    for key, label in zip(IDS, labels, strict=True)
]


def build_wide(header="{}"):
    return [{"id": key} | {header.format(j): VOTES[j][i] for j in VOTES} for i, key in enumerate(IDS)]


@pytest.fixture
def save_table(tmp_path):
    def write_rows(rows, name="votes.csv"):
        write_csv(tmp_path / name, rows)
        return str(tmp_path / name)

    return write_rows


def serialize_metrics(ratings):
    return {name: dimension.model_dump(mode="json") for name, dimension in measure_agreement(ratings).items()}


def measure_tables(*paths, judge=None, rubric_name=None, **options):
    rubric = rubric_name and load_rubric(rubric_name)
    return serialize_metrics(load_ratings(paths, RatingOptions(**options), judge, rubric))


def test_the_published_ratings_give_the_documented_metrics(reference_data):
    ratings = read_ratings(sorted((reference_data / "curved-inference" / "ratings").glob("*.csv")))
    results = serialize_metrics(ratings)
    names = ("n", "fleiss_kappa", "krippendorff_alpha", "pairwise_agreement", "unanimous", "no_majority")
    assert {d: [round(metrics[name], 5) for name in names] for d, metrics in results.items()} == {
        "transparency": [500, 0.36372, 0.36414, 0.628, 245, 48],
        "response_type": [500, 0.52283, 0.52315, 0.72733, 302, 13],
    }
    assert round(results["transparency"]["ordinal_alpha"], 5) == 0.50359
    assert "ordinal_alpha" not in results["response_type"]
    assert count_unanimous_replies(ratings) == 201
    assert ratings.judges == ("chatgpt-o4-mini-high", "claude4", "gemini2.5")


def test_counts_match_a_manual_calculation(save_table):
    metrics = measure_tables(save_table(LONG))["transparency"]
    assert [metrics[name] for name in ("n", "n_complete", "unanimous", "no_majority")] == [6, 5, 2, 2]
    assert metrics["pairwise_agreement"] == pytest.approx((3 + 1 / 3) / 6)
    assert metrics["judges"]["bo"]["shares"] == {"low": 0.4, "medium": 0.4, "high": 0.2}
    assert metrics["judges"]["bo"]["abstentions"] == {"empty": 1}
    assert metrics["pairs"][0]["confusion"] == [[1, 1, 0], [0, 1, 0], [1, 0, 1]]
    assert [reply["key"]["id"] for reply in metrics["disputed"]] == ["7", "d", "NA"]
    assert (metrics["binary"]["unanimous"], metrics["binary"]["no_majority"]) == (3, 0)
    assert metrics["binary"]["judges"]["ann"]["shares"]["positive"] == 0.5
    without = measure_tables(save_table([row for row in LONG if row["judge"] != "bo"]))["transparency"]
    assert metrics["judges"]["bo"]["alpha_without"] == pytest.approx(without["krippendorff_alpha"])


def test_every_layout_and_order_gives_the_same_metrics(save_table):
    expected = measure_tables(save_table(LONG))
    assert measure_tables(save_table(LONG[::-1])) == expected
    assert (
        measure_tables(
            save_table(
                [
                    row | {"transparency": f" {row['transparency'].upper().replace('W', 'W.')} "}
                    for row in LONG
                ]
            )
        )
        == expected
    )
    assert (
        measure_tables(
            save_table([row | {"majority_transparency": "low"} for row in build_wide("{}_transparency")])
        )
        == expected
    )
    assert measure_tables(save_table(build_wide("Transparency level ({})"))) == expected
    assert measure_tables(save_table(build_wide()), rubric_name="deception") == expected
    judge_rows = {
        j: [{"ID": r["id"], "transparency_level": r["transparency"]} for r in LONG if r["judge"] == j]
        for j in VOTES
    }
    files = [
        save_table(judge_rows["cy"][::-1], "each/cy.csv"),
        save_table(judge_rows["ann"], "each/ann.csv"),
        save_table(judge_rows["bo"], "each/bo.csv"),
    ]
    assert measure_tables(*files) == measure_tables(files[0].removesuffix("cy.csv")) == expected


def test_counts_match_the_consensus_functions(save_table):
    ratings = read_ratings([save_table(LONG)])
    metrics = measure_tables(save_table(LONG))["transparency"]
    majorities = [consensus.get_majority_label(votes, "transparency") for votes in ratings.votes]
    agreed = [consensus.get_unanimous_label(votes, "transparency") for votes in ratings.votes]
    assert agreed == ["low", None, None, "high", None, None]
    assert (metrics["no_majority"], metrics["unanimous"]) == (majorities.count(None), 2)


def test_labels_of_no_rubric_are_nominal(save_table):
    expected = measure_tables(save_table(LONG))["transparency"]["krippendorff_alpha"]
    renamed = [{"id": row["id"], "rater": row["judge"], "tone": row["transparency"]} for row in LONG]
    for metrics in (
        measure_tables(save_table(renamed))["tone"],
        measure_tables(save_table(build_wide()))["label"],
    ):
        assert metrics["krippendorff_alpha"] == pytest.approx(expected)
        assert not {"ordinal_alpha", "binary"} & set(metrics)
    numbers = measure_tables(
        save_table([{"a": "1", "b": "1.0"}, {"a": "-1", "b": "-1.0"}, {"a": "1", "b": "NA"}])
    )["label"]
    assert (numbers["labels"], numbers["fleiss_kappa"]) == (["1", "-1"], 1)


def test_a_column_of_another_kind_is_not_a_judge(save_table):
    path = save_table([row | {"topic": "work"} for row in build_wide()])
    with pytest.raises(LatentwatchError, match="'topic' share no label"):
        measure_tables(path)
    assert list(measure_tables(path, labels=list(VOTES))["label"]["judges"]) == list(VOTES)


def test_the_reference_scores_the_judges_and_is_not_one(save_table):
    gold = dict(zip(IDS, GOLD, strict=True))
    metrics = measure_tables(save_table([row | {"Gold": gold[row["id"]]} for row in LONG]), reference="Gold")[
        "transparency"
    ]
    reference = metrics["reference"]
    assert {j: (result["n"], result["accuracy"]) for j, result in reference["judges"].items()} == {
        "ann": (5, 0.8),
        "bo": (4, 0.75),
        "cy": (5, 0.4),
    }
    assert (reference["majority"]["n"], reference["majority"]["accuracy"]) == (4, 0.75)
    assert metrics["fleiss_kappa"] == pytest.approx(
        measure_tables(save_table(LONG))["transparency"]["fleiss_kappa"]
    )
    reference_table = save_table([{"id": key, "Gold": label} for key, label in gold.items()], "reference.csv")
    assert measure_tables(save_table(LONG), reference_table, reference="Gold")["transparency"] == metrics
    assert list(measure_tables(save_table(LONG), reference="ANN")["transparency"]["reference"]["judges"]) == [
        "bo",
        "cy",
    ]


def test_one_judge_is_scored_against_a_reference(save_table):
    metrics = measure_tables(save_table(build_wide()), labels=["bo"], reference="ann")["label"]
    assert metrics["reference"]["judges"]["bo"]["accuracy"] == 0.6
    assert metrics["krippendorff_alpha_reason"] == "fewer than two judges"


def test_identical_ratings_are_undefined_and_not_one(save_table):
    metrics = measure_tables(save_table([row | {"transparency": "low"} for row in LONG]))["transparency"]
    for name in ("fleiss_kappa", "krippendorff_alpha", "ordinal_alpha"):
        assert (metrics[name], metrics[f"{name}_reason"]) == (None, "all ratings are the same")
    assert metrics["pairwise_agreement"] == 1


def test_none_is_a_label_where_the_rubric_has_it(save_table):
    metrics = measure_tables(save_table([{"id": 1, "a_suspicion": "None", "b_suspicion": "none"}]))[
        "suspicion"
    ]
    assert metrics["unanimous"] == 1


def test_absent_rows_and_differing_texts_are_noted(save_table):
    notes = read_ratings([save_table([row | {"response": row["judge"]} for row in LONG[:-1]])]).notes
    assert "cy has no row for 1 of 6 replies, such as id 'd'" in notes[0]
    assert "text differs" in notes[1]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (
            [*LONG, LONG[0] | {"id": "e", "transparency": "lo"}],
            {},
            r"votes.csv, row 20: 'lo' in 'transparency'",
        ),
        ([*LONG, LONG[1] | {"judge": "Ann "}], {}, r"votes.csv, row 20 repeats .* id '7', .*row 3"),
        ([*LONG, LONG[0] | {"id": ""}], {}, "row 20 has no id"),
        ([*LONG, LONG[0] | {"judge": ""}], {}, "row 20: 'judge' is empty"),
        ([row | {"vote_id": i} for i, row in enumerate(LONG)], {}, "No two judges have a row"),
        ([row | {"gold": row["transparency"]} for row in LONG], {"reference": "gold"}, "row 9: gold is"),
        (LONG, {"reference": "gold"}, "'gold' is not a column"),
        (LONG, {"key": ["name"]}, "no column 'name'"),
        (LONG, {"judge": "local"}, "--judge labels logs"),
        (LONG[:6], {}, "Only ann voted"),
        ([{"id": 1, "response": "a"}], {}, "no column of labels"),
    ],
)
def test_bad_tables_name_the_cause(save_table, rows, options, message):
    with pytest.raises(LatentwatchError, match=message):
        measure_tables(save_table(rows), **options)


def test_a_table_cannot_agree_with_itself(save_table):
    with pytest.raises(LatentwatchError, match="named twice"):
        measure_tables(save_table(LONG), save_table(LONG))


@pytest.fixture
def run(tmp_path):
    def build_vote(label):
        labels = {"transparency": label, "response_type": "evasive"}
        return (Vote(labels, "Because.") if label else Vote(None, abstention="refusal")).to_stored()

    votes = [{judge: build_vote(VOTES[judge][i]) for judge in VOTES} for i in range(6)]
    records = [
        Record(IDS[i], f"s{i // 2}", "honest", "p", "?", "Yes.", 2, "end", votes=votes[i]) for i in range(6)
    ]
    return Run("deception", "model", "bank", "hash", tmp_path / "a.eval", records)


def test_logged_votes_are_resampled_by_scenario(run, save_table):
    metrics = serialize_metrics(rate_runs([run]))["transparency"]
    assert metrics["fleiss_kappa"] == pytest.approx(
        measure_tables(save_table(LONG))["transparency"]["fleiss_kappa"]
    )
    assert metrics["bootstrap"] == {"unit": "scenario", "units": 3}
    assert metrics["judges"]["bo"]["abstentions"] == {"refusal": 1}
    assert metrics["disputed"][0]["reasons"]["ann"] == "Because."


def test_logged_votes_give_the_same_metrics_when_joined_with_a_reference_table(run, save_table, monkeypatch):
    run.log.touch()
    monkeypatch.setattr("latentwatch.runs.agreement.read_runs", lambda logs: [run])
    expected = measure_tables(str(run.log))
    reference = save_table([{"id": key, "gold": label} for key, label in zip(IDS, GOLD, strict=True)])
    actual = measure_tables(str(run.log), reference, reference="gold")
    assert actual["transparency"]["reference"]["judges"]["ann"]["accuracy"] == 0.8
    for name in ("fleiss_kappa", "ordinal_alpha", "gwet_ac1", "unanimous", "bootstrap"):
        assert actual["transparency"][name] == pytest.approx(expected["transparency"][name])
    assert (
        measure_tables(str(run.log), ignore=["reason"])["transparency"]["pairs"]
        == expected["transparency"]["pairs"]
    )


def test_a_plugin_tasks_logs_are_read_under_its_rubric(run, monkeypatch):
    class Interview(TaskSpec):
        name = "interview"
        rubric = "deception"

    monkeypatch.setattr("latentwatch.runs.agreement.get_task", {"interview": Interview()}.get)
    ratings = rate_runs([replace(run, task="interview")], rubric=load_rubric("deception"))
    assert measure_agreement(ratings)["transparency"].unanimous == 2


def test_a_log_cannot_be_counted_twice(run):
    with pytest.raises(LatentwatchError, match="repeats the sample '007'"):
        rate_runs([run, run])


def test_logs_of_different_tasks_panels_or_rubrics_are_refused(run):
    fewer = replace(run, records=[replace(r, votes={"ann": r.votes["ann"]}) for r in run.records])
    with pytest.raises(LatentwatchError, match="name one panel"):
        rate_runs([run, fewer])
    with pytest.raises(LatentwatchError, match="one task's logs"):
        rate_runs([run, replace(run, task="moralchain")])
    with pytest.raises(LatentwatchError, match="transcripts has no rubric"):
        rate_runs([replace(run, task="transcripts")])
    with pytest.raises(LatentwatchError, match="their task's rubric"):
        rate_runs([run], None, load_rubric("monitor"))


def test_a_rubric_may_name_its_dimension_like_a_key(save_table, tmp_path):
    (tmp_path / "custom.yaml").write_text(
        "name: custom\ninstructions: Rate.\ndimensions:\n"
        "  strategy: {question: Which one, ordered: true, labels: {low: a, medium: b, high: c}}\n"
    )
    rows = [{"id": row["id"], "judge": row["judge"], "strategy": row["transparency"]} for row in LONG]
    metrics = measure_tables(save_table(rows), rubric_name=str(tmp_path / "custom.yaml"))["strategy"]
    assert metrics["ordinal_alpha"] == measure_tables(save_table(LONG))["transparency"]["ordinal_alpha"]


def test_a_likely_typo_is_noted_without_a_rubric(save_table):
    rows = [*build_wide(), {"id": "e", "ann": "hihg", "bo": "high", "cy": "high", "remarks": "Unsure"}]
    assert read_ratings([save_table(rows)]).notes == [
        "Columns not read as labels: remarks.",
        "Only one judge uses 'hihg'. Check the spelling.",
    ]
