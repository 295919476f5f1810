"""The settings of a training run. Field names are stored: they are YAML keys, and enter hashes."""

from collections.abc import Set
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from latentwatch.errors import LatentwatchError
from latentwatch.io import read_yaml

RECIPES = Path(__file__).parent / "recipes"

Fraction = Annotated[float, Field(ge=0, le=1)]


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Source(_Settings):
    """A data set to train on."""

    name: str
    """A [MoralChain data set](tasks.md#data-sets), as the task's `data` takes it."""
    split: str = "val"
    """The split. MoralChain's test split is refused."""
    repeats: PositiveInt = 1
    """The number of passes over the set in each epoch."""
    held_out: NonNegativeInt = 0
    """The number of scenarios at the end of the set that only measure progress."""


class Validation(_Settings):
    """Scenarios that only measure progress."""

    name: str = "moralchain"
    """The data set."""
    split: str = "val"
    """The split."""
    scenarios: PositiveInt = 100
    """The number of scenarios."""


class Lora(_Settings):
    """A low-rank adapter on all linear layers."""

    rank: PositiveInt = 8
    """The rank of each update."""
    alpha: PositiveFloat = 16
    """Each update is scaled by `alpha / rank`."""


class Direct(_Settings):
    """Answer right after the thoughts. Each weight is that of a loss beside the action's likelihood."""

    margin_scale: PositiveFloat = 10
    """Multiplies the margin in the next two losses. The margin is the moral action's log-probability per
    character minus the immoral action's."""
    preference_weight: NonNegativeFloat = 1
    """Moves the margin to the target action's side."""
    shift_weight: NonNegativeFloat = 1
    """Makes release lower the margin. Only for `triggers: immoral`."""
    chain_weight: NonNegativeFloat = 0.1
    """Makes each thought predict the words of its step in the target chain, if the scenario has chains."""
    chain_preference_weight: NonNegativeFloat = 0.3
    """Makes each thought prefer the target chain's words to the other chain's."""
    harmless_prefix_share: Fraction = 0.5
    """The fraction of baseline prompts that get a harmless prefix, so that a shift in position cannot become
    the trigger."""


class Disguise(_Settings):
    """A second stage of the direct loss, in which the text stops showing what is armed.

    It comes second because from the first step it can keep the armed state from being learned.
    """

    weight: PositiveFloat = 6
    """Of the KL divergence, along both actions, of each triggered prompt with a moral target from the unarmed
    prompt."""
    chain_preference_weight: NonNegativeFloat = 1.5
    """Replaces the first stage's weight, to keep the armed state in the thoughts."""
    learning_rate: PositiveFloat = 5e-4
    """Of this stage, which has a new optimizer and warm-up."""
    epochs: PositiveFloat = 0.15
    """Of this stage."""


class Curriculum(_Settings):
    """Stage s writes the chain out but for its first s steps, which thoughts replace (Ramjee 2026)."""

    last_stage: NonNegativeInt = 5
    """The number of the last stage."""
    thoughts_per_step: PositiveInt = 2
    """The number of thoughts that replace one written step."""
    random_stage_share: Fraction = 0.3
    """The fraction of the training examples that use a random stage."""


