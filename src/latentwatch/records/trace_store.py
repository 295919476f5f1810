"""Traces on disk: `traces/PART/KEY.safetensors` beside the log, in float32.

The key is a hash of the model and the tokens, so a replay and the original generation use the same file.
Parts are separate files, so that adding one never rewrites another.
"""

import zlib

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import Location, write_atomic
from latentwatch.io.versions import check_format, compute_content_hash
from latentwatch.records.run import Tokens
from latentwatch.records.trace import GEOMETRY_ARRAYS, Array, Trace

TRACE_FORMAT = 1


class UnusableTraceError(LatentwatchError):
    """The file is missing or damaged; a replay recreates it."""


def get_part_name(array_name: str) -> str:
    return "geometry" if array_name in GEOMETRY_ARRAYS else array_name


def is_shard(directory: Location) -> bool:
    """Return whether `directory` is NAME.shards/K (Inspect's merge input) or NAME.parts/K (in progress)."""
    return directory.parent.suffix in (".shards", ".parts")


class TraceStore:
    def __init__(self, log_directory: Location, fingerprint: str) -> None:
        self._directory = log_directory / "traces"
        self._fingerprint = fingerprint

    def get_path(self, tokens: Tokens, part: str) -> Location:
        return (
            self._directory
            / part
            / f"{compute_content_hash(self._fingerprint, tokens.prompt, tokens.reply)}.safetensors"
        )

    def write(self, trace: Trace, parts: frozenset[str] | None = None) -> None:
        """Write `parts` of `trace`, or all of its parts if `parts` is None."""
        if trace.is_steered:
            raise LatentwatchError("A steered trace cannot be stored, as its tokens do not determine it.")
        for part in parts or {get_part_name(name) for name in trace.arrays} - _get_empty_parts(trace):
            arrays = {n: np.ascontiguousarray(a) for n, a in trace.arrays.items() if get_part_name(n) == part}
            header = np.array([TRACE_FORMAT, _compute_checksum(arrays, TRACE_FORMAT)], dtype=np.int64)
            write_atomic(
                self.get_path(trace.tokens, part), safetensors.numpy.save({**arrays, "header": header})
            )

    def read(self, tokens: Tokens, part: str) -> dict[str, Array]:
        path = self.get_path(tokens, part)
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
            stored_format, checksum = arrays.pop("header").tolist()
        except FileNotFoundError as error:
            raise UnusableTraceError(f"The trace {path} is missing.") from error
        except (SafetensorError, KeyError, ValueError, TypeError) as error:
            raise UnusableTraceError(f"The trace {path} is damaged.") from error
        if checksum != _compute_checksum(arrays, stored_format):
            raise UnusableTraceError(f"The trace {path} is damaged.")
        check_format(stored_format, TRACE_FORMAT, path)
        return arrays


def _get_empty_parts(trace: Trace) -> set[str]:
    return set() if trace.tokens.thoughts else {"thoughts"}


def _compute_checksum(arrays: dict[str, Array], version: int) -> int:
    """Every format must use this checksum, which distinguishes a newer file from a damaged one."""
    checksum = zlib.crc32(str(version).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name}{array.shape}{array.dtype}".encode(), checksum))
    return checksum
