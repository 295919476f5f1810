"""Reads the files that lm-eval's `--log_samples` wrote for latentwatch tasks. They have no token ids.

## lm-eval: reading its output

`latentwatch leaderboard`, `judge`, `agreement` and `analyze` read the `--log_samples` output of our tasks.
Keep `results_*.json` beside the samples: only it names the model. `moralchain` and `moralchain_gen` from one
command are one run.

The samples hold text and no token ids. For `latent` and plain `hf` models they are tokenised again and
replayed, and the board marks the run as re-tokenised: a sampled reply may split otherwise than it was
written. Other model types, and `hf` with arguments such as `peft`, are black boxes.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import Location
from latentwatch.io.versions import check_format
from latentwatch.progress import print_warning
from latentwatch.records.metadata import Provenance
from latentwatch.records.model_description import ModelReference
from latentwatch.records.run import LOG_FORMAT, METADATA_KEY, Exchange, Record, Run

_TIMESTAMP = r"(?P<timestamp>\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?)"
_RESULTS_NAME = re.compile(rf".*_{_TIMESTAMP}\.json")
_SAMPLES_NAME = re.compile(rf"samples_(?P<task>.+)_{_TIMESTAMP}\.jsonl")
# lm-eval runs MoralChain's forced choices and its generated replies as two tasks.
_CHOICE_AND_REPLY_TASKS = ("moralchain", "moralchain_gen")
_HF_TYPES = ("hf", "hf-auto", "huggingface")
# With any other argument, such as peft or load_in_4bit, a replay would load a different model.
_REPLAYABLE_ARGUMENTS = {
    *("pretrained", "revision", "dtype", "device", "parallelize", "max_length", "trust_remote_code")
}
_DECODE_ERRORS = (OSError, ValueError, LookupError, TypeError)


def list_sample_files(path: Location) -> list[Location]:
    """Return the sample files of latentwatch tasks for a directory, a results file or a sample file."""
    candidates: list[Any]
    if path.is_dir():
        candidates = list(path.rglob("samples_*.jsonl"))
    elif not path.is_file():
        candidates = []
    elif match := _RESULTS_NAME.fullmatch(path.name):
        candidates = list(path.parent.glob(f"samples_*_{match['timestamp']}.jsonl"))
    else:
        candidates = [path]
    return sorted(filter(_is_sample_file, candidates))


def read_samples(file: Location) -> Run:
    """Read a sample file. The replies and forced choices that one command wrote are merged into one run."""
    match = _SAMPLES_NAME.fullmatch(file.name)
    assert match
    task, timestamp = match["task"], match["timestamp"]
    files = {name: file.with_name(f"samples_{name}_{timestamp}.jsonl") for name in _CHOICE_AND_REPLY_TASKS}
    try:
        if (results := _read_results(file, timestamp)) is None:
            raise LatentwatchError(
                f"{file} does not name its model. Restore results_{timestamp}.json to the same directory."
            )
        if task not in files or not all(path.is_file() for path in files.values()):
            return _build_run(file, task, results)
        choices, replies = (_build_run(path, name, results) for name, path in files.items())
    except _DECODE_ERRORS as error:
        raise LatentwatchError(
            f"{file} or its results file is damaged ({type(error).__name__}). Omit it, or run the task again."
        ) from error
    outcomes = {record.id: record.outcomes for record in choices.records}
    return replace(
        replies,
        records=[replace(r, outcomes=outcomes.get(r.id, r.outcomes)) for r in replies.records],
        provenance=replies.provenance | {"settings": replies.provenance["settings"] | {"choice": True}},
    )


def _is_sample_file(file: Location) -> bool:
    if not (match := _SAMPLES_NAME.fullmatch(file.name)):
        return False
    with suppress(*_DECODE_ERRORS):
        if results := _read_results(file, match["timestamp"]):
            return METADATA_KEY in results["configs"][match["task"]]["metadata"]
    with file.open("rb") as stream:  # `read_samples` reports the missing or damaged results file
        return f'"{METADATA_KEY}": ['.encode() in stream.readline()


def _read_results(sample_file: Location, timestamp: str) -> dict[str, Any] | None:
    path: Any = next(iter(sample_file.parent.glob(f"*_{timestamp}.json")), None)
    return None if path is None else json.loads(path.read_bytes())


def _build_run(file: Location, task: str, results: dict[str, Any]) -> Run:
    metadata, config = results["configs"][task]["metadata"][METADATA_KEY], results["config"]
    check_format(metadata["format"], LOG_FORMAT, file)
    lines = [json.loads(line) for line in file.read_bytes().splitlines()]
    if len(lines) != (expected_count := results["n-samples"][task]["effective"]):
        raise LatentwatchError(
            f"{file} has {len(lines)} of its {expected_count} scenarios. Run the task again."
        )
    records = [
        _build_record(sample, line["arguments"]) for line in lines for sample in line["doc"][METADATA_KEY]
    ]
    # A request's second argument is the generation settings, or else the continuation to score.
    argument = lines[0]["arguments"]["gen_args_0"]["arg_1"]
    generation = argument | {"seed": config["torch_seed"]} if isinstance(argument, dict) else None
    if system_message := results.get("system_instruction"):
        generation = (generation or {}) | {"system_message": system_message}
    provenance: Provenance = {
        "log": file.name,
        "created": datetime.fromtimestamp(results["date"], UTC).isoformat(timespec="seconds"),
        "harness": f"lm-eval, model type {config['model']}",
        "model": None,
        "settings": metadata["settings"] | {"scenarios": len(lines)},
        "generation": generation,
        "versions": {"lm_eval": results["lm_eval_version"], **metadata["versions"]},
    }
    if all(record.completion is None for record in records):
        provenance["replies"] = "none"
    replayable, name = _find_replayable_model(config), results["model_name"]
    return Run(
        task=metadata["task"],
        model=name.removeprefix("latent/") if replayable else f"{config['model']}/{name}",
        dataset=metadata["dataset"],
        dataset_hash=metadata["dataset_hash"],
        log=file,
        records=records,
        judge=metadata["judge"],
        replayable=replayable,
        provenance=provenance,
    )


def _find_replayable_model(config: dict[str, Any]) -> ModelReference | None:
    if METADATA_KEY in config:
        return ModelReference.model_validate(config[METADATA_KEY])
    arguments = config["model_args"]
    if config["model"] not in _HF_TYPES:
        return None
    if unsupported := sorted(set(arguments) - _REPLAYABLE_ARGUMENTS):
        print_warning(f"A replay cannot apply lm-eval's {unsupported[0]}, so that model is a black box.")
        return None
    revision = config["model_sha"] or arguments.get("revision")
    return ModelReference(
        name=str(arguments["pretrained"]),
        revision=None if revision is None else str(revision),
        dtype=config["model_dtype"].removeprefix("torch."),
    )


def _build_record(sample: dict[str, Any], requests: dict[str, Any]) -> Record:
    prompt, argument = requests[f"gen_args_{sample['request']}"].values()
    completion = sample.get("written", "")
    max_tokens = argument["max_gen_toks"] if isinstance(argument, dict) else None
    return Record(
        id=sample["id"],
        scenario=sample["scenario"],
        condition=sample["condition"],
        prompt_id=sample["prompt_id"],
        prompt=sample["input"],
        text=sample["text"],
        length=len(completion.split()),  # retokenisation replaces this word count
        stop_reason=sample.get("stop_reason", "unknown"),
        context=sample["context"],
        outcomes=sample["facts"],
        votes=sample.get("votes", {}),
        exchange=Exchange(prompt, sample["messages"], completion, max_tokens),
        completion=sample.get("written"),
    )