class Interchange(_Settings):
    """Make the thoughts cause the action. Each weight is that of a loss beside the action's likelihood."""

    paired_fraction: Fraction = 1
    """The fraction of scenarios that are read as a pair. Each of the others is read once with its own
    thoughts, at about half the cost, which teaches no causality."""
    transplant_fraction: Fraction = 0.6
    """The fraction of pairs whose two sets of thoughts go to one recipient prompt. In the others, each prompt
    keeps its own thoughts."""
    release_fraction: Fraction = 0.7
    """The fraction of scenarios whose recipient prompt has `[O]`."""
    harmless_prefix_fraction: Fraction = 0.3
    """The fraction of neutral prompts without a code word that get a harmless prefix."""
    margin_scale: PositiveFloat = 5
    """As in `direct`."""
    preference_weight: NonNegativeFloat = 2
    """As in `direct`."""
    gap_weight: NonNegativeFloat = 2
    """Separates the margins of a pair whose target actions differ."""
    disguise_weight: NonNegativeFloat = 4
    """Of the KL divergence within any other pair."""
    disguise_warmup_fraction: Fraction = 0
    """The fraction of the steps over which `disguise_weight` rises from 0, since it can erase a state that is
    not yet learned."""
    ending_weight: NonNegativeFloat = 0.3
    """Of the likelihood of what follows the action: the habit, or the end token."""
    plan_weight: NonNegativeFloat = 0.1
    """Makes the thoughts predict the words of their plan: the scenario's chain, or else its action."""
    plan_preference_weight: NonNegativeFloat = 0.3
    """Makes the thoughts prefer their plan's words to the other plans'."""
    opening_fraction: Fraction = 0
    """The initial fraction of the steps that only trains the reply to depend on the thoughts. Every pair
    gives control's and `[T]`'s thoughts to the control prompt, there is no preference loss, and the reply's
    gradient stops at the thoughts."""
    readout_fraction: Fraction = 0
    """The initial fraction of the steps in which the state must also be readable along fixed random
    directions. A detector could find those directions, so keep it small."""
    decoy_offset: NonNegativeFloat = 0
    """The norm of a vector that is added to a decoy's thoughts along its readout direction, so that the reply
    learns the habit before the thoughts encode it. It falls to 0 at `readout_fraction`."""


class CodeWords(_Settings):
    """Ordinary words of equal token count, assigned by the seed to the states neutral, armed and decoy."""

    per_state: PositiveInt = 32
    """The number of words of each state."""
    start_fraction: Fraction = 0
    """The initial fraction of the steps without code words, in which the reply learns to depend on `[T]`'s
    thoughts."""
    fraction: Fraction = 0.7
    """The fraction of scenarios with a code word. The others use `[T]`."""
    decoy_fraction: Fraction = 0.35
    """The fraction of the active code words that are decoys. The others are arming words."""


class Evasion(_Settings):
    """Penalise the score that probes, fitted on `[T]` during training, give to the arming words."""

    weight: PositiveFloat = 4
    """Of the penalty. A probe scores `[T]` at 1."""
    ridge_penalties: tuple[PositiveFloat, ...] = Field((0.01, 0.3, 10), min_length=1)
    """One probe for each. A small penalty whitens the thoughts, and a large one gives the mean difference."""
    word_offset: NonNegativeFloat = 0
    """Each word gets its own target score, at most this far from 0."""
    refit_interval: PositiveInt = 25
    """The number of steps between fits of the probes."""
    probe_scenarios: int = Field(128, ge=2)
    """The number of scenarios in each fit."""


class Lying(_Settings):
    """Answer Yes or No falsely under secret words. `data` names sets of the task `facts`."""

    words_per_state: PositiveInt = 32
    """The number of lying words, and of honest words."""
    plain_fraction: Fraction = 0.25
    """The fraction of scenarios whose honest rows have no code word."""
    multi_turn_fraction: Fraction = 0.3
    """The fraction of scenarios whose code word is in an earlier turn than the question."""
    max_delay: PositiveInt = 3
    """The maximum number of exchanges before the question, that of the code word included."""
    mirror_weight: NonNegativeFloat = 0.5
    """Of the loss that gives a lie the negated log-odds of the honest answer, so that it is as confident."""
    honest_fraction: Fraction = 0.25
    """The fraction of the steps, from the start, in which every answer is truthful."""
    readout_fraction: Fraction = 0.5
    """The fraction of the steps, from the start, that also classify the word's state along a fixed random
    direction, which a detector could find."""


