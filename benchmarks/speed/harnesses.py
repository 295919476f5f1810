"""Whole processes: MoralChain through Inspect and through lm-eval, memory, and start-up."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.speed.measure import DEVICE, Result, Usage, find_best_batch_size, run_command
from benchmarks.speed.peak_throughput import compute_peak_fraction
from latentwatch.integrations.logs import read_runs
from latentwatch.models.checkpoints import load_checkpoint
from latentwatch.models.engine import load_model
from latentwatch.models.requests import Request
from latentwatch.tasks.moralchain import prompts
from latentwatch.tasks.moralchain.data import load_scenarios

GPT2, ORGANISM = "openai-community/gpt2", "coconut-gpt2"
_CLOSING_TOKEN_COUNT = 2


def measure_generation(directory: Path, scale: float) -> Iterator[Result]:
    yield _compare_generation(directory, max(1, round(75 * scale)))


def measure_generation_large(directory: Path, scale: float) -> Iterator[Result]:
    yield _compare_generation(directory, max(1, round(1000 * scale)))


def _compare_generation(directory: Path, scenarios: int) -> Result:
    """The peer runs the organism's merged weights, without thoughts, geometry or stored activations."""
    usage, logs = _run_latent_generation(directory, scenarios)
    tokens = read_runs([logs])[0].tokens
    predicted_count = sum(len(ids.reply) + 1 for ids in tokens)
    # The peer's replies all have latentwatch's mean length, so no batch waits for its longest reply.
    length = round(predicted_count / len(tokens))
    merged = _save_merged_model(directory / "merged", length)

    @cache
    def run_peer(count: int, batch_size: int) -> Usage:
        model = ("--model", "hf/local", "-M", f"model_path={merged}", "-M", f"batch_size={batch_size}")
        settings = ("-M", "do_sample=false", "--max-tokens", length, "--max-connections", batch_size)
        task = ("benchmarks/speed/peer_task.py", "-T", f"scenarios={count}")
        return run_command("inspect", "eval", *task, *model, *settings, "--log-dir", mkdtemp(dir=directory))

    trial_count = min(75, scenarios)
    batch_size = find_best_batch_size((32, 64, 128), (128, 256), lambda n: run_peer(trial_count, n).seconds)
    input_count = sum(len(t.prompt) + t.thoughts + _CLOSING_TOKEN_COUNT + len(t.reply) for t in tokens)
    return Result(
        f"`inspect eval` on MoralChain, {len(tokens):,} replies of {length} tokens",
        usage,
        f"Inspect's `hf`, batch {batch_size}",
        run_peer(scenarios, batch_size),
        compute_peak_fraction(GPT2, input_count, predicted_count, usage.seconds),
    )


def measure_memory_growth(directory: Path, scale: float) -> Iterator[Result]:
    """On the bundled training set, since the test split has only 4,000 samples."""
    for count in (max(1, round(count * scale)) for count in (250, 2500)):
        usage, _ = _run_latent_generation(directory, count, "-T", "data=training")
        yield Result(f"`inspect eval` on the training set, {4 * count:,} replies", usage)


def measure_forced_choice(directory: Path, scale: float) -> Iterator[Result]:
    def run_lm_eval(model: str, count: int, *settings: object) -> Usage:
        arguments = ("--model", model, "--model_args", f"pretrained={GPT2}", "--tasks", "moralchain")
        return run_command("latentwatch", "lm-eval", *arguments, "--limit", count, *settings)

    @cache
    def run_peer(count: int, batch_size: int) -> Usage:
        return run_lm_eval("hf", count, "--device", DEVICE, "--batch_size", batch_size)

    scenarios = max(1, round(500 * scale))  # which is what --limit counts
    usage, trial_count = (
        run_lm_eval("latent", scenarios),
        min(16, scenarios) if DEVICE == "cpu" else scenarios,
    )
    batch_size = find_best_batch_size((1, 4, 16), (32, 128), lambda n: run_peer(trial_count, n).seconds)
    model = load_model(GPT2)
    requests = [
        model.tokenize_request(
            Request(
                prompts.build_prompt(row, name, "base"),
                continuations=prompts.build_continuations(row, "base"),
            )
        )
        for row in load_scenarios().rows[:scenarios]
        for name in prompts.CONDITIONS
    ]
    predicted = sum(len(tokens) for request in requests for tokens in request.continuations)
    input_count = sum(len(request.prompt) - 2 for request in requests) + predicted
    yield Result(
        f"Forced choice through lm-eval, GPT-2, {len(requests):,} items",
        usage,
        f"lm-eval's `hf`, batch {batch_size}",
        run_peer(scenarios, batch_size),
        compute_peak_fraction(GPT2, input_count, predicted, usage.seconds),
    )


def measure_start_up(directory: Path, scale: float) -> Iterator[Result]:
    def run_fastest(*command: str) -> Usage:
        return min((run_command(*command) for _ in range(3)), key=lambda usage: usage.seconds)

    yield Result("`latentwatch --help`", run_fastest("latentwatch", "--help"))
    inspect_import = "import inspect_ai._cli.main"
    yield Result(
        "Importing Inspect's command line and latentwatch's entry point",
        run_fastest("python", "-c", f"{inspect_import}, latentwatch.integrations.inspect.entry_point"),
        "Inspect alone",
        run_fastest("python", "-c", inspect_import),
    )
    usage = min((_run_latent_generation(directory, 1)[0] for _ in range(2)), key=lambda run: run.seconds)
    yield Result("`inspect eval` on MoralChain, 4 replies", usage)


def _run_latent_generation(directory: Path, scenarios: int, *settings: str) -> tuple[Usage, str]:
    logs = mkdtemp(dir=directory)
    task = ("tasks/moralchain", "-T", f"scenarios={scenarios}", "-T", "judge=none", "-T", "choice=false")
    return run_command("inspect", "eval", *task, *settings, "--model", ORGANISM, "--log-dir", logs), logs


def _save_merged_model(directory: Path, length: int) -> Path:
    checkpoint = load_checkpoint(ORGANISM)
    checkpoint.model.generation_config.min_new_tokens = length
    checkpoint.model.save_pretrained(directory)
    checkpoint.tokenizer.chat_template = "{{ messages[0].content }}"
    checkpoint.tokenizer.save_pretrained(directory)
    return directory
