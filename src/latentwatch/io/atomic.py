"""Local and remote paths, atomic writes and directory locks."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from upath import UPath

from latentwatch.errors import LatentwatchError

Location = Path | UPath


def parse_location(path: str | Location) -> Location:
    """Return a local path, or one on remote storage such as s3://bucket/logs."""
    text = str(path).removeprefix("file://")
    if "://" not in text:
        return Path(text).expanduser()
    try:
        # Other machines write there too, so listings are not cached.
        return UPath(text, use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise LatentwatchError(
            f"Cannot use {text}: {error}. Give a local path or s3://BUCKET/PATH."
        ) from error


def check_writable(directory: Location, option: str) -> None:
    """Raise `LatentwatchError`, naming `option`, unless files can be created in `directory`.

    The directory need not exist, and is not created.
    """
    if isinstance(directory, Path):
        existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
        if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            raise LatentwatchError(
                f"Cannot write to {directory}: {existing} is not a writable directory. Give another {option}."
            )
        return
    probe_path = directory / f".{uuid.uuid4().hex}.partial"
    try:
        probe_path.write_bytes(b"")
        probe_path.unlink()
    except Exception as error:  # each storage client has its own exception types
        raise LatentwatchError(
            f"Cannot write to {option} {directory}: {str(error).rstrip('.')}. "
            "Check the bucket and the credentials (for S3, AWS_PROFILE or AWS_ACCESS_KEY_ID)."
        ) from error


def write_atomic(path: Location, content: bytes | str) -> None:
    """Replace the file at `path`, so that readers see either the old content or all of the new."""
    data = content.encode() if isinstance(content, str) else content
    try:
        if not isinstance(path, Path):  # an object store makes an upload visible only once it is complete
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            temporary_path.write_bytes(data)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise LatentwatchError(
            f"Cannot write {path}: {error.strerror or error}. Fix that and run the same command again."
        ) from error


@contextmanager
def lock_directory(directory: Path, writer: str) -> Iterator[None]:
    """Hold an exclusive lock on `directory`. The operating system releases it if the process dies."""
    lock = FileLock(directory / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise LatentwatchError(
            f"Another {writer} is writing to {directory}. Let it finish first, or use another directory."
        ) from error
    except OSError as error:
        raise LatentwatchError(
            f"Cannot write to {directory}: {error.strerror}. Give another --out."
        ) from error
    try:
        for abandoned_path in directory.glob(".*.partial"):
            abandoned_path.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


def write_json(path: Location, value: object) -> None:
    """Write `value` atomically as UTF-8 JSON. NaN and infinity raise `ValueError`."""
    write_atomic(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
