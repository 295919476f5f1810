"""Format versions and content hashes of the files that latentwatch stores."""

import hashlib
import json

from latentwatch.errors import LatentwatchError


def check_format(actual: object, supported: int, source: object) -> None:
    """Raise `LatentwatchError`, naming `source`, unless `actual` is an integer up to `supported`."""
    if not isinstance(actual, int) or actual > supported:
        raise LatentwatchError(
            f"{source} has format {actual!r}, and this release reads up to {supported}. Upgrade latentwatch."
        )


def compute_content_hash(*parts: object) -> str:
    """Return a hash of JSON-serialisable values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
