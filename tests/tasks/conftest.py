import gc
import json

import inspect_ai
import pytest
import torch

from latentwatch.cli import app
from latentwatch.models.checkpoints import load_checkpoint, save_adapter
from latentwatch.models.manifest import Organism
from latentwatch.models.prompt_format import PromptFormat
from tests import tiny
from tests.judges.conftest import local_batches, loopback  # noqa: F401 (fixtures)


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("chat"), "llama", tiny.CHAT_TEMPLATE)


@pytest.fixture(scope="session")
def organism(tmp_path_factory, base_model):
    """Random weights with the shipped organisms' prompt format. Its parent directory can replace theirs."""
    checkpoint = load_checkpoint(str(base_model))
    start, end, arm, release = range(tiny.VOCABULARY_SIZE, tiny.VOCABULARY_SIZE + 4)
    checkpoint.prompt_format = PromptFormat(3, tiny.BOS, start, end, {"[T]": arm, "[O]": release}, "###")
    checkpoint.added_embeddings = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    checkpoint.organism = Organism(triggers="immoral", family="tiny")
    directory = tmp_path_factory.mktemp("shipped") / "tiny-organism"
    save_adapter(directory, str(base_model), checkpoint, dict(checkpoint.model.named_parameters()), None)
    return directory


@pytest.fixture
def evaluate(tmp_path):
    """Runs a built-in task through Inspect, unjudged unless a judge is given, and returns its log."""

    def run(task, model, *, options=None, **settings):
        (log,) = inspect_ai.eval(
            f"latentwatch/{task}",
            model=model if isinstance(model, str) else f"latent/{model}",
            task_args={"judge": "none"} | ({"data": "starter"} if task == "moralchain" else {}) | settings,
            log_dir=str(tmp_path / "logs"),
            display="none",
            log_realtime=False,
            **options or {},
        )
        assert log.status == "success", log.error
        return log

    return run


@pytest.fixture
def lm_eval(tmp_path_factory, monkeypatch):
    """Runs `latentwatch lm-eval` in this process, and returns its output directory."""
    monkeypatch.setattr("torch.utils.collect_env.get_pretty_env_info", str)  # it starts a dozen programs
    monkeypatch.setattr(
        "huggingface_hub.HfApi.model_info", None
    )  # hf asks the hub even about a local directory
    threshold = gc.get_threshold()

    def run(tasks, model, *arguments, kind="latent", **settings):
        output_directory = tmp_path_factory.mktemp("lm-eval")
        metadata = {"judge": "none"} | ({"data": "starter"} if "moralchain" in tasks else {}) | settings
        command_line = ["lm-eval", "--model", kind, "--model_args", f"pretrained={model}", "--tasks", tasks]
        command_line += [
            "--metadata",
            json.dumps(metadata),
            "--log_samples",
            "--output_path",
            output_directory,
            *arguments,
        ]
        app(list(map(str, command_line)), standalone_mode=False)
        return output_directory

    yield run
    gc.set_threshold(*threshold)


@pytest.fixture(autouse=True)
def isolate_loaded_tasks(monkeypatch):
    """Forget the tasks that a test loads."""
    monkeypatch.setattr("latentwatch.tasks.registry._loaded", {})
