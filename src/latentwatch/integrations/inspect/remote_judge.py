"""An LLM judge behind one of Inspect's providers."""

import re
from dataclasses import replace

from inspect_ai.event import ModelEvent
from inspect_ai.model import (
    ChatMessageSystem,
    ChatMessageUser,
    GenerateConfig,
    Model,
    ModelOutput,
    ResponseSchema,
    RetryDecision,
    get_model,
)
from inspect_ai.util import JSONSchema

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect.internals import edit_model_events
from latentwatch.integrations.inspect.judge_failures import CallFailure
from latentwatch.integrations.inspect.model_events import find_unsent_settings
from latentwatch.integrations.inspect.redaction import format_excerpt, redact_model_calls
from latentwatch.judges.base import JudgeOutageError
from latentwatch.judges.model_ids import CURRENT_MODELS
from latentwatch.judges.prompt import build_judge_prompt, build_verdict_schema, parse_verdict
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import JudgeItem, Vote

# Every setting that Inspect would otherwise inherit from the model under test. A rate limit is retried for
# about three minutes; any other transient failure is attempted three times.
CALL_SETTINGS = GenerateConfig(
    max_connections=32,
    adaptive_connections=False,
    max_retries=6,
    max_transient_retries=2,
    attempt_timeout=120,
    timeout=300,
    cache=False,
    fail_on_refusal=False,
    reasoning_summary="none",  # also avoids OpenAI's probe request
)

# Consecutive failures that stop the run: before the judge's first answer, and after it.
_MAX_INITIAL_FAILURES = 10
_MAX_CONSECUTIVE_FAILURES = 100

_STOP_REASONS = {"content_filter": "refusal", "max_tokens": "cut_off", "model_length": "too_long"}


class RemoteJudge:
    """Its client belongs to the event loop in which it first votes.

    Args:
        name: The Inspect model, as `provider/model`.
        has_answered: Whether votes of this judge are cached. The items that remain may be exactly those on
            which it fails, so failures on them do not show that it is misconfigured.
    """

    def __init__(self, name: str, has_answered: bool = False) -> None:
        self.name = name
        self._model = _load_judge_model(name)
        self._max_failures = _MAX_CONSECUTIVE_FAILURES if has_answered else _MAX_INITIAL_FAILURES
        self._failure_count = 0
        self._fatal: tuple[type[LatentwatchError], str] | None = None
        self._disable_permanent_error_retries()

    async def vote(self, rubric: Rubric, item: JudgeItem) -> Vote:
        """Return the vote on `item`, or an abstention if the call fails."""
        self._raise_if_fatal()
        system, user = build_judge_prompt(rubric, item)
        try:
            with redact_model_calls(self._model), edit_model_events(_remove_unsent_temperature):
                output = await self._model.generate(
                    [ChatMessageSystem(content=system), ChatMessageUser(content=user)],
                    config=self._build_config(rubric),
                )
        except Exception as error:
            failure = self._record_failure(error)
        else:
            self._max_failures, self._failure_count = _MAX_CONSECUTIVE_FAILURES, 0
            return _read_output(rubric, item, output)
        # Raised outside the handler so that no traceback carries the vendor's error, which may quote the key.
        self._raise_if_fatal()
        return failure

    async def close(self) -> None:
        """Close the provider's client."""
        await self._model.api.aclose()

    def _build_config(self, rubric: Rubric) -> GenerateConfig:
        vendor = self.name.partition("/")[0]
        # Claude and OpenAI's reasoning models take no temperature, and Gemini should keep its default.
        has_fixed_temperature = vendor in ("anthropic", "google") or getattr(
            self._model.api, "responses_api", None
        )
        schema = JSONSchema.model_validate(build_verdict_schema(rubric))
        return CALL_SETTINGS.model_copy(
            update={
                "response_schema": ResponseSchema(name="verdict", json_schema=schema, strict=True),
                "temperature": None if has_fixed_temperature else 0.0,
                # A budget for hidden reasoning, which might exceed the context of a self-hosted model.
                "max_tokens": 4096 if vendor in CURRENT_MODELS else None,
            }
        )

    def _record_failure(self, error: BaseException) -> Vote:
        """Return the abstention for a failed call, and set `_fatal` if further calls would fail as well."""
        failure = CallFailure.from_error(error)
        self._failure_count += 1
        if message := failure.describe_permanent_error(self.name):
            self._fatal = (LatentwatchError, message)
        elif self._failure_count >= self._max_failures and not self._fatal:
            message = (
                f"The judge {self.name} failed {self._failure_count} calls in a row ({failure.excerpt}). "
                "Check the service, then run this again: finished verdicts are kept."
            )
            self._fatal = (JudgeOutageError, message)
        return Vote(None, failure.excerpt, failure.abstention)

    def _raise_if_fatal(self) -> None:
        if self._fatal:
            error_type, message = self._fatal
            raise error_type(message)

    def _disable_permanent_error_retries(self) -> None:
        """Inspect retries every 429 for minutes, including those that report an exhausted account."""
        should_retry = self._model.api.should_retry

        def should_retry_if_transient(ex: Exception) -> bool | RetryDecision:
            return not (self._fatal or CallFailure.from_error(ex).is_account_error) and should_retry(ex)

        self._model.api.should_retry = should_retry_if_transient  # type: ignore[method-assign]


def _load_judge_model(name: str) -> Model:
    try:
        # Not memoised: Inspect's copy would outlive its event loop, or be the model under test.
        return get_model(name, memoize=False)
    except Exception as error:  # each provider has its own errors for a missing key or package
        message = re.sub(r"\[/?(bold|blue)\]|ERROR: ", "", str(getattr(error, "message", error)))
        raise LatentwatchError(f"Cannot use the judge {name}: {format_excerpt(message)}") from None


def _read_output(rubric: Rubric, item: JudgeItem, output: ModelOutput) -> Vote:
    if output.empty:
        return Vote(None, "The judge sent no answer.", "unreadable")
    details = output.choices[0].stop_details
    # OpenAI sends a refusal with an ordinary stop reason.
    kind = "refusal" if details and details.type == "refusal" else _STOP_REASONS.get(output.stop_reason)
    if kind:
        return Vote(None, format_excerpt((details and details.explanation) or output.completion), kind)
    vote = parse_verdict(rubric, item, output.completion)
    return replace(vote, model=output.model or None) if vote.labels else vote


def _remove_unsent_temperature(event: ModelEvent) -> None:
    """Inspect logs the configured temperature even where its provider left it out of the request."""
    if event.call and find_unsent_settings(event.call.request, ["temperature"]):
        event.config = event.config.model_copy(update={"temperature": None})
