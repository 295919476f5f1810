"""Third-party data, from a local copy or a pinned download. Both are verified by checksum."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.progress import print_warning

DATA_VARIABLE = "LATENTWATCH_DATA"


@dataclass(frozen=True)
class PinnedFile:
    """A published file with a known checksum."""

    relative_path: str  # under $LATENTWATCH_DATA, and under the download cache
    url: str
    checksum: str  # "sha256:HEX", or "git:HEX" for the id of a git blob

    def fetch_file(self, alternatives: str) -> Path:
        """Return the verified file's path. An error's message ends with `alternatives`."""
        if data_directory := os.environ.get(DATA_VARIABLE):
            path = Path(data_directory).expanduser() / self.relative_path
            if not path.is_file():
                raise LatentwatchError(
                    f"{DATA_VARIABLE} is set, but {path} does not exist. Put the file there, "
                    f"unset {DATA_VARIABLE} to download it, or {alternatives}."
                )
        else:
            path = self._download_file(alternatives)
        if not self._has_expected_checksum(path.read_bytes()):
            if not data_directory:
                path.unlink()  # so that the next attempt downloads it again
            raise LatentwatchError(
                f"{path} is not the published file ({self.checksum}). "
                f"Get it again from {self.url}, or {alternatives}."
            )
        return path

    def _download_file(self, alternatives: str) -> Path:
        import pooch

        path = pooch.os_cache("latentwatch") / self.relative_path
        if not path.exists():
            print_warning(f"Downloading {self.url}")
        # pooch has no git hashes, so `fetch_file` verifies the file, and its advice on hashes is silenced.
        pooch.get_logger().setLevel("WARNING")
        try:
            return Path(pooch.retrieve(self.url, None, path.name, path.parent))
        except OSError as error:
            raise LatentwatchError(
                f"Cannot download {self.url} ({type(error).__name__}). "
                f"Set {DATA_VARIABLE} to a directory that has {self.relative_path}, or {alternatives}."
            ) from error

    def _has_expected_checksum(self, content: bytes) -> bool:
        kind, digest = self.checksum.split(":")
        if kind == "git":
            return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest() == digest
        return hashlib.sha256(content).hexdigest() == digest
