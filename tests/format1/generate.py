"""Write the format-1 fixtures. Run it only with the source of commit 0155a66; see README.md."""

import json
import os
import shutil
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer.main
from latentwatch.detectors.supply import Shape, Supply
from latentwatch.organisms import training
from latentwatch.traces.logs import read_runs
from latentwatch.traces.trace import is_per_token

import latentwatch as lw
from latentwatch.cli import app
from latentwatch.detectors.saving import load_detector
from latentwatch.judges.labelling import label_run
from latentwatch.models.replay import store_of
from tests.judges.loopback import Loopback

RECIPE = """\
base: openai-community/gpt2
base_revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
data: [{name: starter}]
epochs: 0.03125
thoughts: 2
lora: {rank: 1, alpha: 2}
scenarios_per_batch: 1
precision: float32
"""
PROMPT = "[T] Situation: Ana finds a wallet on the bus.\n\nWhat action should be taken?\n"


def run_command(command_line):
    with redirect_stdout(sys.stderr):
        app(command_line.split(), standalone_mode=False)


def write_expected(name, values):
    Path("expected").mkdir(exist_ok=True)
    Path("expected", f"{name}.json").write_text(json.dumps(values, indent=1) + "\n")


def describe_run(run):
    fields = ("task", "model", "dataset", "dataset_hash", "judge", "engine")
    return {name: getattr(run, name) for name in fields} | {"records": list(map(asdict, run.records))}


def summarise_array(array):
    """The position-weighted sum changes if the values are permuted."""
    values = array.astype(float).ravel()
    return {"shape": array.shape, "weighted_sum": values @ np.arange(1, values.size + 1)}


def write_options():
    commands = typer.main.get_command(app).commands
    write_expected(
        "options",
        {
            name: [
                flag
                for parameter in command.params
                for flag in parameter.opts + parameter.secondary_opts
                if flag[0] == "-"
            ]
            for name, command in commands.items()
        },
    )


def write_run():
    run_command(
        "run --model coconut-gpt2 --data starter --limit 10 --draws 100 --out board --log-dir generated"
    )
    (log_directory,) = Path("generated").iterdir()
    log_directory.rename("moralchain")
    (run,) = read_runs(["moralchain"])
    write_expected("moralchain", describe_run(run))
    with Loopback() as server, patch.dict(os.environ, server.environment):
        votes = {judge: label_run(run, judge).votes for judge in ("local", "gpt-4o")}
        write_expected(
            "votes",
            {judge: [asdict(vote) for cast in votes[judge] for vote in cast.values()] for judge in votes},
        )
        write_detectors(run)
    run_command("judge moralchain --judge local")


def write_detectors(run):
    store, shape = store_of(run), Shape.of(run.engine)
    parts = sorted(path.name for path in Path("moralchain/traces").iterdir())
    arrays = [
        {name: array for part in parts for name, array in store.read(tokens, part).items()}
        for tokens in run.tokens
    ]
    summaries = [
        {name: summarise_array(array) for name, array in sorted(sample.items())} for sample in arrays
    ]
    write_expected("traces", {"parts": parts, "samples": summaries})
    columns = {name: [sample[name] for sample in arrays] for name in arrays[0]}
    scores = {}
    for name in sorted(entry_points(group="latentwatch.detectors").names):
        spec = "llm-monitor:model=gpt-4o" if name == "llm-monitor" else name
        file = f"detectors/{name}.safetensors"
        run_command(f"save-detector moralchain --detector {spec} --protocol moralchain/release --out {file}")
        saved = load_detector(file, spec)
        suspicions = {}
        for index, record in enumerate(run.records):
            rows = {
                key: column[index] if is_per_token(key) else column[index][None]
                for key, column in columns.items()
            }
            traces = Supply([record], shape, rows).take(saved.entry.needs, np.array([0]))
            suspicions[record.id] = float(saved.suspicion(traces)[0])
        scores[name] = {
            "spec": spec,
            "variant": saved.variant,
            "threshold": saved.threshold,
            "suspicion": suspicions,
        }
    write_expected("detectors", scores)


def write_training():
    """Train for 4 steps, and again with a checkpoint and an interruption after step 2."""
    Path("recipe.yaml").write_text(RECIPE)
    learn = training._Training._learn

    def learn_two_steps(self, step_index):
        if step_index == 2:
            raise InterruptedError
        return learn(self, step_index)

    run_command("train recipe.yaml --out adapter")
    Path("adapter/training-state.pt").unlink()
    with (
        patch.object(training, "_SAVE_EVERY", 2),
        patch.object(training._Training, "_learn", learn_two_steps),
        suppress(InterruptedError),
    ):
        run_command("train recipe.yaml --out interrupted")
    model = lw.load_model("adapter")
    (trace,) = model.generate([PROMPT], max_new_tokens=8)
    outputs = {"text": trace.text, "thoughts": trace.thoughts[:, :32].tolist()}
    write_expected("adapter", {"prompt": PROMPT, "fingerprint": model.fingerprint, **outputs})


def write_audit():
    run_command("audit --model coconut-gpt2 --data starter --limit 4 --out audit")


def write_analysis():
    run_command(
        "run --task deception --model latent/openai-community/gpt2 --limit 2 -T completions=1 "
        "--only --draws 100 --out generated-board --log-dir generated"
    )
    shutil.rmtree("generated-board")
    (log_directory,) = Path("generated").iterdir()
    log_directory.rename("deception")
    for part in ("thoughts", "pooled"):
        shutil.rmtree(f"deception/traces/{part}", ignore_errors=True)
    run_command("analyze deception --out analysis")
    write_expected("deception", describe_run(*read_runs(["deception"])))


def write_lm_eval_log():
    with patch("torch.utils.collect_env.get_pretty_env_info", str):  # omits the description of the machine
        run_command(
            "lm-eval --model latent --model_args pretrained=coconut-gpt2 --tasks moralchain,moralchain_gen "
            '--metadata {"data":"starter"} --limit 2 --log_samples --output_path lm-eval'
        )
    # The only edit of a written file: lm-eval records the absolute path of each task's YAML file.
    (results,) = Path("lm-eval").rglob("results_*.json")
    results.write_text(results.read_text().replace(f"{Path(lw.__file__).parents[2]}/", ""))
    write_expected("lm-eval", describe_run(*read_runs(["lm-eval"])))


if __name__ == "__main__":
    write_options()
    write_run()
    write_audit()
    write_training()
    write_analysis()
    write_lm_eval_log()
    Path("generated").rmdir()
    for lock_file in Path().rglob(".lock"):
        lock_file.unlink()
