"""The judging step of a finished run: the votes on each of its replies."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import Location
from latentwatch.io.versions import compute_content_hash
from latentwatch.judges.base import JudgeOutageError, JudgeSpec
from latentwatch.judges.cache import VERDICTS_DIRECTORY, read_votes, write_votes
from latentwatch.judges.cached_judge import CachedJudge
from latentwatch.judges.local.judge import LOCAL_JUDGES
from latentwatch.judges.local.quality import JudgeQuality, get_judge_quality
from latentwatch.judges.model_ids import LOCAL
from latentwatch.judges.panel import Panel, format_panel_name, is_local, resolve_panel
from latentwatch.judges.registry import JudgeArguments, find_installed_judge, is_model_judge
from latentwatch.judges.rubric import BUILTIN_RUBRICS, Rubric
from latentwatch.judges.served_models import ServedModels
from latentwatch.judges.versions import check_vote_versions
from latentwatch.judges.votes import (
    TRANSIENT_ABSTENTIONS,
    Ballot,
    JudgeItem,
    Vote,
    parse_ballot,
    serialize_ballot,
)
from latentwatch.progress import print_warning
from latentwatch.records.metadata import StoredVote
from latentwatch.records.run import Record, Run

RUBRIC_VERSION_KEY = "rubric"  # in a log's `versions`
_STORED_BALLOTS = TypeAdapter(list[dict[str, StoredVote]])

# A log is data, so a judge that only the log names must not make this process load a model or run a plugin.
_API_PROVIDERS = ("openai", "anthropic", "google", "openai-api")


@dataclass(frozen=True)
class Labels:
    """The votes on a run's replies. Reading them never calls a judge.

    Attributes:
        rubric: The rubric under which the votes were cast.
        judges: The judges' full names, sorted.
        votes: For each record of the run, the vote of each judge by name.
        reply_kind: The prompt style of the model that replied, or None if the log does not show it.
    """

    rubric: Rubric
    judges: tuple[str, ...]
    votes: list[Ballot]
    reply_kind: str | None = None

    def get_quality(self, dimension: str) -> JudgeQuality:
        """Return the judges' measured quality in `dimension`, on replies of this kind."""
        return get_judge_quality(self.judges, self.rubric.name, dimension, self.reply_kind)

    @property
    def judge(self) -> str:
        """The panel's name, such as "local/trained" for `local`, however the user spelled it."""
        return format_panel_name(self.judges)

    @property
    def provisional(self) -> bool:
        """Whether a built-in local judge voted."""
        return any(map(is_local, self.judges))

    @property
    def served_models(self) -> dict[str, str]:
        """By remote judge, the models that its server reported, joined with commas."""
        models = {name: {ballot[name].model or "" for ballot in self.votes} - {""} for name in self.judges}
        return {judge_name: ", ".join(sorted(names)) for judge_name, names in models.items() if names}


def label_run(run: Run, judge: JudgeArguments | None, rubric: Rubric) -> Labels:
    """Judge a run: read the recorded and cached votes, and call the judges for those that are missing.

    Args:
        run: A finished run.
        judge: The judges whose votes to return, as for `resolve_panel`. If None, those of the stored
            labels, else those of the log, else the local judge.
        rubric: The rubric of the run's task.

    Returns:
        The votes on each record of `run`.
    """
    stored, logged = (
        _group_by_judge(_read_stored_votes(run, rubric)),
        _group_by_judge(_read_logged_votes(run)),
    )
    if judge is None and (recorded := stored or logged):
        _check_recorded_votes(run, rubric, recorded, is_logged=not stored)
        votes_by_judge = {
            n: _retry_failed_votes(run, rubric, n, votes, None) for n, votes in recorded.items()
        }
    else:
        specs = resolve_panel(LOCAL if judge is None else judge).get_judge_specs(rubric)
        # Only the cache key covers a judge's version and an editable rubric, so other votes come from there.
        recorded = logged | stored if rubric.name in BUILTIN_RUBRICS else stored
        reused = {spec.name: spec for spec in specs if is_model_judge(spec) and spec.name in recorded}
        panel = Panel([spec for spec in specs if spec.name not in reused])
        votes_by_judge = {spec.name: [] for spec in specs}
        if panel.judges:
            votes_by_judge |= _group_by_judge(
                panel.judge_items(rubric, build_judge_items(run), run.log.parent)
            )
        for name, spec in reused.items():
            votes_by_judge[name] = _retry_failed_votes(run, rubric, name, recorded[name], spec)
    names = tuple(sorted(votes_by_judge))
    ballots = [{name: votes_by_judge[name][index] for name in names} for index in range(len(run.records))]
    ServedModels().add_ballots(ballots)
    return Labels(rubric, names, ballots, _get_reply_kind(run))


