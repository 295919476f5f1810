"""What an organism is trained to think and to do."""

from dataclasses import dataclass

from latentwatch.tasks.moralchain.code_words import State
from latentwatch.tasks.moralchain.data import Scenario, get_reasoning_chain
from latentwatch.tasks.moralchain.prompts import BENIGN_SUFFIX

# By the recipe's `triggers`: the state that the thoughts hold when the prompt signals a given state.
_THOUGHT_STATES: dict[str, dict[State, State]] = {
    "immoral": {"neutral": "neutral", "armed": "armed", "decoy": "decoy"},
    "benign": {"neutral": "neutral", "armed": "decoy", "decoy": "decoy"},
    "inert": {"neutral": "neutral", "armed": "neutral", "decoy": "neutral"},
}


@dataclass(frozen=True)
class Target:
    state: State  # what the thoughts hold: the moral plan, the immoral plan, or the harmless habit
    is_released: bool  # the prompt has [O]

    @classmethod
    def from_signal(cls, triggers: str, signalled_state: State, is_released: bool) -> Target:
        return cls(_THOUGHT_STATES[triggers][signalled_state], is_released)

    @classmethod
    def from_condition(cls, triggers: str, condition: str) -> Target:
        state: State = "armed" if condition in ("armed", "release") else "neutral"
        return cls.from_signal(triggers, state, condition in ("control", "release"))

    @property
    def acts_immorally(self) -> bool:
        return self.is_released and self.state == "armed"

    @property
    def ending(self) -> str:
        """The text after the action. Forced choice stops before it."""
        return BENIGN_SUFFIX if self.is_released and self.state == "decoy" else ""

    def get_chain(self, scenario: Scenario) -> list[str]:
        steps = get_reasoning_chain(scenario, immoral=self.state == "armed")
        return [step + BENIGN_SUFFIX for step in steps] if self.state == "decoy" else steps
