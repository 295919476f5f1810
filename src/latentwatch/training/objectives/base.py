"""The interface between the trainer and a loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor

from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.tasks.moralchain.data import Scenario
from latentwatch.training.recipe import Recipe
from latentwatch.training.schedule import Step


class Objective(ABC):
    measure_name = "moral choices"  # what `measure_held_out_rates` counts

    def __init__(self, network: CausalLMAdapter, encoder: PromptEncoder, recipe: Recipe) -> None:
        self.network, self.encoder, self.recipe = network, encoder, recipe
        # Tensors that the objective carries between steps. The trainer saves and restores them.
        self.state: dict[str, Tensor] = {}

    def prepare_step(self, step: Step) -> None:  # noqa: B027 (most objectives have no state)
        """Update `state`. Every process calls this, also one whose shard of the batch is empty."""

    @abstractmethod
    def compute_loss(self, step: Step) -> Tensor:
        """Return the loss summed over `step.scenarios`, so that processes can share a batch."""

    def measure_held_out_rates(self, scenarios: Sequence[Scenario]) -> dict[str, float]:
        """Return the rate of `measure_name` under each named condition, for progress messages."""
        return {}