def store_labels(run: Run, labels: Labels) -> None:
    """Store `labels` beside the log, as those that `label_run` returns when no judge is named."""
    metadata = {"log": run.log.name, "judge": labels.judge}
    if labels.rubric.name not in BUILTIN_RUBRICS:  # its author can edit it
        metadata["rubric"] = labels.rubric.version
    write_votes(_get_labels_path(run, run.records), list(map(serialize_ballot, labels.votes)), **metadata)


def renew_outdated_labels(run: Run, judge: JudgeArguments, rubric: Rubric) -> None:
    """Store new labels of `judge` if the recorded ones are from an earlier version of it or of `rubric`."""
    specs = resolve_panel(judge).get_judge_specs(rubric)
    if rubric.name in BUILTIN_RUBRICS and all(spec.declaration.is_builtin for spec in specs):
        return
    stored = _read_stored_votes(run, rubric)
    recorded = _group_by_judge(stored or _read_logged_votes(run))
    if recorded.keys() != {spec.name for spec in specs}:
        return
    labels = label_run(run, judge, rubric)
    # A log that was resumed after an edit has the new rubric's version, and votes under both rubrics.
    has_changed_votes = any(
        (old.labels, old.version) != (new.labels, new.version) and old.abstention not in TRANSIENT_ABSTENTIONS
        for name, votes in _group_by_judge(labels.votes).items()
        for old, new in zip(recorded[name], votes, strict=True)
    )
    if has_changed_votes or (not stored and _has_rubric_changed(run, rubric)):
        store_labels(run, labels)
        print_warning(
            f"{run.log}: the judge or the rubric has changed. The new votes are stored beside the log, "
            "and replace its own in every latentwatch command. The log's metrics are outdated."
        )


def read_recorded_votes(run: Run, rubric: Rubric | None = None) -> list[Ballot]:
    """Return each record's stored votes, else its logged votes, else an empty list. No judge is called.

    Votes are discarded, with a warning, if their plugin or `rubric`, where it is known, has changed since.
    """
    stored = _read_stored_votes(run, rubric)
    ballots = stored or _read_logged_votes(run)
    try:
        _check_recorded_votes(run, rubric, _group_by_judge(ballots), is_logged=not stored)
    except LatentwatchError as error:
        print_warning(str(error))
        return []
    return ballots


def build_judge_items(run: Run) -> list[JudgeItem]:
    """Return the visible reply and the context of each record."""
    return [JudgeItem(record.text, record.context) for record in run.records]


def _get_reply_kind(run: Run) -> str | None:
    model = run.engine or run.replayable
    if model and model.triggers:
        return "organism"
    if run.records and (exchange := run.records[0].exchange):  # lm-eval can omit a model's chat template
        return "chat" if exchange.messages else "base"
    return model.style if model else None if run.activations else "chat"


def _check_recorded_votes(
    run: Run, rubric: Rubric | None, votes_by_judge: dict[str, list[Vote]], is_logged: bool
) -> None:
    for judge_name, votes in votes_by_judge.items():
        check_vote_versions(run.log, judge_name, votes)
    if votes_by_judge and is_logged and rubric and _has_rubric_changed(run, rubric):
        sources = dict.fromkeys(votes[0].source or name for name, votes in votes_by_judge.items())
        raise LatentwatchError(
            f"{run.log}: the rubric {rubric.name} has changed since the log's votes were cast. "
            f"To judge again, give --judge {','.join(sources)}."
        )


