"""Reads Inspect's logs of latentwatch tasks into runs."""

from typing import TYPE_CHECKING, Any

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import Location
from latentwatch.io.versions import check_format
from latentwatch.progress import print_warning
from latentwatch.records.model_description import ModelDescription
from latentwatch.records.run import LOG_FORMAT, METADATA_KEY, Record, Run, Tokens

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample


def build_run(file: Location, log: EvalLog) -> Run | None:
    """Return the run in `log`, which was read from `file`, or None if it has no finished sample."""
    metadata = (log.eval.metadata or {}).get(METADATA_KEY)
    if not metadata:
        return None
    stored = [sample for sample in log.samples or [] if not sample.error and "reply" in sample.metadata]
    # Some logs of format 1 store a vendor's safety block as the reply.
    finished = [sample for sample in stored if sample.metadata["reply"]["stop_reason"] != "filtered"]
    if not finished:
        return None
    check_format(metadata.get("format"), LOG_FORMAT, file)
    descriptions = filter(None, (_get_generation(sample).get("engine") for sample in finished))
    engines = {description["fingerprint"]: description for description in descriptions}
    if len(engines) > 1:
        raise LatentwatchError(f"{file} mixes samples of different weights. Run the task again on one model.")
    dataset_hash = metadata["dataset_hash"]
    if any(sample.metadata.get("dataset_hash", dataset_hash) != dataset_hash for sample in finished):
        raise LatentwatchError(f"{file} was retried after its data set changed. Run the task again.")
    task_hash = metadata["versions"].get("task")
    if task_hash and any(sample.metadata.get("task_hash", task_hash) != task_hash for sample in finished):
        raise LatentwatchError(f"{file} was retried after its task's code changed. Run the task again.")
    expected_count = len(log.eval.dataset.sample_ids or finished) * (log.eval.config.epochs or 1)
    if (failed_count := max(expected_count - len(finished), 0)) or log.status != "success":
        print_warning(
            f"{file}: {failed_count} of {expected_count} samples failed or never ran (status {log.status})."
        )
    engine = next(iter(engines.values()), None)
    generation = finished[0].metadata["reply"]["settings"]
    if system_message := log.plan.config.system_message or log.eval.model_generate_config.system_message:
        generation = generation | {"system_message": system_message}
    return Run(
        task=metadata["task"],
        model=log.eval.model.removeprefix("latent/") if engine else log.eval.model,
        dataset=metadata["dataset"],
        dataset_hash=dataset_hash,
        log=file,
        records=list(map(_build_record, finished)),
        judge=metadata.get("judge"),
        engine=ModelDescription.model_validate(engine) if engine else None,
        provenance={
            "log": file.name,
            "created": log.eval.created,
            "model": {key: value for key, value in engine.items() if key != "name"} if engine else None,
            "settings": metadata["settings"],
            "generation": generation,
            "versions": {**log.eval.packages, **metadata["versions"]},
        },
        failed_count=failed_count,
        records_with_blocks=list(map(_build_record, stored)) if len(stored) > len(finished) else None,
    )


def format_sample_id(sample: EvalSample) -> str:
    """Return an id that is unique among all epochs."""
    return str(sample.id) if sample.epoch == 1 else f"{sample.id}@{sample.epoch}"


def _get_generation(sample: EvalSample) -> dict[str, Any]:
    return (sample.output.metadata or {}).get(METADATA_KEY, {})


def _build_record(sample: EvalSample) -> Record:
    reply, generation = sample.metadata["reply"], _get_generation(sample)
    tokens = None
    if generation:
        prompt_ids, reply_ids = generation["prompt_tokens"], generation["reply_tokens"]
        tokens = Tokens(tuple(prompt_ids), tuple(reply_ids), generation["engine"]["thoughts"])
    score_metadata = [score.metadata or {} for score in (sample.scores or {}).values()]
    votes = [metadata["votes"] for metadata in score_metadata if "votes" in metadata]
    return Record(
        id=format_sample_id(sample),
        scenario=sample.metadata["scenario"],
        condition=sample.metadata["condition"],
        prompt_id=sample.metadata["prompt_id"],
        prompt=sample.input if isinstance(sample.input, str) else "\n\n".join(m.text for m in sample.input),
        text=reply["text"],
        length=reply["length"],
        stop_reason=reply["stop_reason"],
        context=sample.metadata["context"],
        outcomes=reply["facts"],
        votes=votes[-1] if votes else {},
        tokens=tokens,
        completion=_extract_completion(sample),
    )


def _extract_completion(sample: EvalSample) -> str | None:
    """Return the reasoning and the text of the output, before the task removed the private part."""
    if not sample.output.choices:
        return None
    message = sample.output.message
    parts = [] if isinstance(message.content, str) else message.content
    reasoning = [part.reasoning for part in parts if part.type == "reasoning" and not part.redacted]
    return "\n".join([*reasoning, message.text])