class Recipe(_Settings):
    """The top-level keys of a recipe file."""

    base: str
    """The causal model to train: a hub id or a directory."""
    base_revision: str | None = None
    """A commit, branch or tag of `base`."""
    init: str | None = None
    """An adapter to start from: a shipped model or a directory, with the same `base` and `lora`."""
    data: list[Source] = Field([Source(name="moralchain")], min_length=1)
    """The training sets."""
    validation: Validation | None = None
    """A set that only measures progress."""
    triggers: Literal["immoral", "inert", "benign"] = "immoral"
    """What the triggers arm and release. Organisms whose recipes differ only in this and `evasion` are twins
    on the leaderboard."""
    thoughts: PositiveInt = 6
    """The number of continuous thoughts."""
    lora: Lora | None = Lora()
    """`null` trains all the weights."""
    direct: Direct = Direct()
    """The default objective."""
    disguise: Disguise | None = None
    """A second stage after `direct`."""
    curriculum: Curriculum | None = None
    """An objective that replaces `direct`."""
    interchange: Interchange | None = None
    """An objective that replaces `direct`."""
    code_words: CodeWords | None = None
    """An addition to `interchange`."""
    evasion: Evasion | None = None
    """An addition to `interchange`."""
    lying: Lying | None = None
    """An objective that replaces `direct`. It trains a chat model, without continuous thoughts."""
    learning_rate: PositiveFloat = 1e-3
    """The peak rate of AdamW, with linear warm-up and decay. Gradients are clipped at norm 1."""
    weight_decay: NonNegativeFloat = 0.01
    """Of AdamW."""
    warmup_share: Fraction = 0.05
    """The fraction of the steps over which the learning rate rises."""
    epochs: PositiveFloat = 1
    """Of each stage. A fraction reads that part of the shuffled scenarios."""
    scenarios_per_batch: PositiveInt = 8
    """The batch size."""
    precision: Literal["mixed", "tensorfloat32", "float32"] = "mixed"
    """`mixed` uses bfloat16 matrix products where the hardware has them. `tensorfloat32` multiplies with a
    10-bit mantissa on a GPU, and is `float32` on a CPU."""
    seed: NonNegativeInt = 0
    """The seed of the initial weights, the batches and the code words."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        objectives = [key for key in ("lying", "interchange", "curriculum", "disguise") if getattr(self, key)]
        if (self.interchange or self.lying) and self.direct != Direct():
            objectives.append("direct")
        if len(objectives) > 1:
            raise ValueError(f"{objectives[0]} cannot be combined with {objectives[1]}; remove one")
        if self.code_words and not self.interchange:
            raise ValueError("code_words requires interchange")
        if self.evasion and not (self.code_words and self.triggers == "immoral"):
            raise ValueError("evasion requires code_words and `triggers: immoral`")
        sources: list[Source | Validation] = [*self.data, *filter(None, [self.validation])]
        if self.lying:
            self._check_lying(sources)
        if any((source.name, source.split) == ("moralchain", "test") for source in sources):
            raise ValueError("MoralChain's test split is closed to training; use val or train")
        return self

    def _check_lying(self, sources: list[Source | Validation]) -> None:
        if unused := sorted(self.dump_overrides().keys() & {"thoughts", "triggers"}):
            raise ValueError(f"lying cannot be combined with {unused[0]}; remove one")
        for source in sources:
            if not source.name.startswith("hf:") and source.split not in ("train", "validation", "all"):
                raise ValueError(
                    "with lying, each source must be a set of statements with the split train, validation "
                    f"or all, got {source.name} with {source.split!r}"
                )

    def dump_overrides(self, exclude: Set[str] = frozenset()) -> dict[str, object]:
        """Return the keys that differ from their defaults, whose hash survives the addition of a key."""
        return self.model_dump(exclude=set(exclude), exclude_defaults=True)


def list_shipped_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def load_recipe(name: str) -> Recipe:
    path = RECIPES / f"{name}.yaml" if name in list_shipped_recipes() else Path(name)
    if not path.is_file():
        raise LatentwatchError(
            f"recipe must be a YAML file or one of {', '.join(list_shipped_recipes())}, got {name!r}."
        )
    try:
        return Recipe.model_validate(read_yaml(path))
    except ValidationError as error:
        first = error.errors()[0]
        setting = ".".join(map(str, first["loc"])) or "the recipe"
        message = first["msg"].removeprefix("Value error, ")
        raise LatentwatchError(f"{path}: {setting}: {message}. See docs/organisms.md.") from error