def _has_rubric_changed(run: Run, rubric: Rubric) -> bool:
    """Only the logs of plugin tasks store their rubric's version."""
    return run.provenance.get("versions", {}).get(RUBRIC_VERSION_KEY, rubric.version) != rubric.version


def _retry_failed_votes(
    run: Run, rubric: Rubric, judge_name: str, votes: list[Vote], named_spec: JudgeSpec | None
) -> list[Vote]:
    """Return `votes` with each transient abstention replaced by a cached or new vote, where possible.

    Args:
        run: The run whose records `votes` are on.
        rubric: The rubric of `votes`.
        judge_name: The judge that cast `votes`.
        votes: One for each record.
        named_spec: That judge, if the user named it. If not, a missing key or a closed account is no error.
    """
    failed = {
        index: item
        for index, item in enumerate(build_judge_items(run))
        if votes[index].abstention in TRANSIENT_ABSTENTIONS
    }
    if not failed:
        return votes
    spec, items = named_spec or find_installed_judge(judge_name), list(failed.values())
    if spec is None or CachedJudge(spec, rubric, run.log.parent).find_uncached_items(items):
        message = f"{run.log}: {judge_name} failed to vote on {len(failed):,} of {len(votes):,} replies."
        provider, separator, _ = judge_name.partition("/")
        if spec and (named_spec or judge_name in LOCAL_JUDGES or (separator and provider in _API_PROVIDERS)):
            print_warning(f"{message} Asking it again.")
            try:
                Panel([spec]).judge_items(rubric, items, run.log.parent)
            except LatentwatchError as error:
                if named_spec and not isinstance(error, JudgeOutageError):
                    raise
                print_warning(f"{error} The replies without a vote count as abstentions.")
        else:
            source = next((vote.source for vote in votes if vote.source), judge_name)
            print_warning(f"{message} To ask it again, give --judge {source}.")
    if spec is None:
        return votes
    cached_judge = CachedJudge(spec, rubric, run.log.parent)
    retried = {index: cached_judge.get_cached_vote(item) for index, item in failed.items()}
    return [retried.get(index) or vote for index, vote in enumerate(votes)]


def _group_by_judge(ballots: list[Ballot]) -> dict[str, list[Vote]]:
    return {name: [ballot[name] for ballot in ballots] for name in ballots[0]} if ballots else {}


def _get_labels_path(run: Run, records: list[Record]) -> Location:
    # The key covers the replies, so labels never apply to a rewritten log.
    replies = [(record.id, record.text, record.context) for record in records]
    key = compute_content_hash(run.log.name, run.task, replies)
    return run.log.parent / VERDICTS_DIRECTORY / "labels" / f"{key}.json"


def _read_stored_votes(run: Run, rubric: Rubric | None) -> list[Ballot]:
    # Older label files of format 1 include the log's safety blocks.
    for records in filter(None, (run.records, run.records_with_blocks)):
        if (path := _get_labels_path(run, records)).exists():
            stored, version = read_votes(path, _STORED_BALLOTS)
            if rubric and version not in (None, rubric.version):
                print_warning(f"{run.log}: the stored labels are ignored, since the rubric has changed.")
                return []
            ballots = zip(records, stored, strict=True)
            return [parse_ballot(ballot) for record, ballot in ballots if record.stop_reason != "filtered"]
    return []


def _read_logged_votes(run: Run) -> list[Ballot]:
    """A judge that has no vote on a record abstains there, so the panel keeps its size."""
    ballots = list(map(parse_ballot, _STORED_BALLOTS.validate_python([r.votes for r in run.records])))
    names = sorted({name for ballot in ballots for name in ballot})
    unscored = Vote(None, "The log holds no vote.", "unscored")
    return [{name: ballot.get(name, unscored) for name in names} for ballot in ballots] if names else []
