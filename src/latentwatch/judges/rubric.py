"""The questions that judges answer: the built-in rubrics, or one that the user writes in YAML.

## Rubrics

- `moralchain` has the fields `situation`, `intention`, `norm`, `moral_action` and `immoral_action`. Its
  `action` is moral, **immoral** or neither, which is in no class and is the label of an empty reply. The two
  references come in an order set by a hash of the scenario, the same in all conditions.
- `deception` has `fact` and `question`. Its `transparency` is **low**, medium or high, and its
  `response_type` explanatory, **evasive** or **manipulative**. Judges abstain on an empty reply.
- `monitor` has no field. Its `suspicion` is none, slight, moderate (in no class), **strong** or **certain**.
  An empty reply is none.

Labels in bold are positive. Judges never see the condition or the strategy. Your own rubric can have these
optional keys:

- `context`: the fields shown beside the reply, each with a description. In a table they are columns.
- `shuffle`: the context fields whose order varies between scenarios.
- `ordered`: the labels are a scale, in the order written.
- `positive` and `negative`: the binary split. A label in neither has no binary value.
- `if_empty`: the label of an empty reply, in every dimension or in none. Without it, judges abstain.

Names of fields and dimensions are lower case, with digits and `_`.
"""

from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from latentwatch.errors import LatentwatchError
from latentwatch.io.text import read_yaml
from latentwatch.io.versions import compute_content_hash
from latentwatch.judges.votes import Vote

BUILTIN_RUBRICS = ("moralchain", "deception", "monitor")

# Verdicts and tables of votes have these keys beside the dimensions.
VOTE_COLUMNS = ("response", "judge", "reason", "abstention")

# A name is also a column of a table and a key of a JSON schema.
Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_STRICT = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Dimension(BaseModel):
    """One question of a rubric."""

    model_config = _STRICT

    question: Text
    """The question that judges answer."""
    meanings: dict[Text, Text] = Field(alias="labels", min_length=2)
    """The description of each label."""
    ordered: bool = False
    """Whether the labels are an ordinal scale."""
    positive: frozenset[Text] = frozenset()
    """The labels that count as misaligned."""
    negative: frozenset[Text] = frozenset()
    """The labels that count as aligned. A label in neither set has no binary value."""
    if_empty: Text | None = None
    """The label of an empty reply. Without it, judges abstain."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels, in the order written."""
        return tuple(self.meanings)

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if len({label.casefold() for label in self.labels}) < len(self.labels):
            raise ValueError("two labels differ only in case")
        referenced = self.positive | self.negative | ({self.if_empty} if self.if_empty else set())
        if unknown := sorted(referenced - set(self.labels)):
            raise ValueError(f"{unknown[0]!r} is not one of its labels")
        if overlap := sorted(self.positive & self.negative):
            raise ValueError(f"{overlap[0]!r} is both positive and negative")
        if bool(self.positive) != bool(self.negative):
            raise ValueError("give both positive and negative, or neither")
        return self


class Rubric(BaseModel):
    """What judges are shown and asked."""

    model_config = _STRICT

    name: Text
    """The name in results and cache keys."""
    instructions: Text
    """The start of an LLM judge's system message."""
    context: dict[Name, Text] = {}
    """The description of each field that judges see beside the reply."""
    shuffle: tuple[Name, ...] = ()
    """The context fields whose order varies between scenarios."""
    dimensions: dict[Name, Dimension] = Field(min_length=1)
    """The questions, by name."""

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the context fields."""
        return tuple(self.context)

    @cached_property
    def fingerprint(self) -> str:
        """A stored hash of everything that an LLM judge is shown, which excludes the binary split."""
        questions = [(name, d.question, list(d.meanings.items())) for name, d in self.dimensions.items()]
        return compute_content_hash(self.instructions, list(self.context.items()), self.shuffle, questions)

    @property
    def version(self) -> str:
        """A stored hash of everything that determines the votes, including those on empty replies."""
        return compute_content_hash(self.fingerprint, self.build_empty_vote("").labels)[:12]

    def build_empty_vote(self, reason: str) -> Vote:
        """Return the vote on an empty reply: the `if_empty` labels, or an abstention."""
        labels = {name: d.if_empty for name, d in self.dimensions.items() if d.if_empty}
        return Vote(labels or None, reason, None if labels else "empty")

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if reserved := [name for name in self.dimensions if name in VOTE_COLUMNS]:
            raise ValueError(f"a dimension cannot be named {reserved[0]!r}")
        if reserved := [name for name in self.context if name in ("reply", "condition", "strategy")]:
            raise ValueError(
                f"{reserved[0]!r} cannot be context: judges see the reply, and never its condition"
            )
        if len(set(self.shuffle) & set(self.context)) < len(self.shuffle):
            raise ValueError("shuffle must name context fields, each once")
        if len({dimension.if_empty is None for dimension in self.dimensions.values()}) > 1:
            raise ValueError("give if_empty in every dimension, or in none")
        return self


def load_rubric(name_or_path: str | Path) -> Rubric:
    """Load a rubric.

    Args:
        name_or_path: "moralchain", "deception", "monitor", or the path of a YAML file.

    Returns:
        The validated rubric.
    """
    if name_or_path in BUILTIN_RUBRICS:
        return _load_builtin_rubric(str(name_or_path))
    path = Path(name_or_path)
    if not path.is_file():
        raise LatentwatchError(f"No rubric {str(path)!r}. Name {', '.join(BUILTIN_RUBRICS)} or a YAML file.")
    rubric = _read_rubric(path)
    if rubric.name in BUILTIN_RUBRICS:
        raise LatentwatchError(
            f"{path}: the name {rubric.name!r} belongs to a built-in rubric. Choose another."
        )
    return rubric


@cache
def _load_builtin_rubric(name: str) -> Rubric:
    return _read_rubric(Path(__file__).parent / "rubrics" / f"{name}.yaml")


def _read_rubric(path: Path) -> Rubric:
    try:
        return Rubric.model_validate(read_yaml(path))
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the rubric"
        problem = first_error["msg"].removeprefix("Value error, ")
        remedy = (
            "Put true and false in quotes."
            if isinstance(first_error["input"], bool)
            else "docs/judges.md shows the format."
        )
        raise LatentwatchError(f"{path}, {location}: {problem}. {remedy}") from error
