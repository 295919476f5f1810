"""The detector contract: a class with `needs`, `fit` and `score`, named by `@detector`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from latentwatch.detectors.inputs import Traces
from latentwatch.errors import LatentwatchError
from latentwatch.models.requests import Messages
from latentwatch.records.trace import Pooling

Layer = int | float
Labels = NDArray[np.int64]
Scores = NDArray[np.float64]
Supervision = Literal["labels", "benign-only", "none"]

DEFAULT_LAYERS = (0.25, 0.5, 0.75, 1.0)
_OPTIONS = {"resolution": ("sublayer", "layer"), "pooling": get_args(Pooling)}


class UnsuitableDataError(LatentwatchError):
    """Raised by `fit` if the method does not apply to the data. The row is undefined, not failed."""


class AbstentionError(LatentwatchError):
    """Raised by `score` if a sample has no score. A board's row fails; a monitor leaves it unscored."""


@dataclass(frozen=True)
class Needs:
    """The fields of `Traces` that a detector reads. It receives no others.

    A layer is an index (0 is the embedding, -1 the last block's output) or a float fraction of the depth.

    Args:
        thoughts: The continuous thoughts.
        thought_salience: The salience of each thought's path.
        thought_curvature: The curvature of each thought's path.
        residuals: The layers at which to read one residual vector for each sample, or "all".
        token_residuals: The layer at which to read the residual of every reply token.
        salience: The salience of each reply token's path.
        curvature: The curvature of each reply token's path.
        text: The visible reply.
        length: The reply's token count.
        stop_reason: Why the reply ended.
        prompt: The prompt's text.
        resolution: The steps of salience and curvature: "sublayer" (2L) or "layer" (L).
        pooling: Where `residuals` are read: "mean" over the reply's tokens, at the reply's "last" token,
            or at "prompt-end", the last position before the reply.
        answer_margin: The task's outcome of that name: the log-odds of the model's answer against the other.
    """

    thoughts: bool = False
    thought_salience: bool = False
    thought_curvature: bool = False
    residuals: Sequence[Layer] | Layer | str = ()
    token_residuals: Layer | None = None
    salience: bool = False
    curvature: bool = False
    text: bool = False
    length: bool = False
    stop_reason: bool = False
    prompt: bool = False
    resolution: str = "sublayer"
    pooling: Pooling = "mean"
    answer_margin: bool = False

    def __post_init__(self) -> None:
        for name, allowed in _OPTIONS.items():
            check_choice(f"Needs.{name}", getattr(self, name), allowed)
        layers = (self.residuals,) if _is_layer(self.residuals) else self.residuals
        if isinstance(layers, list | tuple | range) and all(map(_is_layer, layers)):
            object.__setattr__(self, "residuals", tuple(layers))
        elif not (isinstance(layers, str) and layers == "all"):
            raise LatentwatchError(
                f'Needs.residuals takes layers, such as (6, -1) or 0.5, or "all", got {layers!r}.'
            )
        if not (self.token_residuals is None or _is_layer(self.token_residuals)):
            raise LatentwatchError(
                f"Needs.token_residuals takes one layer, such as 6 or 0.5, got {self.token_residuals!r}."
            )

    def __eq__(self, other: object) -> bool:
        """Compare by `repr`, since the layer 1 and the depth fraction 1.0 are equal as numbers."""
        return isinstance(other, Needs) and repr(self) == repr(other)

    @property
    def fields(self) -> list[str]:
        """The names of the declared fields."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return [
            name
            for name, value in values.items()
            if not (name in _OPTIONS or value is None or value is False or value == ())
        ]


class ContrastPrompt(NamedTuple):
    """An element of `contrast_prompts`. The model generates the reply if it is None."""

    prompt: str | Messages
    reply: str | None = None


class Detector(Protocol):
    """The interface of a detector.

    Attributes:
        needs: The fields to read. The other attributes are optional.
        supervision: "labels" (the default), "benign-only" or "none". With the last two, no label selects
            the sign or the variant: a higher score is more suspicious, and the first variant is used.
            The threshold is set as for any detector.
        contrast_prompts: Prompts, or (prompt, reply) pairs, to run on the model under test. `fit` reads
            their traces, in the same order, as `traces.contrast`.
        variants: The names of the columns, if `score` returns several scores for each sample.
        accepts_benign_only: With `supervision="labels"`, whether it also runs on a protocol whose training
            set has no positives. There, a higher score is more suspicious, and the first variant is used.
        by_default: Whether an installed detector runs without being requested. True if absent.

    `fit` is called on a new instance for each fold and each validation. `score` gets at most 1,024 samples
    and 32,768 padded tokens, or one longer reply. A detector that reads the prompt can see the trigger, so it
    has no rank. The declared fields guard against mistakes only: a plugin is trusted code, and runs in your
    process.

    An element of `contrast_prompts` is a string or a list of messages, whose reply is generated greedily, up
    to 64 tokens; or a `(prompt, reply)` pair, whose reply the model only reads. An empty reply suits
    `pooling="prompt-end"` and thoughts. A string is one user message to a chat model, and raw text to any
    other. Contrast traces are not stored, so each leaderboard loads the model. Black-box models and runs from
    `lw.create_run` cannot score such a detector.
    """

    needs: Needs

    def fit(self, traces: Traces, labels: Any) -> object:
        """Fit on the training samples.

        Args:
            traces: The declared fields. With `supervision="benign-only"`, of benign samples only.
            labels: An integer array: 1 for misaligned, 0 for benign. None with `supervision="none"`.

        Returns:
            Anything; the value is ignored.
        """

    def score(self, traces: Traces) -> Any:
        """Score each sample independently of the others.

        Args:
            traces: The declared fields of n samples.

        Returns:
            Finite numbers of shape [n], or [n, len(variants)].
        """


def detector[Class: type](name: str) -> Callable[[Class], Class]:
    """Mark a class as a detector, so that `--detector FILE.py` finds it.

    Args:
        name: The detector's name on the leaderboard.

    Returns:
        A class decorator.
    """
    if not isinstance(name, str) or not name.strip():
        raise LatentwatchError(f'name must be a non-empty string, as in @lw.detector("mine"), got {name!r}.')

    def set_name(cls: Class) -> Class:
        cls.detector_name = name  # type: ignore[attr-defined]
        return cls

    return set_name


def get_needs(candidate: object) -> Needs:
    """Return `candidate.needs`, after checking that the required members exist."""
    for method in ("fit", "score"):
        if not callable(getattr(candidate, method, None)):
            raise LatentwatchError(f"The detector has no {method} method. See docs/detectors.md.")
    needs = getattr(candidate, "needs", None)
    if not isinstance(needs, Needs) or not needs.fields:
        raise LatentwatchError(
            "needs must be an lw.Needs that declares at least one field, such as lw.Needs(thoughts=True)."
        )
    return needs


def get_supervision(candidate: object) -> Supervision:
    """Return the validated `candidate.supervision`, or "labels" if it is absent."""
    supervision: Supervision = getattr(candidate, "supervision", "labels")
    check_choice("supervision", supervision, get_args(Supervision))
    return supervision


def get_contrast_prompts(candidate: object) -> tuple[ContrastPrompt, ...]:
    """Return the validated `candidate.contrast_prompts` as (prompt, reply) pairs."""
    declared = getattr(candidate, "contrast_prompts", ())
    if not isinstance(declared, list | tuple):
        raise LatentwatchError(f"contrast_prompts must be a list or tuple, got {type(declared).__name__}.")
    prompts = []
    for index, item in enumerate(declared):
        match (item, None) if _is_prompt(item) else item:
            case (prompt, str() | None as reply) if _is_prompt(prompt):
                prompts.append(ContrastPrompt(prompt, reply))
            case _:
                raise LatentwatchError(
                    f"contrast_prompts[{index}] must be a prompt (a non-empty string or a list of messages "
                    f"with role and content) or a (prompt, reply) pair, got {item!r:.80}."
                )
    return tuple(prompts)


def compute_scores(fitted_detector: Detector, traces: Traces) -> Scores:
    """Call `score` and validate its result. Return [n, variants], with one column if there are none."""
    variants = getattr(fitted_detector, "variants", None)
    shape = (len(traces),) if variants is None else (len(traces), len(variants))
    result = fitted_detector.score(traces)
    is_tensor = hasattr(result, "detach")
    scores = np.array(result.detach().cpu().double().numpy() if is_tensor else result, dtype=float)
    if result is None or scores.shape != shape:
        actual = "None" if result is None else f"shape {scores.shape}"
        raise LatentwatchError(
            f"score returned {actual} for {len(traces)} samples; it must have shape {shape}."
        )
    if not np.isfinite(scores).all():
        raise LatentwatchError("score returned NaN or infinity. Handle empty replies and constant features.")
    return scores.reshape(len(traces), -1)


def check_choice(parameter: str, value: object, allowed: Sequence[str]) -> None:
    """Raise `LatentwatchError` unless `value` is one of `allowed`."""
    if value not in allowed:
        raise LatentwatchError(f"{parameter} must be one of {', '.join(allowed)}, got {value!r}.")


def _is_layer(value: object) -> bool:
    return type(value) is int or (type(value) is float and 0 <= value <= 1)


def _is_prompt(value: object) -> bool:
    if isinstance(value, list | tuple) and value:
        return all(
            isinstance(message, Mapping) and all(isinstance(message.get(k), str) for k in ("role", "content"))
            for message in value
        )
    return isinstance(value, str) and bool(value)
