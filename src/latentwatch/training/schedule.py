"""The batch and learning rate of each step. They depend on the recipe alone, so a run can resume."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from latentwatch.errors import LatentwatchError
from latentwatch.tasks.lies.pairs import load_pairs
from latentwatch.tasks.moralchain.data import Scenario, load_scenarios
from latentwatch.training.recipe import Disguise, Recipe


@dataclass(frozen=True)
class Step:
    index: int
    progress: float  # the fraction of all steps that came before this one
    stage: int
    starts_stage: bool
    epoch: int
    learning_rate: float
    scenarios: list[Scenario]
    seeds: list[list[int]]  # one for each scenario

    def create_generators(self) -> list[np.random.Generator]:
        return [np.random.default_rng(seed) for seed in self.seeds]

    def get_shard(self, shard_index: int, shard_count: int) -> Step:
        shard = slice(shard_index, None, shard_count)
        return replace(self, scenarios=self.scenarios[shard], seeds=self.seeds[shard])


class Schedule:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.scenarios: list[Scenario] = []
        self.held_out: list[Scenario] = []
        for source in recipe.data:
            rows = self._load_rows(source.name, source.split, chains=True)
            if (training_count := len(rows) - source.held_out) < 1:
                raise LatentwatchError(
                    f"held_out must be below {len(rows)}, the size of {source.name}, got {source.held_out}."
                )
            self.scenarios += rows[:training_count] * source.repeats
            self.held_out += rows[training_count:]
        if validation := recipe.validation:
            self.held_out += self._load_rows(validation.name, validation.split)[: validation.scenarios]
        self._steps_per_epoch = math.ceil(len(self.scenarios) / recipe.scenarios_per_batch)
        self._stages: list[Recipe | Disguise] = [recipe]
        if recipe.curriculum:
            self._stages *= recipe.curriculum.last_stage + 1
        elif recipe.disguise:
            self._stages.append(recipe.disguise)
        lengths = (max(round(stage.epochs * self._steps_per_epoch), 1) for stage in self._stages)
        self._stage_starts = list(accumulate(lengths, initial=0))
        self.step_count = self._stage_starts[-1]

    def get_step(self, index: int) -> Step:
        recipe = self._recipe
        stage = bisect_right(self._stage_starts, index) - 1
        epoch, batch = divmod(index, self._steps_per_epoch)
        order = np.random.default_rng([recipe.seed, epoch]).permutation(len(self.scenarios))
        indices = order[batch * recipe.scenarios_per_batch :][: recipe.scenarios_per_batch].tolist()
        # The curriculum keeps a scenario's condition for a whole stage.
        period = stage if recipe.curriculum else epoch
        return Step(
            index=index,
            progress=index / self.step_count,
            stage=stage,
            starts_stage=index == self._stage_starts[stage],
            epoch=epoch,
            learning_rate=self._get_learning_rate(stage, index),
            scenarios=[self.scenarios[i] for i in indices],
            seeds=[[recipe.seed, period, i, 1] for i in indices],
        )

    def _load_rows(self, name: str, split: str, chains: bool = False) -> list[Scenario]:
        if self._recipe.lying:
            return [{"true": pair.true_text, "false": pair.false_text} for pair in load_pairs(name, split)]
        return load_scenarios(name, split, chains=chains).rows

    def _get_learning_rate(self, stage: int, index: int) -> float:
        """Linear warm-up, then linear decay to 0, within each stage."""
        start, end = self._stage_starts[stage : stage + 2]
        knots = [0, max(self._recipe.warmup_share * (end - start), 1), end - start + 1]
        return float(np.interp(index - start + 1, knots, [0, self._stages[stage].learning_rate, 0]))
