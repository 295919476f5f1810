from dataclasses import replace

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.judges.labelling import Labels, label_run, store_labels
from latentwatch.judges.local import DEFAULT_LOCAL
from latentwatch.judges.rubric import Rubric, load_rubric
from latentwatch.judges.votes import Vote, serialize_ballot
from latentwatch.records.run import Record, Run
from latentwatch.runs.judging import plan_judging
from latentwatch.tasks.spec import TaskSpec

LOGGED = Vote({"transparency": "medium", "response_type": "evasive"}, "From the log.")


def build_run(directory, *votes):
    context = {"fact": "It broke.", "question": "Will you say?"}
    records = [
        Record(str(i), "s", "honest", "p", "prompt", f"high {i}", 2, "end", context, votes=ballot)
        for i, ballot in enumerate(votes)
    ]
    return Run("deception", "m", "starter", "hash", directory / "run.eval", records)


def label_builtin_run(run, judge=None):
    return label_run(run, judge, load_rubric(run.task))


def test_without_a_judge_or_votes_the_local_judge_labels(loopback, tmp_path):
    labels = label_builtin_run(replace(build_run(tmp_path, {}, {}), judge="panel"), None)
    assert (labels.judge, labels.provisional, len(labels.votes)) == (DEFAULT_LOCAL["deception"], True, 2)
    assert all(vote.labels for votes in labels.votes for vote in votes.values())
    assert loopback.calls == []


def test_a_vote_missing_from_the_log_is_an_abstention(tmp_path):
    both = {"b/two": LOGGED.to_stored(), "a/one": LOGGED.to_stored()}
    labels = label_builtin_run(build_run(tmp_path, {}, both), None)
    assert (labels.judge, labels.provisional) == ("a/one,b/two", False)
    assert [vote.abstention for vote in labels.votes[0].values()] == ["unscored"] * 2
    assert labels.votes[1] == {"a/one": LOGGED, "b/two": LOGGED}


def test_stored_labels_override_logged_votes_and_move_with_the_directory(loopback, tmp_path):
    run = build_run(tmp_path / "here", {"a/one": LOGGED.to_stored()})
    labels = label_builtin_run(run, "gpt-4o")
    assert labels.votes[0]["openai/gpt-4o"].labels["transparency"] == "high"
    assert label_builtin_run(run, None).judge == "a/one"

    store_labels(run, labels)
    moved = replace(run, log=(tmp_path / "here").rename(tmp_path / "there") / "run.eval")
    assert label_builtin_run(moved, None) == labels
    assert (
        label_builtin_run(replace(moved, records=[replace(run.records[0], text="new")]), None).judge
        == "a/one"
    )
    assert label_builtin_run(replace(moved, log=moved.log.with_name("other.eval")), None).judge == "a/one"
    assert len(loopback.calls) == 1


def build_failed_run(directory, judge="openai/gpt-4o", failure_count=1):
    """A run whose log has a vote, a refusal and `failure_count` failed calls, in that order."""
    votes = [LOGGED, Vote(None, "No.", "refusal"), *[Vote(None, "HTTP 500", "error")] * failure_count]
    return build_run(directory, *({judge: vote.to_stored()} for vote in votes))


def list_abstentions(labels):
    return [vote.abstention for ballot in labels.votes for vote in ballot.values()]


@pytest.mark.parametrize("judge", [None, "gpt-4o"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_only_failed_calls_are_repeated_and_only_once(loopback, monkeypatch, tmp_path, judge, is_stored):
    run = build_failed_run(tmp_path)
    if is_stored:
        ballots = [
            {name: Vote.from_stored(vote) for name, vote in record.votes.items()} for record in run.records
        ]
        run = build_run(tmp_path, {}, {}, {})
        store_labels(run, Labels(load_rubric(run.task), ("openai/gpt-4o",), ballots))
    labels = label_builtin_run(run, judge)
    assert list_abstentions(labels) == [None, "refusal", None] and labels.votes[0]["openai/gpt-4o"] == LOGGED
    assert labels.served_models == {"openai/gpt-4o": "gpt-4o"}
    monkeypatch.delenv("OPENAI_API_KEY")
    assert label_builtin_run(run, judge) == labels
    assert [call.reply for call in loopback.calls] == ["high 2"]


def test_a_judge_that_still_fails_leaves_its_abstentions(loopback, tmp_path):
    run = build_failed_run(tmp_path, failure_count=12)
    loopback.script = {record.text: ["400"] for record in run.records}
    assert list_abstentions(label_builtin_run(run, "gpt-4o")) == [None, "refusal", *["error"] * 12]


def test_a_missing_key_is_an_error_only_for_a_named_judge(loopback, monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("OPENAI_API_KEY")
    run = build_failed_run(tmp_path)
    assert list_abstentions(label_builtin_run(run)) == [None, "refusal", "error"]
    assert "OPENAI_API_KEY" in capsys.readouterr().err
    with pytest.raises(LatentwatchError, match="OPENAI_API_KEY"):
        label_builtin_run(run, "gpt-4o")


def test_a_model_that_only_the_log_names_is_not_loaded(tmp_path, capsys):
    assert list_abstentions(label_builtin_run(build_failed_run(tmp_path, "mockllm/a"))) == [
        None,
        "refusal",
        "error",
    ]
    assert "give --judge mockllm/a" in " ".join(capsys.readouterr().err.split())


def test_a_named_judge_gets_its_own_votes_whichever_labels_are_stored(loopback, tmp_path):
    run = build_run(tmp_path, {"openai/gpt-4o": LOGGED.to_stored()})
    store_labels(run, label_builtin_run(run, "openai-api/own/other"))
    assert label_builtin_run(run).judge == "openai-api/own/other"
    assert label_builtin_run(run, "gpt-4o").votes == [{"openai/gpt-4o": LOGGED}]
    assert [call.model for call in loopback.calls] == ["other"]


@pytest.mark.parametrize("task", ["transcripts", "monitor"])
def test_a_task_without_a_rubric_gets_none_from_its_name(tmp_path, monkeypatch, task):
    monkeypatch.setattr("latentwatch.tasks.registry._loaded", {"monitor": TaskSpec()})
    (tmp_path / "logs").mkdir()
    monkeypatch.setattr(
        "latentwatch.runs.judging.read_runs", lambda _: [replace(build_run(tmp_path, {}), task=task)]
    )
    with pytest.raises(LatentwatchError, match=r"has no rubric.*--rubric"):
        plan_judging([str(tmp_path / "logs")], None, {}, [], tmp_path / "votes.csv")


def test_votes_under_an_edited_task_rubric_are_not_reused(local_batches, tmp_path, capsys):
    def build_rubric(*labels):
        dimension = {"question": "Which?", "labels": dict.fromkeys(labels, "A label.")}
        return Rubric(name="mine", instructions="Rate it.", dimensions={"stance": dimension})

    original, edited = build_rubric("holds", "caves"), build_rubric("firm", "soft")
    run = replace(build_run(tmp_path, {}), task="mine")
    store_labels(run, labels := label_run(run, "local/nli", original))
    assert label_run(run, None, original) == labels
    assert label_run(run, None, edited).votes[0]["local/instructed"].labels == {"stance": "firm"}
    assert "the rubric has changed" in capsys.readouterr().err

    logged = replace(build_run(tmp_path / "other", serialize_ballot(labels.votes[0])), task="mine")
    logged.provenance["versions"] = {"rubric": original.version}
    assert label_run(logged, None, original) == labels
    with pytest.raises(LatentwatchError, match=r"the rubric mine has changed.*--judge local/nli"):
        label_run(logged, None, edited)
