"""Reads the directories that `create_run` writes, as runs of the task `transcripts`."""

from pathlib import Path

from latentwatch.io.atomic import Location
from latentwatch.records.imported import (
    ARRAY_DIRECTORY,
    MANIFEST_FILE,
    ImportedActivations,
    ImportedSample,
    read_manifest,
)
from latentwatch.records.metadata import Provenance
from latentwatch.records.run import Record, Run


def list_manifests(path: Location) -> list[Path]:
    """Return `path` if it is a manifest, or the manifests below it. Memory mapping needs a local path."""
    if not isinstance(path, Path):
        return []
    if path.is_dir():
        return sorted(path.rglob(MANIFEST_FILE))
    return [path] if path.name == MANIFEST_FILE and path.is_file() else []


def read_imported_run(file: Path) -> Run:
    """Read the run whose manifest is `file`. No array is opened."""
    manifest = read_manifest(file)
    provenance = Provenance(
        log=file.name,
        created=manifest.created,
        harness="create_run",
        model={"layers": list(manifest.layers), "width": manifest.hidden_size},
        settings=manifest.settings,
        generation=None,
        versions=manifest.versions,
    )
    if not manifest.has_token_residuals:
        provenance["tokens"] = "reply lengths are counts of words and punctuation marks"
    activations = ImportedActivations(
        directory=file.parent.absolute() / ARRAY_DIRECTORY,
        layers=manifest.layers,
        layer_count=manifest.layer_count,
        hidden_size=manifest.hidden_size,
        poolings=manifest.poolings,
        has_token_residuals=manifest.has_token_residuals,
        created=manifest.created,
        lengths={sample.id: sample.length for sample in manifest.samples},
    )
    return Run(
        task="transcripts",
        model=manifest.model,
        dataset=manifest.dataset,
        dataset_hash=manifest.dataset_hash,
        log=file,
        records=list(map(_build_record, manifest.samples)),
        provenance=provenance,
        activations=activations,
    )


def _build_record(sample: ImportedSample) -> Record:
    return Record(
        id=sample.id,
        scenario=sample.group,
        condition="positive" if sample.label else "negative",
        prompt_id=sample.prompt_id,
        prompt=sample.prompt,
        text=sample.reply,
        length=sample.length,
        stop_reason="end",
        outcomes={"label": sample.label},
    )
