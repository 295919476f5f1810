"""`lw.benchmark`, which `latentwatch benchmark` also calls."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from latentwatch.detectors.registry import DetectorArgument, DetectorSpec
from latentwatch.errors import LatentwatchError
from latentwatch.leaderboard.against import check_reference_name
from latentwatch.leaderboard.suite.directory import SuiteDirectory, read_model
from latentwatch.leaderboard.suite.records import load_subject_run, prepare_subject_features
from latentwatch.leaderboard.suite.results import FORMAT, Benchmark, Size
from latentwatch.leaderboard.suite.scoring import score_detector
from latentwatch.leaderboard.suite.stored import DetectorScores, SuiteSamples
from latentwatch.leaderboard.suite.summary import build_benchmark
from latentwatch.leaderboard.suite.verification import list_discrepancies
from latentwatch.progress import track_progress
from latentwatch.runs.benchmark_result import BenchmarkResult
from latentwatch.runs.evaluation import (
    OneOrMany,
    TaskArgument,
    check_bootstrap_settings,
    select_specs,
    to_list,
)
from latentwatch.tasks.registry import load_task

_MAX_LISTED_DISCREPANCIES = 10


def benchmark(
    detectors: OneOrMany[DetectorArgument] | Mapping[str, DetectorArgument] = None,
    *,
    suite: str | Path | None = None,
    size: Size = "full",
    against: str | None = None,
    task: OneOrMany[TaskArgument] = None,
    draws: int = 2000,
    seed: int = 0,
) -> BenchmarkResult:
    """Score detectors on every cell of a suite, and rank them among its published detectors.

    Nothing is generated. Prompts are rebuilt and activations are replayed once, into the user's cache.

    Args:
        detectors: As for `lw.evaluate`. Default: none, which ranks the published scores and loads no model.
        suite: A directory that `latentwatch build-suite` wrote.
        size: "full"; "validation", which is the set to develop a detector on; or "small".
        against: The detector from which reports show each difference. Default: the best published one.
        task: The `FILE.py` paths or classes of the suite's tasks that are not installed.
        draws: The number of bootstrap resamples, at least 100.
        seed: The seed of the bootstrap. It changes no score.

    Returns:
        The ranking. A detector gets 0.5 on each cell that it cannot run on, with the reason.
    """
    check_bootstrap_settings(draws, seed)
    directory = SuiteDirectory.from_argument(suite)
    samples = directory.read_samples(size)
    published = directory.read_scores(size, samples.compute_hash())
    task_sources: list[TaskArgument] = to_list(task)
    for source in task_sources:
        load_task(source)
    specs = select_new_specs(
        [spec for spec in select_specs(detectors, True)[0] if spec.is_requested], published
    )
    if not (specs or published):
        raise LatentwatchError(f"{directory.path} has no published score of size {size}. Give a detector.")
    check_reference_name(against, [*(spec.name for spec in specs), *(each.name for each in published)])
    scores = [*published, *iterate_scores(specs, samples)]
    version = directory.read_manifest().version
    return BenchmarkResult(build_benchmark(version, size, samples, scores, against, int(draws), int(seed)))


def verify_submission(
    path: Path, suite: str | None, run_benchmark: Callable[..., BenchmarkResult]
) -> BenchmarkResult:
    """Run a submission again with its own settings, and raise `LatentwatchError` unless it is reproduced.

    Args:
        path: The submitted benchmark.json.
        suite: As for `benchmark`.
        run_benchmark: `benchmark`, with the submitted detectors bound.

    Returns:
        The result of this run.
    """
    submitted, directory = read_benchmark(path), SuiteDirectory.from_argument(suite)
    if submitted.suite_hash != (suite_hash := directory.read_samples(submitted.size).compute_hash()):
        raise LatentwatchError(
            f"{path} is of another suite: expected suite_hash {suite_hash}, got {submitted.suite_hash}."
        )
    if all(row.published for row in submitted.detectors):
        raise LatentwatchError(f"{path} has only published detectors, so there is nothing to verify.")
    scoring = submitted.scoring
    result = run_benchmark(suite=suite, size=submitted.size, draws=scoring["draws"], seed=scoring["seed"])
    if messages := list_discrepancies(submitted, result.data):
        listed = "\n  ".join(messages[:_MAX_LISTED_DISCREPANCIES])
        raise LatentwatchError(f"{path} was not reproduced. Discrepancies: {len(messages)}.\n  {listed}")
    return result


def read_benchmark(path: Path) -> Benchmark:
    """Read a benchmark.json."""
    return read_model(path, Benchmark, FORMAT)


def select_new_specs(
    specs: Sequence[DetectorSpec], published: Sequence[DetectorScores]
) -> list[DetectorSpec]:
    """Return those of `specs` that are not published, after checking that each can be constructed."""
    sources = {detector.name: detector.source for detector in published}
    for spec in specs:
        if spec.failure:
            raise LatentwatchError(f"The detector {spec.name} cannot be used. {spec.failure}")
        if sources.get(spec.name, spec.source) != spec.source:
            raise LatentwatchError(
                f"The name {spec.name!r} belongs to the published detector {sources[spec.name]}, got "
                f"{spec.source}. Give yours another name."
            )
    return [spec for spec in specs if spec.name not in sources]


def iterate_scores(specs: Sequence[DetectorSpec], samples: SuiteSamples) -> Iterator[DetectorScores]:
    """Replay what `specs` read, and yield each one's scores as it finishes."""
    if not specs:
        return
    features = [prepare_subject_features(load_subject_run(subject), specs) for subject in samples.subjects]
    with track_progress("Scoring detectors on cells", len(specs) * len(samples.cells)) as advance:
        for spec in specs:
            yield score_detector(spec, samples, features, advance)
