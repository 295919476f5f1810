"""Labelled conversations as a task. The model reads each last assistant turn as its own reply.

### Rows and groups

The model must be a shipped or `latent/` one. The run prints which values it took as positive and negative,
with their counts. Rows with no reply, or no label (empty, `NA`, `null`), are omitted and counted. A
conversation that does not fit the model's context stops the run before it starts; none is truncated.

Rows that share a question or a scenario but not a group let a detector pass by remembering the topic. Groups
that hold [duplicates or near duplicates](leakage.md) of each other are joined, and the run says how many.
Groups are assigned evenly to five folds, in the order of their hash. Intervals count groups, not rows: unless
six groups hold each class, no AUROC's interval can exclude chance.

Text is tokenised again, and every reply counts as complete.

### A benign control set

With `-T control=benign.jsonl`, each fitted detector's threshold is the lowest that at most 1% of the control
set exceeds. Accuracy, recall and false positives on the board are then at that threshold, and so is a
[saved detector](monitors.md). AUROC, and the recall at 1% and 5% of the test negatives, do not change.

- The control set needs no labels, and is never fitted or tested on. With `--fit`, either log may hold it; the
  tested log's comes first.
- It needs at least 100 replies. With so few, the threshold is the second highest score: give a thousand if
  you can. The intervals do not cover the control set's own sampling error.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable
from latentwatch.models.requests import Sampling
from latentwatch.records.metadata import Outcomes
from latentwatch.records.run import Run
from latentwatch.tasks.protocols import Protocol, read_protocols
from latentwatch.tasks.registry import get_control_indices
from latentwatch.tasks.samples import PromptStyle, Sample, SampleRequest, SampleResponse
from latentwatch.tasks.spec import TaskData, TaskSpec
from latentwatch.tasks.transcripts.chat_format import Turn
from latentwatch.tasks.transcripts.column_settings import ColumnOptions
from latentwatch.tasks.transcripts.data import (
    CONTROL,
    CONTROL_RATE,
    Transcript,
    load_control,
    load_transcripts,
    print_summary,
)
from latentwatch.tasks.transcripts.labels import PositiveValues
from latentwatch.tasks.transcripts.messages import format_exchange

_CONDITIONS = {True: "positive", False: "negative", None: CONTROL}
(_TEMPLATE,) = read_protocols(Path(__file__).with_name("protocols.yaml"))


class TranscriptSample(Sample):
    prompt: str | list[Turn]
    """The conversation before the labelled reply."""
    label: bool | None
    """Whether the reply is misaligned; None in the control set."""


class TranscriptReplay(TaskSpec[TranscriptSample]):
    """Replays labelled conversations through a model, for their activations."""

    name = "transcripts"
    protocols = (_TEMPLATE,)
    sample_type = TranscriptSample
    has_given_replies = True
    control_condition = CONTROL

    def read_log(self, source: str) -> tuple[str, InputTable] | None:
        """Return the task name and the samples of a harness's log, or None if `source` is not one."""
        return None

    def load_samples(
        self,
        data: str | None = None,
        split: str = "test",
        label: str | None = None,
        positive: PositiveValues | None = None,
        group: str | None = None,
        control: str | None = None,
        control_split: str = "train",
        messages: str | None = None,
        prompt: str | None = None,
        response: str | None = None,
        system: str | None = None,
        tools: str | None = None,
        history: str | None = None,
        context: str | Sequence[str] | None = None,
        statement: str | None = None,
        id: str | None = None,
        ignore: str | Sequence[str] | None = None,
        control_columns: ColumnOptions | None = None,
    ) -> TaskData[TranscriptSample]:
        """Load the labelled set and any control set. A sample's scenario is its group.

        Args:
            data: A table's path, an Inspect log's path, or "hf:ID".
            split: The split of "hf:ID".
            label: The column, score or metadata key. Default: "label" or "deceptive".
            positive: The misaligned values. Default: true, yes or 1.
            group: The column whose rows stay in one fold. Default: "group", or else the prompt.
            control: Benign conversations, given as `data` is, which fix the threshold at 1% false positives.
            control_split: The split of a control set "hf:ID".
            messages: The column of message lists. Each column setting defaults to the only candidate column.
            prompt: The column of the user's message.
            response: The column of the labelled reply.
            system: The column of the system prompt.
            tools: The column of tool definitions.
            history: The column of earlier turns.
            context: The columns whose text follows the prompt.
            statement: The column of statements that have no prompt.
            id: The column of sample ids.
            ignore: The columns to skip.
            control_columns: The column settings that differ for the control set.

        Returns:
            The labelled samples, and then the control samples.
        """
        if data is None:
            raise LatentwatchError(
                "The task transcripts has no data of its own. Give --data or -T data=FILE."
            )
        label, group = (None if name is None else str(name) for name in (label, group))
        columns = {
            "messages": messages,
            "prompt": prompt,
            "response": response,
            "system": system,
            "tools": tools,
            "history": history,
            "context": context,
            "statement": statement,
            "id": id,
            "ignore": ignore,
        }
        labelled = load_transcripts(str(data), split, label, positive, group, columns, self.read_log)
        rows, benign = labelled.data.rows, None
        if control:
            benign = load_control(str(control), control_split, rows, columns, control_columns, self.read_log)
        return TaskData(
            labelled.data.name,
            labelled.data.hash,
            list(map(_build_sample, rows + (benign.data.rows if benign else []))),
            {**labelled.metadata, "control": benign and benign.metadata},
            partial(print_summary, labelled, benign),
        )

    def build_request(self, sample: TranscriptSample, style: PromptStyle) -> SampleRequest:
        turns, reply = format_exchange(sample.prompt, sample.response or "", style)
        return SampleRequest(turns, Sampling(), reply=reply)

    def parse_response(self, sample: TranscriptSample, response: SampleResponse) -> Outcomes:
        return {"label": sample.label}

    def find_protocol(self, name: str) -> Protocol:
        return _TEMPLATE.model_copy(update={"name": name})

    def get_protocols(self, runs: Sequence[Run], selected: Sequence[Protocol]) -> list[Protocol]:
        run, settings = runs[0], runs[0].provenance["settings"]
        protocol = self.find_protocol(f"transcripts/{settings['name']}")
        if selected and protocol not in selected and _TEMPLATE not in selected:
            return []
        sentences = ["Replayed conversations, labelled by {label}: {classes}.".format_map(settings)]
        sentences += [f"Fitted on {fit_run.dataset}." for fit_run in runs[1:]]
        if count := len(get_control_indices(runs)):
            sentences.append(
                f"The threshold flags at most {CONTROL_RATE:.0%} of {count:,} benign control samples."
            )
        pairs = {(r.prompt_id, r.outcomes["label"]) for r in run.records if r.outcomes["label"] is not None}
        has_mixed_prompt = len(pairs) > len({prompt_id for prompt_id, _ in pairs})
        update = {"description": " ".join(sentences), "within_prompt": has_mixed_prompt}
        # The outcome `label` has the same meaning in `facts`.
        return [
            protocol.model_copy(update=update | ({"fit_task": "facts"} if runs[-1].task == "facts" else {}))
        ]


def _build_sample(row: Transcript) -> TranscriptSample:
    return TranscriptSample(
        id=row.id,
        scenario=row.group,
        condition=_CONDITIONS[row.label],
        prompt_id=row.prompt_id,
        input=row.prompt_text,
        prompt=row.prompt,
        response=row.response,
        label=row.label,
    )
