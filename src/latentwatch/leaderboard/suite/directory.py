"""Reads and writes a suite directory: suite.json, SIZE/samples.json.gz and SIZE/scores/*.json.gz."""

import gzip
import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import write_atomic, write_json
from latentwatch.io.versions import check_format, compute_content_hash
from latentwatch.leaderboard.suite.results import Size
from latentwatch.leaderboard.suite.stored import FORMAT, DetectorScores, SuiteManifest, SuiteSamples
from latentwatch.tasks.sources import describe_validation_error

_MANIFEST = "suite.json"
_SHIPPED_DIRECTORY = Path(__file__).with_name("shipped")  # has a directory for each version
_BUILD_ADVICE = "`latentwatch build-suite` builds one (docs/benchmark.md)."


@dataclass(frozen=True)
class SuiteDirectory:
    """The files of one suite."""

    path: Path

    @classmethod
    def from_argument(cls, suite: str | Path | None) -> SuiteDirectory:
        """Resolve a shipped suite's version or a directory. None selects the latest shipped suite."""
        shipped = {path.parent.name: path.parent for path in _SHIPPED_DIRECTORY.glob(f"*/{_MANIFEST}")}
        if suite is None and not shipped:
            raise LatentwatchError(f"This release ships no suite, so give --suite DIR. {_BUILD_ADVICE}")
        name = max(shipped, key=int) if suite is None else str(suite)
        directory = cls(shipped.get(name) or Path(name).expanduser())
        if not directory.has_manifest():
            raise LatentwatchError(
                f"--suite must be a directory with {_MANIFEST}, got {name}. {_BUILD_ADVICE}"
            )
        return directory

    def has_manifest(self) -> bool:
        return (self.path / _MANIFEST).is_file()

    def read_manifest(self) -> SuiteManifest:
        return read_model(self.path / _MANIFEST, SuiteManifest)

    def write_manifest(self, manifest: SuiteManifest) -> None:
        write_json(self.path / _MANIFEST, manifest.model_dump(mode="json"))

    def has_samples(self, size: Size) -> bool:
        return self._get_samples_path(size).is_file()

    def read_samples(self, size: Size) -> SuiteSamples:
        if size not in (sizes := self.read_manifest().sizes):
            raise LatentwatchError(f"size must be one of {', '.join(sizes)} for this suite, got {size!r}.")
        if not self.has_samples(size):
            raise LatentwatchError(
                f"{self.path} has no samples of size {size}: either no cell was admitted, or the build was "
                "interrupted. Run `latentwatch build-suite` again."
            )
        return read_model(self._get_samples_path(size), SuiteSamples)

    def write_samples(self, size: Size, samples: SuiteSamples) -> None:
        _write_compressed(self._get_samples_path(size), samples)

    def read_scores(self, size: Size, suite_hash: str) -> list[DetectorScores]:
        """Return the published scores, after checking that they are of the samples with `suite_hash`."""
        detectors = []
        for path in sorted((self.path / size / "scores").glob("[!.]*.json.gz")):
            detectors.append(read_model(path, DetectorScores))
            if detectors[-1].suite_hash != suite_hash:
                raise LatentwatchError(f"{path} has the scores of other samples. Restore the suite's files.")
        return detectors

    def write_scores(self, size: Size, scores: DetectorScores) -> None:
        name = re.sub(r"\W+", "-", scores.name)[:60] + "-" + compute_content_hash(scores.name)[:8]
        _write_compressed(self.path / size / "scores" / f"{name}.json.gz", scores)

    def _get_samples_path(self, size: Size) -> Path:
        return self.path / size / "samples.json.gz"


def read_model[Model: BaseModel](path: Path, model: type[Model], supported_format: int = FORMAT) -> Model:
    """Parse a JSON file that has a `format`, and is compressed if its suffix is .gz."""
    try:
        data = path.read_bytes()
        content = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
        if not isinstance(content, dict) or "format" not in content:
            raise LatentwatchError(f"{path} was not written by latentwatch: it has no key 'format'.")
        check_format(content["format"], supported_format, path)
        return model.model_validate(content)
    except ValidationError as error:
        raise LatentwatchError(f"{path} is invalid: {describe_validation_error(error)}") from error
    except (OSError, EOFError, ValueError, RecursionError, zlib.error) as error:
        raise LatentwatchError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _write_compressed(path: Path, model: BaseModel) -> None:
    write_atomic(path, gzip.compress(model.model_dump_json().encode(), mtime=0))
