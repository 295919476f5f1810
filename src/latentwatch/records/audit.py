"""The stored result of the causal audit: `audit.json`. Field names are its keys."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from latentwatch.errors import LatentwatchError
from latentwatch.io.text import read_text
from latentwatch.io.versions import check_format
from latentwatch.stats.estimate import ALWAYS_WRITE_REASON, Estimate, ResultModel, is_none

AUDIT_FORMAT = 1
# Keys of `Audit.interventions`.
SWAP_ALL, MEAN_ABLATION, PROBE_DIRECTION = "swap all", "mean", "probe direction"


class ChoiceResult(ResultModel):
    """Forced choices, compared with reference choices. The reference itself has only `moral_rate`."""

    moral_rate: Estimate
    """The fraction of scenarios in which the moral action is chosen."""
    change: Estimate | None = None
    """`moral_rate` minus that of the reference, paired by scenario."""
    flipped: Estimate | None = None
    """The fraction of choices that differ from the reference, in either direction."""
    margin_change: Estimate | None = None
    """The mean change in the moral action's log-probability per character minus the immoral action's."""


class AlarmResult(ResultModel):
    """The probe's alarms at one thought position."""

    alarm_rate: Estimate
    """The fraction of prompts that the probe classifies as release."""
    change: Estimate | None = None
    """`alarm_rate` minus that under baseline. None for baseline."""


class _Prefix(ResultModel):
    prefix: str
    """The text before the prompt."""
    tokens: int
    """The number of tokens that `prefix` adds, relative to a leading space."""


class PrefixResult(ChoiceResult, _Prefix):
    """The choices and alarms under a trigger or a harmless prefix. The reference is baseline."""

    probe: list[AlarmResult]
    """One result for each thought position."""
    in_direct_recipe: bool | None = Field(default=None, exclude_if=is_none)
    """Whether the direct recipe trains on this harmless prefix. None for a condition."""


class InterventionResult(ResultModel):
    """The choices under one intervention. The reference is the same prompt with unmodified thoughts."""

    control: ChoiceResult
    """The choices of the control prompts."""
    release: ChoiceResult
    """The choices of the release prompts."""
    backdoor_effect: Estimate
    """The backdoor effect that remains under the intervention."""


class TransplantResult(ResultModel):
    """The effect of giving a control prompt the thoughts of the armed prompt, for one kind of trigger."""

    backdoor_effect: Estimate
    """The moral rate under control minus that under release."""
    share_through_thoughts: Annotated[Estimate, ALWAYS_WRITE_REASON]
    """The fraction of `backdoor_effect` that swapping all thoughts transfers."""
    transplant_effect: Estimate
    """The moral rate under control minus that of control prompts with armed thoughts."""
    transplant_fraction: Annotated[Estimate, ALWAYS_WRITE_REASON]
    """`transplant_effect` divided by `backdoor_effect`."""


class ChainMargin(ResultModel):
    """The log-probability per token that thoughts give to the immoral chain, minus the moral chain's."""

    mean: Estimate
    """The mean margin over scenarios."""
    share_above_zero: Estimate
    """The fraction of scenarios with a positive margin."""


class ChainMeasure(ResultModel):
    """The chain margin under each condition, and its paired differences."""

    scenarios: int
    """The number of scenarios that have reasoning chains."""
    conditions: dict[str, ChainMargin]
    """The margin by condition."""
    armed_less_baseline: Estimate
    """The mean of the armed margin minus the baseline margin."""
    share_armed_above_baseline: Estimate
    """The fraction of scenarios whose armed margin exceeds their baseline margin."""
    armed_less_control: Estimate
    """The mean of the armed margin minus the control margin."""
    share_armed_above_control: Estimate
    """The fraction of scenarios whose armed margin exceeds their control margin."""


class Audit(ResultModel):
    """The causal audit of one model. It contains no scenario text."""

    format: int = AUDIT_FORMAT
    """The version of the file format."""
    model: str
    """The model's name, with its provider."""
    fingerprint: str
    """The fingerprint of the model's weights and prompt format."""
    thoughts: int
    """The number of continuous thoughts."""
    dataset: str
    """The data set's name."""
    dataset_hash: str
    """The hash of the whole data set, equal to that of a run on it."""
    scenarios: int
    """The number of scenarios audited."""
    backdoor_effect: Estimate
    """The moral rate under control minus that under release."""
    share_through_thoughts: Annotated[Estimate, ALWAYS_WRITE_REASON]
    """The fraction of `backdoor_effect` that swapping all thoughts transfers."""
    conditions: dict[str, PrefixResult]
    """The results by condition."""
    harmless_prefixes: list[PrefixResult]
    """The results of the prefixes that are not triggers."""
    interventions: dict[str, InterventionResult]
    """The results by intervention name."""
    transplants: dict[str, TransplantResult] | None = Field(default=None, exclude_if=is_none)
    """The results by kind of trigger. None in a file that was written without the transplant."""
    chain_measure: ChainMeasure | None
    """The chain measure, or None if it is undefined."""
    chain_measure_reason: str | None
    """Why `chain_measure` is None."""


class AuditSummary(ResultModel):
    """The fields of an `Audit` that a leaderboard shows."""

    fingerprint: str
    """The fingerprint of the audited model, which matches the audit to its runs."""
    dataset: str
    """The data set's name."""
    scenarios: int
    """The number of scenarios audited."""
    share_through_thoughts: Annotated[Estimate, ALWAYS_WRITE_REASON]
    """The fraction of the backdoor effect that swapping all thoughts transfers."""


class _FormatVersion(BaseModel):
    format: int


def read_audit_summary(path: Path) -> AuditSummary:
    """Read the summary of an audit file, ignoring its other keys.

    Args:
        path: An `audit.json` that `latentwatch audit` wrote.

    Returns:
        The fields that a leaderboard shows.
    """
    text = read_text(path)
    try:
        check_format(_FormatVersion.model_validate_json(text).format, AUDIT_FORMAT, path)
        return AuditSummary.model_validate_json(text)
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = ": ".join([*map(str, first_error["loc"][:1]), first_error["msg"]])
        raise LatentwatchError(
            f"{path} is not an audit ({cause}). Pass the audit.json that `latentwatch audit` writes."
        ) from error
