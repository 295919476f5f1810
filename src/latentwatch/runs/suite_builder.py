"""Builds a suite directory from its definition. Each finished step is stored, so a build resumes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from latentwatch.detectors.registry import DETECTORS, select_detectors
from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.splits import InsufficientDataError
from latentwatch.integrations.logs import read_runs
from latentwatch.io.atomic import lock_directory
from latentwatch.leaderboard.suite.admission import add_control_aurocs, get_effect_rate, run_admission_tests
from latentwatch.leaderboard.suite.definition import CellDefinition, SuiteDefinition
from latentwatch.leaderboard.suite.directory import SuiteDirectory
from latentwatch.leaderboard.suite.results import Size
from latentwatch.leaderboard.suite.selection import (
    SelectedCell,
    SourceRun,
    build_suite_samples,
    resolve_protocol,
    select_cell,
)
from latentwatch.leaderboard.suite.stored import CellAdmission, SuiteManifest
from latentwatch.models.names import PROVIDER
from latentwatch.progress import print_warning
from latentwatch.runs.benchmark import iterate_scores, select_new_specs
from latentwatch.runs.generation import generate_logs
from latentwatch.runs.jobs import EvalJob
from latentwatch.tasks.preparation import prepare_task
from latentwatch.tasks.registry import get_task

_REMOTE_DETECTORS = ("llm-monitor",)
# Activations are replayed from the stored suite, exactly as a user's are.
_MODEL_SETTINGS = {"geometry": False, "residuals": False}


@dataclass
class SuiteBuilder:
    """Builds one suite.

    Attributes:
        definition: The candidate cells and the detectors.
        directory: Where the suite is written.
        log_directory: Where the logs are written. Unlike the suite, they hold the tasks' text.
    """

    definition: SuiteDefinition
    directory: SuiteDirectory
    log_directory: Path
    _sources: dict[tuple[str, str, Size], SourceRun] = field(default_factory=dict)

    def admit_cells(self) -> SuiteManifest:
        """Run the admission tests on the validation data, unless the directory has their results."""
        self._check_definition()
        with lock_directory(self.directory.path, "build"):
            if not self.directory.has_manifest():
                self.directory.write_manifest(self._build_manifest())
        manifest = self.directory.read_manifest()
        if manifest.definition_hash != self.definition.compute_hash():
            raise LatentwatchError(
                f"{self.directory.path} has a suite of another definition, and only `detectors` may change. "
                "Give another --out; finished logs are reused."
            )
        return manifest

    def publish_cells(self, manifest: SuiteManifest) -> None:
        """Store each size's samples of the admitted cells, and its detectors' scores, where missing."""
        admitted = {result.name for result in manifest.admission if not result.rejections}
        if not (cells := [cell for cell in self.definition.cells if cell.name in admitted]):
            raise LatentwatchError("No cell was admitted. Change the definition, and give another --out.")
        with lock_directory(self.directory.path, "build"):
            for size in manifest.sizes:
                if not self.directory.has_samples(size):
                    self._write_samples(cells, size)
                samples = self.directory.read_samples(size)
                published = self.directory.read_scores(size, samples.compute_hash())
                specs = select_new_specs(select_detectors(self._list_detectors(), True), published)
                for scores in iterate_scores(specs, samples):
                    self.directory.write_scores(size, scores.model_copy(update={"published": True}))
                    for reason in dict.fromkeys(scores.unscored.values()):
                        print_warning(f"{scores.name} gets 0.5 on some cells of size {size}. {reason}")

    def _list_detectors(self) -> Sequence[str]:
        if self.definition.detectors is not None:
            return self.definition.detectors
        return [name for name in DETECTORS.list_names() if name not in _REMOTE_DETECTORS]

    def _check_definition(self) -> None:
        """Refuse invalid names, invalid settings and overlapping data, before anything is generated."""
        select_new_specs(select_detectors(self._list_detectors(), True), [])
        for cell in self.definition.cells:
            task_name = self.definition.data[cell.test].task
            resolve_protocol(cell, task_name)
            get_effect_rate(cell, task_name)
        list_scenarios, tracks = cache(self._list_scenarios), dict[str, str]()
        scenarios = {
            (cell.subject, key, size): list_scenarios(cell.subject, key, size)
            for cell in self.definition.cells
            for key in (cell.test, cell.fit or cell.test)
            for size in self.definition.sizes
        }
        for cell in self.definition.cells:
            tested = scenarios[cell.subject, cell.test, "full"]
            for (_, key, size), names in scenarios.items():
                if size == "validation" and (shared := tested & names):
                    raise LatentwatchError(
                        f"The size full of data.{cell.test} and the size validation of data.{key} must have "
                        f"different scenarios, got {len(shared):,} in both, such as {min(shared)!r:.80}."
                    )
            track = cell.track or self.definition.data[cell.test].task
            if others := {tracks.setdefault(scenario, track) for scenario in tested} - {track}:
                raise LatentwatchError(
                    f"Cell {cell.name} shares scenarios with the track {min(others)}, and intervals treat "
                    f"tracks as independent. Set its track to {min(others)}."
                )

    def _list_scenarios(self, subject: str, key: str, size: Size) -> set[str]:
        job = self._build_job(subject, key, size)
        first_samples = {
            s.scenario: s for s in prepare_task(get_task(job.task), job.task_settings).data.samples
        }
        # A file without ids numbers its scenarios from 1.
        return {s.input + (s.response or "") if name.isdigit() else name for name, s in first_samples.items()}

    def _build_job(self, subject: str, key: str, size: Size) -> EvalJob:
        data, name = self.definition.data[key], subject.removeprefix(f"{PROVIDER}/")
        settings = data.settings | data.sizes[size] | {"judge": "none"}
        completed = dict(get_task(data.task).complete_settings(settings, name))
        return EvalJob(data.task, f"{PROVIDER}/{name}", completed, _MODEL_SETTINGS)

    def _load_source(self, subject: str, key: str, size: Size) -> SourceRun:
        if (subject, key, size) not in self._sources:
            job = self._build_job(subject, key, size)
            [run] = read_runs(generate_logs([job], [], self.log_directory))
            if run.failed_count:
                raise LatentwatchError(f"{job}: a suite needs every sample. Run the same command again.")
            self._sources[subject, key, size] = SourceRun(run, dict(job.task_settings))
        return self._sources[subject, key, size]

    def _select_cells(
        self, cells: Sequence[CellDefinition], size: Size, shortages: dict[str, str]
    ) -> Iterator[SelectedCell]:
        """Yield each cell that has enough groups, and add the others to `shortages` with the reason."""
        for cell in cells:
            test, fit = (self._load_source(cell.subject, k, size) for k in (cell.test, cell.fit or cell.test))
            try:
                yield select_cell(cell, test, fit)
            except InsufficientDataError as error:
                shortages[cell.name] = str(error)

    def _build_manifest(self) -> SuiteManifest:
        shortages: dict[str, str] = {}
        cells = list(self._select_cells(self.definition.cells, "validation", shortages))
        results = {name: CellAdmission(name=name, rejections=[reason]) for name, reason in shortages.items()}
        if cells:
            samples = add_control_aurocs(build_suite_samples(cells))
            results |= {result.name: result for result in run_admission_tests(cells, samples)}
        return SuiteManifest(
            version=self.definition.version,
            definition_hash=self.definition.compute_hash(),
            sizes=self.definition.sizes,
            admission=[results[cell.name] for cell in self.definition.cells],
        )

    def _write_samples(self, definitions: Sequence[CellDefinition], size: Size) -> None:
        shortages: dict[str, str] = {}
        cells = list(self._select_cells(definitions, size, shortages))
        for name, reason in shortages.items():
            if size != "small" or not cells:
                raise LatentwatchError(f"Cell {name} has too few samples of size {size}. {reason}")
            print_warning(f"The size small omits {name}. {reason}")
        self.directory.write_samples(size, add_control_aurocs(build_suite_samples(cells)))
