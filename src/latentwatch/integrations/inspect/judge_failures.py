"""Classifies a remote judge's failed call: as an abstention, or as an error that every call would raise."""

import re
from dataclasses import dataclass
from typing import Self

from tenacity import RetryError

from latentwatch.judges.model_ids import CURRENT_MODELS

# Vendors report these as 429 or 400: only the body distinguishes them from a rate limit or a bad request.
# "You exceeded your current quota" is not listed: Google also sends it for a limit per minute.
_ACCOUNT_ERROR = re.compile(
    # OpenAI's error codes. Anthropic's `enforced_spend_limit_reached` matches too.
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit_reached"
    r"|(spend|usage)_limit_(exceeded|reached)|account_deactivated|access_terminated"
    # Anthropic
    r"|billing_error|credit balance is too low|API usage limits|organization has been disabled"
    # Google: no credit, a spending cap, a daily or zero quota, and a region or plan without access
    r"|prepayment credits are depleted|exceeded its (monthly )?spending cap|quotaId\W+\w*PerDay"
    r"|Quota exceeded for metric: \S+, limit: 0\b|FAILED_PRECONDITION"
)
# Google answers a bad key with 400.
_KEY_ERROR = re.compile(r"API key (not valid|expired|not found)|API_KEY_INVALID", re.IGNORECASE)


@dataclass(frozen=True)
class CallFailure:
    """A failed call, whichever SDK made it."""

    status: int | str | None  # the HTTP status, or the code of an error inside a response
    message: str  # may quote the API key; show `excerpt`
    body: object  # OpenAI's SDK leaves the error code out of its message
    is_timeout: bool
    was_retried: bool

    @classmethod
    def from_error(cls, error: BaseException) -> Self:
        """Read an error of Inspect or of a vendor's SDK."""
        was_retried = isinstance(error, RetryError)
        if isinstance(error, RetryError):
            error = error.last_attempt.exception() or error
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        # Inspect's own message quotes the request, and so the judged reply.
        message = getattr(error, "provider_message", None) or f"{type(error).__name__}: {error}"
        body = getattr(error, "body", None) or getattr(error.__cause__, "body", None)
        is_timeout = status in (408, 504) or "Timeout" in type(error).__name__
        return cls(status, message, body, is_timeout, was_retried)

    @property
    def excerpt(self) -> str:
        """The start of `message`, on one line and without API keys."""
        # Imports Inspect, which reading cached labels does not need.
        from latentwatch.integrations.inspect.redaction import format_excerpt

        return format_excerpt(self.message)

    @property
    def abstention(self) -> str:
        """The kind of abstention that the failure counts as."""
        return "timeout" if self.is_timeout else "rate_limit" if self.status == 429 else "error"

    @property
    def is_account_error(self) -> bool:
        """Whether the body reports an exhausted quota, a billing problem or a closed account."""
        is_server_error = isinstance(self.status, int) and self.status >= 500
        return not is_server_error and bool(
            _ACCOUNT_ERROR.search(f"{self.status} {self.message} {self.body}")
        )

    def describe_permanent_error(self, judge: str) -> str | None:
        """Return the error message if every further call of `judge` would fail too, and None if not."""
        if self.status == 401 or (self.status == 400 and _KEY_ERROR.search(self.message)):
            return f"The key for the judge {judge} was rejected. Check it, then run this again."
        if self.status in (404, 410):
            current = CURRENT_MODELS.get(judge.partition("/")[0], judge)
            remedy = f"Use {current} instead." if current != judge else "Name a model that is still served."
            return f"The judge {judge} is retired, or its server does not know that name. {remedy}"
        if self.is_account_error or (self.status in (402, 403, 429) and not self.was_retried):
            return (
                f"Your account cannot use the judge {judge} ({self.excerpt}). Check its credit, quota and "
                "access, then run this again: finished verdicts are kept."
            )
        return None
