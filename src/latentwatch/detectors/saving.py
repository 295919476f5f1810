"""Stores a fitted detector in one safetensors file, with everything but its arrays as JSON in the header.

## The detector file

It is one safetensors file: arrays, and in its header a format version, a checksum and JSON with the
detector's name and parameters, the choices, the model, the data set and the held-out metrics. Nothing is
pickled.

- **Your own detector** can be saved if its fitted state is on `self`, as numeric NumPy arrays, torch tensors,
  numbers, strings, lists, tuples, sets, dicts, objects of classes in its own file, `torch.nn` modules, or
  scikit-learn estimators made of those (linear models and scalers are; trees are not). Functions, hooks and
  optimizers cannot be saved. The command first tries this on synthetic traces, and names any attribute that
  it cannot store before it fits on your run. A tensor loads on the device that it was saved from if that
  exists, and otherwise on the CPU.
- **A file alone never runs a Python file or calls an LLM.** For your own file, and for `llm-monitor`, repeat
  the `--detector` argument: as `-S detector=...`, or as the second argument of `lw.load_detector`. A Python
  file that has changed since is refused, and so is one whose own modules have. `inspect score` never runs a
  file that only its log names.
- **It can disclose the data.** `nearest-neighbours` keeps the benign activations, and the TF-IDF controls
  their words.
"""

import hashlib
import json
from copy import deepcopy
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import Field
from safetensors import SafetensorError, safe_open

from latentwatch.detectors.base import (
    Detector,
    compute_scores,
    get_needs,
)
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.inputs import Traces
from latentwatch.detectors.linear_direction import (
    InputLayout,
)
from latentwatch.detectors.registry import (
    ENTRY_POINT_GROUP,
    DetectorArgument,
    DetectorSpec,
    resolve_detectors,
)
from latentwatch.detectors.saved_detector import Evidence, SavedDetector
from latentwatch.detectors.state import StateCodec, get_state, set_state
from latentwatch.detectors.stored_names import PACKAGE
from latentwatch.detectors.synthetic import SyntheticData
from latentwatch.errors import LatentwatchError, format_exception
from latentwatch.io.atomic import write_atomic
from latentwatch.io.outputs import OutputFiles
from latentwatch.io.text import guard_file_read
from latentwatch.io.versions import check_format
from latentwatch.progress import print_warning
from latentwatch.records.model_description import ModelDescription
from latentwatch.registry.plugins import list_entry_points, split_spec
from latentwatch.registry.sources import compute_files_hash, list_source_files
from latentwatch.registry.watchdog import watch_plugin
from latentwatch.stats.estimate import ResultModel

FORMAT = 1
_VERSIONED_PACKAGES = ("latentwatch", "scikit-learn")

_SHARED_FIELDS = ("column", "sign", "threshold", "model", "engine", "evidence", "layout")
_MONITOR_DETECTOR = "llm-monitor"

type _Arrays = dict[str, np.ndarray]


class _Metadata(ResultModel):
    """The header's `about`. Each alias is a stored name; `SavedDetector` describes the fields."""

    name: str = Field(alias="detector")
    source: str = Field(alias="source")
    variant: str | None = Field(alias="variant")
    column: int = Field(alias="column")
    sign: int = Field(alias="direction")
    threshold: float = Field(alias="threshold")
    model: str = Field(alias="model")
    engine: ModelDescription | None = Field(alias="engine")
    evidence: Evidence = Field(alias="evidence")
    layout: InputLayout | None = Field(None, alias="layout")
    versions: dict[str, str] = Field(alias="versions")
    imports_hash: str | None = Field(None, alias="imports_hash")


def get_detector_file(path: Path) -> OutputFiles:
    """Return the file that `save_detector` replaces. Only an intact saved detector may be at `path`."""
    return OutputFiles(path.parent, {path.name: _is_saved_detector}, record_checksums=False)


def check_saveable(spec: DetectorSpec, shape: ModelShape) -> None:
    """Fit `spec` on synthetic traces of `shape`, and raise `LatentwatchError` if that cannot be saved."""
    # Every built-in can be saved, and llm-monitor would pay for its synthetic scores.
    if spec.source.startswith(PACKAGE) or spec.failure or spec.get_unsupported_reason(shape):
        return
    data = SyntheticData(spec, shape)
    with watch_plugin(f"checking that the detector {spec.name} can be saved"):
        try:
            fitted = data.fit_detector()
            data.compute_scores(fitted, data.test_indices[:4])
        except (Exception, SystemExit) as error:
            print_warning(
                f"{spec.name} fails on synthetic traces ({format_exception(error)}), so whether it can be "
                "saved is checked only after fitting."
            )
            return
        encode_detector(spec, fitted, data.store.get_traces(spec.needs, data.test_indices[:4]))


def encode_detector(spec: DetectorSpec, fitted: Detector, traces: Traces) -> tuple[str, _Arrays]:
    """Return the JSON and arrays of `fitted`, after checking that they reproduce its scores on `traces`."""
    codec, initial_state = StateCodec(type(fitted).__module__, {}), get_state(spec.create_detector())
    attributes, causes = {}, []
    for name, value in get_state(fitted).items():
        try:
            attributes[name] = codec.encode(value)
        except LatentwatchError as error:
            causes.append(f"Its attribute {name} {error}")
            if name not in initial_state:  # otherwise the constructor recreates it on loading
                raise LatentwatchError(f"Cannot save {spec.name}. {causes[-1]}") from error
    state = json.dumps(attributes)
    expected = compute_scores(fitted, deepcopy(traces))
    try:
        actual = compute_scores(_restore_detector(spec, state, codec.arrays), traces)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    except Exception as error:
        default = "Its scores change after loading. Keep its state on self, and score deterministically."
        raise LatentwatchError(f"Cannot save {spec.name}. {next(iter(causes), default)}") from error
    return state, codec.arrays


