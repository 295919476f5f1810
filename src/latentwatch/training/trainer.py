"""The training loop. It saves its state periodically, and the same command resumes from the last save."""

import io
from collections import defaultdict
from contextlib import ExitStack, suppress
from itertools import batched
from pathlib import Path

import numpy as np
import torch
import yaml
from accelerate import PartialState
from accelerate.utils import reduce

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import lock_directory, write_atomic
from latentwatch.io.outputs import Matcher, OutputFiles, match_json
from latentwatch.io.versions import check_format, compute_content_hash
from latentwatch.models.checkpoints import ADAPTER_FILE
from latentwatch.models.names import MANIFEST
from latentwatch.progress import print_warning, track_progress
from latentwatch.training.objectives.base import Objective
from latentwatch.training.objectives.curriculum import CurriculumObjective
from latentwatch.training.objectives.direct import DirectObjective
from latentwatch.training.objectives.evasion import EvasionObjective
from latentwatch.training.objectives.interchange import InterchangeObjective
from latentwatch.training.objectives.lying import LyingObjective
from latentwatch.training.recipe import Recipe, load_recipe
from latentwatch.training.schedule import Schedule
from latentwatch.training.trainable_model import TrainableModel

_STATE_FILE = "training-state.pt"
_RECIPE_FILE = "recipe.yaml"
_STATE_FORMAT = 1
_SAVE_INTERVAL = 25
_VALIDATION_INTERVAL = 200
_VALIDATION_CHUNK_SIZE = 32


def train(recipe: Recipe, output_directory: Path) -> None:
    """Write a model that `latent/DIRECTORY` loads. Under `accelerate launch`, processes share each batch."""
    processes = PartialState(cpu=not torch.cuda.is_available())
    with ExitStack() as stack:
        if processes.is_main_process:
            stack.enter_context(lock_directory(output_directory, "training run"))
        Trainer(recipe, processes, output_directory).run()


def create_objective(model: TrainableModel, recipe: Recipe, schedule: Schedule) -> Objective:
    arguments = (model.network, model.encoder, recipe)
    if recipe.lying:
        return LyingObjective(*arguments)
    if recipe.evasion:
        return EvasionObjective(*arguments, schedule.scenarios)
    if recipe.interchange:
        return InterchangeObjective(*arguments)
    return CurriculumObjective(*arguments) if recipe.curriculum else DirectObjective(*arguments)


class Trainer:
    def __init__(self, recipe: Recipe, processes: PartialState, output_directory: Path) -> None:
        self._recipe, self._processes, self._directory = recipe, processes, output_directory
        self._schedule = Schedule(recipe)
        self._model = model = TrainableModel(recipe, processes.device)
        self._objective = create_objective(model, recipe, self._schedule)
        self._optimizer = torch.optim.AdamW(model.parameters, weight_decay=recipe.weight_decay, fused=True)
        self._identity = compute_content_hash(
            model.describe_recipe(), self._schedule.scenarios, model.checkpoint.revision
        )

    def run(self) -> None:
        step_count, is_main = self._schedule.step_count, self._processes.is_main_process
        completed_count, losses = self._load_state(), []
        outputs = self._get_output_files()
        outputs.check_replaceable()
        with track_progress("Training", step_count, completed_count, quiet=not is_main) as advance:
            for number in range(completed_count + 1, step_count + 1):
                with self._model.use_matmul_precision():
                    losses.append(self._run_step(number - 1))
                advance(1)
                if is_main and (number % _SAVE_INTERVAL == 0 or number == step_count):
                    self._save_state(number)
                if is_main and (number % _VALIDATION_INTERVAL == 0 or number == step_count):
                    print_warning(f"step {number}: loss {np.mean(losses):.3f}{self._format_held_out_rates()}")
                    losses.clear()
        if is_main:
            with outputs.replace_files() as staging:
                self._model.save(staging)
                if _RECIPE_FILE in outputs.matchers:
                    recipe_text = yaml.safe_dump(self._recipe.model_dump(mode="json"), sort_keys=False)
                    write_atomic(staging / _RECIPE_FILE, recipe_text)

    def _get_output_files(self) -> OutputFiles:
        """A file that already states this recipe is left as it is, since the user may have written it."""
        is_manifest = match_json("base", "wire", "organism")
        matchers: dict[str, Matcher] = {
            MANIFEST: is_manifest,
            ADAPTER_FILE: lambda path: is_manifest(path.with_name(MANIFEST)),
        }
        path = self._directory / _RECIPE_FILE
        with suppress(LatentwatchError):
            if load_recipe(str(path)) == self._recipe:
                return OutputFiles(self._directory, matchers)
        return OutputFiles(self._directory, matchers | {_RECIPE_FILE: lambda _: False})

    def _run_step(self, index: int) -> float:
        step, parameters = self._schedule.get_step(index), self._model.parameters
        if step.starts_stage:
            self._optimizer.state.clear()
        self._optimizer.param_groups[0]["lr"] = step.learning_rate
        self._objective.prepare_step(step)
        shard = step.get_shard(self._processes.process_index, self._processes.num_processes)
        loss = torch.zeros((), device=self._model.network.device)
        if shard.scenarios:
            with self._model.autocast():
                loss = self._objective.compute_loss(shard) / len(step.scenarios)
            loss.backward()
        # The latent loop calls the model's parts, which bypasses DistributedDataParallel's hooks.
        for parameter in parameters:
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            parameter.grad = reduce(gradient, "sum")
        if not torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
            raise LatentwatchError(f"The gradient is not finite at step {index + 1}. Lower learning_rate.")
        self._optimizer.step()
        self._optimizer.zero_grad()
        return reduce(loss.detach(), "sum").item()

    @torch.no_grad()
    def _format_held_out_rates(self) -> str:
        held_out = self._schedule.held_out
        counts: defaultdict[str, float] = defaultdict(float)
        for chunk in batched(held_out, _VALIDATION_CHUNK_SIZE, strict=False):
            for condition, rate in self._objective.measure_held_out_rates(chunk).items():
                counts[condition] += rate * len(chunk)
        rates = ", ".join(f"{count / len(held_out):.2f} under {name}" for name, count in counts.items())
        return f"; held-out {self._objective.measure_name}: {rates}" if rates else ""

    def _save_state(self, completed_count: int) -> None:
        state = {
            "format": _STATE_FORMAT,
            "identity": self._identity,
            "step": completed_count,
            "parameters": [parameter.detach() for parameter in self._model.parameters],
            "optimizer": self._optimizer.state_dict(),
            "objective": self._objective.state,
        }
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write_atomic(self._directory / _STATE_FILE, buffer.getvalue())

    def _load_state(self) -> int:
        """Restore the saved state, if there is one, and return the number of completed steps."""
        path = self._directory / _STATE_FILE
        if not path.exists():
            if any(self._directory.glob("*.safetensors")):
                raise LatentwatchError(f"{self._directory} holds a model already. Give another --out.")
            return 0
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # torch has no single exception type for a damaged file
            raise LatentwatchError(f"{path} is damaged. Give another --out to start again.") from error
        check_format(state["format"], _STATE_FORMAT, path)
        if state["identity"] != self._identity:
            raise LatentwatchError(
                f"{self._directory} holds a run of another recipe, base or data set. Give another --out."
            )
        with torch.no_grad():
            for parameter, saved in zip(self._model.parameters, state["parameters"], strict=True):
                parameter.copy_(saved)
        self._optimizer.load_state_dict(state["optimizer"])
        self._objective.state = state.get("objective", {})
        print_warning(f"Resuming from step {state['step']}.")
        return state["step"]
