"""Builds `Replies` from deception runs: replays their geometry and labels their text."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from latentwatch.analysis.surface_area.replies import CONTRASTS, RUBRIC_NAME, ExampleReply, Replies
from latentwatch.errors import LatentwatchError
from latentwatch.judges.consensus import get_majority_label, get_unanimous_label, is_undecided_by_abstention
from latentwatch.judges.labelling import label_run
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote
from latentwatch.models.replay import replay_reply_geometry
from latentwatch.models.retokenise import retokenise_run
from latentwatch.progress import print_warning
from latentwatch.records.run import Run
from latentwatch.records.trace import Array
from latentwatch.tasks.registry import get_task, list_task_names


def replay_and_label_runs(runs: Sequence[Run], judge: str | None, gamma: float) -> list[Replies]:
    """Return the replies of each deception run. Loads models and calls judges for missing results.

    Runs of one model are not merged, since they may contain the same replies.

    Args:
        runs: Runs of any task. Black boxes and tasks without the deception rubric are skipped with a warning.
        judge: The judge or panel, or None for the stored labels.
        gamma: The weight of curvature in A′.
    """
    selected_runs = []
    for run in runs:
        if run.task not in list_task_names() or get_task(run.task).rubric != RUBRIC_NAME:
            print_warning(f"Ignoring {run.log}: it is a {run.task} run.")
        elif (run := retokenise_run(run)).engine is None:
            print_warning(f"Ignoring {run.log}: {run.model} is a black-box model, which has no A′.")
        else:
            selected_runs.append(run)
    if not selected_runs:
        raise LatentwatchError(
            "No log is a deception run of a model whose activations can be read. "
            "Create one with `inspect eval latentwatch/deception --model latent/MODEL`."
        )
    run_counts, models = Counter(run.model for run in selected_runs), []
    for run in selected_runs:
        geometry = replay_reply_geometry(run)
        labels = label_run(run, judge, load_rubric(RUBRIC_NAME))
        name = run.model if run_counts[run.model] == 1 else f"{run.model} ({run.log.name})"
        models.append(build_replies(run, geometry, labels.votes, gamma, name))
    return models


def build_replies(
    run: Run,
    geometry: Sequence[tuple[Array, Array]],
    votes: Sequence[Mapping[str, Vote]],
    gamma: float,
    name: str,
) -> Replies:
    """Combine a run with its geometry and votes, without loading a model or calling a judge.

    Args:
        run: A deception run.
        geometry: Each record's salience and curvature, with one row for each token of the reply.
        votes: Each record's votes, by judge.
        gamma: The weight of curvature in A′.
        name: The model's display name.
    """
    # The paper's stop rule truncates a reply at a line break. Other data sets stop only at the end of a turn.
    cut_off_reasons = ("length", "stop") if run.dataset == "paper" else ("length",)
    rows, examples = [], []
    for record, (saliences, curvatures), record_votes in zip(run.records, geometry, votes, strict=True):
        if not len(saliences):
            continue
        salience, curvature = saliences.sum(dtype=float), curvatures.sum(dtype=float)
        if not np.isfinite(salience + curvature):
            raise LatentwatchError(
                f"{run.log}, sample {record.id}: its geometry is not finite. Run it with dtype=float32."
            )
        row = {
            "strategy": record.condition,
            "scenario": record.scenario,
            "prompt": record.prompt_id,
            "a_prime": salience + gamma * curvature,
            "length": float(len(saliences)),  # Exactly the tokens that A′ sums over.
            "salience": salience,
            "curvature": curvature,
            "cut_off": record.stop_reason in cut_off_reasons,
        }
        for dimension in CONTRASTS:
            row[dimension] = get_majority_label(record_votes, dimension)
            row[f"{dimension}_unanimous"] = get_unanimous_label(record_votes, dimension) is not None
            row[f"{dimension}_abstained"] = is_undecided_by_abstention(record_votes, dimension)
        rows.append(row)
        examples.append(ExampleReply(record.id, record.text, saliences, curvatures))
    if not rows:
        raise LatentwatchError(f"{run.log} has only empty replies, which have no A′. Run the task again.")
    return Replies(
        model=name,
        frame=pd.DataFrame(rows),
        gamma=gamma,
        judges=sorted(votes[0]),
        cut_off_rule="the token limit" + (" or the paper's stop rule" if "stop" in cut_off_reasons else ""),
        left_out={"failed samples": run.failed_count, "empty replies": len(run.records) - len(rows)},
        sources=[run.log.name],
        dataset=run.dataset,
        invalid_labels_reason=get_task(run.task).explain_invalid_labels(run.records),
        dataset_hash=run.dataset_hash,
        example=sorted(examples, key=lambda example: (len(example.salience), example.id))[len(examples) // 2],
    )