def save_detector(saved: SavedDetector, path: Path, traces: Traces) -> None:
    """Write `saved` to `path`, unless the stored state would give other scores on `traces`."""
    state, arrays = encode_detector(saved.spec, saved.fitted, traces)
    metadata = _Metadata.model_validate(
        {name: getattr(saved, name) for name in (*_SHARED_FIELDS, "variant")}
        | {"name": saved.spec.name, "source": saved.spec.source, "versions": _get_versions()}
        | {"imports_hash": _compute_imports_hash(saved.spec)}
    )
    header = {"about": metadata.model_dump_json(), "state": state}
    header |= {"format": str(FORMAT), "sha256": _compute_checksum(header, arrays)}
    with get_detector_file(path).replace_files() as staging_directory:
        write_atomic(staging_directory / path.name, safetensors.numpy.save(arrays, header))


def load_detector(path: str | Path, detector: DetectorArgument | None = None) -> SavedDetector:
    """Load a file that `latentwatch save-detector` wrote.

    Args:
        path: The safetensors file.
        detector: The `--detector` argument, class or instance that it was saved from. Required unless the
            detector is installed, and for `llm-monitor`: a file alone never runs a script or calls a judge.

    Returns:
        The fitted detector. A linear one has `direction` and `layer`, for `lw.AddDirection`.
    """
    path = Path(path).expanduser()
    try:
        header, arrays = _read_verified_file(path)
        metadata = _Metadata.model_validate_json(header["about"])
        spec = _resolve_spec(path, metadata, detector)
        if metadata.versions != _get_versions():
            versions = " and ".join(f"{name} {number}" for name, number in metadata.versions.items())
            print_warning(f"{path} was saved with {versions}, and may score differently here. Save it again.")
        fitted = _restore_detector(spec, header["state"], arrays)
        # A saved instance may have other needs than its class has by default.
        spec = replace(spec, needs=get_needs(fitted))
        return SavedDetector(spec, fitted, **{name: getattr(metadata, name) for name in _SHARED_FIELDS})
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError, ImportError) as error:
        raise LatentwatchError(
            f"{path} is damaged or not a saved detector ({format_exception(error)}). "
            "Create one with `latentwatch save-detector`."
        ) from error


def _read_verified_file(path: Path) -> tuple[dict[str, str], _Arrays]:
    """Return the header and the arrays. The header is read first, since `path` may hold a model's weights."""
    with guard_file_read(path), safe_open(path, "numpy") as file:
        header = file.metadata() or {}
        check_format(int(header["format"]), FORMAT, path)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if header["sha256"] != _compute_checksum(header, arrays):
        raise ValueError("the checksum does not match")
    return header, arrays


def _is_saved_detector(path: Path) -> bool:
    header, _ = _read_verified_file(path)
    return "detector" in json.loads(header["about"])


def _resolve_spec(path: Path, metadata: _Metadata, argument: DetectorArgument | None) -> DetectorSpec:
    name, source = metadata.name, metadata.source
    if argument is None:
        installed_name = split_spec(name)[0]
        is_installed = source in list_entry_points(ENTRY_POINT_GROUP).get(installed_name, ())
        # A detector that is not a default may call a paid model. Of the built-ins, only one does.
        is_offline = source.startswith(PACKAGE) and installed_name != _MONITOR_DETECTOR
        if not (is_installed and (is_offline or resolve_detectors(installed_name)[0].is_default)):
            raise LatentwatchError(
                f"{path} holds {name}, from {source}, which runs only when you name it. "
                "Pass detector=..., with the value of --detector that saved it."
            )
    specs = resolve_detectors(name if argument is None else argument)
    for spec in specs:
        if spec.failure:
            raise LatentwatchError(f"{spec.name}: {spec.failure}")
        if (spec.name, spec.source) == (name, source):
            if metadata.imports_hash not in (None, _compute_imports_hash(spec)):
                raise LatentwatchError(
                    f"A module that {spec.path} imports has changed since {path} was saved. Save it again."
                )
            return spec
    raise LatentwatchError(
        f"{path} holds {name} from {source}, not {specs[0].name} from {specs[0].source}. "
        "Name that detector, or save it again."
    )


def _restore_detector(spec: DetectorSpec, state: str, arrays: _Arrays) -> Detector:
    detector = spec.create_detector()
    codec = StateCodec(type(detector).__module__, arrays)
    set_state(detector, {name: codec.decode(data) for name, data in json.loads(state).items()})
    return detector


def _compute_checksum(header: dict[str, str], arrays: _Arrays) -> str:
    digest = hashlib.sha256((header["about"] + header["state"]).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _compute_imports_hash(spec: DetectorSpec) -> str | None:
    """Hash the modules of a detector's file. `spec.source` covers only the file itself."""
    return compute_files_hash(list_source_files(spec.path)) if spec.path else None


def _get_versions() -> dict[str, str]:
    return {name: version(name) for name in _VERSIONED_PACKAGES}
